// Package mutate changes stored documents through Go values.
//
// [Edit] turns a change to a Go value into a change to the document, and keeps the
// stored fields that the Go type does not know. A [Combiner] applies such changes
// atomically, and lets the callers that wait for one document share a read and a commit.
package mutate

import (
	"cmp"
	"maps"
	"reflect"
	"slices"
	"sync"
	"time"

	pb "cloud.google.com/go/firestore/apiv1/firestorepb"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/firestorex/firestorex/codec"
	"github.com/firestorex/firestorex/internal/errs"
	"github.com/firestorex/firestorex/internal/query"
	"github.com/firestorex/firestorex/internal/wire"
)

// Options adjust [Edit] and [Rewrite].
type Options struct {
	// FillAlways stores the known fields that the document lacks even if the function
	// changes nothing. Otherwise they are stored only along with a change.
	FillAlways bool
}

// Rewrite is [Edit] that returns the write to make, or nil if there is none. The
// write fails if the document has changed since it was read.
func Rewrite[T any](c *codec.Codec, stored *pb.Document, now time.Time, f func(*T) error, opts *Options) (*pb.Write, error) {
	shape, err := c.Shape(reflect.TypeFor[T]())
	if err != nil {
		return nil, err
	}
	next, err := Edit(c, shape, stored, now, f, opts)
	if next == nil {
		return nil, err
	}
	write := Diff(stored, next)
	write.CurrentDocument = wire.IfUnchanged(stored.GetUpdateTime())
	return write, nil
}

// Edit decodes stored, lets f change the value, and returns the document to store,
// or nil if that is as it was. shape is that of T, and now is the server's time, for
// the fields that are stamped with it. Both documents may be packed, and stored is left as it is.
//
// The error is that of f, or of the codec, or FAILED_PRECONDITION if the change
// cannot be made without a risk to fields that T does not know.
func Edit[T any](c *codec.Codec, shape *codec.Shape, stored *pb.Document, now time.Time, f func(*T) error, opts *Options) (*pb.Document, error) {
	e, room := editor[T]{c, stored, now}, rooms.Get().(*encodings)
	defer rooms.Put(room)
	v, before, err := e.decode(stored, &room.before)
	if err != nil {
		return nil, err
	}
	if err := f(&v); err != nil {
		return nil, err
	}
	after, stamps, err := e.encode(&v, &room.after)
	if err != nil || !cmp.Or(opts, &Options{}).FillAlways && maps.EqualFunc(before, after, equal) {
		return nil, err
	}
	old := fieldsOf(stored)
	merged, unsure, err := merge(shape, old, before, after)
	if err != nil || maps.EqualFunc(old, merged, equal) {
		return nil, err
	}
	for _, path := range stamps {
		merged.set(path, after.at(path))
	}
	next := withFields(stored, merged)
	if unsure && !e.readAlike(next, withFields(stored, after)) {
		return nil, refusal("", "keeping them would undo the change; add them to the type, or use Set")
	}
	return next, nil
}

// encodings hold a value as it is stored before and after a change. [Edit] only compares
// them and copies from them, so their memory can be used again.
type encodings struct{ before, after []byte }

var rooms = sync.Pool{New: func() any { return new(encodings) }}

// New is [Edit] for a document that does not exist: f starts from an empty value.
func New[T any](c *codec.Codec, name string, now time.Time, f func(*T) error) (*pb.Document, error) {
	e := editor[T]{c, &pb.Document{Name: name}, now}
	var v T
	if err := c.Unmarshal(e.stored, &v); err != nil { // makes a pointer or a map, and fills in the ID
		return nil, err
	}
	if err := f(&v); err != nil {
		return nil, err
	}
	after, _, err := e.encode(&v, new([]byte))
	if err != nil {
		return nil, err
	}
	return withFields(e.stored, after), nil
}

// An editor converts between the versions of one document and values of type T.
type editor[T any] struct {
	codec  *codec.Codec
	stored *pb.Document
	now    time.Time
}

// decode returns doc as a Go value, and the fields that this value is stored as.
func (e editor[T]) decode(doc *pb.Document, room *[]byte) (v T, known fields, err error) {
	if err = e.codec.Unmarshal(doc, &v); err == nil {
		known, _, err = e.encode(&v, room)
	}
	return v, known, err
}

