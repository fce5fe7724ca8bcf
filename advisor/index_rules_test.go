package advisor_test

import (
	"errors"
	"strings"
	"testing"

	"cloud.google.com/go/firestore"
	pb "cloud.google.com/go/firestore/apiv1/firestorepb"
	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/firestorex/firestorex"
	"github.com/firestorex/firestorex/advisor"
	"github.com/firestorex/firestorex/firestoretest"
	"github.com/firestorex/firestorex/indexes"
	"github.com/firestorex/firestorex/queue"
)

// request reads a query of the collection "c". Its words are filters ("a==",
// "a>", "a!=", "a:in", "a:has"), orders ("+a", "-a"), sums ("a:sum"), "or" to join
// the filters with OR, and "group" to query the collection group.
func request(words string) *pb.RunAggregationQueryRequest {
	filters := &pb.StructuredQuery_CompositeFilter{Op: pb.StructuredQuery_CompositeFilter_AND}
	q := &pb.StructuredQuery{
		From:  []*pb.StructuredQuery_CollectionSelector{{CollectionId: "c"}},
		Where: &pb.StructuredQuery_Filter{FilterType: &pb.StructuredQuery_Filter_CompositeFilter{CompositeFilter: filters}},
	}
	over := &pb.StructuredAggregationQuery{QueryType: &pb.StructuredAggregationQuery_StructuredQuery{StructuredQuery: q}}
	operators := map[string]pb.StructuredQuery_FieldFilter_Operator{
		"==": pb.StructuredQuery_FieldFilter_EQUAL, ">": pb.StructuredQuery_FieldFilter_GREATER_THAN, "!=": pb.StructuredQuery_FieldFilter_NOT_EQUAL,
		":in": pb.StructuredQuery_FieldFilter_IN, ":has": pb.StructuredQuery_FieldFilter_ARRAY_CONTAINS,
	}
	for word := range strings.FieldsSeq(words) {
		name, operator := strings.TrimLeft(word, "+-"), ""
		if i := strings.IndexAny(name, "=>!:"); i >= 0 {
			name, operator = name[:i], name[i:]
		}
		field := &pb.StructuredQuery_FieldReference{FieldPath: name}
		switch {
		case word == "or":
			filters.Op = pb.StructuredQuery_CompositeFilter_OR
		case word == "group":
			q.From[0].AllDescendants = true
		case word[0] == '+':
			q.OrderBy = append(q.OrderBy, &pb.StructuredQuery_Order{Field: field, Direction: pb.StructuredQuery_ASCENDING})
		case word[0] == '-':
			q.OrderBy = append(q.OrderBy, &pb.StructuredQuery_Order{Field: field, Direction: pb.StructuredQuery_DESCENDING})
		case operator == ":sum":
			over.Aggregations = append(over.Aggregations, &pb.StructuredAggregationQuery_Aggregation{
				Operator: &pb.StructuredAggregationQuery_Aggregation_Sum_{Sum: &pb.StructuredAggregationQuery_Aggregation_Sum{Field: field}},
			})
		default:
			filters.Filters = append(filters.Filters, &pb.StructuredQuery_Filter{
				FilterType: &pb.StructuredQuery_Filter_FieldFilter{FieldFilter: &pb.StructuredQuery_FieldFilter{Field: field, Op: operators[operator]}},
			})
		}
	}
	return &pb.RunAggregationQueryRequest{Parent: root, QueryType: &pb.RunAggregationQueryRequest_StructuredAggregationQuery{StructuredAggregationQuery: over}}
}

// wantNeeded checks what is proposed for the queries, that findings agree with
// it, and that the merged file serves them.
func wantNeeded(t *testing.T, have, want indexes.Spec, queries ...string) {
	t.Helper()
	watch := func(file indexes.Spec) *advisor.Advisor {
		a := advisor.New(&advisor.Options{Indexes: &file})
		for _, words := range queries {
			observe(a, 0, "RunAggregationQuery", request(words))
		}
		return a
	}
	a := watch(have)
	got := a.Propose(have).Needed
	if diff := cmp.Diff(want, got, cmpopts.EquateEmpty()); diff != "" {
		t.Errorf("%q (-want +got):\n%s", queries, diff)
	}
	if (len(a.Findings()) > 0) != (len(want.Indexes)+len(want.FieldOverrides) > 0) {
		t.Errorf("%q: the findings are %v", queries, a.Findings())
	}
	wantRules(t, watch(indexes.Union(have, got)))
}

