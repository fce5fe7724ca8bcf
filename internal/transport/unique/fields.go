package unique

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	pb "cloud.google.com/go/firestore/apiv1/firestorepb"
	"google.golang.org/grpc/codes"

	"github.com/firestorex/firestorex/internal/errs"
	"github.com/firestorex/firestorex/internal/query"
	"github.com/firestorex/firestorex/internal/wire"
)

const (
	// Records is the top-level collection with a document for each unique field. It
	// tells programs that do not have the Go type, such as an import, what to check.
	Records = "_firestorex_unique_fields"

	patternField = "collections"
	nameField    = "field"
)

// Fields are the unique fields that one client knows of. The zero value has none.
type Fields struct {
	inUse     atomic.Bool
	mu        sync.Mutex // held to change byPattern or a field's declared and borrowers
	byPattern sync.Map   // from a pattern to its []*field, a slice that is never changed
}

// A Field is a field whose values must be unique.
type Field struct {
	Path []string
	// OlderForms, unless nil, returns the other forms in which documents may hold a value.
	OlderForms func(...*pb.Value) ([]*pb.Value, error)
}

// A field is unique in each collection that has its pattern.
type field struct {
	pattern  string
	path     []string
	name     string                // path, as the service spells it
	typed    atomic.Pointer[Field] // the first declaration that has OlderForms
	recorded atomic.Bool           // its document in Records has been seen

	declared  bool // by a Go type, and so for the client's lifetime
	borrowers int  // callers of [Fields.Borrow] that have not released it
}

// patternOf returns the collection IDs in the full name of a collection or a document.
// Collections that differ only in their parents' IDs, as tenants' do, have one pattern.
func patternOf(name string) string {
	var collections []string
	for i, id := range strings.Split(wire.Relative(name), "/") {
		if i%2 == 0 {
			collections = append(collections, id)
		}
	}
	return strings.Join(collections, "/")
}

// Declare makes a field unique in the collection with this full name, and
// in each that has the same collection IDs under other parents. It reports whether
// that is news.
func (f *Fields) Declare(collection string, declared Field) bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	added := f.add(patternOf(collection), declared.Path)
	if declared.OlderForms != nil && added.typed.Load() == nil {
		added.typed.Store(new(declared))
	}
	known := added.declared
	added.declared = true
	return !known
}

// Borrow makes the field of a document in [Records] unique until release is called.
// It does not last longer, since the record may outlive the tag that made it.
func (f *Fields) Borrow(record *pb.Document) (release func(), err error) {
	if err := checkFormat(record); err != nil {
		return nil, err
	}
	pattern := record.GetFields()[patternField].GetStringValue()
	path, err := query.SplitPath(record.GetFields()[nameField].GetStringValue())
	if err != nil || pattern == "" {
		return nil, errs.Errorf(codes.FailedPrecondition, "firestorex: a document of %s does not name a collection and a field; delete it", Records)
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	borrowed := f.add(pattern, path)
	borrowed.borrowers++
	borrowed.recorded.Store(true)
	return func() {
		f.mu.Lock()
		defer f.mu.Unlock()
		if borrowed.borrowers--; borrowed.borrowers == 0 && !borrowed.declared {
			f.byPattern.Store(pattern, slices.DeleteFunc(slices.Clone(f.at(pattern)), func(other *field) bool { return other == borrowed }))
		}
	}, nil
}

// add returns the field, which it adds if need be. The caller holds f.mu.
func (f *Fields) add(pattern string, path []string) *field {
	known := f.at(pattern)
	if i := slices.IndexFunc(known, func(other *field) bool { return slices.Equal(other.path, path) }); i >= 0 {
		return known[i]
	}
	added := &field{pattern: pattern, path: path, name: query.JoinPath(path...)}
	f.byPattern.Store(pattern, append(slices.Clip(known), added))
	f.inUse.Store(true)
	return added
}

// Has reports whether the document with this full name has a unique field.
func (f *Fields) Has(doc string) bool { return !f.none() && len(f.of(doc)) > 0 }

// List returns the unique fields of the document with this full name.
func (f *Fields) List(doc string) (fields []Field) {
	for _, field := range f.of(doc) {
		fields = append(fields, *cmp.Or(field.typed.Load(), &Field{Path: field.path}))
	}
	return fields
}

// none lets the calls of a client that has no unique field skip all other work.
func (f *Fields) none() bool { return !f.inUse.Load() }

func (f *Fields) of(doc string) []*field { return f.at(patternOf(doc)) }

func (f *Fields) at(pattern string) []*field {
	found, _ := f.byPattern.Load(pattern)
	fields, _ := found.([]*field)
	return fields
}

// recordName returns the full name of the field's document in [Records].
func (f *field) recordName(database string) string {
	sum := sha256.Sum256([]byte(f.pattern + "\x00" + f.name))
	return fmt.Sprintf("%s/documents/%s/%x", database, Records, sum[:10])
}

// record returns the write that stores that document.
func (f *field) record(database string) *pb.Write {
	fields := map[string]*pb.Value{formatField: wire.Int(format), patternField: wire.String(f.pattern), nameField: wire.String(f.name)}
	return wire.Set(f.recordName(database), fields, nil)
}