// encode returns the fields of v, which are kept in room, and the paths of those that got
// the server's time.
func (e editor[T]) encode(v *T, room *[]byte) (fields, [][]string, error) {
	write, err := e.codec.SetInto(room, e.stored.GetName(), v)
	if err != nil {
		return nil, nil, err
	}
	encoded := fieldsOf(write.GetUpdate())
	stamps, err := stamp(encoded, write, e.now)
	return encoded, stamps, err
}

// readAlike reports whether a and b decode to values that are stored alike.
func (e editor[T]) readAlike(a, b *pb.Document) bool {
	_, x, errA := e.decode(a, new([]byte))
	_, y, errB := e.decode(b, new([]byte))
	return errA == nil && errB == nil && maps.EqualFunc(x, y, equal)
}

// stamp stores now in f wherever write asks for the server's time, and returns those paths.
func stamp(f fields, write *pb.Write, now time.Time) (paths [][]string, err error) {
	for _, transform := range write.GetUpdateTransforms() {
		path, err := query.SplitPath(transform.GetFieldPath())
		if err != nil || transform.GetSetToServerValue() != pb.DocumentTransform_FieldTransform_REQUEST_TIME {
			return nil, errs.Invalid("firestorex: this call takes no transform but a server timestamp; change the value itself, or use Update")
		}
		encoded, err := proto.Marshal(wire.Time(now.Truncate(time.Microsecond)))
		if err != nil {
			return nil, err
		}
		f.set(path, encoded)
		paths = append(paths, path)
	}
	return paths, nil
}

// withFields returns a packed document with the name and times of doc.
func withFields(doc *pb.Document, f fields) *pb.Document {
	next := &pb.Document{Name: doc.GetName(), CreateTime: doc.GetCreateTime(), UpdateTime: doc.GetUpdateTime()}
	wire.SetPacked(next, f.pack(wire.DocumentEntries))
	return next
}

// Apply returns what an update makes of stored, which is nil if there is no such
// document. Server timestamps become now, and any other transform is an error.
// The precondition is not checked.
func Apply(stored *pb.Document, write *pb.Write, now time.Time) (*pb.Document, error) {
	result := fieldsOf(write.GetUpdate())
	if mask := write.GetUpdateMask(); mask != nil {
		given := result
		result = fieldsOf(stored)
		for _, fieldPath := range mask.GetFieldPaths() {
			path, err := query.SplitPath(fieldPath)
			if err != nil {
				return nil, errs.Invalid("firestorex: %w", err)
			}
			result.set(path, given.at(path))
		}
	}
	if _, err := stamp(result, write, now); err != nil {
		return nil, err
	}
	return withFields(cmp.Or(stored, &pb.Document{Name: wire.Target(write)}), result), nil
}

// Diff returns the write, with no precondition, of the fields in which next differs
// from stored. If stored is nil, that is the whole of next.
func Diff(stored, next *pb.Document) *pb.Write {
	write, changed := &pb.Write{}, fieldsOf(next)
	if stored != nil {
		var paths []string
		for name, v := range fieldsOf(stored) {
			if changed[name] == nil {
				paths = append(paths, query.JoinPath(name))
			} else if equal(v, changed[name]) {
				delete(changed, name)
			}
		}
		for name := range changed {
			paths = append(paths, query.JoinPath(name))
		}
		slices.Sort(paths)
		write.UpdateMask = &pb.DocumentMask{FieldPaths: paths}
	}
	write.Operation = &pb.Write_Update{Update: withFields(&pb.Document{Name: next.GetName()}, changed)}
	return write
}

// Unsaved returns the update time to give a state of a document that no commit ever
// stored by itself. It is just before updated, the time of a state that was stored,
// so a precondition on it fails. updated is nil if there has been none.
func Unsaved(updated *timestamppb.Timestamp) *timestamppb.Timestamp {
	if updated == nil {
		return timestamppb.New(time.UnixMicro(1))
	}
	return timestamppb.New(updated.AsTime().Add(-time.Microsecond))
}
