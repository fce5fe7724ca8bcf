package recipes

import (
	"encoding/json"
	"net/http"
	"strings"

	"github.com/firestorex/firestorex"
)

// An Article is stored, and sent as JSON.
type Article struct {
	ID     string `firestorex:"id" json:"id"`
	Title  string `firestore:"title" json:"title"`
	Body   string `firestore:"body" json:"body"`
	Author string `firestore:"author" json:"author"`
}

// GetArticle handles GET /articles/{id}.
func GetArticle(articles *firestorex.Repo[Article]) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		doc, err := articles.Get(r.Context(), r.PathValue("id"))
		if err != nil {
			writeError(w, err)
			return
		}
		writeArticle(w, doc)
	}
}

func writeArticle(w http.ResponseWriter, doc firestorex.Doc[Article]) {
	w.Header().Set("ETag", `"`+string(doc.Version)+`"`)
	writeJSON(w, doc.Data)
}

// PatchArticle handles PATCH /articles/{id}.
func PatchArticle(articles *firestorex.Repo[Article]) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		version := firestorex.Version(strings.Trim(r.Header.Get("If-Match"), `"`))
		if version == "" { // to Patch, an empty version means any
			http.Error(w, "send the article's ETag in If-Match", http.StatusPreconditionRequired)
			return
		}
		var edit struct{ Title, Body *string } // only the fields that a caller may change
		if err := json.NewDecoder(http.MaxBytesReader(w, r.Body, 512<<10)).Decode(&edit); err != nil {
			http.Error(w, "bad JSON", http.StatusBadRequest)
			return
		}
		var article Article
		var paths []string
		if edit.Title != nil {
			article.Title, paths = *edit.Title, append(paths, "title")
		}
		if edit.Body != nil {
			article.Body, paths = *edit.Body, append(paths, "body")
		}
		doc, err := articles.Patch(r.Context(), r.PathValue("id"), article, version, paths...)
		if err != nil {
			writeError(w, err)
			return
		}
		writeArticle(w, doc)
	}
}

func writeJSON[T any](w http.ResponseWriter, body T) {
	w.Header().Set("Content-Type", "application/json")
	_ = json.NewEncoder(w).Encode(body) // it fails only if the caller has gone
}
