package cursor_test

import (
	"flag"
	"fmt"
	"math"
	"math/rand/v2"
	"net/url"
	"slices"
	"strings"
	"testing"
	"time"

	"cloud.google.com/go/firestore"
	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"google.golang.org/genproto/googleapis/type/latlng"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/testing/protocmp"

	"github.com/firestorex/firestorex/cursor"
	"github.com/firestorex/firestorex/firestoretest"
	"github.com/firestorex/firestorex/internal/sdk"
)

const asc, desc, name = firestore.Asc, firestore.Desc, firestore.DocumentID

var shapeSeeds = flag.Uint64("shapes.seeds", 1, "on how many populations each shape of query is walked")

var awkward = firestore.FieldPath{"a.b `c\\", "1st"}

func everyType(c *firestore.Client) []any {
	long := strings.Repeat("é", 1000)
	return []any{
		nil, false, true, math.NaN(), math.Inf(-1), math.MinInt64, math.Copysign(0, -1), 0, 1, 1.0, 1.5,
		1 << 53, 1<<53 + 1, math.MaxInt64, math.Inf(1),
		time.Unix(-1, 1000), time.Unix(1e9, 0), time.Unix(1e9, 1000),
		"", "a", "a\x00", "\uffff", "😀", long + "b", long + "a", []byte{}, []byte{0xff},
		c.Doc("c/a"), c.Doc("c/a/d/e"), c.Doc("c/a-"), &latlng.LatLng{}, &latlng.LatLng{Latitude: 1, Longitude: -2},
		[]any{}, []any{nil}, []any{1, "a"}, firestore.Vector64{2}, firestore.Vector64{1, 2},
		fields{}, fields{"k": 1}, fields{"k": fields{"j": []any{1.5}}},
	}
}

// population has many ties, and documents that lack some fields.
func population(c *firestore.Client, rng *rand.Rand) map[string]fields {
	values := everyType(c)
	docs := map[string]fields{}
	for i := range 2 * len(values) {
		doc := fields{
			"a": rng.IntN(4), "b": rng.IntN(5), "v": values[i%len(values)],
			"maybe":    []any{nil, math.NaN(), 1, 2, "x"}[rng.IntN(5)],
			"tags":     []int{rng.IntN(3), 3 + rng.IntN(3)},
			"m":        fields{"x": rng.IntN(3), "y": rng.IntN(3)},
			awkward[0]: fields{awkward[1]: rng.IntN(3)},
		}
		delete(doc, []string{"a", "b", "maybe", "m", "", "", "", "", "", ""}[rng.IntN(10)])
		id := fmt.Sprintf("%c%d", []rune("aZ-é ")[rng.IntN(5)], i*37%101)
		docs["c/"+id] = doc
		if i%3 == 0 {
			docs[[]string{"p/1/c/", "p/1-/c/", "a/1/c/"}[rng.IntN(3)]+id] = doc
		}
	}
	return docs
}

