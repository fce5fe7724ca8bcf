package recipes

import (
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"

	"github.com/firestorex/firestorex"
	"github.com/firestorex/firestorex/cursor"
	"github.com/firestorex/firestorex/firestoretest"
	"github.com/firestorex/firestorex/indexes"
)

// articleRoutes serves the given articles, from a database that has only the index
// that the recipe names.
func articleRoutes(t *testing.T, stored ...Article) http.Handler {
	deployed := must(indexes.Parse([]byte(`{"indexes": [{"collectionGroup": "articles", "queryScope": "COLLECTION",
		"fields": [{"fieldPath": "author", "order": "ASCENDING"}, {"fieldPath": "title", "order": "ASCENDING"}]}]}`)))
	server := firestoretest.NewWithOptions(t, &firestoretest.Options{Indexes: deployed, RequireIndexes: true})
	articles := must(firestorex.NewRepo[Article](server.Client(t), "articles"))
	for _, article := range stored {
		must(articles.Set(t.Context(), article.ID, article))
	}
	key := make([]byte, 32)
	rand.Read(key)
	mux := http.NewServeMux()
	mux.Handle("GET /articles", ListArticles(articles, must(cursor.NewPager(key))))
	mux.Handle("GET /articles/{id}", GetArticle(articles))
	mux.Handle("PATCH /articles/{id}", PatchArticle(articles))
	return mux
}

func request(routes http.Handler, method, target, etag, body string) *httptest.ResponseRecorder {
	r := httptest.NewRequest(method, target, strings.NewReader(body))
	r.Header.Set("If-Match", etag)
	w := httptest.NewRecorder()
	routes.ServeHTTP(w, r)
	return w
}

func TestPatchNeedsTheCurrentETag(t *testing.T) {
	t.Parallel()
	routes := articleRoutes(t, Article{ID: "a", Title: "Old", Body: "Text", Author: "ada"})
	first := request(routes, http.MethodGet, "/articles/a", "", "").Header().Get("ETag")

	patched := request(routes, http.MethodPatch, "/articles/a", first, `{"title": "New", "author": "bob"}`)
	if want := `{"id":"a","title":"New","body":"Text","author":"ada"}` + "\n"; patched.Body.String() != want {
		t.Fatalf("PATCH gave %d %s", patched.Code, patched.Body)
	}
	second := patched.Header().Get("ETag")
	for _, c := range []struct {
		name, id, etag, body string
		want                 int
	}{
		{"an old ETag", "a", first, `{"title": "x"}`, http.StatusPreconditionFailed},
		{"a missing article", "b", second, `{"title": "x"}`, http.StatusPreconditionFailed},
		{"no ETag", "a", "", `{"title": "x"}`, http.StatusPreconditionRequired},
		{"an empty ETag", "a", `""`, `{"title": "x"}`, http.StatusPreconditionRequired},
		{"a malformed ETag", "a", `"?"`, `{"title": "x"}`, http.StatusBadRequest},
		{"an ID with slashes", "a%2Fb%2Fc", second, `{"title": "x"}`, http.StatusBadRequest},
		{"no fields", "a", second, `{}`, http.StatusBadRequest},
		{"bad JSON", "a", second, `{`, http.StatusBadRequest},
		{"the new ETag", "a", second, `{"body": ""}`, http.StatusOK},
	} {
		if got := request(routes, http.MethodPatch, "/articles/"+c.id, c.etag, c.body); got.Code != c.want {
			t.Errorf("%s: %d %s, want %d", c.name, got.Code, got.Body, c.want)
		}
	}
}

func TestListWalksEveryPage(t *testing.T) {
	t.Parallel()
	routes := articleRoutes(t,
		Article{ID: "w", Title: "C", Author: "ada"}, Article{ID: "x", Title: "B", Author: "bob"},
		Article{ID: "y", Title: "A", Author: "ada"}, Article{ID: "z", Title: "A", Author: "ada"})
	list := func(params string) (page ArticlePage, got []string) {
		reply := request(routes, http.MethodGet, "/articles?"+params, "", "")
		if err := json.Unmarshal(reply.Body.Bytes(), &page); err != nil || page.Articles == nil {
			t.Fatalf("%s: %d %s", params, reply.Code, reply.Body)
		}
		for _, article := range page.Articles {
			got = append(got, article.ID)
		}
		return page, got
	}
	first, front := list("author=ada&page_size=2")
	last, back := list("author=ada&page_token=" + first.Next)
	if !slices.Equal(front, []string{"y", "z"}) || !slices.Equal(back, []string{"w"}) || last.Next != "" {
		t.Errorf("the pages are %v and %v, and then %q", front, back, last.Next)
	}
	if _, got := list("author=nobody"); len(got) != 0 {
		t.Errorf("nobody wrote %v", got)
	}
	for _, params := range []string{"page_size=0", "page_size=many", "page_token=x", "author=bob&page_token=" + first.Next} {
		if got := request(routes, http.MethodGet, "/articles?"+params, "", ""); got.Code != http.StatusBadRequest {
			t.Errorf("%s: %d %s", params, got.Code, got.Body)
		}
	}
}

func TestErrorsAsStatuses(t *testing.T) {
	t.Parallel()
	for err, want := range map[error]string{
		firestorex.ErrOutcomeUnknown: "500 the change may have been made",
		firestorex.ErrNotFound:       "404 ",
		firestorex.ErrDuplicate:      "409 ",
		errors.New("an outage"):      "500 nothing was changed",
	} {
		w := httptest.NewRecorder()
		writeError(w, err)
		if got := fmt.Sprint(w.Code, " ", w.Body); !strings.HasPrefix(got, want) {
			t.Errorf("%v: %s", err, got)
		}
	}
}
