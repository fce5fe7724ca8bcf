package advisor_test

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"cloud.google.com/go/firestore"
	pb "cloud.google.com/go/firestore/apiv1/firestorepb"
	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"github.com/firestorex/firestorex"
	"github.com/firestorex/firestorex/advisor"
	"github.com/firestorex/firestorex/firestoretest"
	"github.com/firestorex/firestorex/ids"
	"github.com/firestorex/firestorex/indexes"
	"github.com/firestorex/firestorex/internal/query"
	"github.com/firestorex/firestorex/queue"
	"github.com/firestorex/firestorex/sharded"
)

// index reads "a -b []c" as a ascending, b descending and c as an array.
func index(collection, fields string) indexes.Index {
	x := indexes.Index{CollectionGroup: collection, QueryScope: indexes.Collection}
	for name := range strings.FieldsSeq(fields) {
		f := indexes.Field{FieldPath: strings.TrimLeft(name, "-[]"), Order: indexes.Ascending}
		switch name[0] {
		case '-':
			f.Order = indexes.Descending
		case '[':
			f.Order, f.ArrayConfig = "", indexes.Contains
		}
		x.Fields = append(x.Fields, f)
	}
	return x
}

func composites(collection string, list ...string) (spec indexes.Spec) {
	for _, fields := range list {
		spec.Indexes = append(spec.Indexes, index(collection, fields))
	}
	return spec
}

func override(collection, field string, list ...indexes.FieldIndex) indexes.Spec {
	return indexes.Spec{FieldOverrides: []indexes.FieldOverride{{CollectionGroup: collection, FieldPath: field, Indexes: list}}}
}

var (
	ascending  = indexes.FieldIndex{QueryScope: indexes.Collection, Order: indexes.Ascending}
	descending = indexes.FieldIndex{QueryScope: indexes.Collection, Order: indexes.Descending}
	contains   = indexes.FieldIndex{QueryScope: indexes.Collection, ArrayConfig: indexes.Contains}
	inGroup    = indexes.FieldIndex{QueryScope: indexes.CollectionGroup, Order: indexes.Ascending}
)

// afterQueries shows the queries to an advisor without running them, since the
// emulator refuses some that production serves.
func afterQueries(t *testing.T, file indexes.Spec, queries ...firestore.Query) *advisor.Advisor {
	t.Helper()
	a := advisor.New(&advisor.Options{Indexes: &file})
	for _, q := range queries {
		request, err := query.Proto(q)
		if err != nil {
			t.Fatal(err)
		}
		observe(a, 0, "RunQuery", request)
	}
	return a
}

