package firestorex_test

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math"
	"math/big"
	"slices"
	"strings"
	"testing"
	"time"

	"cloud.google.com/go/firestore"
	pb "cloud.google.com/go/firestore/apiv1/firestorepb"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/firestorex/firestorex"
	"github.com/firestorex/firestorex/cursor"
	"github.com/firestorex/firestorex/firestoretest"
	"github.com/firestorex/firestorex/ids"
	"github.com/firestorex/firestorex/stale"
)

type parcel struct {
	N      int64              `firestore:"n"`
	Label  string             `firestore:"label"`
	Weight float64            `firestore:"weight"`
	Price  *big.Rat           `firestore:"price"` // stored as text
	Tags   []string           `firestore:"tags"`
	Visits map[string]int     `firestore:"visits"`
	Place  firestore.Vector64 `firestore:"place,omitempty"`
}

func repoAt[T any](t testing.TB, c *firestorex.Client, path ...string) *firestorex.Repo[T] {
	t.Helper()
	repo, err := firestorex.NewRepo[T](c, path...)
	if err != nil {
		t.Fatal(err)
	}
	return repo
}

func setAll[T any](t testing.TB, c *firestorex.Client, repo *firestorex.Repo[T], docs map[string]T) {
	t.Helper()
	err := c.RunTransaction(t.Context(), func(_ context.Context, tx *firestore.Transaction) (err error) {
		for _, id := range slices.Sorted(maps.Keys(docs)) {
			err = errors.Join(err, repo.In(tx).Set(id, docs[id]))
		}
		return err
	})
	if err != nil {
		t.Fatal(err)
	}
}

func testPager(t testing.TB) *cursor.Pager {
	pager, err := cursor.NewPager(make([]byte, 32))
	if err != nil {
		t.Fatal(err)
	}
	return pager
}

func docIDs[T any](docs []firestorex.Doc[T]) string {
	names := make([]string, len(docs))
	for i, doc := range docs {
		names[i] = doc.ID
	}
	return strings.Join(names, " ")
}

func wantListed[T any](ctx context.Context, t *testing.T, q firestorex.Query[T], want string) {
	t.Helper()
	if docs, err := q.List(ctx); err != nil || docIDs(docs) != want {
		t.Errorf("listed %q, %v; want %q", docIDs(docs), err, want)
	}
}

func upTo(n int) []int {
	values := make([]int, n)
	for i := range values {
		values[i] = i
	}
	return values
}

// A depot is a repository of parcels on a database of its own.
type depot struct {
	*firestorex.Repo[parcel]
	t      *testing.T
	srv    *firestoretest.Server
	client *firestorex.Client
}

func newDepot(t *testing.T, parcels map[string]parcel) *depot {
	srv := firestoretest.New(t)
	d := &depot{t: t, srv: srv, client: srv.ClientWithConfig(t, firestorex.Config{DisableHedging: true})}
	d.Repo = repoAt[parcel](t, d.client, "parcels")
	d.put(parcels)
	srv.ResetUsage()
	return d
}

func (d *depot) put(parcels map[string]parcel) { setAll(d.t, d.client, d.Repo, parcels) }

// putMisfit stores a document that does not fit a parcel.
func (d *depot) putMisfit(id string, n int) {
	if _, err := d.Collection().Doc(id).Set(d.t.Context(), map[string]any{"n": n, "label": 7}); err != nil {
		d.t.Fatal(err)
	}
}

