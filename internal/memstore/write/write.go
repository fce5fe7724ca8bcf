// Package write checks the writes of a commit, and works out what they would do to
// the stored documents. It changes nothing itself.
package write

import (
	"bytes"
	"slices"

	pb "cloud.google.com/go/firestore/apiv1/firestorepb"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/firestorex/firestorex/internal/errs"
	"github.com/firestorex/firestorex/internal/memstore/clock"
	"github.com/firestorex/firestorex/internal/memstore/resource"
	"github.com/firestorex/firestorex/internal/memstore/schema"
	"github.com/firestorex/firestorex/internal/memstore/storage"
	"github.com/firestorex/firestorex/internal/memstore/value"
)

// A Write is a checked pb.Write.
type Write struct {
	Name         string
	delete       bool
	fields       value.Fields
	mask         value.Mask
	transforms   []transform
	precondition *pb.Precondition
}

// ParseAll checks all that can be checked without the stored documents.
func ParseAll(database string, list []*pb.Write) ([]*Write, error) {
	if err := resource.CheckDatabase(database); err != nil {
		return nil, err
	}
	writes, previous := make([]*Write, len(list)), map[string]*Write{}
	for i, in := range list {
		w, err := Parse(database, in)
		if err != nil {
			return nil, err
		}
		if w.creates() && previous[w.Name].creates() {
			return nil, errs.Invalid("Cannot insert then insert an entity in the same request.")
		}
		if w.contradicts(previous[w.Name]) {
			return nil, errs.Invalid("A precondition on %s contradicts an earlier write of the same request.", w.Name)
		}
		writes[i], previous[w.Name] = w, w
	}
	return writes, nil
}

// creates reports whether w is a write that requires its document not to exist,
// and makes it exist.
func (w *Write) creates() bool {
	if w == nil || w.delete {
		return false
	}
	c, ok := w.precondition.GetConditionType().(*pb.Precondition_Exists)
	return ok && !c.Exists
}

// AnySetsServerTimestamp reports whether one of the writes stores the server's time.
func AnySetsServerTimestamp(writes []*Write) bool {
	return slices.ContainsFunc(writes, func(w *Write) bool {
		return slices.ContainsFunc(w.transforms, func(t transform) bool { return setsServerTimestamp(t.DocumentTransform_FieldTransform) })
	})
}

// contradicts reports whether w's precondition cannot hold after the previous
// write to its document.
func (w *Write) contradicts(previous *Write) bool {
	c, ok := w.precondition.GetConditionType().(*pb.Precondition_Exists)
	return ok && previous != nil && c.Exists == previous.delete
}

// Parse checks one write, as far as it can without the stored document.
func Parse(database string, in *pb.Write) (w *Write, err error) {
	w = &Write{precondition: in.GetCurrentDocument()}
	transforms := in.GetUpdateTransforms()
	if in.GetUpdate() == nil && (in.GetUpdateMask() != nil || len(transforms) > 0) {
		return nil, errs.Invalid("Only an update can have an update mask or update transforms.")
	}
	switch op := in.GetOperation().(type) {
	case *pb.Write_Update:
		w.Name, w.fields = op.Update.GetName(), op.Update.GetFields()
		if w.mask, err = value.ParseMask(in.UpdateMask, value.ParseDataPath); err != nil {
			return nil, err
		}
	case *pb.Write_Delete:
		w.Name, w.delete = op.Delete, true
	case *pb.Write_Transform:
		w.Name, w.mask, transforms = op.Transform.GetDocument(), value.Mask{}, op.Transform.GetFieldTransforms()
		if len(transforms) == 0 {
			return nil, errs.Invalid("A document transform must have at least one field transform.")
		}
	default:
		return nil, errs.Invalid("A write has no operation.")
	}
	if err := resource.CheckDocumentIn(database, w.Name); err != nil {
		return nil, err
	}
	if t := w.precondition.GetUpdateTime(); t != nil {
		if err := clock.CheckMicroseconds("update_time", t); err != nil {
			return nil, err
		}
	}
	if w.transforms, err = parseTransforms(transforms); err != nil {
		return nil, err
	}
	if w.mask != nil {
		if err := value.CheckMasked(w.fields); err != nil {
			return nil, err
		}
		w.fields = w.merge(nil)
	}
	return w, value.CheckDocument(w.Name, w.fields)
}

func (w *Write) checkPrecondition(v *storage.Version) error {
	switch c := w.precondition.GetConditionType().(type) {
	case *pb.Precondition_Exists:
		if c.Exists && v == nil {
			return status.Errorf(codes.NotFound, "No document to update: %s", w.Name)
		}
		if !c.Exists && v != nil {
			return status.Errorf(codes.AlreadyExists, "Document already exists: %s", w.Name)
		}
	case *pb.Precondition_UpdateTime:
		var stored clock.Instant
		if v != nil {
			stored = v.Updated
		}
		if want := clock.InstantOf(c.UpdateTime); stored != want {
			return status.Errorf(codes.FailedPrecondition, "the stored version (%d) does not match the required base version (%d)", stored, want)
		}
	}
	return nil
}

// apply applies w to c.after, and returns the results of its transforms. A new
// version has the time [clock.Forever] until [Batch.SetCommitTime] is called.
func (w *Write) apply(c *stagedChange, requestTime clock.Instant, sch *schema.Schema) ([]*pb.Value, error) {
	if err := w.checkPrecondition(c.After); err != nil {
		return nil, err
	}
	if w.delete {
		c.After, c.deleted = nil, true
		return nil, nil
	}
	if c.transforms += len(w.transforms); c.transforms > maxTransforms {
		return nil, errTransforms
	}
	f, results := w.fields, []*pb.Value(nil)
	if w.mask != nil || len(w.transforms) > 0 {
		f = w.merge(c.After)
		for _, t := range w.transforms {
			results = append(results, t.apply(f, requestTime))
		}
		if err := value.CheckDocument(w.Name, f); err != nil {
			return nil, err
		}
	}
	if err := sch.CheckEntries(w.Name, f); err != nil {
		return nil, err
	}
	c.After = &storage.Version{Name: c.Name, Data: storage.EncodeFields(f), Created: clock.Forever, Updated: clock.Forever}
	if c.Before != nil && !c.deleted {
		c.After.Created = c.Before.Created
		if bytes.Equal(c.Before.Data, c.After.Data) {
			c.After = c.Before
		}
	}
	return results, nil
}

// merge returns the fields that w leaves in v. They share nothing with w, which
// is applied again after a lock wait.
func (w *Write) merge(v *storage.Version) value.Fields {
	given := (&storage.Version{Data: storage.EncodeFields(w.fields)}).Fields()
	if w.mask == nil {
		return given
	}
	f := v.Fields()
	for _, p := range w.mask {
		p.Set(f, p.Get(given))
	}
	return f
}
