package sharded_test

import (
	"context"
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	"cloud.google.com/go/firestore"
	"github.com/google/go-cmp/cmp"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/firestorex/firestorex"
	"github.com/firestorex/firestorex/cursor"
	"github.com/firestorex/firestorex/firestoretest"
	"github.com/firestorex/firestorex/indexes"
	"github.com/firestorex/firestorex/sharded"
)

type event struct {
	N     int       `firestore:"n"`
	Odd   bool      `firestore:"odd"`
	At    time.Time `firestore:"at"`
	Shard int       `firestore:"shard"`
}

func newTimestamps(t *testing.T, shards int, opts *sharded.TimestampOptions) *sharded.Timestamps {
	t.Helper()
	stamps, err := sharded.NewTimestamps("events", "at", shards, opts)
	check(t, err)
	return stamps
}

func TestPagesComeInTimeOrder(t *testing.T) {
	t.Parallel()
	c := firestoretest.New(t).Client(t)
	stamps := newTimestamps(t, 5, nil)
	repo, err := firestorex.NewRepo[event](c, "events")
	check(t, err)
	pager, err := cursor.NewPager(make([]byte, 32))
	check(t, err)
	var all, odd []int
	check(t, c.RunTransaction(t.Context(), func(_ context.Context, tx *firestore.Transaction) error {
		all, odd = nil, nil
		for n := range 40 {
			if all = append(all, n); n%2 == 1 {
				odd = slices.Insert(odd, 0, n)
			}
			if err := tx.Create(c.Collection("events").NewDoc(), event{n, n%2 == 1, time.Unix(int64(n), 0), stamps.Shard()}); err != nil {
				return err
			}
		}
		return nil
	}))
	for _, test := range []struct {
		q    firestore.Query
		dir  firestore.Direction
		want []int
	}{
		{repo.Query(), firestore.Asc, all},
		{repo.Query().Where("odd", "==", true), firestore.Desc, odd},
		{c.CollectionGroup("events").Where("at", ">=", time.Unix(20, 0)), firestore.Asc, all[20:]},
	} {
		q, err := stamps.Query(test.q, test.dir)
		check(t, err)
		var forward, back []int
		var page *cursor.Page
		turn := func(token string) (numbers []int) {
			page, err = pager.Page(t.Context(), q, 7, token)
			check(t, err)
			for _, doc := range page.Docs {
				numbers = append(numbers, int(doc.Data()["n"].(int64)))
			}
			return numbers
		}
		for back = turn(""); page.Next != ""; back = turn(page.Next) {
			forward = append(forward, back...)
		}
		forward = append(forward, back...)
		for page.Prev != "" {
			back = append(turn(page.Prev), back...)
		}
		if !slices.Equal(forward, test.want) || !slices.Equal(back, test.want) {
			t.Errorf("forward %v\nback %v\nwant %v", forward, back, test.want)
		}
	}

	q, err := stamps.Query(repo.Query(), firestore.Desc)
	check(t, err)
	page, err := repo.Page(t.Context(), pager, q, 2, "")
	check(t, err)
	if len(page.Docs) != 2 || page.Docs[0].Data.N != 39 || page.Docs[1].Data.N != 38 {
		t.Errorf("the repository's first page is %+v, want 39 and 38", page.Docs)
	}
}

func TestTimestampsOpenTheGoldenLayout(t *testing.T) {
	t.Parallel()
	c := firestoretest.New(t).Client(t)
	loadSample(t, c, "testdata/timestamps-v1.json")
	q, err := newTimestamps(t, 5, nil).Query(c.Collection("events").Query, firestore.Desc)
	check(t, err)
	docs, err := q.Documents(t.Context()).GetAll()
	check(t, err)
	if len(docs) != 2 || docs[0].Ref.ID != "second" {
		t.Errorf("got %d documents, want second and first", len(docs))
	}
}

func TestShardStaysWithinWriteShards(t *testing.T) {
	t.Parallel()
	for writeShards, want := range map[int]int{0: 10, 3: 3} {
		stamps := newTimestamps(t, 10, &sharded.TimestampOptions{WriteShards: writeShards})
		var drawn []int
		for range 1000 {
			drawn = append(drawn, stamps.Shard())
		}
		slices.Sort(drawn)
		if drawn = slices.Compact(drawn); len(drawn) != want || drawn[want-1] != want-1 {
			t.Errorf("WriteShards %d drew %v", writeShards, drawn)
		}
	}
}

func TestQueryRefusesWhatTheServerWould(t *testing.T) {
	t.Parallel()
	c := firestoretest.New(t).Client(t)
	stamps, events := newTimestamps(t, 5, nil), c.Collection("events").Query
	in := func(field string, n int) firestore.EntityFilter {
		return firestore.PropertyFilter{Path: field, Operator: "in", Value: []int{1, 2, 3, 4, 5, 6, 7}[:n]}
	}
	or := func(a, b firestore.EntityFilter) firestore.Query {
		return events.WhereEntity(firestore.OrFilter{Filters: []firestore.EntityFilter{a, b}})
	}
	for i, test := range []struct {
		q    firestore.Query
		want string // in the error, or "" for none
	}{
		{events.WhereEntity(in("a", 6)), ""},
		{events.WhereEntity(in("a", 7)), "disjunctions"},
		{events.WhereEntity(in("a", 2)).WhereEntity(in("b", 3)), ""},
		{events.WhereEntity(in("a", 2)).Where("b", "array-contains-any", []int{1, 2, 3, 4}), "disjunctions"},
		{or(in("a", 3), in("b", 3)), ""},
		{or(in("a", 3), in("b", 4)), "disjunctions"},
		{events.Where("a", "not-in", []int{1}), "not-in"},
		{events.OrderBy("a", firestore.Asc), "order"},
		{events.Where("a", "~", 1), "operator"},
		{c.Collection("others").Query, "collection"},
		{firestore.Query{}, "sharded: "},
	} {
		q, err := stamps.Query(test.q, firestore.Asc)
		if test.want == "" {
			check(t, err)
			_, err = q.Documents(t.Context()).GetAll()
			check(t, err)
		} else if err == nil || !strings.Contains(err.Error(), test.want) {
			t.Errorf("query %d: got %v, want an error with %q", i, err, test.want)
		}
	}
	if _, err := stamps.Query(events, 0); err == nil {
		t.Error("Query took no direction")
	}
}

