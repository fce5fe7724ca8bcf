package codec

import (
	"fmt"
	"reflect"
	"slices"
	"strings"

	"cloud.google.com/go/firestore"
	pb "cloud.google.com/go/firestore/apiv1/firestorepb"

	"github.com/firestorex/firestorex/internal/query"
	"github.com/firestorex/firestorex/internal/sdk"
	"github.com/firestorex/firestorex/internal/wire"
)

// A change is what a partial write does to one field.
type change struct {
	path []string
	// write encodes the new value. It is nil if the field is deleted.
	write func() error
}

// Update returns the write that applies updates to the document with this full
// name, as DocumentRef.Update does. Without a precondition, the document must
// exist. [Shape.Update] also checks the updates against a Go type.
func (c *Codec) Update(name string, updates []firestore.Update, preconds ...firestore.Precondition) (*pb.Write, error) {
	return c.plans.anyShape().Update(name, updates, preconds...)
}

// Update is [Codec.Update] for a document of this shape. It refuses a path that
// the type does not have, and a value or a transform that the field could not
// hold. It stamps each updatedAt field that the updates do not name.
func (s *Shape) Update(name string, updates []firestore.Update, preconds ...firestore.Precondition) (*pb.Write, error) {
	if len(updates) == 0 {
		return nil, invalidf("there are no updates")
	}
	precondition, err := Precondition(preconds...)
	if err != nil {
		return nil, err
	}
	if precondition.GetExists() {
		return nil, invalidf("an update cannot take firestore.Exists, which it implies")
	}
	if precondition == nil {
		precondition = wire.IfExists(true)
	}
	e := newEncoder(s.planner)
	defer e.release()
	e.shape, e.stamped = s, s.Stamped()
	changes := make([]change, len(updates))
	for i, u := range updates {
		path, err := pathOf(u)
		if err != nil {
			return nil, err
		}
		target, err := s.At(path)
		if err != nil && sdk.OperationOf(u.Value) == sdk.Delete { // a misspelt name would leave the field in place
			return nil, fmt.Errorf("%w (to delete a field that the type no longer has, use the SDK's DocumentRef.Update)", err)
		} else if err != nil {
			return nil, err
		}
		e.stamped = slices.DeleteFunc(slices.Clone(e.stamped), func(stamped []string) bool { return slices.Equal(stamped, path) })
		changes[i].path = path
		if sdk.OperationOf(u.Value) != sdk.Delete {
			changes[i].write = func() error { return e.checked(target, u.Value) }
		}
	}
	return e.partialWrite(name, changes, precondition)
}

// Patch returns the write that gives the fields at these dotted paths the values
// that they have in v, and requires that the document exists. A field that Set
// would leave out, such as an empty one that is tagged omitempty, is deleted.
// Each updatedAt field is stamped.
func (c *Codec) Patch(name string, v any, paths ...string) (*pb.Write, error) {
	if len(paths) == 0 {
		return nil, invalidf("there are no paths to patch")
	}
	e := newEncoder(c.plans)
	defer e.release()
	p, value, err := e.startDocument(v)
	if err != nil {
		return nil, err
	}
	changes := make([]change, len(paths))
	for i, dotted := range paths {
		path, err := ParsePath(dotted)
		if err != nil {
			return nil, err
		}
		if _, err := (*Shape)(p).At(path); err != nil {
			return nil, err
		}
		at, found, err := e.locate(located{plan: p, value: value}, path)
		if err != nil {
			return nil, err
		}
		if changes[i].path = path; found {
			changes[i] = e.changeTo(path, at)
		}
	}
	return e.partialWrite(name, changes, wire.IfExists(true))
}

// ParsePath splits a dotted field path, by the SDK's rules.
func ParsePath(dotted string) ([]string, error) {
	if strings.ContainsAny(dotted, "~*/[]") {
		return nil, invalidf("a dotted field path cannot hold any of ~ * / [ ]; use a firestore.FieldPath")
	}
	path := strings.Split(dotted, ".")
	return path, checkPath(path)
}

func checkPath(path []string) error {
	if len(path) == 0 || slices.Contains(path, "") {
		return invalidf("a field path, or one of its names, is empty")
	}
	return nil
}

func pathOf(u firestore.Update) ([]string, error) {
	if (u.Path != "") == (u.FieldPath != nil) {
		return nil, invalidf("an update needs exactly one of Path and FieldPath")
	}
	if u.FieldPath == nil {
		return ParsePath(u.Path)
	}
	return u.FieldPath, checkPath(u.FieldPath)
}

// partialWrite returns the write that makes changes, and touches no other field.
func (e *encoder) partialWrite(name string, changes []change, precondition *pb.Precondition) (*pb.Write, error) {
	slices.SortFunc(changes, func(a, b change) int { return slices.Compare(a.path, b.path) })
	for i := 1; i < len(changes); i++ {
		if outer, inner := changes[i-1].path, changes[i].path; len(outer) <= len(inner) && slices.Equal(outer, inner[:len(outer)]) {
			return nil, invalidf("one write cannot change field %s twice, or change both it and a field inside it", query.JoinPath(outer...))
		}
	}
	mask := &pb.DocumentMask{}
	if err := e.changedMap(changes, mask); err != nil {
		return nil, err
	}
	slices.Sort(mask.FieldPaths)
	w := e.write(name, e.since(position{}))
	w.UpdateMask, w.CurrentDocument = mask, precondition
	return w, nil
}

// changedMap writes the map at the current path, which all of the sorted changes
// are inside, and adds their paths to mask. It writes nothing if none has a value.
func (e *encoder) changedMap(changes []change, mask *pb.DocumentMask) error {
	if err := e.checkLimits(); err != nil {
		return err
	}
	depth, before := len(e.path), e.position()
	start := e.openKind(wire.MapKind)
	for len(changes) > 0 {
		name, n := changes[0].path[depth], 1
		for n < len(changes) && changes[n].path[depth] == name {
			n++
		}
		err := e.keyedEntry(step{name: name}, func() error {
			if len(changes[0].path) > depth+1 {
				return e.changedMap(changes[:n], mask)
			}
			return e.changedField(changes[0], mask)
		})
		if err != nil {
			return err
		}
		changes = changes[n:]
	}
	if e.sizeSince(start) == 0 {
		e.rewind(before)
	} else {
		e.close(start)
	}
	return nil
}

func (e *encoder) changedField(c change, mask *pb.DocumentMask) error {
	fieldPath, transformsBefore := query.JoinPath(c.path...), len(e.transforms)
	if c.write != nil {
		if err := c.write(); err != nil {
			return err
		}
	}
	// A path in the mask is cleared first, but a transform needs the stored value.
	if added := e.transforms[transformsBefore:]; len(added) != 1 || added[0].GetFieldPath() != fieldPath {
		mask.FieldPaths = append(mask.FieldPaths, fieldPath)
	}
	return nil
}

// changeTo returns the change that stores a part of a Go value at path.
func (e *encoder) changeTo(path []string, at located) change {
	v := at.value
	if v.Kind() == reflect.Interface {
		v = v.Elem()
	}
	switch {
	case v.IsValid() && sdk.IsOperation(v.Type()) && sdk.OperationOf(v.Interface()) == sdk.Delete:
		return change{path: path}
	case at.field != nil:
		return change{path, func() error { return e.field(at.field, at.value) }}
	}
	return change{path, func() error { return e.value(at.plan, at.value) }}
}
