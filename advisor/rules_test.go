package advisor_test

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"cloud.google.com/go/firestore"
	"google.golang.org/grpc/codes"

	"github.com/firestorex/firestorex/advisor"
	"github.com/firestorex/firestorex/firestoretest"
	"github.com/firestorex/firestorex/ids"
	"github.com/firestorex/firestorex/indexes"
	"github.com/firestorex/firestorex/stale"
)

func seed(r *rig, n int) {
	r.commit(n, 100, func(i int) (string, data) { return "items/" + ids.New(), data{"n": i, "kind": "a"} })
}

func ordered(r *rig) firestore.Query { return r.Collection("items").OrderBy("n", firestore.Asc) }

// drain deletes the items ten at a time. next makes each query from the last document.
func drain(next func(firestore.Query, *firestore.DocumentSnapshot) firestore.Query) func(*rig) {
	return func(r *rig) {
		seed(r, 50)
		q := ordered(r).Limit(10)
		for docs := r.run(q); len(docs) > 0; docs = r.run(next(q, docs[len(docs)-1])) {
			for _, doc := range docs {
				r.must(doc.Ref.Delete(r.t.Context()))
			}
		}
	}
}

// load writes rate documents a second for three seconds.
func load(rate int, doc func(i int) (string, data)) func(*rig) {
	return func(r *rig) {
		r.step = 50 * time.Second / time.Duration(rate)
		r.commit(3*rate, 50, doc)
	}
}

func stamped(value func(i int) any) func(int) (string, data) {
	return func(i int) (string, data) { return "events/" + ids.New(), data{"meta": data{"at": value(i)}} }
}

func rising(i int) any { return epoch.Add(time.Duration(i) * time.Millisecond) }

// repeat calls op rate times a second for three seconds.
func repeat(rate int, op func(*rig)) func(*rig) {
	return func(r *rig) {
		r.step = time.Second / time.Duration(rate)
		for range 3 * rate {
			op(r)
		}
	}
}

func readAll(opts ...firestore.TransactionOption) func(*rig) {
	return func(r *rig) {
		seed(r, 120)
		r.must(nil, r.RunTransaction(r.t.Context(), func(_ context.Context, tx *firestore.Transaction) error {
			for _, q := range []firestore.Query{ordered(r).Limit(40), ordered(r).StartAt(40).Limit(40), ordered(r).StartAt(80)} {
				if _, err := tx.Documents(q).GetAll(); err != nil {
					return err
				}
			}
			return nil
		}, opts...))
	}
}

func write(path string, d data) func(*rig) { return func(r *rig) { r.set(path, d) } }

func numbers(n, distinct int) []int {
	list := make([]int, n)
	for i := range list {
		list[i] = i % distinct
	}
	return list
}

func exempting(collection, field string) *advisor.Options {
	return &advisor.Options{Indexes: &indexes.Spec{FieldOverrides: []indexes.FieldOverride{{CollectionGroup: collection, FieldPath: field}}}}
}

var byKind = &advisor.Options{Indexes: &indexes.Spec{Indexes: []indexes.Index{index("items", "kind n")}}}

