package firestorex_test

import (
	"cmp"
	"context"
	"flag"
	"fmt"
	"maps"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"cloud.google.com/go/firestore"

	"github.com/firestorex/firestorex"
	"github.com/firestorex/firestorex/cursor"
	"github.com/firestorex/firestorex/firestoretest"
)

var modelQueries = flag.Int("queries", 80, "how many random queries the model test runs")

// A specimen's fields all stand for small integers, so that the model needs only those.
type specimen struct {
	N     int64    `firestore:"n"`
	F     float64  `firestore:"f"`
	S     string   `firestore:"s"`
	Maybe *int64   `firestore:"maybe"`
	Tags  []string `firestore:"tags"`
	Inner struct {
		K int `firestore:"k"`
	} `firestore:"inner"`
}

// A specimenPart is what the queries with Select return.
type specimenPart struct {
	N     int64 `firestore:"n"`
	Inner struct {
		K int `firestore:"k"`
	} `firestore:"inner"`
}

// sampled results give the values of n and inner.k.
type sampled interface{ sample() [2]int }

func (s specimen) sample() [2]int     { return [2]int{int(s.N), s.Inner.K} }
func (s specimenPart) sample() [2]int { return [2]int{int(s.N), s.Inner.K} }

const (
	specimens = 90
	null      = -1 // the integer that stands for it sorts first, as it does
	byID      = firestore.DocumentID
)

// spread tells how many distinct values each field has.
var spread = map[string]int{"n": 100, "f": 6, "s": 50, "maybe": 4, "inner.k": 3, "tags": 70, byID: specimens}

// operandFor returns the Go value for which i stands in a field. It keeps the order of the integers.
func operandFor(field string, i int) any {
	switch {
	case i == null:
		return nil
	case field == "f":
		return float64(i)/2 - 1
	case field == "s" || field == "tags" || field == byID:
		return fmt.Sprintf("é%03d", i)
	default:
		return i
	}
}

// A modelDoc holds each field's integer.
type modelDoc struct {
	values map[string]int
	tags   []int
}

func (d modelDoc) id() string { return operandFor(byID, d.values[byID]).(string) }

func storeSpecimens(t *testing.T, client *firestorex.Client, repo *firestorex.Repo[specimen], rng *rand.Rand) []modelDoc {
	docs := make([]modelDoc, specimens)
	stored := map[string]specimen{}
	for i := range docs {
		v := map[string]int{byID: i, "maybe": rng.IntN(spread["maybe"]+1) - 1}
		for _, field := range []string{"n", "f", "s", "inner.k"} {
			v[field] = rng.IntN(spread[field])
		}
		docs[i] = modelDoc{v, rng.Perm(spread["tags"])[:rng.IntN(4)]}
		s := specimen{N: int64(v["n"]), F: operandFor("f", v["f"]).(float64), S: operandFor("s", v["s"]).(string)}
		if s.Inner.K = v["inner.k"]; v["maybe"] != null {
			s.Maybe = new(int64(v["maybe"]))
		}
		for _, tag := range docs[i].tags {
			s.Tags = append(s.Tags, operandFor("tags", tag).(string))
		}
		stored[docs[i].id()] = s
	}
	setAll(t, client, repo, stored)
	return docs
}

// A modelFilter is one filter in both forms.
type modelFilter struct {
	filter  firestorex.Filter
	matches func(modelDoc) bool
	text    string
}

// A filterMaker draws filters that keep to the service's rules on combining operators.
type filterMaker struct {
	*rand.Rand
	inequalities       map[string]bool
	usedArray, usedNot bool
	lists              int
	hasEmptyList       bool
}

func (m *filterMaker) filter(depth int) modelFilter {
	if depth == 0 || m.IntN(3) == 0 {
		return m.comparison()
	}
	a, b := m.filter(depth-1), m.filter(depth-1)
	if m.IntN(2) == 0 {
		return modelFilter{firestorex.Or(a.filter, b.filter), func(d modelDoc) bool { return a.matches(d) || b.matches(d) }, "(" + a.text + " or " + b.text + ")"}
	}
	return modelFilter{firestorex.And(a.filter, b.filter), func(d modelDoc) bool { return a.matches(d) && b.matches(d) }, "(" + a.text + " and " + b.text + ")"}
}

func (m *filterMaker) comparison() modelFilter {
	field := []string{"n", "f", "s", "maybe", "inner.k"}[m.IntN(5)]
	switch pick := m.IntN(8); {
	case pick < 2 && !m.usedArray:
		m.usedArray = true
		return m.list("tags", "array-contains-any")
	case pick < 5 && m.lists < 2:
		return m.list(field, "in")
	}
	op, x := []string{"==", "<", "<=", ">", ">=", "!="}[m.IntN(6)], m.IntN(spread[field])
	if op == "!=" && m.usedNot {
		op = "=="
	}
	if field == "maybe" && (op == "==" || op == "!=") && m.IntN(2) == 0 {
		x = null
	}
	if m.usedNot = m.usedNot || op == "!="; op != "==" {
		m.inequalities[field] = true
	}
	return modelFilter{firestorex.Where(field, op, operandFor(field, x)), func(d modelDoc) bool {
		v := d.values[field]
		return (op == "==" || v != null) && map[string]bool{"==": v == x, "!=": v != x, "<": v < x, "<=": v <= x, ">": v > x, ">=": v >= x}[op]
	}, fmt.Sprint(field, " ", op, " ", x)}
}

