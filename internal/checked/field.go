package checked

import (
	"encoding"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"

	"cloud.google.com/go/firestore"
	pb "cloud.google.com/go/firestore/apiv1/firestorepb"

	"github.com/firestorex/firestorex/codec"
	"github.com/firestorex/firestorex/ids"
	"github.com/firestorex/firestorex/internal/core"
	"github.com/firestorex/firestorex/internal/errs"
	"github.com/firestorex/firestorex/internal/query"
	"github.com/firestorex/firestorex/internal/redact"
	"github.com/firestorex/firestorex/internal/wire"
)

// A Path names a field as the caller did: by Names, or if that is nil by Dotted.
type Path struct {
	Dotted string
	Names  []string
}

// A field is a path that the source's type has.
type field struct {
	source Source
	ref    *pb.StructuredQuery_FieldReference
	shape  *codec.Shape // nil for the document ID
}

func (s Source) field(path Path) (field, error) {
	names := path.Names
	if names == nil && path.Dotted == firestore.DocumentID || slices.Equal(names, []string{firestore.DocumentID}) {
		return field{source: s, ref: query.Field(firestore.DocumentID)}, nil
	}
	var err error
	if names == nil {
		if names, err = codec.ParsePath(path.Dotted); err != nil {
			return field{}, err
		}
	}
	if len(names) == 0 {
		return field{}, errors.New("the path is empty")
	}
	if err := query.CheckNames(names...); err != nil {
		return field{}, err
	}
	shape, err := s.Shape.At(names)
	return field{s, query.Field(query.JoinPath(names...)), shape}, err
}

// errorf returns an error that names f. It hides the keys of maps, which may be IDs.
func (f field) errorf(format string, args ...any) error {
	shown, _ := query.SplitPath(f.ref.GetFieldPath()) // we spelled it ourselves
	for i, outer := 0, f.source.Shape; f.shape != nil && i < len(shown); i++ {
		inner, _ := outer.Field(shown[i])
		if i > 0 && outer.Kind() != codec.Struct {
			shown[i] = "*"
		}
		outer = inner
	}
	return errs.Invalid("field %s: %w", redact.Name(strings.Join(shown, ".")), fmt.Errorf(format, args...))
}

// operand encodes a value that is to be compared with f.
func (f field) operand(value any) (operand *pb.Value, err error) {
	if f.shape == nil {
		operand, err = f.source.reference(value)
	} else {
		operand, err = f.shape.Operand(value)
	}
	if err != nil {
		return nil, f.errorf("%w", err)
	}
	return operand, nil
}

// reference returns the value that stands for one of the source's documents, given its
// reference or its ID. In a collection group an ID is not enough, so the string is a path.
func (s Source) reference(value any) (*pb.Value, error) {
	var name string
	if ref, ok := value.(*firestore.DocumentRef); ok && ref != nil {
		name = ref.Path
	} else if v := reflect.ValueOf(value); v.Kind() != reflect.String {
		return nil, fmt.Errorf("a document is named by a string or a *firestore.DocumentRef, not by %T", value)
	} else if s.Group {
		name = s.Client.Name(v.String())
	} else if err := ids.Validate(v.String()); err != nil {
		return nil, err
	} else {
		name = s.Parent + "/" + s.CollectionID + "/" + v.String()
	}
	below, ok := strings.CutPrefix(name, s.Parent+"/")
	slashes := strings.Count(below, "/")
	if !ok || slashes%2 == 0 || slashes > 1 && !s.Group || wire.CollectionID(name) != s.CollectionID {
		return nil, errors.New("the document is not one that the query covers; in a collection group, give its Doc.Path")
	}
	return wire.Reference(name), core.CheckIDs(name)
}

// checkOrdered returns an error if the order of f's stored values is not that of its Go values.
func (f field) checkOrdered() error {
	if holdsText(f.shape, map[*codec.Shape]bool{}) {
		return f.errorf("%w", errTextOrder)
	}
	return nil
}

var errTextOrder = errors.New("it is stored as text, which sorts 10 before 9, so it has no order or range; " +
	"store a number beside it, or register a conversion to a type that sorts as you need")

// bound is [field.operand] for one end of a range. Where the type leaves the field open,
// as a map[string]any does, only the value can show that it is stored as text.
func (f field) bound(value any) (*pb.Value, error) {
	if err := f.checkOrdered(); err != nil {
		return nil, err
	}
	operand, err := f.operand(value)
	_, hasText := value.(encoding.TextMarshaler)
	_, marshalsItself := value.(codec.Marshaler)
	if hasText && !marshalsItself && operand.GetStringValue() != "" && f.shape != nil && f.shape.Kind() == codec.Any &&
		reflect.Indirect(reflect.ValueOf(value)).Kind() == reflect.Struct {
		return nil, f.errorf("%w", errTextOrder)
	}
	return operand, err
}

func holdsText(shape *codec.Shape, seen map[*codec.Shape]bool) bool {
	if shape == nil || seen[shape] || shape.Kind() == codec.Any {
		return false
	}
	seen[shape] = true
	return shape.IsText() || holdsText(shape.Elem(), seen) || slices.ContainsFunc(shape.FieldNames(), func(name string) bool {
		inner, _ := shape.Field(name)
		return holdsText(inner, seen)
	})
}

// fieldOfKind returns the field at path, if it can hold one of kinds, which want describes.
func (q Query) fieldOfKind(path, want string, kinds ...codec.Kind) (field, error) {
	if err := q.Err(); err != nil {
		return field{}, err
	}
	f, err := q.source.field(Path{Dotted: path})
	switch {
	case err != nil:
		return f, errs.Invalid("%w", err)
	case f.shape != nil && f.shape.IsText():
		return f, f.errorf("it is stored as text, which the service would skip, and not as %s", want)
	case f.shape == nil || f.shape.Kind() != codec.Any && !slices.Contains(kinds, f.shape.Kind()):
		return f, f.errorf("it is not stored as %s", want)
	}
	return f, nil
}

// Summed returns the field at path, if it can be added up.
func (q Query) Summed(path string) (*pb.StructuredQuery_FieldReference, error) {
	return q.aggregated(path, false, "a number", codec.Integer, codec.Double)
}

// SummedExactly is [Query.Summed] for a field whose sum must be exact.
func (q Query) SummedExactly(path string) (*pb.StructuredQuery_FieldReference, error) {
	return q.aggregated(path, false, "an integer", codec.Integer)
}

// Averaged returns the field at path, if the service can take its mean.
func (q Query) Averaged(path string) (*pb.StructuredQuery_FieldReference, error) {
	return q.aggregated(path, true, "a number", codec.Integer, codec.Double)
}

func (q Query) aggregated(path string, isMean bool, want string, kinds ...codec.Kind) (*pb.StructuredQuery_FieldReference, error) {
	f, err := q.fieldOfKind(path, want, kinds...)
	if err != nil {
		return nil, err
	}
	return f.ref, q.checkTerms(f, isMean)
}

// Vector returns the field at path, if a vector search can use it.
func (q Query) Vector(path string) (*pb.StructuredQuery_FieldReference, error) {
	f, err := q.fieldOfKind(path, "a vector (firestore.Vector32 or Vector64)", codec.Vector)
	return f.ref, err
}
