package firestoretest_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"cloud.google.com/go/firestore"
	"golang.org/x/text/encoding/unicode"
	"google.golang.org/grpc/codes"

	"github.com/firestorex/firestorex/firestoretest"
)

func (f *fixture) load(text string) error {
	path := filepath.Join(f.t.TempDir(), "fixtures")
	check(f.t, os.WriteFile(path, []byte(text), 0o600))
	return f.LoadFixtures(path)
}

func (f *fixture) data(path string) map[string]any {
	f.t.Helper()
	doc, err := f.official.Doc(path).Get(f.ctx)
	check(f.t, err)
	return doc.Data()
}

func TestLoadFixtures(t *testing.T) {
	t.Parallel()
	for _, file := range []string{"users.json", "users.jsonl"} {
		clean := string(must(os.ReadFile("testdata/" + file)))
		for name, text := range map[string]string{
			"clean":        clean,
			"BOM and CRLF": "\ufeff" + strings.ReplaceAll(clean, "\n", "\r\n"),
			"blank lines":  "\n" + strings.ReplaceAll(clean, "\n", "\n\n"),
			"UTF-16":       must(unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(clean)),
		} {
			t.Run(file+"/"+name, func(t *testing.T) {
				f := setup(t)
				check(t, f.commit(f.write("users/ada", 1)))
				f.ResetUsage()
				f.Inject(firestoretest.Reject(codes.Internal).On(firestoretest.Commit))
				check(t, f.load(text))
				equal(t, "usage", f.Usage(), firestoretest.Usage{})

				ada := f.data("users/ada")
				equal(t, "ada", fmt.Sprint(ada), "map[address:map[city:London] born:1815 score:2 tags:[maths <nil> true]]")
				equal(t, "types", fmt.Sprintf("%T %T", ada["born"], ada["score"]), "int64 float64")
				equal(t, "reference", f.data("users/bob")["friend"].(*firestore.DocumentRef).Path, f.name("users/ada"))
				equal(t, "note", fmt.Sprint(f.data("users/ada/notes/n1")), "map[at:2030-01-01 00:00:00 +0000 UTC text:héllo]")
			})
		}
	}
}

func TestBadFixturesLoadNothing(t *testing.T) {
	t.Parallel()
	f := start(t, firestoretest.Options{})
	const good = `{"a/good": {},` + "\n"
	for text, want := range map[string]string{
		``:                                      "line 1: unexpected end",
		`[]`:                                    "line 1: expected an object",
		good + `"a/b": {"n": }}`:                "line 2: invalid character",
		good + `"a": [{}]}`:                     "line 2: expected a collection",
		good + `"a/b": 1}`:                      "line 2: expected a document",
		good + `"a": {"good": {}}}`:             "line 2: this document is given twice",
		good + `"a": {"b/c/d": {}}}`:            "line 2: a document ID cannot",
		good + `"a/b": {"n": 1, "n": 2}}`:       "line 2: this field is given twice",
		good + `"a/b": {"n": 1e999}}`:           "line 2: this number",
		good + "\"a/b\": {\"n\": \"caf\xe9\"}}": "line 2: the file is not UTF-8",
		good + `"a/b": {"n": 99999999999999999999}}`:        "line 2: this integer",
		good + `"a/b": {"n": {"timestampValue": "today"}}}`: "line 2: this is not a value",
		good + `"a/b": {"n": ` + strings.Repeat("[", 1e6):   "line 2: invalid character '[' exceeded max depth",
		`{"name": "a/good"}` + "\n{":                        "line 2: the line is not one whole JSON object",
		good + `"a/__b__": {}}`:                             "line 2: Resource id",
		good + `"a/b": {},` + "\n" + `"a/c": {"n": [[1]]}}`: "line 3: Cannot convert an array",
	} {
		err := f.load(text)
		wantCode(t, err, codes.InvalidArgument)
		if !strings.Contains(err.Error(), want) {
			t.Errorf("%.60s: got %v, want %q", text, err, want)
		}
	}
	wantCode(t, f.get("a/good"), codes.NotFound)
}

func TestLargeFixturesPassRequestAndRateLimits(t *testing.T) {
	t.Parallel()
	var documents []string
	for i := range 12 {
		documents = append(documents, fmt.Sprintf(`"%d": {"text": "%s"}`, i, strings.Repeat("x", 900_000)))
	}
	upstream := start(t, firestoretest.Options{})
	for _, opts := range []firestoretest.Options{{Load: &firestoretest.Load{ColdWrites: 1}}, {Upstream: upstream.Addr()}} {
		f := start(t, opts)
		check(t, f.load(`{"items": {`+strings.Join(documents, ",")+`}}`))
		check(t, f.commit(f.write("items/new", 1)))
		equal(t, "documents", len(f.ids(f.official.Collection("items").Select())), 13)
	}
}
