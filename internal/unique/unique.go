// Package unique works out what a commit has to check so that no two documents of
// a collection hold the same value in a unique field. Package core makes the calls.
//
// The documents themselves are the only record of who holds a value, and a query
// finds the holder. So there is nothing to release when a document is changed or
// deleted, and documents that were written some other way count too.
//
// What a query cannot do is stop another writer between the check and the commit. Each
// value therefore belongs to one of a fixed set of lock documents. A commit that stores
// the value also rewrites that document, on condition that nobody has since the check.
package unique

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	pb "cloud.google.com/go/firestore/apiv1/firestorepb"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/firestorex/firestorex/ids"
	"github.com/firestorex/firestorex/internal/query"
	"github.com/firestorex/firestorex/internal/wire"
)

const (
	// Locks is the top-level collection of the lock documents.
	Locks = "_firestorex_unique"

	format      = 1
	formatField = "format"
	nonceField  = "nonce"

	// maxValueBytes is how much of a value the service indexes, and so can compare.
	maxValueBytes = 1500
)

// Fields are the unique fields that one client knows of. The zero value has none.
type Fields struct {
	any   atomic.Bool
	mu    sync.Mutex // held to add to paths
	paths sync.Map   // from a pattern to its [][]string, which is never changed
}

// pattern returns the collection IDs in the full name of a collection or a document.
// Collections that differ only in their parents' IDs, as tenants' do, have one pattern.
func pattern(name string) string {
	var collections []string
	for i, id := range strings.Split(wire.Relative(name), "/") {
		if i%2 == 0 {
			collections = append(collections, id)
		}
	}
	return strings.Join(collections, "/")
}

// Declare makes the field at path unique in the collection with this full name, and
// in each that has the same collection IDs under other parents. It reports whether
// that is news.
func (f *Fields) Declare(collection string, path []string) bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	known := f.of(collection)
	if slices.ContainsFunc(known, func(other []string) bool { return slices.Equal(other, path) }) {
		return false
	}
	f.paths.Store(pattern(collection), append(slices.Clip(known), path))
	f.any.Store(true)
	return true
}

// Has reports whether the document with this full name has a unique field.
func (f *Fields) Has(doc string) bool { return len(f.of(doc)) > 0 }

func (f *Fields) of(name string) [][]string {
	if !f.any.Load() {
		return nil
	}
	found, _ := f.paths.Load(pattern(name))
	paths, _ := found.([][]string)
	return paths
}

// A Claim is a value that a commit stores in a unique field.
type Claim struct {
	// Doc is the full name of the document.
	Doc string
	// Field is the field's path, as the service spells it.
	Field string
	// Repeated is set if the commit also stores the value in another document.
	Repeated bool

	value     *pb.Value
	text      string          // of value, with its type
	rewritten map[string]bool // the documents in which the commit writes or deletes Field
}

// Claims returns the values that writes leave in unique fields. It fails if one of
// them cannot be checked.
func (f *Fields) Claims(writes ...*pb.Write) ([]Claim, error) {
	if !f.any.Load() {
		return nil, nil
	}
	var claims []Claim
	rewritten := map[string]map[string]bool{} // by field
	claimed := map[string]bool{}              // by identity
	for _, w := range slices.Backward(writes) {
		doc := wire.Target(w)
		for _, path := range f.of(doc) {
			field := query.JoinPath(path...)
			if rewritten[field][doc] { // a later write decides
				continue
			}
			value, written, err := valueAfter(w, path)
			text, textErr := textOf(value)
			if err = errors.Join(err, textErr); err != nil {
				return nil, fmt.Errorf("%s: the unique field %s %w", wire.CollectionID(doc), field, err)
			}
			if rewritten[field] == nil {
				rewritten[field] = map[string]bool{}
			}
			if rewritten[field][doc] = written; text != "" {
				claim := Claim{Doc: doc, Field: field, value: value, text: text, rewritten: rewritten[field]}
				claim.Repeated, claimed[claim.identity()] = claimed[claim.identity()], true
				claims = append(claims, claim)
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
	if mask := w.GetUpdateMask(); w.GetTransform() != nil || mask != nil && !slices.ContainsFunc(mask.GetFieldPaths(), overlaps) {
		return nil, false, nil
	}
	value, _ = wire.Field(w.GetUpdate(), path)
	return value, true, nil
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

func (c Claim) collection() string { return c.Doc[:strings.LastIndexByte(c.Doc, '/')] }

// identity is equal for two claims that exclude each other.
func (c Claim) identity() string {
	return wire.Relative(c.collection()) + "\x00" + c.Field + "\x00" + c.text
}

// Lock returns the relative path of the claim's lock document. Its ID has only 16
// bits of a hash, so a great many values share it and none can be recovered from it.
func (c Claim) Lock() string {
	sum := sha256.Sum256([]byte(c.identity()))
	return fmt.Sprintf("%s/%x", Locks, sum[:2])
}

// Holders returns the query for the documents that hold the value now.
func (c Claim) Holders() (parent string, q *pb.StructuredQuery) {
	collection := c.collection()
	return collection[:strings.LastIndexByte(collection, '/')], &pb.StructuredQuery{
		Select: query.NamesOnly(),
		From:   []*pb.StructuredQuery_CollectionSelector{{CollectionId: wire.CollectionID(c.Doc)}},
		Where:  query.Comparison(query.Field(c.Field), pb.StructuredQuery_FieldFilter_EQUAL, c.value),
		Limit:  wrapperspb.Int32(int32(len(c.rewritten) + 1)),
	}
}

// BlockedBy reports whether a document that holds the value now will still hold it
// after the commit, beside the claim's own.
func (c Claim) BlockedBy(holder string) bool { return !c.rewritten[holder] }

// Take returns the write, with no precondition, that changes a lock document. stored
// is that document as it was read, or nil.
func Take(name string, stored *pb.Document) (*pb.Write, error) {
	if found, _ := wire.Field(stored, []string{formatField}); found.GetIntegerValue() > format {
		return nil, fmt.Errorf("a document of %s has format %d, which is newer than this release can read", Locks, found.GetIntegerValue())
	}
	// A write that changes nothing would leave the update time as it is.
	return wire.Set(name, map[string]*pb.Value{formatField: wire.Int(format), nonceField: wire.String(ids.New())}, nil), nil
}