func (m *filterMaker) list(field, op string) modelFilter {
	size := []int{0, 1, 3, 20, 45, 45, 80, 80}[m.IntN(8)]
	if m.lists++; m.lists > 1 {
		size = min(size, 3) // lists multiply
	}
	if op == "not-in" {
		size = 1 + m.IntN(10)
	}
	m.hasEmptyList = m.hasEmptyList || size == 0
	xs, operands := make([]int, size), make([]any, size)
	for i := range xs {
		if xs[i] = m.IntN(spread[field]); field == "maybe" && m.IntN(4) == 0 {
			xs[i] = null
		}
		operands[i] = operandFor(field, xs[i])
	}
	return modelFilter{firestorex.Where(field, op, operands), func(d modelDoc) bool {
		switch op {
		case "in":
			return slices.Contains(xs, d.values[field])
		case "not-in":
			return d.values[field] != null && !slices.Contains(xs, d.values[field])
		}
		return slices.ContainsFunc(d.tags, func(tag int) bool { return slices.Contains(xs, tag) })
	}, fmt.Sprint(field, " ", op, " ", xs)}
}

// A modelQuery is a random query with no limit, and the results that it should have.
type modelQuery[T sampled] struct {
	query      firestorex.Query[T]
	want       []modelDoc
	text       string
	reversible bool // Google's emulator cannot read IDs alone backwards
}

func randomQuery(rng *rand.Rand, repo *firestorex.Repo[specimen], docs []modelDoc) modelQuery[specimen] {
	m := &filterMaker{Rand: rng, inequalities: map[string]bool{}}
	var f modelFilter
	switch rng.IntN(10) {
	case 0:
		f = m.list(byID, "in")
	case 1:
		field := []string{"n", "maybe"}[rng.IntN(2)]
		f, m.inequalities[field] = m.list(field, "not-in"), true
	default:
		f = m.filter(2)
	}
	q := modelQuery[specimen]{query: repo.Find(f.filter), text: f.text}

	var order []string
	signs, sign := map[string]int{}, 1
	orderBy := func(field string, explicit bool) {
		if explicit {
			sign = 1 - 2*rng.IntN(2)
			q.query = q.query.OrderBy(field, map[int]firestore.Direction{1: firestore.Asc, -1: firestore.Desc}[sign])
			q.text += fmt.Sprintf(", by %s %+d", field, sign)
		}
		order, signs[field] = append(order, field), sign
	}
	if !strings.HasPrefix(f.text, byID) {
		for _, i := range rng.Perm(4)[:rng.IntN(3)] {
			orderBy([]string{"n", "f", "s", "maybe"}[i], true)
		}
	}
	for _, field := range slices.Sorted(maps.Keys(m.inequalities)) {
		if signs[field] == 0 {
			orderBy(field, m.hasEmptyList) // a branch that can match nothing implies no order
		}
	}
	q.reversible = len(order) > 0
	orderBy(byID, false)
	compare := func(a, b modelDoc, fields []string) int {
		for _, field := range fields {
			if c := cmp.Compare(a.values[field], b.values[field]); c != 0 {
				return c * signs[field]
			}
		}
		return 0
	}
	q.want = slices.DeleteFunc(slices.Clone(docs), func(d modelDoc) bool { return !f.matches(d) })
	slices.SortFunc(q.want, func(a, b modelDoc) int { return compare(a, b, order) })

	ends := []modelDoc{docs[rng.IntN(len(docs))], docs[rng.IntN(len(docs))]}
	slices.SortFunc(ends, func(a, b modelDoc) int { return compare(a, b, order) })
	if kind := rng.IntN(10); kind < 4 {
		at, fields := ends[kind/2], order[:1+rng.IntN(len(order))]
		var values []any
		for _, field := range fields {
			values = append(values, operandFor(field, at.values[field]))
		}
		q.query = []func(...any) firestorex.Query[specimen]{q.query.StartAt, q.query.StartAfter, q.query.EndAt, q.query.EndBefore}[kind](values...)
		q.text += fmt.Sprint(", cursor ", kind, values)
		q.want = slices.DeleteFunc(q.want, func(d modelDoc) bool {
			c := compare(d, at, fields)
			return []bool{c < 0, c <= 0, c > 0, c >= 0}[kind]
		})
	}
	return q
}

