package migrate

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"iter"
	"math/bits"
	"slices"
	"time"

	pb "cloud.google.com/go/firestore/apiv1/firestorepb"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/firestorex/firestorex/internal/companion"
	"github.com/firestorex/firestorex/internal/core"
	"github.com/firestorex/firestorex/internal/query"
	"github.com/firestorex/firestorex/internal/wire"
)

const (
	backfillCollection = companion.Backfills
	listCollection     = "firestorex_todo" // under each backfill's state
	listsPerPage       = 128
)

// Applying is the phase in which a backfill changes documents. Before it comes
// [Surveying], which lists them, and after it [Finished].
const Applying Phase = "applying"

// backfillState is the state document of a backfill.
type backfillState struct {
	Version int   `firestore:"version"`
	Phase   Phase `firestore:"phase"`
	// Target is the collection's path. A collection group has "**" before its ID.
	Target string `firestore:"target"`
	Query  []byte `firestore:"query"` // a StructuredQuery

	// Survey numbers the surveys, since one whose snapshot has expired starts again.
	Survey int `firestore:"survey"`
	// Total and Lists count the documents listed, and the lists that hold them.
	Total int `firestore:"total"`
	Lists int `firestore:"lists"`
	// Cursor is where the survey goes on, and Snapshot the time at which it reads.
	Cursor   []byte    `firestore:"cursor,omitempty"`
	Snapshot time.Time `firestore:"snapshot,omitempty"`

	updateTime *timestamppb.Timestamp `firestore:"-"` // nil until it is stored
	readTime   time.Time              `firestore:"-"`
}

func decodeBackfillState(c *core.Client, doc *pb.Document) (*backfillState, error) {
	if err := checkVersion(doc); err != nil {
		return nil, err
	}
	s := &backfillState{updateTime: doc.GetUpdateTime()}
	if c.Codec().Unmarshal(doc, s) != nil || s.Version < 1 || s.Phase != Surveying && s.Phase != Applying && s.Phase != Finished {
		return nil, refusef("the state document is not a backfill's state")
	}
	return s, nil
}

// load reads the backfill's state, or returns a new one that is not stored yet.
func (b *backfill) load(ctx context.Context) (*backfillState, error) {
	row, err := b.client.Own().GetOne(ctx, b.name, nil)
	if err != nil {
		return nil, fmt.Errorf("reading the state: %w", err)
	}
	if row.Doc == nil {
		encoded, err := proto.MarshalOptions{Deterministic: true}.Marshal(b.plan.Query)
		return &backfillState{Version: formatVersion, Phase: Surveying, Target: b.target(), Query: encoded}, err
	}
	s, err := decodeBackfillState(b.client, row.Doc)
	if err != nil {
		return nil, err
	}
	s.readTime = row.ReadTime
	if stored := (&pb.StructuredQuery{}); s.Target != b.target() || proto.Unmarshal(s.Query, stored) != nil || !sameQuery(stored, b.plan.Query) {
		return nil, refusef("the name belongs to a backfill of another collection or query; give this one a name of its own")
	}
	return s, nil
}

// sameQuery reports whether two queries differ at most in the order of their filters
// and of the values in a list, which a tidying of the code may change.
func sameQuery(a, b *pb.StructuredQuery) bool {
	a, b = proto.CloneOf(a), proto.CloneOf(b)
	sortFilter(a.GetWhere())
	sortFilter(b.GetWhere())
	return proto.Equal(a, b)
}

func sortFilter(f *pb.StructuredQuery_Filter) {
	for _, child := range f.GetCompositeFilter().GetFilters() {
		sortFilter(child)
	}
	sortMessages(f.GetCompositeFilter().GetFilters())
	if op := f.GetFieldFilter().GetOp(); op == pb.StructuredQuery_FieldFilter_IN || op == pb.StructuredQuery_FieldFilter_NOT_IN ||
		op == pb.StructuredQuery_FieldFilter_ARRAY_CONTAINS_ANY {
		sortMessages(f.GetFieldFilter().GetValue().GetArrayValue().GetValues())
	}
}

