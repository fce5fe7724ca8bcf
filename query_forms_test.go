package firestorex_test

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"cloud.google.com/go/firestore"
	"github.com/google/uuid"

	"github.com/firestorex/firestorex"
	"github.com/firestorex/firestorex/codec"
	"github.com/firestorex/firestorex/firestoretest"
)

// These tests are about documents that lack a field, or hold it in an older form.

// A grade has no text for 0.
type grade int

func (g grade) MarshalText() ([]byte, error) {
	if g < 1 || g > 26 {
		return nil, errors.New("no such grade")
	}
	return []byte{byte('a' + g - 1)}, nil
}

func (g *grade) UnmarshalText(text []byte) error {
	if len(text) != 1 {
		return errors.New("no such grade")
	}
	*g = grade(text[0]-'a') + 1
	return nil
}

type Extra struct{ Bonus, Rank int }

type sparse struct {
	Kept    int
	N       int                `firestore:",omitempty"`
	S       string             `firestore:",omitempty"`
	Done    bool               `firestore:",omitempty"`
	Due     time.Time          `firestore:",omitzero"`
	Made    time.Time          `firestore:",omitempty,serverTimestamp"`
	Ptr     *int               `firestore:",omitempty"`
	Tags    []string           `firestore:",omitempty"`
	Grade   grade              `firestore:",omitempty" firestorex:"text"`
	Zeroed  struct{ A, B int } `firestore:",omitzero"`
	Always  struct{ A int }    `firestore:",omitempty"` // a struct is never empty
	Maybe   *struct{ A int }
	Counts  map[string]int `firestore:",omitempty"`
	ByOwner map[string]struct {
		A int `firestore:",omitempty"`
	}
	*Extra
}

func TestQueriesThatWouldMissZeroValuesAreRefused(t *testing.T) {
	t.Parallel()
	repo, ctx := repoAt[sparse](t, firestoretest.New(t).Client(t), "sparse"), t.Context()
	full := sparse{
		Kept: 1, N: 4, S: "s", Done: true, Due: time.Unix(9, 0), Ptr: new(0), Tags: []string{"x"}, Grade: 2,
		Maybe: &struct{ A int }{}, Counts: map[string]int{"k": 0}, Extra: &Extra{},
	}
	full.Zeroed.B = 1
	putDoc(t, repo, "full", full)
	putDoc(t, repo, "zero", sparse{})
	where, or, and, asc := firestorex.Where, firestorex.Or, firestorex.And, firestore.Asc

	for i, q := range []firestorex.Query[sparse]{
		repo.Where("N", "==", 0), repo.Where("N", "<", 5), repo.Where("N", ">=", 0.0), repo.Where("N", "!=", 4), repo.Where("N", "!=", nil),
		repo.Where("N", "in", upTo(100)), repo.Where("N", "not-in", []int{4}), repo.Where("S", "<=", "a"), repo.Where("Done", "==", false),
		repo.Where("Done", "!=", true), repo.Where("Due", "<", time.Unix(9, 0)), repo.Where("Ptr", "==", nil), repo.Where("Ptr", "in", []any{1, nil}),
		repo.Where("Tags", "==", nil), repo.Where("Tags", "==", []string{}), repo.Where("Counts", "==", map[string]int{}), repo.Where("Grade", "!=", grade(2)),
		repo.Where("Zeroed.A", "==", 0), repo.Where("ByOwner.secret.A", "==", 0), repo.Where("Zeroed", "==", struct{ A, B int }{}),
		repo.Find(or(where("N", "==", 0), where("Kept", "==", 1))),
		repo.Find(or(where("N", ">", 0), where("Kept", "==", 0))), // the inequality orders every result by N
		repo.OrderBy("N", asc), repo.OrderBy("Ptr", asc), repo.OrderBy("Zeroed.A", asc), repo.OrderBy("N", asc).StartAt(0),
		repo.OrderBy("N", firestore.Desc).StartAt(5), repo.OrderBy("N", asc).StartAfter(0, "a"), repo.OrderBy("Kept", asc).OrderBy("N", asc).StartAt(1, 1),
		repo.Where("S", "!=", "").OrderBy("N", asc), repo.Find(or(where("N", "==", 4), where("Kept", "==", 0))).OrderBy("N", asc),
	} {
		if _, err := q.Count(ctx); !strings.Contains(fmt.Sprint(err), "omitempty") || strings.Contains(err.Error(), "secret") {
			t.Errorf("query %d gave %v", i, err)
		}
		wantRefused(t, q.Err(), "remove the tag")
	}
	wantRefused(t, repo.OrderBy("Maybe.A", asc).Err(), "may be nil")
	wantRefused(t, repo.OrderBy("Bonus", asc).Err(), "may be nil")
	wantRefused(t, repo.Where("Kept", "==", 0).OrderBy("Bonus", asc).Err(), "may be nil")
	wantListed(ctx, t, repo.Where("Rank", "==", 0).OrderBy("Bonus", asc), "full") // both are behind one embedded pointer

	for _, q := range []firestorex.Query[sparse]{
		repo.Where("N", "==", 4), repo.Where("N", ">", 0), repo.Where("N", "!=", 0), repo.Where("N", "<", 5).Where("N", ">", 0),
		repo.Where("N", "not-in", []int{0, 1}), repo.Where("N", "in", []int{4, 5}).OrderBy("N", asc), repo.Where("S", ">", "").OrderBy("S", asc),
		repo.Where("Done", "==", true), repo.Where("Due", ">", time.Time{}), repo.Where("Ptr", "==", 0), repo.Where("Ptr", "<", 5),
		repo.Where("Ptr", "!=", nil), repo.Where("Tags", "array-contains", "x"), repo.Where("Grade", "==", grade(2)),
		repo.Where("Zeroed.B", "==", 1).Where("Zeroed.A", "==", 0), repo.Where("Zeroed.B", "==", 1).OrderBy("Zeroed.A", asc),
		repo.Where("Maybe.A", "==", 0), repo.Where("Maybe.A", ">=", 0), repo.Where("Bonus", ">=", 0), repo.Where("Counts.k", "==", 0), repo.OrderBy("Counts.k", asc),
		repo.Find(or(where("N", "==", 4), where("Kept", "==", 7))), repo.Find(or(and(where("N", ">", 0), where("N", "<", 9)), where("N", "<", -1))),
		repo.OrderBy("N", asc).StartAfter(0), repo.OrderBy("N", asc).StartAt(1), repo.OrderBy("N", firestore.Desc).EndBefore(0),
	} {
		wantListed(ctx, t, q, "full")
	}
	wantListed(ctx, t, repo.OrderBy("Made", asc), "full zero")
	wantListed(ctx, t, repo.Where("Always.A", "==", 0), "full zero")

	_, _, err := repo.Find().Avg(ctx, "N")
	wantRefused(t, err, "divide Sum by Count")
	sum, sumErr := repo.Find().SumInt(ctx, "N")
	count, countErr := repo.Find().Count(ctx)
	positive, _, avgErr := repo.Where("N", ">", 0).Avg(ctx, "N")
	_, hasPointers, ptrErr := repo.Find().Avg(ctx, "Ptr")
	if err := errors.Join(sumErr, countErr, avgErr, ptrErr); err != nil || sum != 4 || count != 2 || positive != 4 || !hasPointers {
		t.Errorf("the sum is %d, the count %d and the mean above zero %v: %v", sum, count, positive, err)
	}
}

