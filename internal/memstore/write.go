package memstore

import (
	"bytes"
	"slices"

	pb "cloud.google.com/go/firestore/apiv1/firestorepb"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
)

// A write is a checked pb.Write.
type write struct {
	name         string
	delete       bool
	fields       fields
	mask         mask
	transforms   []transform
	precondition *pb.Precondition
}

// A change is what a commit does to one document. If it leaves the document as it
// is, before and after are the same pointer.
type change struct {
	name          string
	before, after *version
	transforms    int
	deleted       bool // by one of the writes, so that after gets a new create time
}

// parseWrites checks all that can be checked without the stored documents.
func parseWrites(req proto.Message, database string, list []*pb.Write) ([]*write, error) {
	if err := checkDatabase(database); err != nil {
		return nil, err
	}
	if err := checkRequestSize(req); err != nil {
		return nil, err
	}
	writes, previous := make([]*write, len(list)), map[string]*write{}
	for i, in := range list {
		w, err := parseWrite(database, in)
		if err != nil {
			return nil, err
		}
		if w.creates() && previous[w.name].creates() {
			return nil, invalid("Cannot insert then insert an entity in the same request.")
		}
		if w.contradicts(previous[w.name]) {
			return nil, invalid("A precondition on %s contradicts an earlier write of the same request.", w.name)
		}
		writes[i], previous[w.name] = w, w
	}
	return writes, nil
}

// creates reports whether w is a write that requires its document not to exist,
// and makes it exist.
func (w *write) creates() bool {
	if w == nil || w.delete {
		return false
	}
	c, ok := w.precondition.GetConditionType().(*pb.Precondition_Exists)
	return ok && !c.Exists
}

func (w *write) setsServerTimestamp() bool {
	return slices.ContainsFunc(w.transforms, func(t transform) bool { return setsServerTimestamp(t.DocumentTransform_FieldTransform) })
}

// contradicts reports whether w's precondition cannot hold after the previous
// write to its document.
func (w *write) contradicts(previous *write) bool {
	c, ok := w.precondition.GetConditionType().(*pb.Precondition_Exists)
	return ok && previous != nil && c.Exists == previous.delete
}

func parseWrite(database string, in *pb.Write) (w *write, err error) {
	w = &write{precondition: in.GetCurrentDocument()}
	transforms := in.GetUpdateTransforms()
	if in.GetUpdate() == nil && (in.GetUpdateMask() != nil || len(transforms) > 0) {
		return nil, invalid("Only an update can have an update mask or update transforms.")
	}
	switch op := in.GetOperation().(type) {
	case *pb.Write_Update:
		w.name, w.fields = op.Update.GetName(), op.Update.GetFields()
		if w.mask, err = parseMask(in.UpdateMask, parseDataPath); err != nil {
			return nil, err
		}
	case *pb.Write_Delete:
		w.name, w.delete = op.Delete, true
	case *pb.Write_Transform:
		w.name, w.mask, transforms = op.Transform.GetDocument(), mask{}, op.Transform.GetFieldTransforms()
		if len(transforms) == 0 {
			return nil, invalid("A document transform must have at least one field transform.")
		}
	default:
		return nil, invalid("A write has no operation.")
	}
	if err := checkDocumentIn(database, w.name); err != nil {
		return nil, err
	}
	if t := w.precondition.GetUpdateTime(); t != nil {
		if err := checkMicroseconds("update_time", t); err != nil {
			return nil, err
		}
	}
	if w.transforms, err = parseTransforms(transforms); err != nil {
		return nil, err
	}
	if w.mask != nil {
		if err := (nesting{purpose: toMask}).checkFields(w.fields); err != nil {
			return nil, err
		}
		w.fields = w.merge(nil)
	}
	return w, checkDocument(w.name, w.fields)
}

func (w *write) checkPrecondition(v *version) error {
	switch c := w.precondition.GetConditionType().(type) {
	case *pb.Precondition_Exists:
		if c.Exists && v == nil {
			return status.Errorf(codes.NotFound, "No document to update: %s", w.name)
		}
		if !c.Exists && v != nil {
			return status.Errorf(codes.AlreadyExists, "Document already exists: %s", w.name)
		}
	case *pb.Precondition_UpdateTime:
		var stored instant
		if v != nil {
			stored = v.updated
		}
		if want := instantOf(c.UpdateTime); stored != want {
			return status.Errorf(codes.FailedPrecondition, "the stored version (%d) does not match the required base version (%d)", stored, want)
		}
	}
	return nil
}

// apply applies w to c.after, and returns the results of its transforms. A new
// version has the time forever until publish gives it the commit time.
func (w *write) apply(c *change, requestTime instant, sch schema) ([]*pb.Value, error) {
	if err := w.checkPrecondition(c.after); err != nil {
		return nil, err
	}
	if w.delete {
		c.after, c.deleted = nil, true
		return nil, nil
	}
	if c.transforms += len(w.transforms); c.transforms > maxTransforms {
		return nil, errTransforms
	}
	f, results := w.fields, []*pb.Value(nil)
	if w.mask != nil || len(w.transforms) > 0 {
		f = w.merge(c.after)
		for _, t := range w.transforms {
			results = append(results, t.apply(f, requestTime))
		}
		if err := checkDocument(w.name, f); err != nil {
			return nil, err
		}
	}
	if err := sch.checkEntries(w.name, f); err != nil {
		return nil, err
	}
	c.after = &version{name: c.name, data: encodeFields(f), created: forever, updated: forever}
	if c.before != nil && !c.deleted {
		c.after.created = c.before.created
		if bytes.Equal(c.before.data, c.after.data) {
			c.after = c.before
		}
	}
	return results, nil
}

// merge returns the fields that w leaves in v. They share nothing with w, which
// is applied again after a lock wait.
func (w *write) merge(v *version) fields {
	given := (&version{data: encodeFields(w.fields)}).fields()
	if w.mask == nil {
		return given
	}
	f := v.fields()
	for _, p := range w.mask {
		p.set(f, p.get(given))
	}
	return f
}
