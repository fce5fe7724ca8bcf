package core

import (
	"cmp"
	"context"
	"iter"
	"math"
	"time"

	pb "cloud.google.com/go/firestore/apiv1/firestorepb"
	"github.com/googleapis/gax-go/v2"
	"google.golang.org/grpc"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/firestorex/firestorex/internal/query"
	"github.com/firestorex/firestorex/internal/transport/rpc"
)

// ReadOptions adjust a read. With none, it sees the snapshot of a stale context,
// or else the latest data.
type ReadOptions struct {
	// Packed allows documents to come with their fields left as wire bytes, which
	// is far cheaper. Read those with the codec or package wire, never by GetFields.
	Packed bool
	// Tx makes the read part of a transaction.
	Tx *Tx
	// At, unless zero, is the snapshot to read, whatever the context says.
	At time.Time
	// SharedGets marks a get that gathers the single gets of several callers, so that it
	// is hedged as those would be.
	SharedGets bool
	// Mask limits the fields that a get returns. An empty one returns none.
	Mask *pb.DocumentMask
}

// A Row is one reply to a read.
type Row struct {
	// Name is the full name of the document, or "" if a query's reply holds none.
	Name string
	// Doc is nil if the document does not exist.
	Doc *pb.Document
	// ReadTime is a server time at which the rows so far were all current.
	ReadTime time.Time
}

// Get reads documents by their full names from one snapshot. It returns a row for
// each name, in the same order.
func (c *Client) Get(ctx context.Context, names []string, opts *ReadOptions) ([]Row, error) {
	rows := make([]Row, len(names))
	byName := make(map[string]Row, len(names))
	for row, err := range c.GetEach(ctx, names, opts) {
		if err != nil {
			return nil, err
		}
		byName[row.Name] = row
	}
	for i, name := range names {
		rows[i] = byName[name]
	}
	return rows, nil
}

// GetOne is [Client.Get] for one document.
func (c *Client) GetOne(ctx context.Context, name string, opts *ReadOptions) (Row, error) {
	var one Row
	for row, err := range c.GetEach(ctx, []string{name}, opts) {
		if err != nil {
			return Row{}, err
		}
		one = row
	}
	return one, nil
}

// GetEach is [Client.Get] that yields each row as it arrives, in any order and
// once for each distinct name. An error ends the sequence.
func (c *Client) GetEach(ctx context.Context, names []string, opts *ReadOptions) iter.Seq2[Row, error] {
	opts = cmp.Or(opts, &ReadOptions{})
	return func(yield func(Row, error) bool) {
		if len(names) == 0 {
			return
		}
		if c.route != nil {
			c.getRouted(ctx, names, opts, yield)
			return
		}
		request := &pb.BatchGetDocumentsRequest{Database: c.database, Documents: names, Mask: opts.Mask}
		for reply, err := range read[*pb.BatchGetDocumentsResponse](ctx, c, rpc.BatchGet, request, opts) {
			name := cmp.Or(reply.GetFound().GetName(), reply.GetMissing())
			if (err != nil || name != "") && !yield(Row{name, reply.GetFound(), reply.GetReadTime().AsTime()}, err) {
				return
			}
		}
	}
}

// read sends request as opts say, and yields its replies. Leaving the loop ends the call.
func read[R proto.Message](ctx context.Context, c *Client, method *rpc.Method, request proto.Message, opts *ReadOptions) iter.Seq2[R, error] {
	return func(yield func(R, error) bool) {
		call := rpc.Call{Method: method, Request: request, Own: c.own, Packed: opts.Packed, SharedGets: opts.SharedGets}
		through := c.transport
		if opts.Tx != nil {
			call.Request, through = rpc.WithTransaction(request, opts.Tx.id), opts.Tx.client.transport
		} else if !opts.At.IsZero() {
			call.Request = rpc.WithReadTime(request, timestamppb.New(opts.At.Truncate(time.Microsecond)))
		}
		if _, call.OneReply = rpc.PointRead(call.Request); call.OneReply {
			reply, err := rpc.OnlyAs[R](through.Send(ctx, call))
			yield(reply, err)
			return
		}
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		rpc.Replies[R](through.Send(ctx, call))(yield)
	}
}

// Query runs q under the document or database called parent, as one stream that
// is resumed if it is cut. A row with no document only tells the read time, so
// that an empty result has one too. An error ends the sequence.
func (c *Client) Query(ctx context.Context, parent string, q *pb.StructuredQuery, opts *ReadOptions) iter.Seq2[Row, error] {
	opts = cmp.Or(opts, &ReadOptions{})
	return func(yield func(Row, error) bool) {
		if err := c.CheckQuery(ctx, q); err != nil {
			yield(Row{}, err)
			return
		}
		request := &pb.RunQueryRequest{Parent: parent, QueryType: &pb.RunQueryRequest_StructuredQuery{StructuredQuery: q}}
		for reply, err := range read[*pb.RunQueryResponse](ctx, c, rpc.RunQuery, request, opts) {
			doc := reply.GetDocument()
			if (err != nil || doc != nil || reply.GetReadTime() != nil) && !yield(Row{doc.GetName(), doc, reply.GetReadTime().AsTime()}, err) {
				return
			}
		}
	}
}

// Aggregate returns the count, sum or average of the results of q under parent, and its read time.
func (c *Client) Aggregate(ctx context.Context, parent string, q *pb.StructuredQuery, a *query.Aggregation, opts *ReadOptions) (value *pb.Value, readTime time.Time, err error) {
	if err := c.CheckQuery(ctx, q); err != nil {
		return nil, time.Time{}, err
	}
	const alias = "result"
	request := &pb.RunAggregationQueryRequest{Parent: parent, QueryType: &pb.RunAggregationQueryRequest_StructuredAggregationQuery{
		StructuredAggregationQuery: &pb.StructuredAggregationQuery{
			QueryType:    &pb.StructuredAggregationQuery_StructuredQuery{StructuredQuery: q},
			Aggregations: []*query.Aggregation{{Alias: alias, Operator: a.GetOperator()}},
		},
	}}
	for reply, err := range read[*pb.RunAggregationQueryResponse](ctx, c, rpc.RunAggregation, request, cmp.Or(opts, &ReadOptions{})) {
		if err != nil {
			return nil, time.Time{}, err
		}
		if reply.GetResult() != nil {
			value, readTime = reply.GetResult().GetAggregateFields()[alias], reply.GetReadTime().AsTime()
		}
	}
	return value, readTime, nil
}

// Listen opens a listener's stream, whose documents may come packed. See [ReadOptions].
func (c *Client) Listen(ctx context.Context) (pb.Firestore_ListenClient, error) {
	// These options replace the generated client's own, which lift gRPC's limit on the size of a reply.
	return c.Raw().Listen(ctx, gax.WithGRPCOptions(rpc.PackedReplies{}, grpc.MaxCallRecvMsgSize(math.MaxInt32)))
}