// A random query on fields that are tagged omitempty is refused exactly if it would give
// other results than on the same values stored without the tag.
func TestOnlyQueriesThatWouldMissAZeroAreRefused(t *testing.T) {
	t.Parallel()
	type stored struct{ A, B int }
	type omitted struct {
		A, B int `firestore:",omitempty"`
	}
	client, ctx := firestoretest.New(t).Client(t), t.Context()
	whole, tagged, untagged := repoAt[stored](t, client, "whole"), repoAt[omitted](t, client, "omitted"), repoAt[stored](t, client, "omitted")
	all, sparse := map[string]stored{}, map[string]omitted{}
	for i := range 25 {
		all[fmt.Sprint(i)], sparse[fmt.Sprint(i)] = stored{i/5 - 2, i%5 - 2}, omitted{i/5 - 2, i%5 - 2}
	}
	setAll(t, client, whole, all)
	setAll(t, client, tagged, sparse)
	rng, refused := rand.New(rand.NewPCG(5, 6)), 0
	compare := func(field string) firestorex.Filter {
		return firestorex.Where(field, []string{"==", "<", "<=", ">", ">="}[rng.IntN(5)], rng.IntN(3)-1)
	}
	const queries = 60
	for i := range queries {
		join := []func(...firestorex.Filter) firestorex.Filter{firestorex.And, firestorex.Or}
		f := join[i%2](compare("A"), join[i/2%2](compare("A"), compare("B")))
		want, wantErr := whole.Find(f).List(ctx)
		unchecked, err := untagged.Find(f).List(ctx)
		if err = errors.Join(err, wantErr); err != nil {
			t.Fatal(err)
		}
		misses, isRefused := docIDs(unchecked) != docIDs(want), tagged.Find(f).Err() != nil
		if isRefused {
			refused++
		}
		if misses && !isRefused || isRefused && !misses && len(want) > 0 && i%4 == 0 {
			t.Errorf("query %d gives %q in place of %q, and its error is %v", i, docIDs(unchecked), docIDs(want), tagged.Find(f).Err())
		}
	}
	if refused < queries/4 || refused > queries*9/10 {
		t.Errorf("%d of %d queries were refused", refused, queries)
	}
}