func sortMessages[M proto.Message](messages []M) {
	encode := func(m M) []byte {
		encoded, _ := proto.MarshalOptions{Deterministic: true}.Marshal(m) // the whole query has been encoded
		return encoded
	}
	slices.SortFunc(messages, func(a, b M) int { return bytes.Compare(encode(a), encode(b)) })
}

func (b *backfill) target() string {
	from := b.plan.Query.GetFrom()[0]
	if from.GetAllDescendants() {
		return wire.Relative(b.plan.Parent + "/**/" + from.GetCollectionId())
	}
	return wire.Relative(b.plan.Parent + "/" + from.GetCollectionId())
}

// save commits s together with writes, unless the state has changed since s was read.
func (b *backfill) save(ctx context.Context, s *backfillState, writes ...*pb.Write) error {
	write, err := b.client.Codec().Set(b.name, s)
	if err != nil {
		return err
	}
	write.CurrentDocument = wire.IfUnchanged(s.updateTime)
	reply, err := b.client.Own().Commit(ctx, append([]*pb.Write{write}, writes...), nil)
	if err != nil {
		return fmt.Errorf("saving the state: %w", err)
	}
	s.updateTime = reply.GetWriteResults()[0].GetUpdateTime()
	return nil
}

// finish records that no list is left.
func (b *backfill) finish(ctx context.Context, s *backfillState) (err error) {
	for err == nil && s.Phase == Applying {
		s.Phase = Finished
		if err = b.save(ctx, s); mustReadAgain(err) {
			s, err = b.load(ctx)
		}
	}
	return err
}

// A todoList holds the paths of some documents that have yet to get the change.
// It is a document under the backfill's state, and is deleted when it is empty.
type todoList struct {
	name       string
	paths      []string
	survey     int                    // the survey that made it
	listed     time.Time              // when its documents matched the query
	updateTime *timestamppb.Timestamp // nil unless it was read
}

// listName returns the name of the list with this number. Reversing the bits
// makes lists that follow each other by name lie far apart in the key range.
func (b *backfill) listName(number int) string {
	return fmt.Sprintf("%s/%s/%08x", b.name, listCollection, bits.Reverse32(uint32(number)))
}

// write returns the write that makes the list hold paths. They are one string, so
// that they make one index entry and not hundreds.
func (l *todoList) write(paths []string, condition *pb.Precondition) *pb.Write {
	if len(paths) == 0 {
		return wire.Delete(l.name, condition)
	}
	encoded, _ := json.Marshal(paths) // strings always encode
	return wire.Set(l.name, fields{
		"paths": wire.String(string(encoded)), "count": wire.Int(len(paths)), "survey": wire.Int(l.survey), "listed": wire.Time(l.listed),
	}, condition)
}

// decode fills in the list from its document, which is nil once it is empty.
func (l *todoList) decode(doc *pb.Document) error {
	stored := doc.GetFields()
	l.paths, l.updateTime = nil, doc.GetUpdateTime()
	l.survey, l.listed = int(stored["survey"].GetIntegerValue()), stored["listed"].GetTimestampValue().AsTime()
	if doc != nil && json.Unmarshal([]byte(stored["paths"].GetStringValue()), &l.paths) != nil {
		return refusef("a document in %s is not a backfill's list", listCollection)
	}
	return nil
}

// storedLists yields the lists that are left. It deletes those of an abandoned
// survey, whose documents the later survey has listed again.
func (b *backfill) storedLists(ctx context.Context, s *backfillState) iter.Seq2[*todoList, error] {
	return func(yield func(*todoList, error) bool) {
		for page, err := range b.client.Own().Scan(ctx, b.name, query.Collection(listCollection), &core.ScanOptions{PageSize: listsPerPage}) {
			if err != nil {
				yield(nil, fmt.Errorf("reading the state: %w", err))
				return
			}
			for _, doc := range page.Docs {
				l := &todoList{name: doc.GetName()}
				err := l.decode(doc)
				if err == nil && l.survey != s.Survey {
					if l.paths = nil; !b.opts.DryRun {
						_, err = b.client.Own().Commit(ctx, []*pb.Write{wire.Delete(l.name, nil)}, nil)
					}
				}
				if !yield(l, err) {
					return
				}
			}
		}
	}
}
