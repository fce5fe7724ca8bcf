package queue

import (
	"context"
	"errors"
	"fmt"
	"path"
	"strconv"
	"time"

	pb "cloud.google.com/go/firestore/apiv1/firestorepb"
	"google.golang.org/api/iterator"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/firestorex/firestorex/internal/wire"
)

const (
	// formatVersion is the version of the documents that the queue stores. That
	// of a shard's state stands for its waiting records too.
	formatVersion = 1
	// A checkpoint larger than this is not stored, so that the state stays small.
	maxCheckpointBytes = 8 << 10
)

var errFormat = errors.New("unknown format")

// checkFormat keeps the queue from overwriting a document that it cannot read.
func checkFormat(doc *pb.Document) error {
	switch v := doc.GetFields()["version"].GetIntegerValue(); {
	case v < 1:
		return fmt.Errorf("%w: %s is where the queue keeps its state, but holds something else", errFormat, doc.GetName())
	case v > formatVersion:
		return fmt.Errorf("%w %d: %s was written by a newer version of this package", errFormat, v, doc.GetName())
	default:
		return nil
	}
}

// state is a shard's lease and checkpoint. They share a document, so that one
// write renews the first, moves the second and fences the rest of its commit.
type state struct {
	owner      string        // the consumer that holds the lease, or ""
	wantedBy   string        // a consumer that has asked for it, or ""
	term       time.Duration // how long after updateTime the lease lasts
	token      string        // drawn anew for each of the owner's commits
	checkpoint *pb.Cursor    // where scans start; nil is the very beginning

	updateTime *timestamppb.Timestamp // nil if nothing is stored yet
	readTime   time.Time
}

// expired reports whether the lease had run out when it was read. Both times
// are the server's, so no local clock has a say.
func (s state) expired() bool { return s.age() >= s.term }

func (s state) age() time.Duration { return s.readTime.Sub(s.updateTime.AsTime()) }

// openTo reports whether a consumer may take the lease. One that was given up
// on request is kept a while for the consumer that asked.
func (s state) openTo(consumer string) bool {
	if s.owner == "" {
		return s.wantedBy == "" || s.wantedBy == consumer || s.age() >= s.term/2
	}
	return s.owner == consumer || s.expired()
}

func (q *Queue) encodeState(s state) map[string]*pb.Value {
	fields := map[string]*pb.Value{
		"version":     wire.Int(formatVersion),
		"owner":       wire.String(s.owner),
		"wantedBy":    wire.String(s.wantedBy),
		"leaseMillis": wire.Int(s.term.Milliseconds()),
		"token":       wire.String(s.token),
	}
	if at := s.checkpoint.GetValues(); len(at) > 0 && proto.Size(s.checkpoint) <= maxCheckpointBytes {
		fields["orderBy"] = wire.String(q.opts.OrderBy)
		fields["checkpoint"] = at[0]
		fields["checkpointId"] = wire.String(path.Base(at[1].GetReferenceValue()))
	}
	return fields
}

func (q *Queue) decodeState(s shard, doc *pb.Document, readTime time.Time) (state, error) {
	if doc == nil {
		return state{readTime: readTime}, nil
	}
	fields := doc.GetFields()
	st := state{
		owner:      fields["owner"].GetStringValue(),
		wantedBy:   fields["wantedBy"].GetStringValue(),
		term:       time.Duration(fields["leaseMillis"].GetIntegerValue()) * time.Millisecond,
		token:      fields["token"].GetStringValue(),
		updateTime: doc.GetUpdateTime(),
		readTime:   readTime,
	}
	value, id := fields["checkpoint"], fields["checkpointId"].GetStringValue()
	if value != nil && id != "" && fields["orderBy"].GetStringValue() == q.opts.OrderBy {
		st.checkpoint = &pb.Cursor{Values: []*pb.Value{value, wire.Reference(s.items + "/" + id)}, Before: true}
	}
	return st, checkFormat(doc)
}

// readStates returns the states of shards, in the same order.
func (q *Queue) readStates(ctx context.Context, shards ...shard) ([]state, error) {
	names := make([]string, len(shards))
	for i, s := range shards {
		names[i] = s.state
	}
	p, err := q.get(ctx, names...)
	if err != nil {
		return nil, err
	}
	docs := make(map[string]*pb.Document, len(p.docs))
	for _, doc := range p.docs {
		docs[doc.GetName()] = doc
	}
	states := make([]state, len(shards))
	for i, s := range shards {
		if states[i], err = q.decodeState(s, docs[s.state], p.readTime); err != nil {
			return nil, err
		}
	}
	return states, nil
}

// countShards returns the number of shards in use, by this or any other
// producer. A shard that no consumer has seen has no state yet, but is listed
// as the missing parent of its items.
func (q *Queue) countShards(ctx context.Context) (int, error) {
	docs := q.own.Raw().ListDocuments(ctx, &pb.ListDocumentsRequest{
		Parent:       path.Dir(q.name),
		CollectionId: path.Base(q.name) + stateSuffix,
		PageSize:     MaxShards,
		ShowMissing:  true,
	})
	count := q.opts.Shards
	for {
		doc, err := docs.Next()
		if errors.Is(err, iterator.Done) {
			return count, nil
		} else if err != nil {
			return 0, err
		}
		if n, err := strconv.Atoi(path.Base(doc.GetName())); err == nil && n < MaxShards {
			count = max(count, n+1)
		}
	}
}