func TestNewTimestampsNamesBadInput(t *testing.T) {
	t.Parallel()
	for _, test := range []struct {
		collection, field string
		shards            int
		opts              sharded.TimestampOptions
		want              string
	}{
		{"a/b/c", "at", 5, sharded.TimestampOptions{}, "collection ID"},
		{"events", "", 5, sharded.TimestampOptions{}, "timestamp field"},
		{"events", "at", 0, sharded.TimestampOptions{}, "shards is 0"},
		{"events", "at", 31, sharded.TimestampOptions{}, "shards is 31"},
		{"events", "at", 5, sharded.TimestampOptions{WriteShards: 6}, "WriteShards"},
		{"events", "at", 5, sharded.TimestampOptions{ShardField: "at"}, "ShardField"},
		{"events", "at", 5, sharded.TimestampOptions{Filters: [][]string{{"a", "shard"}}}, "Filters"},
	} {
		if _, err := sharded.NewTimestamps(test.collection, test.field, test.shards, &test.opts); err == nil || !strings.Contains(err.Error(), test.want) {
			t.Errorf("%+v: got %v", test, err)
		}
	}
}

func TestTimestampIndexes(t *testing.T) {
	t.Parallel()
	opts := &sharded.TimestampOptions{ShardField: "meta.shard", Filters: [][]string{{"user-id"}}}
	index := func(order indexes.Order, paths ...string) indexes.Index {
		var fields []indexes.Field
		for _, path := range paths {
			fields = append(fields, indexes.Field{FieldPath: path, Order: indexes.Ascending})
		}
		return indexes.Index{CollectionGroup: "events", QueryScope: indexes.Collection, Fields: append(fields, indexes.Field{FieldPath: "at", Order: order})}
	}
	want := indexes.Spec{
		Indexes: []indexes.Index{
			index(indexes.Ascending, "meta.shard"), index(indexes.Descending, "meta.shard"),
			index(indexes.Ascending, "meta.shard", "`user-id`"), index(indexes.Descending, "meta.shard", "`user-id`"),
		},
		FieldOverrides: []indexes.FieldOverride{
			{CollectionGroup: "events", FieldPath: "at", Indexes: []indexes.FieldIndex{}},
			{CollectionGroup: "events", FieldPath: "meta.shard", Indexes: []indexes.FieldIndex{}},
		},
	}
	if diff := cmp.Diff(want, newTimestamps(t, 5, opts).Indexes()); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
	opts.Group = true
	if got := newTimestamps(t, 5, opts).Indexes().Indexes; len(got) != 8 || got[7].QueryScope != indexes.CollectionGroup {
		t.Errorf("with Group: %+v", got)
	}
}

// A page token belongs to its query, so the filter must stay as it is from release to release.
func TestQueryAsksForExactlyItsShards(t *testing.T) {
	t.Parallel()
	events := firestoretest.New(t).Client(t).Collection("events")
	q, err := newTimestamps(t, 2, nil).Query(events.Query, firestore.Asc)
	check(t, err)
	got, err := q.Serialize()
	check(t, err)
	want, err := events.Where("shard", "in", []int{0, 1}).OrderBy("at", firestore.Asc).Serialize()
	if check(t, err); !slices.Equal(got, want) {
		t.Errorf("the query is %q, want %q", got, want)
	}
}

func TestVerifyListsWhatQueryCouldMiss(t *testing.T) {
	t.Parallel()
	c := firestoretest.New(t).Client(t)
	ctx, stamps, events := t.Context(), newTimestamps(t, 5, nil), c.Collection("events")
	store := func(path string, data map[string]any) {
		_, err := c.Doc(path).Set(ctx, data)
		check(t, err)
	}
	store("events/undated", map[string]any{})
	for id, shard := range map[string]any{"first": 0, "last": 4, "double": 2.0} {
		store("events/"+id, map[string]any{"at": 1, "shard": shard})
	}
	check(t, stamps.Verify(ctx, c, events.Query))

	store("users/u/events/none", map[string]any{"at": 1})
	want := []string{"users/u/events/none"}
	for id, shard := range map[string]any{"high": 5, "negative": -1, "fraction": 1.5, "text": "1", "null": nil} {
		store("events/"+id, map[string]any{"at": 1, "shard": shard})
		want = append(want, "events/"+id)
	}
	slices.Sort(want)
	err := stamps.Verify(ctx, c, c.CollectionGroup("events").Query)
	if found, ok := errors.AsType[*sharded.UnshardedError](err); !ok || !slices.Equal(found.Paths, want) || found.Count != len(want) || status.Code(err) != codes.FailedPrecondition {
		t.Errorf("Verify = %v (%#v), want the paths %v", err, found, want)
	}

	for i, err := range []error{stamps.Verify(ctx, nil, events.Query), stamps.Verify(ctx, c, events.Limit(1)), stamps.Verify(ctx, c, c.Collection("others").Query)} {
		if status.Code(err) != codes.InvalidArgument {
			t.Errorf("bad call %d returned %v", i, err)
		}
	}
}
