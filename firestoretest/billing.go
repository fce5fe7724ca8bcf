package firestoretest

import (
	"strconv"

	pb "cloud.google.com/go/firestore/apiv1/firestorepb"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
)

const (
	entriesPerRead  = 1000 // index entries that an aggregation reads for the price of one document
	maxAggregations = 5
	addedCountAlias = "firestoretest_tally"
)

// bill serves c and charges for each response before it is sent on. It shares
// no code with the client's meter, so that each can check the other.
func bill(c rpc, charge func(Usage), next handler) error {
	price := pricerFor(&c, charge)
	send := c.send
	c.send = func(response proto.Message) error {
		if u := price(response); u != (Usage{}) {
			charge(u)
		}
		return send(response)
	}
	err := next(c)
	if c.method.name == GetDocument && status.Code(err) == codes.NotFound {
		charge(Usage{Reads: 1})
	}
	return err
}

// pricerFor returns a function that gives the cost of each of c's responses, and
// must be called for all of them in order. It may change c to learn what it needs.
func pricerFor(c *rpc, charge func(Usage)) func(proto.Message) Usage {
	switch r := c.request.(type) {
	case *pb.RunQueryRequest:
		return priceQuery(int(r.GetStructuredQuery().GetOffset()))
	case *pb.RunAggregationQueryRequest:
		var alias string
		c.request, alias = withCount(r)
		return func(m proto.Message) Usage { return priceAggregation(m.(*pb.RunAggregationQueryResponse), alias) }
	case *pb.ListenRequest:
		return priceListen()
	case *pb.WriteRequest:
		recv := c.recv
		c.recv = func() (proto.Message, error) {
			m, err := recv()
			if err == nil {
				charge(priceWrites(m.(*pb.WriteRequest).GetWrites()...))
			}
			return m, err
		}
	}
	request := c.request
	return func(response proto.Message) Usage { return priceResponse(request, response) }
}

// priceResponse prices a response whose cost does not depend on earlier ones.
func priceResponse(request, response proto.Message) (u Usage) {
	switch r := request.(type) {
	case *pb.BatchGetDocumentsRequest:
		if response.(*pb.BatchGetDocumentsResponse).GetResult() != nil {
			u.Reads = 1
		}
	case *pb.GetDocumentRequest, *pb.ListCollectionIdsRequest, *pb.PartitionQueryRequest:
		u.Reads = 1
	case *pb.ListDocumentsRequest:
		u.Reads = max(1, len(response.(*pb.ListDocumentsResponse).GetDocuments()))
	case *pb.CreateDocumentRequest, *pb.UpdateDocumentRequest:
		u.Writes = 1
	case *pb.DeleteDocumentRequest:
		u.Deletes = 1
	case *pb.CommitRequest:
		u = priceWrites(r.GetWrites()...)
	case *pb.BatchWriteRequest:
		for i, s := range response.(*pb.BatchWriteResponse).GetStatus() {
			if codes.Code(s.GetCode()) == codes.OK && i < len(r.GetWrites()) {
				u.add(priceWrites(r.GetWrites()[i]), 1)
			}
		}
	}
	return u
}

func priceWrites(writes ...*pb.Write) (u Usage) {
	for _, w := range writes {
		if w.GetDelete() != "" {
			u.Deletes++
		} else {
			u.Writes++
		}
	}
	return u
}

// priceQuery charges a read for each document returned or skipped, and at least one.
func priceQuery(offset int) func(proto.Message) Usage {
	var found, skipped, charged int
	return func(m proto.Message) Usage {
		r := m.(*pb.RunQueryResponse)
		skipped += int(r.GetSkippedResults())
		if r.GetDocument() != nil {
			found++
			skipped = offset // whether or not the back end reported it
		}
		due := max(1, found+skipped) - charged
		charged += due
		return Usage{Reads: due}
	}
}

// withCount returns r with a count among its aggregations, and that count's alias.
// An aggregation is billed by the entries that it reads, which a sum or an average
// does not reveal. A request that has five of those has no room for a count, and
// is billed as one read.
func withCount(r *pb.RunAggregationQueryRequest) (*pb.RunAggregationQueryRequest, string) {
	asked := r.GetStructuredAggregationQuery().GetAggregations()
	unnamed := 0
	for _, a := range asked {
		alias := a.GetAlias()
		if alias == "" {
			unnamed++
			alias = "field_" + strconv.Itoa(unnamed)
		}
		if a.GetCount() != nil {
			return r, alias
		}
	}
	if len(asked) == 0 || len(asked) >= maxAggregations {
		return r, ""
	}
	r = proto.CloneOf(r)
	q := r.GetStructuredAggregationQuery()
	q.Aggregations = append(q.Aggregations, &pb.StructuredAggregationQuery_Aggregation{
		Alias:    addedCountAlias,
		Operator: &pb.StructuredAggregationQuery_Aggregation_Count_{Count: &pb.StructuredAggregationQuery_Aggregation_Count{}},
	})
	return r, addedCountAlias
}

func priceAggregation(r *pb.RunAggregationQueryResponse, countAlias string) Usage {
	fields := r.GetResult().GetAggregateFields()
	if len(fields) == 0 {
		return Usage{}
	}
	entries := fields[countAlias].GetIntegerValue()
	if countAlias == addedCountAlias {
		delete(fields, addedCountAlias)
	}
	return Usage{Reads: max(1, int((entries+entriesPerRead-1)/entriesPerRead))}
}

// priceListen charges a read for each document that enters, changes in or
// changes out of the results, and one for first results that are empty.
func priceListen() func(proto.Message) Usage {
	charged := false
	return func(m proto.Message) Usage {
		r := m.(*pb.ListenResponse)
		empty := !charged && r.GetTargetChange().GetTargetChangeType() == pb.TargetChange_CURRENT
		if r.GetDocumentChange() == nil && r.GetDocumentRemove() == nil && !empty {
			return Usage{}
		}
		charged = true
		return Usage{Reads: 1}
	}
}