func TestQueryMistakesAreRefusedBeforeAnyRPC(t *testing.T) {
	t.Parallel()
	d, ctx := newDepot(t, nil), t.Context()
	all := d.Find()
	tangle := firestorex.Where("n", "==", 1)
	for range 60 {
		tangle = firestorex.And(tangle, tangle)
	}
	for phrase, q := range map[string]firestorex.Query[parcel]{
		"lable":                  d.Where("lable", "==", "x"),
		"field n:":               d.Where("n", "==", "secret"),
		"field tags:":            d.Where("tags", "array-contains", 1),
		"field label:":           d.Where("label", "in", []any{"secret", 2}),
		"field visits.*:":        d.Where("visits.secret", "==", "x"),
		"the operator must be":   d.Where("n", "=", 1),
		"stored as an array":     d.Where("label", "array-contains", "secret"),
		"takes a slice":          d.Where("n", "in", 1),
		"at most 10000 values":   d.Where("n", "in", upTo(firestorex.MaxFilterValues+1)),
		"not-in takes at most":   d.Where("n", "not-in", upTo(11)),
		"more than 1000 request": d.Where("n", "in", upTo(500)).Where("weight", "in", upTo(500)),
		"30000 comparisons":      d.Find(tangle),
		"never matches":          d.Where("weight", ">", math.NaN()),
		"Where: field price: it": d.Where("price", ">", big.NewRat(9, 1)),
		"OrderBy: field price":   d.OrderBy("price", firestore.Asc),
		"start cursor: field pr": d.Where("price", "!=", big.NewRat(9, 1)).StartAt(big.NewRat(1, 1)),
		"field already":          d.OrderBy("n", firestore.Asc).OrderBy("n", firestore.Desc),
		"the direction":          d.OrderBy("n", 0),
		"this type already":      firestorex.Select[parcel](all),
		"not be negative":        all.Limit(-1),
		"takes from 1 to 2":      d.OrderBy("n", firestore.Asc).EndAt(1, "a", 2),
		"end cursor: field n":    all.EndAt("secret").OrderBy("n", firestore.Asc),
		"slash":                  d.Where(firestore.DocumentID, "==", "secret/parcels/b"),
		"not one that":           d.Where(firestore.DocumentID, "==", d.client.Doc("others/secret")),
		"Doc.Path":               firestorex.CollectionGroup[parcel](d.client, "parcels").Where(firestore.DocumentID, "==", "secret"),
		"must not be empty":      firestorex.CollectionGroup[parcel](d.client, ""),
		"transaction is nil":     all.In(nil),
		"zero value":             {},
		"erased":                 firestorex.Select[parcel](d.Where("erased", "==", 1).OrderBy("n", firestore.Asc).StartAt(1).EndAt(2).Limit(1)),
	} {
		_, listErr := q.List(ctx)
		_, firstErr := q.First(ctx)
		_, countErr := q.Count(ctx)
		_, sumErr := q.Sum(ctx, "n")
		_, pageErr := q.Page(ctx, testPager(t), 1, "")
		errs := []error{q.Err(), listErr, firstErr, countErr, sumErr, pageErr}
		for _, err := range q.All(ctx) {
			errs = append(errs, err)
		}
		for _, err := range q.Watch(ctx) {
			errs = append(errs, err)
			break
		}
		for i, err := range errs {
			if text := fmt.Sprint(err); len(errs) != 8 || status.Code(err) != codes.InvalidArgument || !strings.Contains(text, phrase) || strings.Contains(text, "secret") {
				t.Errorf("call %d of %d gave %v (%v), want INVALID_ARGUMENT that mentions %q", i, len(errs), err, status.Code(err), phrase)
				break
			}
		}
	}
	untyped := repoAt[map[string]any](t, d.client, "parcels").Where("price", ">", big.NewRat(9, 1)).Err()
	_, text := all.Sum(ctx, "price")
	_, inexact := all.SumInt(ctx, "weight")
	_, _, words := all.Avg(ctx, "label")
	_, noVector := all.Nearest(ctx, "tags", []float64{1}, 1, firestore.DistanceMeasureCosine, nil)
	_, ordered := all.Limit(1).Nearest(ctx, "place", []float64{1}, 1, firestore.DistanceMeasureCosine, nil)
	_, none := all.Nearest(ctx, "place", []float64{1}, 0, firestore.DistanceMeasureCosine, nil)
	for phrase, err := range map[string]error{"sorts 10": untyped, "as text": text, "an integer": inexact, "a number": words, "a vector": noVector, "no OrderBy": ordered, "1 to 1000": none} {
		if status.Code(err) != codes.InvalidArgument || !strings.Contains(err.Error(), phrase) {
			t.Errorf("got %v, want INVALID_ARGUMENT that mentions %q", err, phrase)
		}
	}
	if err := d.Where(firestore.DocumentID, "==", "").Err(); !errors.Is(err, ids.ErrInvalid) {
		t.Errorf("an empty ID gave %v", err)
	}
	if used := d.srv.Usage(); used.RPCs != 0 {
		t.Errorf("used %+v", used)
	}
}

