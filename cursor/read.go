package cursor

import (
	"context"
	"errors"
	"io"
	"path"
	"strings"
	"time"

	"cloud.google.com/go/firestore"
	pb "cloud.google.com/go/firestore/apiv1/firestorepb"
	"google.golang.org/grpc/metadata"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/firestorex/firestorex/internal/readtime"
	"github.com/firestorex/firestorex/internal/sdk"
)

var errNoClock = errors.New("cursor: the server's time is not known yet")

// A reader runs queries for one walk, and knows which snapshot the walk is on.
type reader struct {
	*plan
	at   time.Time // the walk's snapshot; zero while it reads the latest data
	seen time.Time // the read time of the latest response

	coll     *firestore.CollectionRef // of the latest document
	collName string
}

// newReader starts a walk. The query's own read time comes before a stale context's.
func (p *plan) newReader() *reader { return &reader{plan: p, at: p.readTime} }

// read runs q and passes each document to yield, until that returns an error.
//
// A stale context has no time until something tells it the server's clock. A
// firestorex client does that as it sends the request. An official client makes
// a strong read, which then serves as the clock and is made again in the past.
func (r *reader) read(ctx context.Context, q *pb.StructuredQuery, yield func(*pb.Document) error) error {
	pin := readtime.From(ctx)
	if pin != nil && r.at.IsZero() {
		var err error
		if r.at, err = pin.Resolve(noClock); err != nil && !errors.Is(err, errNoClock) {
			return err
		}
	}
	attempt, cancel := context.WithCancel(r.route(ctx))
	defer cancel()
	stream, err := r.rpc.RunQuery(attempt, r.request(q))
	for err == nil {
		var resp *pb.RunQueryResponse
		resp, err = stream.Recv()
		if t := resp.GetReadTime(); t != nil {
			r.seen = t.AsTime()
		}
		if pin != nil && r.at.IsZero() && !r.seen.IsZero() {
			if r.at, err = pin.Resolve(r.clock); err == nil && r.seen.After(r.at) {
				cancel()
				return r.read(ctx, q, yield)
			}
		}
		if doc := resp.GetDocument(); doc != nil && err == nil {
			err = yield(doc)
		}
	}
	if err == io.EOF { //nolint:errorlint // only the bare value ends a stream; a wrapped one is a broken connection
		return nil
	}
	return err
}

func noClock() (time.Time, error)           { return time.Time{}, errNoClock }
func (r *reader) clock() (time.Time, error) { return r.seen, nil }

func (r *reader) request(q *pb.StructuredQuery) *pb.RunQueryRequest {
	req := &pb.RunQueryRequest{Parent: r.parent, QueryType: &pb.RunQueryRequest_StructuredQuery{StructuredQuery: q}}
	if !r.at.IsZero() {
		req.ConsistencySelector = &pb.RunQueryRequest_ReadTime{ReadTime: timestamppb.New(r.at)}
	}
	return req
}

// snapshot returns doc as the caller's own query would have.
func (r *reader) snapshot(doc *pb.Document) *firestore.DocumentSnapshot {
	if r.selected != nil {
		doc = &pb.Document{
			Name:       doc.GetName(),
			Fields:     project(doc.GetFields(), r.selected),
			CreateTime: doc.GetCreateTime(),
			UpdateTime: doc.GetUpdateTime(),
		}
	}
	collName, id := path.Split(doc.GetName())
	if collName != r.collName {
		// What follows projects/P/databases/D/documents, however the server spells P.
		parts := strings.SplitN(strings.TrimSuffix(collName, "/"), "/", 6)
		r.coll, r.collName = r.client.Collection(parts[len(parts)-1]), collName
	}
	return sdk.Snapshot(r.client, r.coll.Doc(id), doc, r.seen)
}

// route adds the header by which the service finds the database, as the SDK does.
func (p *plan) route(ctx context.Context) context.Context {
	md, _ := metadata.FromOutgoingContext(ctx)
	md = metadata.Join(md)
	md.Set("google-cloud-resource-prefix", p.database)
	return metadata.NewOutgoingContext(ctx, md)
}