// The cases up to the blank line are the examples of Google's "Standard edition
// index overview".
func TestNeededIndexes(t *testing.T) {
	t.Parallel()
	c := newRig(t, nil)
	cities, restaurants, landmarks := c.Collection("cities"), c.Collection("restaurants"), c.CollectionGroup("landmarks")
	usa, some := cities.Where("country", "==", "USA"), cities.Where("country", "in", []string{"USA", "Japan", "China"})
	rated := restaurants.OrderBy("star_rating", firestore.Asc)
	burgers := rated.Where("category", "==", "burgers")
	grouped := index("landmarks", "category name")
	grouped.QueryScope = indexes.CollectionGroup
	type queries = []firestore.Query

	for name, tc := range map[string]struct {
		queries    queries
		have, want indexes.Spec
	}{
		"single fields": {queries: queries{
			cities.Where("state", "==", "CA"), cities.Where("population", "<", 100000), cities.Where("name", ">=", "San Francisco"), some,
			cities.Where("regions", "array-contains", "west_coast"), cities.Where("regions", "array-contains-any", []string{"west_coast"}),
			c.Collection("cities/SF/landmarks").Where("category", "==", "park"), landmarks.Query,
		}},
		"equalities merge": {queries: queries{
			usa.Where("capital", "==", false).Where("state", "==", "CA").Where("population", "==", 860000),
			cities.Where("regions", "array-contains", "east_coast").Where("capital", "==", true),
		}},
		"equality and range": {want: composites("cities", "country population"), queries: queries{
			usa.OrderBy("population", firestore.Asc), usa.Where("population", "<", 3800000), some.Where("population", ">", 690000),
		}},
		"either direction of an equality": {have: composites("cities", "-country population"), queries: queries{usa.Where("population", "<", 1)}},
		"descending": {have: composites("cities", "country population"), want: composites("cities", "country -population"), queries: queries{
			usa.OrderBy("population", firestore.Desc), some.Where("population", ">", 690000).OrderBy("population", firestore.Desc),
		}},
		"collection group": {want: override("landmarks", "category", ascending, descending, contains, inGroup), queries: queries{
			landmarks.Where("category", "==", "park"), landmarks.Where("category", "in", []string{"park", "museum"}),
		}},
		"composites merge": {want: composites("restaurants", "category star_rating", "city star_rating", "editors_pick star_rating"), queries: queries{
			burgers.Where("city", "==", "SF").Where("editors_pick", "==", true), burgers.Where("city", "==", "SF"),
			burgers, rated.Where("city", "==", "SF"), rated.Where("editors_pick", "==", true),
		}},
		"name against the grain": {want: composites("cities", "name -__name__"), queries: queries{
			cities.OrderBy("name", firestore.Asc).OrderBy(firestore.DocumentID, firestore.Desc),
			cities.OrderBy("state", firestore.Desc).OrderBy(firestore.DocumentID, firestore.Desc),
		}},

		"name descending":     {want: composites("cities", "-__name__"), queries: queries{cities.OrderBy(firestore.DocumentID, firestore.Desc)}},
		"name after equality": {queries: queries{usa.OrderBy(firestore.DocumentID, firestore.Desc)}},
		"two ranges":          {want: composites("cities", "density population"), queries: queries{cities.Where("population", ">", 1).Where("density", "<", 1)}},
		"not null":            {want: composites("cities", "country state"), queries: queries{usa.Where("state", "!=", nil)}},
		"ordered by its in":   {queries: queries{some.OrderBy("country", firestore.Desc)}},
		"array and order":     {want: composites("cities", "[]regions -name"), queries: queries{cities.Where("regions", "array-contains", "x").OrderBy("name", firestore.Desc)}},
		"a longer index":      {have: composites("cities", "country name state"), want: composites("cities", "country name"), queries: queries{usa.OrderBy("name", firestore.Asc)}},
		"another spelling":    {have: composites("cities", "`country` name __name__"), queries: queries{usa.OrderBy("name", firestore.Asc)}},
		"an exempt map":       {have: override("cities", "geo"), want: override("cities", "geo.lat", ascending), queries: queries{cities.Where("geo.lat", ">", 1)}},
		"an exempt direction": {have: override("cities", "*", ascending), want: override("cities", "name", ascending, descending), queries: queries{cities.OrderBy("name", firestore.Desc)}},
		"a group's own scope": {have: composites("landmarks", "category name"), want: indexes.Spec{Indexes: []indexes.Index{grouped}}, queries: queries{landmarks.Where("category", "==", "park").OrderBy("name", firestore.Asc)}},
		"each side of an or": {want: composites("cities", "capital name", "state name"), queries: queries{cities.OrderBy("name", firestore.Asc).WhereEntity(firestore.OrFilter{
			Filters: []firestore.EntityFilter{firestore.PropertyFilter{Path: "state", Operator: "==", Value: "CA"}, firestore.PropertyFilter{Path: "capital", Operator: "==", Value: true}},
		})}},
	} {
		t.Run(name, func(t *testing.T) {
			a := afterQueries(t, tc.have, tc.queries...)
			got := a.Propose(tc.have).Needed
			if diff := cmp.Diff(tc.want, got, cmpopts.EquateEmpty()); diff != "" {
				t.Errorf("(-want +got):\n%s", diff)
			}
			if found, want := len(a.Findings()) > 0, len(got.Indexes)+len(got.FieldOverrides) > 0; found != want {
				t.Errorf("findings %v do not agree with the proposal", a.Findings())
			}
			wantRules(t, afterQueries(t, indexes.Union(tc.have, got), tc.queries...))
		})
	}
}

func TestAggregationsAndVectorsNeedIndexes(t *testing.T) {
	t.Parallel()
	r := newRig(t, nil)
	orders := r.Collection("orders")
	paid := orders.Where("paid", "==", true)
	r.must(orders.NewAggregationQuery().WithSum("total", "s").Get(t.Context()))
	r.must(paid.NewAggregationQuery().WithCount("c").Get(t.Context()))
	r.must(paid.NewAggregationQuery().WithAvg("total", "a").Get(t.Context()))
	r.must(orders.NewAggregationQuery().WithSum("total", "s").WithSum("tax", "t").Get(t.Context()))
	r.must(paid.FindNearest("embedding", firestore.Vector64{1, 2, 3}, 1, firestore.DistanceMeasureCosine, nil).Documents(t.Context()).GetAll())

	want := composites("orders", "tax total", "paid", "paid total")
	want.Indexes[1].Fields = append(want.Indexes[1].Fields, indexes.Field{FieldPath: "embedding", VectorConfig: indexes.VectorConfig{Dimension: 3}})
	if diff := cmp.Diff(want, r.advisor.Propose(indexes.Spec{}).Needed, cmpopts.EquateEmpty()); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
	if again := r.advisor.Propose(want).Needed; len(again.Indexes) > 0 {
		t.Errorf("proposed again: %v", again)
	}
}

func exemptions(p advisor.Proposal) []string {
	var list []string
	for _, e := range p.Exemptions {
		list = append(list, fmt.Sprintf("%s keeps %d", e.FieldPath, len(e.Indexes)))
	}
	return list
}