func TestQueryValuesGoThroughTheCodec(t *testing.T) {
	t.Parallel()
	d := newDepot(t, map[string]parcel{
		"a": {N: 1, Price: big.NewRat(1, 3), Visits: map[string]int{"example.com": 2}},
		"b": {N: 2, Weight: math.NaN(), Visits: map[string]int{"example.com": 1}},
		"c": {N: 3, Weight: 2},
	})
	ctx, site := t.Context(), firestore.FieldPath{"visits", "example.com"}
	wantListed(ctx, t, d.Where("price", "==", big.NewRat(2, 6)), "a")
	wantListed(ctx, t, d.Where("price", "in", []*big.Rat{nil, big.NewRat(5, 1)}), "b c")
	wantListed(ctx, t, d.Where("weight", "in", []float64{math.NaN(), 2}), "b c")
	wantListed(ctx, t, d.Where("n", "not-in", []int{}), "a b c")
	wantListed(ctx, t, d.Find(firestorex.WherePath(site, "==", 2)), "a")
	wantListed(ctx, t, d.Find().OrderByPath(site, firestore.Asc), "b a")

	base := d.OrderBy("label", firestore.Asc)
	up, down := base.OrderBy("n", firestore.Asc), base.OrderBy("n", firestore.Desc)
	wantListed(ctx, t, up.LimitToLast(2), "b c")
	wantListed(ctx, t, up, "a b c")
	wantListed(ctx, t, down, "c b a")
	if doc, err := up.LimitToLast(2).First(ctx); err != nil || doc.ID != "b" {
		t.Errorf("the first of the last two is %q, %v", doc.ID, err)
	}
	if used := d.srv.Measure(func() {
		if doc, err := down.First(ctx); err != nil || doc.ID != "c" {
			t.Errorf("the first is %q, %v", doc.ID, err)
		}
	}); used.Reads != 1 {
		t.Errorf("First used %+v", used)
	}
}

func TestEmptyListMatchesNothingForFree(t *testing.T) {
	t.Parallel()
	d, ctx := newDepot(t, map[string]parcel{"a": {}}), t.Context()
	q := d.Where("n", "in", []int(nil)).Where("label", "==", "")
	wantListed(ctx, t, q, "")
	count, countErr := q.Count(ctx)
	_, hasMean, avgErr := q.Avg(ctx, "n")
	page, pageErr := q.Page(ctx, testPager(t), 5, "")
	if err := errors.Join(countErr, avgErr, pageErr); err != nil || count != 0 || hasMean || len(page.Docs) != 0 || page.Next != "" {
		t.Errorf("got the count %d, the page %+v and %v", count, page, err)
	}
	if _, err := q.First(ctx); !errors.Is(err, firestorex.ErrNotFound) {
		t.Errorf("First gave %v", err)
	}
	if used := d.srv.Usage(); used.RPCs != 0 {
		t.Errorf("used %+v", used)
	}
}