func TestQueriesFindValuesFromBeforeTheTextTag(t *testing.T) {
	t.Parallel()
	type (
		month time.Month
		older struct {
			Owner  uuid.UUID
			Grade  grade
			Grades []grade
			Best   struct{ Grade grade }
			Month  month
			N      int
		}
		best struct {
			Grade grade `firestorex:"text"`
		}
		newer struct {
			Owner  uuid.UUID `firestorex:"text"`
			Grade  grade     `firestorex:"text"`
			Grades []grade   `firestorex:"text"`
			Best   best
			Month  month
			N      int
		}
	)
	srv, ctx := firestoretest.New(t), t.Context()
	before := repoAt[older](t, srv.Client(t), "results")
	repo := repoAt[newer](t, srv.ClientWithConfig(t, firestorex.Config{Codec: codec.Options{Types: []codec.Conversion{codec.Register(
		func(m month) (string, error) { return time.Month(m).String(), nil },
		func(name string) (month, error) {
			at, err := time.Parse("January", name)
			return month(at.Month()), err
		},
	)}}}), "results")
	owners := []uuid.UUID{{}, {1}, {2}, {3}}
	for g := grade(1); g <= 3; g++ {
		putDoc(t, before, fmt.Sprint("old", g), older{owners[g], g, []grade{g, 9}, struct{ Grade grade }{g}, month(g), int(g)})
		putDoc(t, repo, fmt.Sprint("new", g), newer{owners[g], g, []grade{g, 9}, best{g}, month(g), int(g)})
	}
	many := append(make([]uuid.UUID, 40), owners[1])
	for i := range 40 {
		many[i][15] = byte(i)
	}
	for i, tc := range []struct {
		q    firestorex.Query[newer]
		want string
	}{
		{repo.Where("Owner", "==", owners[1]), "1"}, {repo.Where("Owner", "==", owners[1].String()), "1"}, {repo.Where("Owner", "in", many), "1"},
		{repo.Where("Owner", "!=", owners[2]), "13"}, {repo.Where("Grade", "==", grade(2)), "2"}, {repo.Where("Grade", "in", []grade{1, 3}), "13"},
		{repo.Where("Grade", "!=", grade(2)), "13"}, {repo.Where("Grade", "not-in", []grade{1, 3, 4, 5, 6, 7, 8, 9, 10, 11}), "2"},
		{repo.Where("Grades", "array-contains", grade(2)), "2"}, {repo.Where("Grades", "array-contains-any", []grade{1, 2}), "12"},
		{repo.Where("Best", "==", best{3}), "3"}, {repo.Where("Month", "==", month(3)), "3"},
		{repo.Where("Owner", "in", owners[1:3]).Where("Grade", "!=", grade(1)), "2"},
	} {
		var want []string
		for _, g := range tc.want {
			want = append(want, "new"+string(g), "old"+string(g))
		}
		docs, err := tc.q.List(ctx)
		count, countErr := tc.q.Count(ctx)
		got := strings.Fields(docIDs(docs))
		if slices.Sort(got); errors.Join(err, countErr) != nil || !slices.Equal(got, slices.Sorted(slices.Values(want))) || count != int64(len(want)) {
			t.Errorf("query %d listed %q, %v and counted %d, %v; want %q", i, got, err, count, countErr, want)
		}
	}
	wantRefused(t, repo.Where("Grades", "==", []grade{1, 9}).Err(), "one element at a time")
	wantRefused(t, repo.Where("Grade", "==", grade(1)).Where("N", "not-in", []int{2}).Err(), "list the wanted values")

	err := repo.Update(ctx, "old1", firestore.Update{Path: "Grades", Value: firestore.ArrayRemove(grade(9))})
	if got := getDoc(t, repo, "old1").Data.Grades; err != nil || !slices.Equal(got, []grade{1}) {
		t.Errorf("ArrayRemove left %v, %v", got, err)
	}
}

func TestAFloat32IsComparedAsItIsStored(t *testing.T) {
	t.Parallel()
	type reading struct{ Level float32 }
	repo, ctx := repoAt[reading](t, firestoretest.New(t).Client(t), "readings"), t.Context()
	putDoc(t, repo, "set", reading{0.1})
	putDoc(t, repo, "updated", reading{})
	if err := repo.Update(ctx, "updated", firestore.Update{Path: "Level", Value: 0.1}); err != nil {
		t.Fatal(err)
	}
	wantListed(ctx, t, repo.Where("Level", "==", 0.1), "set updated")
	wantListed(ctx, t, repo.Where("Level", "==", float32(0.1)), "set updated")
	wantListed(ctx, t, repo.Where("Level", ">", 0.1), "")
	wantListed(ctx, t, repo.Where("Level", "<", 1e300), "set updated")
}
