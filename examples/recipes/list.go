package recipes

import (
	"cmp"
	"net/http"
	"strconv"

	"cloud.google.com/go/firestore"

	"github.com/firestorex/firestorex"
	"github.com/firestorex/firestorex/cursor"
)

// An ArticlePage is the reply of ListArticles. Next is empty on the last page.
type ArticlePage struct {
	Articles []Article `json:"articles"`
	Next     string    `json:"next_page_token,omitempty"`
}

// ListArticles handles GET /articles?author=A&page_size=N&page_token=T.
func ListArticles(articles *firestorex.Repo[Article], pager *cursor.Pager) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		params := r.URL.Query()
		size, err := strconv.Atoi(cmp.Or(params.Get("page_size"), "20"))
		if err != nil {
			http.Error(w, "page_size must be a number", http.StatusBadRequest)
			return
		}
		query := articles.OrderBy("title", firestore.Asc)
		if author := params.Get("author"); author != "" {
			query = query.Where("author", "==", author)
		}
		page, err := query.Page(r.Context(), pager, min(size, 100), params.Get("page_token"))
		if err != nil {
			writeError(w, err)
			return
		}
		writeJSON(w, ArticlePage{Articles: firestorex.DataOf(page.Docs), Next: page.Next})
	}
}