func TestSplitQueryReadsOneSnapshot(t *testing.T) {
	t.Parallel()
	d, ctx := newDepot(t, map[string]parcel{"a": {N: 0}, "b": {N: 99}}), t.Context()
	q := d.Where("n", "in", upTo(100))
	// While the second part is held up, the two documents swap parts.
	during := func(method firestoretest.Method, read func(), parcels map[string]parcel) {
		d.srv.ResetUsage()
		stall := d.srv.Inject(firestoretest.Stall(time.Hour).On(method).If(func(firestoretest.Call) bool { return len(d.srv.Calls(method)) > 1 }))
		done := make(chan struct{})
		go func() { defer close(done); read() }()
		<-stall.Fired()
		d.put(parcels)
		stall.Remove()
		<-done
	}
	during(firestoretest.RunQuery, func() {
		if docs, err := q.List(ctx); err != nil || docIDs(docs) != "a b" || docs[1].Data.N != 99 {
			t.Errorf("listed %+v, %v", docs, err)
		}
	}, map[string]parcel{"a": {N: 99}, "b": {N: 0}})
	if rpcs := len(d.srv.Calls(firestoretest.RunQuery)); rpcs != 4 {
		t.Errorf("100 values took %d requests", rpcs)
	}
	during(firestoretest.RunAggregationQuery, func() {
		if n, err := q.Count(ctx); err != nil || n != 2 {
			t.Errorf("counted %d, %v", n, err)
		}
	}, map[string]parcel{"b": {N: 98}})

	then, err := d.Get(ctx, "b")
	if d.put(map[string]parcel{"a": {N: 500}, "c": {N: 50}}); err != nil {
		t.Fatal(err)
	}
	wantListed(stale.At(ctx, then.UpdateTime), t, q, "a b")
	wantListed(ctx, t, q, "b c")
}

func TestSplitQueryAtItsCap(t *testing.T) {
	t.Parallel()
	parcels := map[string]parcel{"last": {N: firestorex.MaxFilterValues - 1}, "out": {N: firestorex.MaxFilterValues}}
	for i := range 250 { // more than one page of the part that they share
		parcels[fmt.Sprint("d", 1000+i)] = parcel{N: 5}
	}
	d := newDepot(t, parcels)
	docs, err := d.Where("n", "in", upTo(firestorex.MaxFilterValues)).List(t.Context())
	if delete(parcels, "out"); err != nil || docIDs(docs) != strings.Join(slices.Sorted(maps.Keys(parcels)), " ") {
		t.Errorf("listed %d documents, %v", len(docs), err)
	}
}

func TestSplitQueryKeepsTheServersOrder(t *testing.T) {
	t.Parallel()
	srv, ctx := firestoretest.New(t), t.Context()
	client := srv.Client(t)
	repo := repoAt[map[string]any](t, client, "values")
	long := strings.Repeat("x", 1500)
	values := []any{
		nil, false, true, math.NaN(), math.Inf(-1), -1, 0.5, int64(1<<53 + 1), float64(1 << 53), int64(math.MaxInt64), float64(1 << 63),
		time.Unix(1, 0), time.Unix(1, 1000), "", "\uff5e", "😀", long + "c", long + "b", long + "a", long, []byte{0}, []byte{255},
		client.Doc("a/b"), client.Doc("a/b/c/d"), client.Doc("a/b-"), []any{}, []any{1, 2}, []any{2}, []any{long + "b"}, []any{long + "a"},
		firestore.Vector64{9}, firestore.Vector64{1, 2}, map[string]any{"a": 2}, map[string]any{"a": 1, "b": 1}, map[string]any{"b": 0}, 7, 7, 7,
	}
	docs := map[string]map[string]any{}
	for i, v := range values {
		id := fmt.Sprint("d", 100+i)
		if v == 7 && i > len(values)-3 {
			id = fmt.Sprintf("__id%d__", []int{9, 10}[i%2])
		}
		docs[id] = map[string]any{"v": v, "part": i % 3 * 30}
	}
	setAll(t, client, repo, docs)
	for _, dir := range []firestore.Direction{firestore.Asc, firestore.Desc} {
		want, err := repo.OrderBy("v", dir).List(ctx)
		if err != nil || len(want) != len(values) {
			t.Fatalf("listed %d, %v", len(want), err)
		}
		split := repo.Where("part", "in", upTo(90)).OrderBy("v", dir)
		wantListed(ctx, t, split, docIDs(want))
		for snapshot, err := range split.Watch(ctx) {
			if err != nil || docIDs(snapshot.Docs) != docIDs(want) {
				t.Errorf("watched %s, %v; want %s", docIDs(snapshot.Docs), err, docIDs(want))
			}
			break
		}
	}
}