// These verdicts are those of a production database without any index of its own,
// as github.com/arumadev/aruma recorded and summarised them.
func TestIndexRulesAgreeWithRecordings(t *testing.T) {
	t.Parallel()
	for _, words := range []string{
		"", "a==", "a== b== e==", "a== +a", "a:in -a", "a:in b:in", "t:has a:in", "m.x== a==", "a== -__name__", "a== b== -__name__",
		"d>", "d> -d", "a!=", "-a", "+m", "+d +__name__", "__name__>", "__name__> a==", "or a== b==", "or d> d>",
		"group", "group +__name__", "d:sum", "d:sum d:sum", "d:sum +d", "a:sum a==", "d:sum d>",
	} {
		wantNeeded(t, indexes.Spec{}, indexes.Spec{}, words)
	}
	for words, want := range map[string]string{
		"a== +d": "a d", "a== -d": "a -d", "a:in +d": "a d", "a== d>": "a d", "a!= b==": "b a", "t:has +d": "[]t d", "t:has d>": "[]t d",
		"a== d== +d": "a d", "a== +a +d": "a d", "d> +d +a": "d a", "d> +a": "a d", "d> b>": "b d", "-a +d": "-a d", "-a -d": "-a -d",
		"-__name__": "-__name__", "d> +d -__name__": "d -__name__", "-d +__name__": "-d __name__",
		"or a== b== +d": "a d,b d", "or a== d>": "a d",
		"d:sum a==": "a d", "d:sum a== b==": "a b d", "d:sum b:sum": "b d", "d:sum +a": "a d", "d:sum b>": "b d",
	} {
		wantNeeded(t, indexes.Spec{}, composites("c", strings.Split(want, ",")...), words)
	}
	for words, want := range map[string]indexes.FieldIndex{
		"group a==": inGroup, "group a>": inGroup, "group +a": inGroup, "group -a": inGroupDescending,
		"group a:has": {QueryScope: indexes.CollectionGroup, ArrayConfig: indexes.Contains},
	} {
		wantNeeded(t, indexes.Spec{}, override("c", "a", ascending, descending, contains, want), words)
	}
}

var inGroupDescending = indexes.FieldIndex{QueryScope: indexes.CollectionGroup, Order: indexes.Descending}

func TestIndexRulesWithEntriesInTheFile(t *testing.T) {
	t.Parallel()
	var none indexes.Spec
	foreign := composites("c", "a d")
	foreign.Indexes[0].APIScope = indexes.MongoDBCompatible
	foreignSingle := indexes.FieldIndex{QueryScope: indexes.Collection, Order: indexes.Ascending, APIScope: indexes.DatastoreMode}
	for _, tc := range []struct {
		words      string
		have, want indexes.Spec
	}{
		{"a== -__name__", override("c", "a", ascending), override("c", "a", ascending, descending)},
		{"a== b== -__name__", override("c", "b", ascending), override("c", "b", ascending, descending)},
		{"a== -a", override("c", "a", ascending), override("c", "a", ascending, descending)},
		{"a==", override("c", "a", descending), override("c", "a", descending, ascending)},
		{"a:sum", override("c", "a", descending), override("c", "a", descending, ascending)},
		{"group a== -__name__", override("c", "a", inGroup), override("c", "a", inGroup, inGroupDescending)},
		{"t:has -__name__", none, composites("c", "[]t -__name__")},
		{"a== d== -d", composites("c", "a d"), composites("c", "a -d")},
		{"a== d== -d", composites("c", "d a -d"), none},
		{"a== t:has -__name__", composites("c", "-a []t"), none},
		{"a== +d", foreign, composites("c", "a d")},
		{"+a", override("c", "a", foreignSingle), override("c", "a", foreignSingle, ascending)},
		{"+ab", override("c", "a"), none},
	} {
		wantNeeded(t, tc.have, tc.want, tc.words)
	}
	// Two queries on the same fields, of which only the second needs an index.
	wantNeeded(t, none, composites("c", "a d"), "a== d==", "a== +d")
}

func TestEveryRefusalForAnIndexIsRecognised(t *testing.T) {
	t.Parallel()
	for text, want := range map[string]int{
		"The query requires an index. You can create it here: …":                           1,
		"The query requires an index. That index is currently building and cannot be used": 1,
		"The query requires a COLLECTION_GROUP_ASC index for collection c and field a.":    1,
		"The query requires multiple indexes. You can create them here:…":                  1,
		"Missing vector index configuration. Please create the required index":             1,
		"The requested snapshot version is too old.":                                       0,
	} {
		a := advisor.New(nil)
		a.Observe(t.Context(), &firestorex.Event{Method: "RunAggregationQuery", Request: request("a=="), Err: status.Error(codes.FailedPrecondition, text)})
		if got := a.Findings(); len(got) != want {
			t.Errorf("%q gives the findings %v, want %d", text, got, want)
		}
	}
}

// The process only enqueues, so the advisor never sees a query on the order field.
func TestNoExemptionForWhatAFeatureRequires(t *testing.T) {
	t.Parallel()
	a := advisor.New(nil)
	c := firestoretest.New(t).ClientWithConfig(t, firestorex.Config{Observers: []firestorex.Observer{a}})
	q, err := queue.Open(c, c.Collection("jobs"), &queue.Options{OrderBy: "meta.at"})
	for range 60 {
		_, failure := c.Collection("jobs").NewDoc().Set(t.Context(), data{"meta": data{"at": firestore.ServerTimestamp}, "seen": firestore.ServerTimestamp})
		err = errors.Join(err, failure)
	}
	if err != nil {
		t.Fatal(err)
	}
	if got := exemptions(a.Propose(indexes.Spec{})); !cmp.Equal(got, []string{"seen keeps 0"}) {
		t.Errorf("the exemptions are %q", got)
	}
	// A file that has lost the index gets it back, from either source.
	broken := override("jobs", "*")
	for _, needed := range []indexes.Spec{a.Propose(broken).Needed, advisor.New(nil).Propose(broken, q.Indexes()).Needed} {
		if got := indexes.Union(broken, needed).Resolve().FieldIndexes("jobs", "meta.at"); len(got) == 0 || got[0] != ascending {
			t.Errorf("the order field is left with %v", got)
		}
	}
}
