package check

import (
	"context"
	"slices"
	"strings"
	"time"

	"cloud.google.com/go/firestore"
	pb "cloud.google.com/go/firestore/apiv1/firestorepb"
	"google.golang.org/protobuf/types/known/timestamppb"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/firestorex/firestorex/internal/query"
	"github.com/firestorex/firestorex/internal/subtree"
	"github.com/firestorex/firestorex/internal/wire"
)

func tryHistory(ctx context.Context, s *scratch) (string, error) {
	writes := []*pb.Write{s.set("a", 1, nil), s.set("a", 2, nil), wire.Delete(s.name("a"), nil), s.set("a", 3, nil)}
	states := []int{absent, 1, 2, absent, 3} // before the first write, and after each
	var times []time.Time
	for _, w := range writes {
		committed, err := s.commit(ctx, w)
		if err != nil {
			return "", err
		}
		times = append(times, committed.GetCommitTime().AsTime())
	}
	for i, at := range times {
		before, err := s.get(ctx, "a", at.Add(-time.Microsecond))
		if err != nil {
			return "", err
		}
		after, err := s.get(ctx, "a", at)
		if err != nil {
			return "", err
		}
		if number(before.GetFound()) != states[i] || number(after.GetFound()) != states[i+1] {
			return "", violationf("reads just before and at write %d of %d do not show that write happening", i+1, len(writes))
		}
	}
	return "", nil
}

func tryResumeOrder(ctx context.Context, s *scratch) (string, error) {
	// The order in which a query must return them: by value, and then by ID.
	rows := []struct {
		id    string
		value *pb.Value
	}{
		{"null", wire.Null()},
		{"false", wire.Bool(false)},
		{"double", wire.Double(1.5)},
		{"10", wire.Int(2)},
		{"9", wire.Int(2)},
		{"Z", wire.Int(2)},
		{"a", wire.Int(2)},
		{"time", wire.Time(time.Unix(0, 0))},
		{"wide", wire.String("\uff5e")}, // UTF-16 would put these two the other way round
		{"emoji", wire.String("\U0001f600")},
		{"bytes", wire.Bytes([]byte{1})},
	}
	var writes []*pb.Write
	var want []string
	for _, row := range rows {
		writes, want = append(writes, wire.Set(s.name(row.id), map[string]*pb.Value{field: row.value}, nil)), append(want, row.id)
	}
	if _, err := s.commit(ctx, writes...); err != nil {
		return "", err
	}

	const cutAfter = 5 // among the rows that tie
	q := s.selectAll(field, firestore.DocumentID)
	q.Limit = wrapperspb.Int32(cutAfter)
	first, readTime, err := s.query(ctx, s.parent(), q, nil)
	if err != nil {
		return "", err
	}
	if !slices.Equal(lastIDs(first), want[:cutAfter]) {
		return "", violationf("the query began with %v, not %v", lastIDs(first), want[:cutAfter])
	}
	// The rest must not show these changes.
	if _, err := s.commit(ctx, s.set("late", 3, nil), wire.Delete(s.name("time"), nil)); err != nil {
		return "", err
	}
	last := first[cutAfter-1]
	q.Limit, q.StartAt = nil, &pb.Cursor{Values: []*pb.Value{last.GetFields()[field], wire.Reference(last.GetName())}}
	rest, _, err := s.query(ctx, s.parent(), q, readTime)
	if err == nil && !slices.Equal(lastIDs(rest), want[cutAfter:]) {
		return "", violationf("the query went on with %v, not %v", lastIDs(rest), want[cutAfter:])
	}
	return "", err
}