func TestQueriesSendTheirFullOrder(t *testing.T) {
	t.Parallel()
	d := newDepot(t, nil)
	wantListed(t.Context(), t, d.Where("n", ">", 0).OrderBy("label", firestore.Desc), "")
	var got []string
	for _, o := range d.srv.Calls(firestoretest.RunQuery)[0].Request.(*pb.RunQueryRequest).GetStructuredQuery().GetOrderBy() {
		got = append(got, o.GetField().GetFieldPath()+" "+o.GetDirection().String())
	}
	if want := []string{"label DESCENDING", "n DESCENDING", "__name__ DESCENDING"}; !slices.Equal(got, want) {
		t.Errorf("sent the order %q", got)
	}
}

func TestListRefusesToBeCutShort(t *testing.T) {
	t.Parallel()
	srv, ctx := firestoretest.New(t), t.Context()
	if !srv.Embedded() {
		t.Skip("too much data for a shared emulator")
	}
	client, docs := srv.Client(t), map[string]struct{}{}
	for i := range firestorex.MaxList + 1 {
		docs[fmt.Sprint(i)] = struct{}{}
	}
	repo := repoAt[struct{}](t, client, "many")
	setAll(t, client, repo, docs)
	if got, err := repo.Find().List(ctx); !errors.Is(err, firestorex.ErrTooMany) || status.Code(err) != codes.OutOfRange || got != nil {
		t.Errorf("listed %d, %v", len(got), err)
	}
	if got, err := repo.Find().StartAfter("0").List(ctx); err != nil || len(got) != firestorex.MaxList {
		t.Errorf("listed %d, %v", len(got), err)
	}
}

func TestBadDocumentsDoNotBlockAList(t *testing.T) {
	t.Parallel()
	d, ctx := newDepot(t, map[string]parcel{"a": {}, "d": {}}), t.Context()
	d.putMisfit("bad1", 0)
	d.putMisfit("bad2", 0)
	wantMisfits := func(err error) {
		t.Helper()
		bad := firestorex.DecodeErrors(err)
		if !errors.Is(err, firestorex.ErrDecode) || errors.Is(err, firestorex.ErrConflict) || len(bad) != 2 || bad[0].ID != "bad1" || bad[1].Path != "parcels/bad2" {
			t.Errorf("got %v, which names %+v", err, bad)
		}
	}
	docs, err := d.Find().List(ctx)
	if wantMisfits(err); docIDs(docs) != "a d" {
		t.Errorf("listed %q", docIDs(docs))
	}
	first, err := d.Page(ctx, testPager(t), d.Query(), 3, "")
	wantMisfits(err)
	// A token of the SDK's query also serves the same typed query.
	second, err := d.Find().Page(ctx, testPager(t), 3, first.Next)
	if err != nil || firestorex.DecodeErrors(err) != nil || docIDs(first.Docs) != "a" || docIDs(second.Docs) != "d" {
		t.Errorf("the pages hold %q and %q, %v", docIDs(first.Docs), docIDs(second.Docs), err)
	}
}

func TestRepoRefusesAQueryThatIsNotItsOwn(t *testing.T) {
	t.Parallel()
	d, ctx := newDepot(t, nil), t.Context()
	mine := repoAt[parcel](t, d.client, "tenants", "a", "parcels")
	elsewhere := d.srv.ClientWithConfig(t, firestorex.Config{DatabaseID: "other"})
	for _, q := range []firestore.Query{
		d.client.Collection("tenants/b/parcels").Query, d.client.Collection("tenants/a/letters").Query, d.Query(),
		d.client.CollectionGroup("parcels").Query, elsewhere.Collection("tenants/a/parcels").Query,
	} {
		_, pageErr := mine.Page(ctx, testPager(t), q, 1, "")
		_, countErr := mine.Count(ctx, q)
		errs := []error{pageErr, countErr}
		for _, err := range mine.All(ctx, q) {
			errs = append(errs, err)
		}
		_ = d.client.RunTransaction(ctx, func(ctx context.Context, tx *firestore.Transaction) error {
			for _, err := range mine.In(tx).All(q) {
				errs = append(errs, err)
			}
			_, err := mine.In(tx).Count(ctx, q)
			errs = append(errs, err)
			return err
		})
		if len(errs) != 5 || slices.ContainsFunc(errs, func(err error) bool { return status.Code(err) != codes.InvalidArgument }) {
			t.Errorf("got %v", errs)
		}
	}
	if _, err := d.Count(ctx, d.client.CollectionGroup("parcels").Query); status.Code(err) != codes.InvalidArgument {
		t.Errorf("a root collection's repository counted its group: %v", err)
	}
}