func (q modelQuery[T]) check(t *testing.T, call string, got []firestorex.Doc[T], err error, want []modelDoc) {
	t.Helper()
	same := slices.EqualFunc(got, want, func(g firestorex.Doc[T], w modelDoc) bool {
		return g.ID == w.id() && g.Data.sample() == [2]int{w.values["n"], w.values["inner.k"]}
	})
	if err != nil || !same {
		var ids []string
		for _, d := range want {
			ids = append(ids, d.id())
		}
		t.Fatalf("%s of %s:\n got %s, %v\nwant %s", call, q.text, docIDs(got), err, strings.Join(ids, " "))
	}
}

func (q modelQuery[T]) checkTotals(ctx context.Context, t *testing.T, query firestorex.Query[T], want []modelDoc) {
	t.Helper()
	var sum, terms int64
	for _, d := range want {
		if d.values["maybe"] != null {
			sum, terms = sum+int64(d.values["maybe"]), terms+1
		}
	}
	if got, err := query.Count(ctx); err != nil || got != int64(len(want)) {
		t.Fatalf("Count of %s = %d, %v; want %d", q.text, got, err, len(want))
	}
	if got, err := query.SumInt(ctx, "maybe"); err != nil || got != sum {
		t.Fatalf("SumInt of %s = %d, %v; want %d", q.text, got, err, sum)
	}
	if got, ok, err := query.Avg(ctx, "maybe"); err != nil || ok != (terms > 0) || math.Abs(got*float64(terms)-float64(sum)) > 1e-9 {
		t.Fatalf("Avg of %s = %v, %v, %v; want %d/%d", q.text, got, ok, err, sum, terms)
	}
}

func (q modelQuery[T]) checkPages(t *testing.T, pager *cursor.Pager, size int) {
	t.Helper()
	for from, token := 0, ""; from == 0 || token != ""; from += size {
		page, err := q.query.Page(t.Context(), pager, size, token)
		q.check(t, fmt.Sprint("the page from ", from), page.Docs, err, q.want[from:min(from+size, len(q.want))])
		if token = page.Next; (token == "") != (from+size >= len(q.want)) {
			t.Fatalf("the page from %d of %s has the next token %q", from, q.text, token)
		}
		if from == size && q.reversible {
			back, err := q.query.Page(t.Context(), pager, size, page.Prev)
			q.check(t, "the previous page", back.Docs, err, q.want[:size])
		}
	}
}

func TestRandomQueriesAgreeWithPlainGo(t *testing.T) {
	t.Parallel()
	srv := firestoretest.New(t)
	client := srv.Client(t)
	repo := repoAt[specimen](t, client, "specimens")
	docs := storeSpecimens(t, client, repo, rand.New(rand.NewPCG(1, 1)))
	split := 0
	for seed := range uint64(*modelQueries) {
		rng := rand.New(rand.NewPCG(2, seed))
		q := randomQuery(rng, repo, docs)
		q.text = fmt.Sprintf("seed %d, %s", seed, q.text)
		var wasSplit bool
		if rng.IntN(4) == 0 {
			part := modelQuery[specimenPart]{firestorex.Select[specimenPart](q.query), q.want, q.text + ", selected", q.reversible}
			wasSplit = part.checkCalls(t, srv, client, rng, seed)
		} else {
			wasSplit = q.checkCalls(t, srv, client, rng, seed)
		}
		if wasSplit {
			split++
		}
	}
	if split < *modelQueries/10 {
		t.Errorf("only %d queries were split and had results", split)
	}
}

// checkCalls lists q, and runs it in one other way that depends on seed. It reports whether
// q was split and had results to merge.
func (q modelQuery[T]) checkCalls(t *testing.T, srv *firestoretest.Server, client *firestorex.Client, rng *rand.Rand, seed uint64) bool {
	ctx := t.Context()
	used := srv.Measure(func() {
		got, err := q.query.List(ctx)
		q.check(t, "List", got, err, q.want)
	})
	n := rng.IntN(12)
	limited, window := q.query.Limit(n), q.want[:min(n, len(q.want))]
	if q.reversible && rng.IntN(2) == 0 {
		limited, window = q.query.LimitToLast(n), q.want[max(len(q.want)-n, 0):]
	}
	got, err := limited.List(ctx)
	q.check(t, fmt.Sprint("a window of ", n), got, err, window)
	switch seed % 5 {
	case 0:
		q.checkTotals(ctx, t, q.query, q.want)
	case 1:
		q.checkTotals(ctx, t, limited, window)
	case 2:
		q.checkPages(t, testPager(t), 10+rng.IntN(20))
	case 3:
		for snapshot, err := range limited.Watch(ctx) {
			q.check(t, "Watch", snapshot.Docs, err, window)
			break
		}
	case 4:
		var count int64
		err := client.RunTransaction(ctx, func(ctx context.Context, tx *firestore.Transaction) (err error) {
			if got, err = q.query.In(tx).List(ctx); err == nil {
				count, err = q.query.In(tx).Count(ctx)
			}
			return err
		})
		if q.check(t, "List in a transaction", got, err, q.want); count != int64(len(q.want)) {
			t.Fatalf("Count in a transaction of %s = %d, want %d", q.text, count, len(q.want))
		}
	}
	return used.RPCs > 1 && len(q.want) > 1
}