func shapes(client *firestore.Client, middle *firestore.DocumentSnapshot) map[string]firestore.Query {
	c, group := client.Collection("c"), client.CollectionGroup("c")
	byA := c.OrderBy("a", asc)
	or := func(filters ...firestore.EntityFilter) firestore.Query {
		return c.WhereEntity(firestore.OrFilter{Filters: filters})
	}
	where := func(path, op string, value any) firestore.EntityFilter {
		return firestore.PropertyFilter{Path: path, Operator: op, Value: value}
	}
	return map[string]firestore.Query{
		"by ID":                     c.Query,
		"by ID, range":              c.Where(name, ">", c.Doc("Z")),
		"by ID, bounds":             c.OrderBy(name, asc).StartAt("Z").EndBefore("é"),
		"by ID, group":              group.Query,
		"equality":                  c.Where("a", "==", 1),
		"ties":                      byA,
		"ties descending":           c.OrderBy("a", desc),
		"mixed directions":          byA.OrderBy("b", desc),
		"ID against the field":      byA.OrderBy(name, desc),
		"implicit order":            c.Where("b", ">", 0),
		"implicit after explicit":   c.Where("b", ">", 0).OrderBy("a", desc),
		"two inequalities":          c.Where("b", "<", 4).Where("a", ">=", 1),
		"ID and field inequalities": c.Where(name, ">", c.Doc("Z")).Where("b", ">", 0),
		"not equal":                 c.Where("a", "!=", 2),
		"not nil":                   c.Where("maybe", "!=", nil),
		"not NaN":                   c.Where("maybe", "!=", math.NaN()),
		"is nil":                    c.Where("maybe", "==", nil).OrderBy("a", asc),
		"in":                        c.Where("a", "in", []int{3, 0}),
		"in, by that field":         c.Where("a", "in", []int{3, 0}).OrderBy("a", desc),
		"not in":                    c.Where("b", "not-in", []int{1, 2}),
		"array contains":            c.Where("tags", "array-contains", 1).OrderBy("b", asc),
		"array contains any":        c.Where("tags", "array-contains-any", []int{0, 3}).OrderBy("a", desc),
		"or":                        or(where("a", "==", 1), where("b", "==", 2)),
		"or of inequalities":        or(where("b", ">", 2), where("a", "<", 1)),
		"group":                     group.OrderBy("a", desc),
		"subcollection":             client.Collection("p/1/c").OrderBy("v", asc),
		"nested field":              c.OrderBy("m.x", asc).OrderBy("m.y", desc),
		"quoted field":              c.OrderByPath(awkward, desc),
		"quoted inequality":         c.WherePath(awkward, ">", 0).Where("b", ">", 0),
		"every type":                c.OrderBy("v", asc),
		"every type descending":     c.OrderBy("v", desc),
		"select other":              byA.Select("b"),
		"select none":               c.Where("b", ">", 0).OrderByPath(awkward, asc).Select(),
		"select sibling":            c.OrderBy("m.x", asc).Select("m.y", "m.z"),
		"select absent sibling":     c.OrderBy("m.x", asc).Select("m.z"),
		"select inside the order":   c.OrderBy("m", asc).Select("m.y", "a"),
		"select around the order":   c.OrderBy("m.x", asc).Select("m"),
		"closed bounds":             byA.StartAt(1).EndAt(2),
		"open bounds":               c.OrderBy("b", desc).StartAfter(4).EndBefore(0),
		"bounds and implicit order": byA.Where("b", ">", 0).StartAfter(0).EndAt(2),
		"start at a snapshot":       byA.StartAt(middle),
		"end before a snapshot":     byA.EndBefore(middle),
	}
}

// row is all that a caller can see of a snapshot but its read time.
type row struct {
	Path             string
	Data             fields
	Created, Updated time.Time
}

func diffDocs(want, got []*firestore.DocumentSnapshot) string {
	rows := func(docs []*firestore.DocumentSnapshot) (out []row) {
		for _, d := range docs {
			out = append(out, row{d.Ref.Path, d.Data(), d.CreateTime, d.UpdateTime})
		}
		return out
	}
	return cmp.Diff(rows(want), rows(got), cmpopts.EquateNaNs(), protocmp.Transform(),
		cmp.Comparer(func(a, b *firestore.DocumentRef) bool { return a.Path == b.Path }))
}

// sameDocs is a quick way to find that diffDocs would report nothing.
func sameDocs(want, got []*firestore.DocumentSnapshot) bool {
	return slices.EqualFunc(want, got, func(a, b *firestore.DocumentSnapshot) bool {
		return a.Ref.Path == b.Ref.Path && a.CreateTime.Equal(b.CreateTime) && a.UpdateTime.Equal(b.UpdateTime) && proto.Equal(sdk.Document(a), sdk.Document(b))
	})
}

// populate stores a population, and returns the shapes of query on it.
func populate(t *testing.T, c *firestore.Client, seed uint64) map[string]firestore.Query {
	put(t, c, population(c, rand.New(rand.NewPCG(seed, 0))))
	middle := must(c.Collection("c").OrderBy("a", asc).OrderBy(name, asc).Offset(30).Limit(1).Documents(t.Context()).GetAll())[0]
	return shapes(c, middle)
}

// inOrderOf returns, for each document of model, the one of docs with the same path in another database.
func inOrderOf(model, docs []*firestore.DocumentSnapshot) []*firestore.DocumentSnapshot {
	path := func(d *firestore.DocumentSnapshot) string { return strings.SplitN(d.Ref.Path, "/documents/", 2)[1] }
	ordered := make([]*firestore.DocumentSnapshot, len(model))
	for i, m := range model {
		ordered[i] = docs[slices.IndexFunc(docs, func(d *firestore.DocumentSnapshot) bool { return path(d) == path(m) })]
	}
	return ordered
}