func TestCollectionGroupTellsPaths(t *testing.T) {
	t.Parallel()
	d, ctx := newDepot(t, map[string]parcel{"x": {N: 1}}), t.Context()
	setAll(t, d.client, repoAt[parcel](t, d.client, "tenants", "a", "parcels"), map[string]parcel{"x": {N: 2}, "y": {N: 3}})
	group := firestorex.CollectionGroup[parcel](d.client, "parcels")
	docs, err := group.Where("n", "<", 3).List(ctx)
	if err != nil || len(docs) != 2 || docs[0].Path != "parcels/x" || docs[1].Path != "tenants/a/parcels/x" {
		t.Fatalf("listed %+v, %v", docs, err)
	}
	wantListed(ctx, t, group.StartAfter(docs[1].Path), "y")
}

func TestQueryInATransactionLeavesOnlyWholeCopies(t *testing.T) {
	t.Parallel()
	d := newDepot(t, map[string]parcel{"a": {N: 1000, Label: "x"}, "b": {N: 2000, Label: "y"}, "c": {N: 3000, Label: "y"}})
	err := d.client.RunTransaction(t.Context(), func(ctx context.Context, tx *firestore.Transaction) error {
		wantListed(ctx, t, firestorex.Select[parcelLabel](d.In(tx).Where("label", "==", "x")), "a")
		// The loop writes while its stream still holds the old copies.
		for doc, err := range d.In(tx).Where("label", "==", "y").All(ctx) {
			if err != nil {
				return err
			}
			if doc.ID == "b" {
				if _, err := d.In(tx).GetMany("a", "c"); err != nil {
					return err
				}
			}
			for _, id := range []string{"a", "b", "c"} {
				if _, err := d.In(tx).Mutate(id, func(p *parcel) error { p.N += 5; return nil }); err != nil {
					return err
				}
			}
		}
		if _, err := d.In(tx).Find().Count(ctx); status.Code(err) != codes.InvalidArgument {
			t.Errorf("a query after a write gave %v", err)
		}
		return nil
	})
	if sum, sumErr := d.Find().SumInt(t.Context(), "n"); err != nil || sumErr != nil || sum != 6030 {
		t.Errorf("the sum is %d, %v, %v", sum, err, sumErr)
	}
}

func TestSumIntIsExactOrFails(t *testing.T) {
	t.Parallel()
	d, ctx := newDepot(t, map[string]parcel{"a": {N: math.MaxInt64 - 1, Weight: 0.5}, "b": {N: 1, Weight: 2}, "c": {N: 1, Label: "over"}}), t.Context()
	if sum, err := d.Where("label", "==", "").SumInt(ctx, "n"); err != nil || sum != math.MaxInt64 {
		t.Errorf("got %d, %v", sum, err)
	}
	for _, q := range []firestorex.Query[parcel]{d.Find(), d.Find().Limit(3)} {
		if sum, err := q.SumInt(ctx, "n"); status.Code(err) != codes.OutOfRange {
			t.Errorf("an overflow gave %d, %v", sum, err)
		}
		if sum, err := q.Sum(ctx, "weight"); err != nil || sum != 2.5 {
			t.Errorf("got %v, %v", sum, err)
		}
	}
}

