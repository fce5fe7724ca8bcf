package core

import (
	"cmp"
	"context"
	"iter"
	"time"

	pb "cloud.google.com/go/firestore/apiv1/firestorepb"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/firestorex/firestorex/internal/wire"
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
	rows, err := c.Get(ctx, []string{name}, opts)
	if err != nil {
		return Row{}, err
	}
	return rows[0], nil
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
		ctx, cancel := context.WithCancel(c.marked(ctx))
		defer cancel()
		req := &pb.BatchGetDocumentsRequest{Database: c.database, Documents: names, Mask: opts.Mask}
		if opts.Tx != nil {
			req.ConsistencySelector = &pb.BatchGetDocumentsRequest_Transaction{Transaction: opts.Tx.id}
		} else if !opts.At.IsZero() {
			req.ConsistencySelector = &pb.BatchGetDocumentsRequest_ReadTime{ReadTime: timestamppb.New(opts.At.Truncate(time.Microsecond))}
		}
		for res, err := range wire.Responses(c.Raw().BatchGetDocuments(ctx, req)) {
			if !yield(Row{cmp.Or(res.GetFound().GetName(), res.GetMissing()), res.GetFound(), res.GetReadTime().AsTime()}, err) {
				return
			}
		}
	}
}

// Query runs q under the document or database called parent, as one stream that
// is resumed if it is cut. A row with no document only tells the read time, so
// that an empty result has one too. An error ends the sequence.
func (c *Client) Query(ctx context.Context, parent string, q *pb.StructuredQuery, opts *ReadOptions) iter.Seq2[Row, error] {
	opts = cmp.Or(opts, &ReadOptions{})
	return func(yield func(Row, error) bool) {
		if err := c.CheckQuery(ctx); err != nil {
			yield(Row{}, err)
			return
		}
		ctx, cancel := context.WithCancel(c.marked(ctx))
		defer cancel()
		req := &pb.RunQueryRequest{Parent: parent, QueryType: &pb.RunQueryRequest_StructuredQuery{StructuredQuery: q}}
		if opts.Tx != nil {
			req.ConsistencySelector = &pb.RunQueryRequest_Transaction{Transaction: opts.Tx.id}
		} else if !opts.At.IsZero() {
			req.ConsistencySelector = &pb.RunQueryRequest_ReadTime{ReadTime: timestamppb.New(opts.At.Truncate(time.Microsecond))}
		}
		for res, err := range wire.Responses(c.Raw().RunQuery(ctx, req)) {
			if (err != nil || res.GetReadTime() != nil) && !yield(Row{res.GetDocument().GetName(), res.GetDocument(), res.GetReadTime().AsTime()}, err) {
				return
			}
		}
	}
}

// Aggregate runs q under parent, and returns its values by alias, and its read time.
func (c *Client) Aggregate(ctx context.Context, parent string, q *pb.StructuredAggregationQuery, opts *ReadOptions) (values map[string]*pb.Value, readTime time.Time, err error) {
	opts = cmp.Or(opts, &ReadOptions{})
	if err := c.CheckQuery(ctx); err != nil {
		return nil, time.Time{}, err
	}
	req := &pb.RunAggregationQueryRequest{Parent: parent, QueryType: &pb.RunAggregationQueryRequest_StructuredAggregationQuery{StructuredAggregationQuery: q}}
	if opts.Tx != nil {
		req.ConsistencySelector = &pb.RunAggregationQueryRequest_Transaction{Transaction: opts.Tx.id}
	} else if !opts.At.IsZero() {
		req.ConsistencySelector = &pb.RunAggregationQueryRequest_ReadTime{ReadTime: timestamppb.New(opts.At.Truncate(time.Microsecond))}
	}
	for res, err := range wire.Responses(c.Raw().RunAggregationQuery(c.marked(ctx), req)) {
		if err != nil {
			return nil, time.Time{}, err
		}
		if res.GetResult() != nil {
			values, readTime = res.GetResult().GetAggregateFields(), res.GetReadTime().AsTime()
		}
	}
	return values, readTime, nil
}