// tryDescendants sends the queries that package subtree does.
func tryDescendants(ctx context.Context, s *scratch) (string, error) {
	under := func(parent, id string) string { return parent + "/" + s.id + "/" + id }
	collection := s.parent() + "/" + s.id
	// In order. "a-" would come before what is under "a" if names were compared as plain text.
	inside := []string{s.name("a"), under(s.name("a"), "child"), s.name("a-"), under(under(s.name("missing"), "too"), "orphan")}
	// The collections that sort just before and after it.
	outside := []string{collection[:len(collection)-1] + "/earlier", collection + "-/later"}
	var writes []*pb.Write
	for _, name := range slices.Concat(inside, outside) {
		writes = append(writes, wire.Set(name, nil, nil))
	}
	if _, err := s.commit(ctx, writes...); err != nil {
		return "", err
	}
	root := s.database + "/documents/" + s.id
	for _, trial := range []struct {
		what string
		part subtree.Range
		want []string
	}{
		{"a subcollection", subtree.Collection(collection), inside},
		{"the rest of a subcollection", subtree.Collection(collection).After(inside[1]), inside[2:]},
		{"what is under a document", subtree.Below(s.name("a")), inside[1:2]},
		// This one runs under the whole database, so it goes last, once cursors have been seen to hold.
		{"part of a top-level collection", subtree.Collection(root).After(outside[0]).Through(inside[3]), inside},
	} {
		parent, q := trial.part.Query(query.NamesOnly())
		q.OrderBy, q.Limit = s.selectAll(firestore.DocumentID).GetOrderBy(), wrapperspb.Int32(int32(len(writes)))
		docs, _, err := s.query(ctx, parent, q, nil)
		if err != nil {
			return "", err
		}
		if !slices.EqualFunc(docs, trial.want, func(doc *pb.Document, name string) bool { return doc.GetName() == name }) {
			return "", violationf("listing %s gave %d documents, which are not the %d expected in their order", trial.what, len(docs), len(trial.want))
		}
	}
	return "", nil
}

// countAndSum returns the request for the count and the sum of the trial's collection.
func (s *scratch) countAndSum() *pb.RunAggregationQueryRequest {
	count, sum := query.Count(), query.Sum(query.Field(field))
	count.Alias, sum.Alias = "documents", "total"
	return &pb.RunAggregationQueryRequest{Parent: s.parent(), QueryType: &pb.RunAggregationQueryRequest_StructuredAggregationQuery{
		StructuredAggregationQuery: &pb.StructuredAggregationQuery{
			QueryType:    &pb.StructuredAggregationQuery_StructuredQuery{StructuredQuery: s.selectAll()},
			Aggregations: []*query.Aggregation{count, sum},
		},
	}}
}

func tryAggregations(ctx context.Context, s *scratch) (string, error) {
	const large = int64(1) << 60 // a double cannot hold it plus one
	committed, err := s.commit(ctx, wire.Set(s.name("a"), map[string]*pb.Value{field: wire.Int(large)}, nil), s.set("b", 1, nil))
	if err != nil {
		return "", err
	}
	if _, err := s.commit(ctx, s.set("late", 1, nil)); err != nil {
		return "", err
	}
	request := s.countAndSum()
	request.ConsistencySelector = &pb.RunAggregationQueryRequest_ReadTime{ReadTime: timestamppb.New(committed.GetCommitTime().AsTime())}
	replies, err := collect[pb.RunAggregationQueryResponse](s.api.RunAggregationQuery(ctx, request))
	if err != nil {
		return "", err
	}
	var values map[string]*pb.Value
	for _, reply := range replies {
		if reply.GetResult() != nil {
			values = reply.GetResult().GetAggregateFields()
		}
	}
	if values["documents"].GetIntegerValue() != 2 || values["total"].GetIntegerValue() != large+1 {
		return "", violationf("got the count %v and the sum %v, not 2 and %d", values["documents"], values["total"], large+1)
	}
	return "", nil
}

// tryEdition goes by behaviour, since asking for the edition takes an administrator's permission.
func tryEdition(ctx context.Context, s *scratch) (string, error) {
	byName := strings.Split("abcdefgh", "")
	byValue := strings.Split("cgdhaebf", "")
	var writes []*pb.Write
	for i, id := range byValue {
		writes = append(writes, s.set(id, i/2, nil)) // pairs tie
	}
	if _, err := s.commit(ctx, writes...); err != nil {
		return "", err
	}
	filtered := s.selectAll()
	filtered.Where = query.Comparison(query.Field(field), pb.StructuredQuery_FieldFilter_GREATER_THAN_OR_EQUAL, wire.Int(0))
	for q, want := range map[*pb.StructuredQuery][]string{s.selectAll(): byName, filtered: byValue} {
		docs, _, err := s.query(ctx, s.parent(), q, nil)
		if err != nil {
			return "", err
		}
		if !slices.Equal(lastIDs(docs), want) {
			return "", violation("results came in another order, as they may in the Enterprise edition")
		}
	}
	return "", nil
}
