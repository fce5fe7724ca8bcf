package unique

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"slices"
	"strings"

	pb "cloud.google.com/go/firestore/apiv1/firestorepb"
	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/firestorex/firestorex/ids"
	"github.com/firestorex/firestorex/internal/errs"
	"github.com/firestorex/firestorex/internal/query"
	"github.com/firestorex/firestorex/internal/wire"
)

const (
	// lockCollection is the top-level collection of the lock documents.
	lockCollection = "_firestorex_unique"

	format      = 1
	formatField = "format"
	nonceField  = "nonce"

	// maxValueBytes is how much of a value the service indexes, and so can compare.
	maxValueBytes = 1500
)

// A claim is a value that a commit stores in a unique field.
type claim struct {
	doc       string // the full name of the document
	field     *field
	value     *pb.Value
	text      string          // of value, with its type
	repeated  bool            // the commit also stores the value in another document
	rewritten map[string]bool // the documents in which the commit writes or deletes the field
}

// AnyClaim reports whether one of writes stores a value in a unique field.
func (f *Fields) AnyClaim(writes ...*pb.Write) bool {
	claims, err := f.claims(writes)
	return len(claims) > 0 || err != nil
}

// claims returns the values that writes leave in unique fields. It fails if one of
// them cannot be checked.
func (f *Fields) claims(writes []*pb.Write) ([]claim, error) {
	if f.none() {
		return nil, nil
	}
	var claims []claim
	rewritten := map[*field]map[string]bool{}
	claimed := map[string]bool{} // by identity
	for _, w := range slices.Backward(writes) {
		doc := wire.Target(w)
		for _, field := range f.of(doc) {
			if rewritten[field][doc] { // a later write decides
				continue
			}
			value, written, err := valueAfter(w, field.path)
			text, textErr := textOf(value)
			if err = errors.Join(err, textErr); err != nil {
				return nil, errs.Invalid("firestorex: %s: the unique field %s %w", wire.CollectionID(doc), field.name, err)
			}
			if rewritten[field] == nil {
				rewritten[field] = map[string]bool{}
			}
			if rewritten[field][doc] = written; text != "" {
				c := claim{doc: doc, field: field, value: value, text: text, rewritten: rewritten[field]}
				c.repeated, claimed[c.identity()] = claimed[c.identity()], true
				claims = append(claims, c)
			}
		}
	}
	return claims, nil
}

// valueAfter returns what w leaves at path, and whether it writes there at all.
func valueAfter(w *pb.Write, path []string) (value *pb.Value, written bool, err error) {
	overlaps := func(fieldPath string) bool {
		other, err := query.SplitPath(fieldPath)
		common := min(len(path), len(other))
		return err == nil && slices.Equal(path[:common], other[:common])
	}
	for _, transform := range slices.Concat(w.GetUpdateTransforms(), w.GetTransform().GetFieldTransforms()) {
		if overlaps(transform.GetFieldPath()) {
			return nil, false, errors.New("cannot take a transform, whose result is not known before the commit")
		}
	}
	replaces := func(fieldPath string) bool { return overlaps(fieldPath) && len(query.Segments(fieldPath)) <= len(path) }
	mask := w.GetUpdateMask()
	if w.GetTransform() != nil || mask != nil && !slices.ContainsFunc(mask.GetFieldPaths(), overlaps) {
		return nil, false, nil
	}
	value, _ = wire.Field(w.GetUpdate(), path)
	// Deleting something inside the field leaves a value that is not a map as it is.
	return value, value != nil || mask == nil || slices.ContainsFunc(mask.GetFieldPaths(), replaces), nil
}

// textOf spells a value with its type. It returns "" for one that is absent, null or
// empty, which any number of documents may share.
func textOf(value *pb.Value) (string, error) {
	var kind, content string
	switch v := value.GetValueType().(type) {
	case nil, *pb.Value_NullValue:
	case *pb.Value_StringValue:
		kind, content = "string", v.StringValue
	case *pb.Value_BytesValue:
		kind, content = "bytes", string(v.BytesValue)
	case *pb.Value_IntegerValue:
		kind, content = "integer", fmt.Sprint(v.IntegerValue)
	case *pb.Value_ReferenceValue:
		kind, content = "reference", wire.Relative(v.ReferenceValue)
	default:
		return "", errors.New("must hold a string, bytes, an integer or a reference")
	}
	if len(content) > maxValueBytes {
		return "", fmt.Errorf("may hold at most %d bytes, since the service compares no more", maxValueBytes)
	}
	if content == "" {
		return "", nil
	}
	return kind + ":" + content, nil
}

func (c claim) collection() string { return c.doc[:strings.LastIndexByte(c.doc, '/')] }

// identity is equal for two claims that exclude each other.
func (c claim) identity() string {
	return wire.Relative(c.collection()) + "\x00" + c.field.name + "\x00" + c.text
}

// lock returns the full name of the claim's lock document. Its ID has only 16 bits of
// a hash, so a great many values share it and none can be recovered from it.
func (c claim) lock(database string) string {
	sum := sha256.Sum256([]byte(c.identity()))
	return fmt.Sprintf("%s/documents/%s/%x", database, lockCollection, sum[:2])
}

// holders returns the query for the documents that hold the value now, in any form.
func (c claim) holders() *pb.RunQueryRequest {
	where := query.Comparison(query.Field(c.field.name), pb.StructuredQuery_FieldFilter_EQUAL, c.value)
	if typed := c.field.typed.Load(); typed != nil {
		// Only a value with several parts gives an error, and a unique value has one.
		if older, _ := typed.OlderForms(c.value); len(older) > 0 {
			where = query.Comparison(query.Field(c.field.name), pb.StructuredQuery_FieldFilter_IN, wire.Array(append(older, c.value)))
		}
	}
	collection := c.collection()
	return &pb.RunQueryRequest{
		Parent: collection[:strings.LastIndexByte(collection, '/')],
		QueryType: &pb.RunQueryRequest_StructuredQuery{StructuredQuery: &pb.StructuredQuery{
			Select: query.NamesOnly(),
			From:   []*pb.StructuredQuery_CollectionSelector{{CollectionId: wire.CollectionID(c.doc)}},
			Where:  where,
			Limit:  wrapperspb.Int32(int32(len(c.rewritten) + 1)),
		}},
	}
}

// duplicate returns the error for a value that another document holds.
func (c claim) duplicate() error {
	return errs.Also(errs.Errorf(codes.AlreadyExists, "firestorex: %s: another document has the same value in the unique field %s",
		wire.CollectionID(c.doc), c.field.name), ErrDuplicate)
}

// takeLock returns the write that changes a lock document, if it is still as it was
// read. stored is that document, or nil.
func takeLock(name string, stored *pb.Document) (*pb.Write, error) {
	// A write that changes nothing would leave the update time as it is.
	fields := map[string]*pb.Value{formatField: wire.Int(format), nonceField: wire.String(ids.New())}
	return wire.Set(name, fields, wire.IfUnchanged(stored.GetUpdateTime())), checkFormat(stored)
}

func checkFormat(doc *pb.Document) error {
	if found := doc.GetFields()[formatField].GetIntegerValue(); found > format {
		return errs.Errorf(codes.FailedPrecondition, "firestorex: a document of %s has format %d, which is newer than this release can read",
			wire.CollectionID(doc.GetName()), found)
	}
	return nil
}