func TestRules(t *testing.T) {
	t.Parallel()
	for _, tc := range []struct {
		name string
		opts *advisor.Options
		work func(*rig)
		rule string // "" for no finding
		says string
	}{
		{name: "offsets", rule: "offset", says: "wasted 30 reads", work: func(r *rig) {
			seed(r, 30)
			r.run(ordered(r).Offset(10).Limit(10))
			r.run(ordered(r).Offset(20).Limit(10))
		}},
		{name: "cursors", work: func(r *rig) { seed(r, 30); r.run(ordered(r).StartAfter(9).Limit(10)) }},

		{name: "numbered IDs", rule: "sequential-ids", says: "shops/*/customers", work: func(r *rig) {
			r.commit(100, 10, func(i int) (string, data) { return fmt.Sprint("shops/s/customers/Customer", i), data{} })
		}},
		{name: "a sorted import", rule: "sequential-ids", work: func(r *rig) {
			for _, id := range slices.Sorted(slices.Values(generate(60, func(int) string { return "0" + ids.New() }))) {
				r.must(r.Collection("items").Doc(id).Create(r.t.Context(), data{}))
			}
		}},
		{name: "scattered IDs", work: func(r *rig) {
			r.commit(400, 100, func(i int) (string, data) {
				id, _ := ids.Scatter(fmt.Sprint("Customer", i))
				return "customers/" + id, data{}
			})
		}},

		{name: "a document written often", rule: "hot-document", says: "stats/today, writes", work: repeat(10, write("stats/today", data{}))},
		{name: "a document written now and then", work: repeat(2, write("stats/today", data{}))},
		{name: "a few quick writes", work: func(r *rig) {
			for _, r.step = range []time.Duration{time.Millisecond, 3 * time.Second} {
				for range 30 {
					r.set("stats/today", data{})
				}
			}
		}},
		{name: "a document read often", rule: "hot-document", says: "config/app, reads", work: repeat(60, func(r *rig) {
			r.must(r.GetAll(r.t.Context(), []*firestore.DocumentRef{r.Doc("config/app")}))
		})},
		{name: "a document read often and stale", work: func(r *rig) {
			r.set("config/app", data{})
			r.server.Advance(time.Minute)
			r.set("config/other", data{}) // shows the client the new time
			ctx := stale.Context(r.t.Context())
			repeat(60, func(r *rig) { r.must(r.Doc("config/app").Get(ctx)) })(r)
		}},

		{name: "fast timestamps", rule: "sequential-index", says: "events, field meta.at", work: load(450, stamped(rising))},
		{name: "fast server timestamps", rule: "sequential-index", work: load(450, stamped(func(int) any { return firestore.ServerTimestamp }))},
		{name: "fast times as text", rule: "sequential-index", work: load(450, stamped(func(i int) any { return rising(i).(time.Time).Format(time.RFC3339Nano) }))},
		{name: "fast timestamps that a batch shares", rule: "sequential-index", work: load(450, stamped(func(i int) any { return rising(i / 15) }))},
		{name: "slow timestamps", work: load(200, stamped(rising))},
		{name: "fast random values", work: load(450, stamped(func(int) any { return ids.New() }))},
		{name: "fast exempt timestamps", opts: exempting("events", "meta"), work: load(450, stamped(rising))},
		{name: "fast timestamps under several parents", work: load(450, func(i int) (string, data) {
			return fmt.Sprintf("devices/d%d/events/%s", i%4, ids.New()), data{"at": rising(i)}
		})},

		{name: "a cold start", rule: "ramp", says: "allowed 500", work: load(700, stamped(func(int) any { return 1 }))},
		{name: "a warm start", opts: &advisor.Options{WarmRate: 700}, work: load(700, stamped(func(int) any { return 1 }))},
		{name: "a start at 500", work: load(500, stamped(func(int) any { return 1 }))},

		{name: "a drain from the front", rule: "deleted-scan", work: drain(func(q firestore.Query, _ *firestore.DocumentSnapshot) firestore.Query { return q })},
		{name: "a drain by cursor", work: drain(func(q firestore.Query, last *firestore.DocumentSnapshot) firestore.Query { return q.StartAfter(last) })},
		{name: "a drain by filter", work: drain(func(q firestore.Query, last *firestore.DocumentSnapshot) firestore.Query {
			return q.Where("n", ">", last.Data()["n"])
		})},
		{name: "a growing list beside deletes", work: func(r *rig) {
			seed(r, 40)
			for i, doc := range r.run(ordered(r))[10:] {
				r.set("items/"+ids.New(), data{"n": -1 - i})
				r.run(ordered(r).Limit(5))
				r.must(doc.Ref.Delete(r.t.Context()))
			}
		}},

		{name: "a large commit", rule: "large-transaction", says: "101 documents", work: func(r *rig) {
			r.commit(101, 101, func(int) (string, data) { return "items/" + ids.New(), data{} })
		}},
		{name: "many locked reads", rule: "large-transaction", says: "read 120", work: readAll()},
		{name: "many locked absences", rule: "large-transaction", work: func(r *rig) {
			var refs []*firestore.DocumentRef
			for range 101 {
				refs = append(refs, r.Collection("items").NewDoc())
			}
			r.must(nil, r.RunTransaction(r.t.Context(), func(_ context.Context, tx *firestore.Transaction) error {
				_, err := tx.GetAll(refs)
				return err
			}))
		}},
		{name: "many read-only reads", work: readAll(firestore.ReadOnly)},

		{name: "a dot in a name", rule: "field-name", says: "sites.`example.com`", work: write("a/b", data{"sites": data{"example.com": 1}})},
		{name: "a bracket in an array", rule: "field-name", work: write("a/b", data{"list": []data{{"a[0]": 1}}})},
		{name: "a star in a transform", rule: "field-name", work: write("a/b", data{"a*": firestore.Increment(1)})},
		{name: "dots between names", work: func(r *rig) {
			r.set("a/b", data{"first-name": "a.b", "größe": 1})
			r.must(r.Doc("a/b").Update(r.t.Context(), []firestore.Update{{Path: "address.city", Value: "x"}}))
		}},

		{name: "a huge array", rule: "index-entries", says: "32002 index entries", work: write("a/b", data{"list": numbers(16_000, 16_000)})},
		{name: "a huge exempt array", opts: exempting("a", "*"), work: write("a/b", data{"list": numbers(16_000, 16_000)})},
		{name: "a huge array of few values", work: write("a/b", data{"list": numbers(16_000, 10)})},
		{name: "a huge document", rule: "index-entries", says: "900058 bytes", opts: exempting("a", "text"), work: write("a/b", data{"text": strings.Repeat("x", 900_000)})},
		{name: "a long string", rule: "index-entries", says: "a, field text", work: write("a/b", data{"text": strings.Repeat("x", 1501)})},
		{name: "a long exempt string", opts: exempting("a", "text"), work: write("a/b", data{"text": strings.Repeat("x", 50_000)})},

		{name: "an address as ID", rule: "personal-data", says: "e-mail", work: write("users/ada@example.com", data{})},
		{name: "a number as key", rule: "personal-data", says: "phone", work: write("users/u", data{"calls": data{"+12025550143": 1}})},
		{name: "personal values", work: write("users/1735689600", data{"mail": "ada@example.com", "phone": "+12025550143"})},

		{name: "an index in the file", opts: byKind, work: func(r *rig) { r.run(ordered(r).Where("kind", "==", "a")) }},
		{name: "no file", work: func(r *rig) { r.run(ordered(r).Where("size", "==", 1)) }},
		{name: "an index not in the file", opts: byKind, rule: "missing-index", says: "items (size ASCENDING, n ASCENDING)", work: func(r *rig) {
			r.run(ordered(r).Where("size", "==", 1))
		}},
		{name: "a previous page", opts: byKind, rule: "missing-index", says: "Previous pages", work: func(r *rig) {
			seed(r, 5)
			q, pager := ordered(r).Where("kind", "==", "a"), newPager(r.t)
			page, err := pager.Page(r.t.Context(), q, 2, "")
			r.must(nil, err)
			page, err = pager.Page(r.t.Context(), q, 2, page.Next)
			r.must(nil, err)
			wantRules(r.t, r.advisor)
			r.must(pager.Page(r.t.Context(), q, 2, page.Prev))
		}},
		{name: "a listener", opts: byKind, rule: "missing-index", work: func(r *rig) {
			snapshots := ordered(r).Where("size", "==", 1).Snapshots(r.t.Context())
			defer snapshots.Stop()
			r.must(snapshots.Next())
		}},
		{name: "a refusal", rule: "missing-index", says: "refused", work: func(r *rig) {
			r.server.Inject(firestoretest.Reject(codes.FailedPrecondition).WithStatus(codes.FailedPrecondition, "The query requires an index."))
			_, _ = ordered(r).Where("size", "==", 1).Documents(r.t.Context()).GetAll()
		}},
	} {
		t.Run(tc.name, func(t *testing.T) {
			t.Parallel()
			r := newRig(t, tc.opts)
			tc.work(r)
			wantRules(t, r.advisor, strings.Fields(tc.rule)...)
			if got := fmt.Sprint(r.advisor.Findings()); !strings.Contains(got, tc.says) {
				t.Errorf("findings lack %q: %s", tc.says, got)
			}
		})
	}
}