// TestPagesJoinedEqualTheQuery walks each query to its end, back to its start and
// then at random, with a new size for every page.
func TestPagesJoinedEqualTheQuery(t *testing.T) {
	t.Parallel()
	for seed := range *shapeSeeds {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			t.Parallel()
			srv, c := start(t)
			queries := populate(t, c, seed)
			var standard map[string]firestore.Query
			if srv.Enterprise() {
				reference := must(firestoretest.Start(nil))
				t.Cleanup(func() { reference.Close() })
				standard = populate(t, official(t, reference), seed)
			}
			for shape, q := range queries {
				t.Run(shape, func(t *testing.T) {
					w := walk{t: t, srv: srv, q: q, rng: rand.New(rand.NewPCG(seed, 1)), page: &cursor.Page{}}
					w.want = must(q.Documents(t.Context()).GetAll())
					if srv.Enterprise() { // which gives the SDK's query no order of its own
						w.want = inOrderOf(must(standard[shape].Documents(t.Context()).GetAll()), w.want)
					}
					if len(w.want) < 4 {
						t.Fatalf("only %d documents match, too few to page", len(w.want))
					}
					all := must(readAll(t.Context(), q))
					if srv.Enterprise() { // The plain query has ties in any order, so it takes the order of All.
						place := func(d *firestore.DocumentSnapshot) int {
							return slices.IndexFunc(all, func(other *firestore.DocumentSnapshot) bool { return other.Ref.Path == d.Ref.Path })
						}
						if shape == "or of inequalities" { // Ordering by both fields leaves out a document that lacks one.
							w.want = slices.DeleteFunc(w.want, func(d *firestore.DocumentSnapshot) bool {
								_, hasA := d.Data()["a"]
								_, hasB := d.Data()["b"]
								return !hasA || !hasB
							})
						}
						slices.SortFunc(w.want, func(a, b *firestore.DocumentSnapshot) int { return place(a) - place(b) })
					}
					if diff := diffDocs(w.want, all); diff != "" {
						t.Errorf("All (-want +got):\n%s", diff)
					}
					for w.step(false); w.page.Next != ""; {
						w.step(false)
					}
					if strings.HasPrefix(shape, "by ID") && !srv.Embedded() {
						return // see TestGoingBackWithoutAnIndex
					}
					for w.page.Prev != "" {
						w.step(true)
					}
					for range 6 {
						w.step(w.page.Next == "" || w.page.Prev != "" && w.rng.IntN(2) == 0)
					}
				})
			}
		})
	}
}

// A walk checks each page against the stretch of want that it should hold.
type walk struct {
	t        *testing.T
	srv      *firestoretest.Server
	q        firestore.Query
	rng      *rand.Rand
	want     []*firestore.DocumentSnapshot
	page     *cursor.Page
	from, to int
}

func (w *walk) step(back bool) {
	w.t.Helper()
	size, token := 1+w.rng.IntN(min(9, len(w.want)-1)), w.page.Next
	if back {
		token, w.from, w.to = w.page.Prev, max(0, w.from-size), w.from
	} else {
		w.from, w.to = w.to, min(len(w.want), w.to+size)
	}
	var err error
	used := w.srv.Measure(func() { w.page, err = must(cursor.NewPager(key)).Page(w.t.Context(), w.q, size, token) })
	if err != nil {
		w.t.Fatal(err)
	}
	if want := w.want[w.from:w.to]; !sameDocs(want, w.page.Docs) {
		w.t.Fatalf("results %d to %d, back %v (-want +got):\n%s", w.from, w.to, back, diffDocs(want, w.page.Docs))
	}
	if (w.page.Prev == "") != (w.from == 0) || (w.page.Next == "") != (w.to == len(w.want)) {
		w.t.Fatalf("results %d to %d of %d have Prev %q and Next %q", w.from, w.to, len(w.want), w.page.Prev, w.page.Next)
	}
	if used.RPCs != 1 || used.Reads > size+1 {
		w.t.Errorf("a page of %d cost %+v", size, used)
	}
	if url.QueryEscape(token) != token {
		w.t.Errorf("the token %q is not safe in a URL", token)
	}
}
