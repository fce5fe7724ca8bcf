package queue

import (
	"context"
	"fmt"
	"path"
	"time"

	pb "cloud.google.com/go/firestore/apiv1/firestorepb"
	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/firestorex/firestorex/internal/companion"
	"github.com/firestorex/firestorex/internal/errs"
	"github.com/firestorex/firestorex/internal/wire"
)

const (
	// formatVersion is the version of a shard's state, of wait records and of the
	// pause marker. Consumers of version 1 refuse a shard whose state has it.
	formatVersion = 2
	// A checkpoint larger than this is not stored, so that the state stays small.
	maxCheckpointBytes = 8 << 10
)

var errFormat = errs.Errorf(codes.FailedPrecondition, "unknown format")

// checkFormat keeps the queue from overwriting a document that it cannot read.
func checkFormat(doc *pb.Document, newest int64) error {
	switch v, where := doc.GetFields()["version"].GetIntegerValue(), wire.CollectionID(doc.GetName()); {
	case v < 1:
		return fmt.Errorf("%w: %s is where the queue keeps its state, but holds something else", errFormat, where)
	case v > newest:
		return fmt.Errorf("%w %d: a document in %s was written by a newer version of this package", errFormat, v, where)
	default:
		return nil
	}
}

// state is what one holder of a shard leaves for the next: the lease, the
// checkpoint, and what is known about crashes.
type state struct {
	owner      string        // the consumer that holds the lease, or ""
	wantedBy   string        // a consumer that has asked for it, or ""
	term       time.Duration // how long after updateTime the lease lasts
	token      string        // drawn anew for each of the owner's writes
	checkpoint *pb.Cursor    // where scans start; nil is the very beginning
	oldWaits   bool          // wait records of version 1 may be left
	crashes    crashNotes

	version    int64                  // 0 if nothing is stored yet
	updateTime *timestamppb.Timestamp // nil if nothing is stored yet
	readTime   time.Time
}

// held reports whether the lease had an owner and had not run out when it was
// read. Both times are the server's, so no local clock has a say.
func (s state) held() bool { return s.owner != "" && s.age() < s.term }

func (s state) age() time.Duration { return s.readTime.Sub(s.updateTime.AsTime()) }

// openTo reports whether a consumer may take the lease. One that was given up
// on request is kept a while for the consumer that asked.
func (s state) openTo(consumer string) bool {
	if s.owner == "" {
		return s.wantedBy == "" || s.wantedBy == consumer || s.age() >= s.term/2
	}
	return s.owner == consumer || !s.held()
}

func (q *Queue) encodeState(s state) map[string]*pb.Value {
	fields := map[string]*pb.Value{
		"version":     wire.Int(formatVersion),
		"owner":       wire.String(s.owner),
		"wantedBy":    wire.String(s.wantedBy),
		"leaseMillis": wire.Int(s.term.Milliseconds()),
		"token":       wire.String(s.token),
		"orderBy":     wire.String(q.opts.OrderBy),
		"oldWaits":    wire.Bool(s.oldWaits),
		"toTrack":     wire.Int(s.crashes.toTrack),
		"started":     wire.Bytes(s.crashes.started.encode()),
		"suspects":    wire.Bytes(s.crashes.suspects.encode()),
	}
	if at := s.checkpoint.GetValues(); len(at) == 2 && proto.Size(s.checkpoint) <= maxCheckpointBytes {
		fields["checkpoint"] = at[0]
		fields["checkpointId"] = wire.String(path.Base(at[1].GetReferenceValue()))
	}
	return fields
}

// decodeState reads the state of s from doc, which may be nil or a missing parent.
func (q *Queue) decodeState(s shard, doc *pb.Document, readTime time.Time) (state, error) {
	if doc.GetCreateTime() == nil {
		return state{readTime: readTime}, nil
	}
	fields := doc.GetFields()
	st := state{
		owner:    fields["owner"].GetStringValue(),
		wantedBy: fields["wantedBy"].GetStringValue(),
		term:     time.Duration(fields["leaseMillis"].GetIntegerValue()) * time.Millisecond,
		token:    fields["token"].GetStringValue(),
		crashes: crashNotes{
			toTrack:  int(fields["toTrack"].GetIntegerValue()),
			started:  decodeItemSet(fields["started"].GetBytesValue()),
			suspects: decodeItemSet(fields["suspects"].GetBytesValue()),
		},
		version:    fields["version"].GetIntegerValue(),
		updateTime: doc.GetUpdateTime(),
		readTime:   readTime,
	}
	st.oldWaits = st.version == 1 || fields["oldWaits"].GetBooleanValue()
	value, id := fields["checkpoint"], fields["checkpointId"].GetStringValue()
	if value != nil && id != "" && fields["orderBy"].GetStringValue() == q.opts.OrderBy {
		st.checkpoint = &pb.Cursor{Values: []*pb.Value{value, wire.Reference(s.items + "/" + id)}, Before: true}
	}
	return st, checkFormat(doc, formatVersion)
}

func (q *Queue) readState(ctx context.Context, s shard) (state, error) {
	row, err := q.own.GetOne(ctx, s.state, nil)
	if err != nil {
		return state{}, err
	}
	return q.decodeState(s, row.Doc, row.ReadTime)
}

// listStates returns the state documents by shard number. A shard that no
// consumer has held has none yet, but is listed as the missing parent of its items.
func (q *Queue) listStates(ctx context.Context, at time.Time) (map[int]*pb.Document, error) {
	docs, err := q.listWithMissing(ctx, q.name+companion.StateSuffix, 2*MaxShards, nil, at)
	states := map[int]*pb.Document{}
	for _, doc := range docs {
		if n, ok := companion.ShardNumber(path.Base(doc.GetName())); ok {
			states[n] = doc
		}
	}
	return states, err
}
