package observe

import (
	"context"
	"errors"
	"io"

	pb "cloud.google.com/go/firestore/apiv1/firestorepb"
	"github.com/firestorex/firestorex/internal/retry"
	"github.com/firestorex/firestorex/internal/transport/rpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
)

// entriesPerRead is how many index entries an aggregation reads for one billed read.
const entriesPerRead = 1000

// Bill estimates what each attempt costs, from what the client can see of it. A
// write whose reply is lost, and a point read that is overtaken, count as billed.
func Bill(next rpc.Handler) rpc.Handler {
	return func(ctx context.Context, c rpc.Call) rpc.Stream {
		if c.Tally == nil {
			return next(ctx, c)
		}
		c.Tally.Add(rpc.RPCs, 1)
		s := next(ctx, c)
		var billed int64
		offset := rpc.OffsetOf(c.Request)
		ended := false
		return func() (proto.Message, error) {
			reply, err := s()
			if ended {
				return reply, err
			}
			ended = err != nil || !c.Method.Is(rpc.Streams)
			var n int64
			if err == nil {
				n = readsIn(c.Request, reply) + int64(offset.Take(reply))
			}
			if ended && billed == 0 && c.Method.Is(rpc.Reads) && charged(ctx, c, err) {
				n = max(n, 1) // even an empty result costs a read
			}
			billed += n
			c.Tally.Add(rpc.BilledReads, n)
			if !c.Method.Is(rpc.Reads) && (err == nil || retry.Ambiguous(err)) {
				billWrites(c, reply)
			}
			return reply, err
		}
	}
}

// charged reports whether the server ran a read that ended with err.
func charged(ctx context.Context, c rpc.Call, err error) bool {
	if err == nil || errors.Is(err, io.EOF) {
		return true
	}
	_, point := rpc.PointRead(c.Request)
	return point && !retry.WasUnsent(err) && (ctx.Err() != nil || c.Method == rpc.GetDocument && status.Code(err) == codes.NotFound)
}

func readsIn(request, reply proto.Message) int64 {
	switch reply := reply.(type) {
	case *pb.BatchGetDocumentsResponse:
		if reply.GetResult() != nil {
			return 1
		}
	case *pb.RunQueryResponse, *pb.ListDocumentsResponse, *pb.ExecutePipelineResponse:
		return int64(documentsIn(reply))
	case *pb.RunAggregationQueryResponse:
		// Only a count tells how many entries were read.
		aggregation, _ := request.(*pb.RunAggregationQueryRequest)
		var entries int64
		for _, a := range aggregation.GetStructuredAggregationQuery().GetAggregations() {
			if _, counts := a.GetOperator().(*pb.StructuredAggregationQuery_Aggregation_Count_); counts {
				entries = max(entries, reply.GetResult().GetAggregateFields()[a.GetAlias()].GetIntegerValue())
			}
		}
		return (entries + entriesPerRead - 1) / entriesPerRead
	}
	return 0
}

func documentsIn(reply proto.Message) int {
	switch reply := reply.(type) {
	case *pb.ListDocumentsResponse:
		return len(reply.GetDocuments())
	case *pb.ExecutePipelineResponse:
		return len(reply.GetResults())
	case *pb.Document:
		return 1
	}
	if rpc.DocumentIn(reply) != nil {
		return 1
	}
	return 0
}

func billWrites(c rpc.Call, reply proto.Message) {
	batch, _ := reply.(*pb.BatchWriteResponse)
	for i, w := range rpc.WritesIn(c.Request) {
		switch {
		case i < len(batch.GetStatus()) && batch.GetStatus()[i].GetCode() != 0:
		case w.GetDelete() != "":
			c.Tally.Add(rpc.BilledDeletes, 1)
		default:
			c.Tally.Add(rpc.BilledWrites, 1)
		}
	}
}