func TestNearest(t *testing.T) {
	t.Parallel()
	d := newDepot(t, map[string]parcel{
		"a": {N: 0, Place: firestore.Vector64{5, 0}, Tags: []string{"0", "99"}}, "b": {N: 50, Place: firestore.Vector64{2, 0}, Tags: []string{"50"}},
		"c": {N: 99, Place: firestore.Vector64{3, 0}, Tags: []string{"1", "98"}}, "far": {N: 500, Place: firestore.Vector64{1, 0}},
	})
	tags := strings.Fields(strings.Trim(fmt.Sprint(upTo(100)), "[]"))
	split := d.Where("tags", "array-contains-any", tags)
	for _, tc := range []struct {
		q       firestorex.Query[parcel]
		measure firestore.DistanceMeasure
		opts    *firestorex.NearestOptions
		want    string
	}{
		{d.Find(), firestore.DistanceMeasureEuclidean, nil, "far:0 b:1 "},
		{split, firestore.DistanceMeasureEuclidean, nil, "b:1 c:2 "},
		{split, firestore.DistanceMeasureDotProduct, nil, "a:5 c:3 "},
		{split, firestore.DistanceMeasureEuclidean, &firestorex.NearestOptions{Threshold: new(1.5)}, "b:1 "},
	} {
		found, err := tc.q.Nearest(t.Context(), "place", []float64{1, 0}, 2, tc.measure, tc.opts)
		var got strings.Builder
		for _, n := range found {
			fmt.Fprintf(&got, "%s:%v ", n.ID, n.Distance)
		}
		if err != nil || got.String() != tc.want {
			t.Errorf("found %q, %v; want %q", &got, err, tc.want)
		}
	}
	found, err := firestorex.Select[struct {
		N int64 `firestore:"n"`
	}](split).Nearest(t.Context(), "place", []float64{1, 0}, 1, firestore.DistanceMeasureEuclidean, nil)
	if err != nil || len(found) != 1 || found[0].Data.N != 50 || found[0].Distance != 1 {
		t.Errorf("with Select, found %+v, %v", found, err)
	}
}

func TestTotalsLeaveOutWhatAListDoes(t *testing.T) {
	onBothEditions(t, func(t *testing.T, srv *firestoretest.Server) {
		client := srv.Client(t)
		repo := repoAt[map[string]int](t, client, "sparse")
		setAll(t, client, repo, map[string]map[string]int{"both": {"a": 5, "b": 1, "n": 1}, "no a": {"b": 1, "n": 10}, "no b": {"a": 5, "n": 100}})
		q := repo.Find(firestorex.Or(firestorex.Where("a", ">", 1), firestorex.Where("b", "==", 1)))
		wantListed(t.Context(), t, q, "both no b")
		count, countErr := q.Count(t.Context())
		if sum, err := q.SumInt(t.Context(), "n"); count != 2 || sum != 101 || errors.Join(countErr, err) != nil {
			t.Errorf("Count = %d, %v, and SumInt = %d, %v", count, countErr, sum, err)
		}
	})
}

func TestAPartOfASplitQueryReadsNoMoreThanTheLimit(t *testing.T) {
	t.Parallel()
	parcels := map[string]parcel{}
	for i := range 250 {
		parcels[fmt.Sprint(i)] = parcel{}
	}
	d := newDepot(t, parcels)
	const parts, limit = 100, 110 // with this many parts, each reads pages of 100
	docs, err := d.Where("n", "in", upTo(30*parts)).Limit(limit).List(t.Context())
	if reads := d.srv.Usage().Reads; err != nil || len(docs) != limit || reads > limit+parts {
		t.Errorf("listed %d documents in %d reads: %v", len(docs), reads, err)
	}
}

func TestAllInATransactionNamesThePackageOnce(t *testing.T) {
	t.Parallel()
	repo, client, _ := repoOf[parcel](t)
	setAll(t, client, repo, map[string]parcel{"a": {}, "b": {}})
	err := inTx(t, client, repo, func(in *firestorex.TxRepo[parcel]) error {
		for _, err := range in.Find().All(t.Context()) {
			if err = errors.Join(err, in.Update("b", firestore.Update{Path: "n", Value: firestore.Increment(1)})); err != nil {
				return err
			}
		}
		return nil
	})
	if status.Code(err) != codes.FailedPrecondition || strings.Count(err.Error(), "firestorex:") != 1 {
		t.Errorf("got %v", err)
	}
}