func TestExemptions(t *testing.T) {
	t.Parallel()
	r := newRig(t, nil)
	long := strings.Repeat("x", 2000)
	r.commit(60, 60, func(i int) (string, data) {
		return "posts/" + ids.New(), data{
			"body": long, "readers": numbers(200, 200), "updated": firestore.ServerTimestamp, "expires": time.Now().Add(time.Hour).Truncate(time.Minute),
			"title": "t", "author": data{"name": "n", "bio": long}, "acl": data{"ada@example.com": true},
			"created": rising(i), "views": i, "tags": numbers(200, 200), "slug": long, "pinned": long,
		}
	})
	posts := r.Collection("posts")
	r.run(posts.OrderBy("created", firestore.Asc).Limit(1))
	r.run(posts.Where("tags", "array-contains", 1).Where("author.name", "==", "n").Limit(1))
	r.run(posts.WherePath([]string{"acl", "ada@example.com"}, "==", true).Limit(1))
	r.must(posts.NewAggregationQuery().WithSum("views", "s").Get(t.Context()))

	have := indexes.Union(composites("posts", "slug created"), override("posts", "pinned", ascending, descending))
	p := r.advisor.Propose(have)
	want := []string{"author.bio keeps 0", "body keeps 0", "expires keeps 0", "readers keeps 0", "updated keeps 0", "title keeps 1"}
	if got := exemptions(p); !slices.Equal(got, want) {
		t.Errorf("exemptions are %q, want %q", got, want)
	}
	if len(p.Needed.FieldOverrides) != 0 || len(p.WithExemptions().FieldOverrides) != len(want) {
		t.Errorf("exemptions are not kept apart: %+v", p)
	}
	if again := r.advisor.Propose(indexes.Union(have, p.WithExemptions())); len(again.Exemptions)+len(again.Needed.FieldOverrides) > 0 {
		t.Errorf("after applying them, it proposes %+v", again)
	}
}

func TestNoExemptionsOnceQueriesAreForgotten(t *testing.T) {
	t.Parallel()
	r := newRig(t, nil)
	var queries []firestore.Query
	for i := range 400 {
		queries = append(queries, r.Collection("c").Where(fmt.Sprint("f", i), "==", 1))
	}
	a := afterQueries(t, indexes.Spec{}, queries...)
	observe(a, 0, "Commit", setRequest("c/d", map[string]*pb.Value{"f399": text("")}))
	observe(a, 0, "Commit", setRequest("other/d", map[string]*pb.Value{"x": text("")}))
	if p := a.Propose(indexes.Spec{}); !p.Incomplete || !slices.Equal(exemptions(p), []string{"x keeps 1"}) {
		t.Errorf("Propose = %+v", p)
	}
}

func TestAFeatureNeverExemptsWhatAQueryUses(t *testing.T) {
	t.Parallel()
	events := newRig(t, nil).Collection("events")
	stamps, err := sharded.NewTimestamps("events", "at", 3, nil)
	if err != nil {
		t.Fatal(err)
	}
	q, err := stamps.Query(events.Query, firestore.Desc)
	if err != nil {
		t.Fatal(err)
	}
	wantRules(t, afterQueries(t, stamps.Indexes(), q))
	got := afterQueries(t, indexes.Spec{}, q, events.OrderBy("at", firestore.Asc)).Propose(indexes.Spec{}, stamps.Indexes()).Needed
	if diff := cmp.Diff(indexes.Union(stamps.Indexes(), override("events", "at", ascending)), got); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
}

func TestTheNeedsOfFeaturesReachTheFile(t *testing.T) {
	t.Parallel()
	c := firestoretest.New(t).ClientWithConfig(t, firestorex.Config{Receipts: "receipts"})
	counter, counterErr := sharded.NewCounter(c, c.Doc("likes/post"), nil)
	stamps, stampsErr := sharded.NewTimestamps("events", "at", 3, &sharded.TimestampOptions{Filters: [][]string{{"kind"}}, Group: true})
	jobs, jobsErr := queue.Open(c, c.Collection("jobs"), &queue.Options{Shards: 4})
	if err := errors.Join(counterErr, stampsErr, jobsErr); err != nil {
		t.Fatal(err)
	}
	features := []indexes.Spec{c.Indexes(), counter.Indexes(), stamps.Indexes(), jobs.Indexes()}
	file, err := indexes.Merge(nil, advisor.New(nil).Propose(indexes.Spec{}, features...).Needed)
	if err != nil {
		t.Fatal(err)
	}
	if got, err := indexes.Parse(file); err != nil || len(got.Indexes) == 0 || !cmp.Equal(got, indexes.Union(features...).Resolve()) {
		t.Errorf("the file reads as %+v, %v", got, err)
	}
}
