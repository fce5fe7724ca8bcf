package firestorex

import (
	"fmt"
	"reflect"
	"strings"
	"time"

	"cloud.google.com/go/firestore"
	pb "cloud.google.com/go/firestore/apiv1/firestorepb"

	"github.com/firestorex/firestorex/codec"
	"github.com/firestorex/firestorex/ids"
	"github.com/firestorex/firestorex/internal/core"
	"github.com/firestorex/firestorex/internal/sdk"
	"github.com/firestorex/firestorex/internal/wire"
)

// A Repo reads and writes the documents of one collection as values of type T, as
// package codec stores them. It is cheap to make and safe for concurrent use.
//
// Every ID is checked before anything is sent, so one that comes from a request
// can never reach another document. A bad ID matches [ids.ErrInvalid] and has
// the status code INVALID_ARGUMENT. Errors never quote IDs or the values of fields.
//
// Reads honour a context from package stale. A write that returns nil took
// effect, one that returns [ErrOutcomeUnknown] may have, and any other did not.
// The Doc that a write returns holds what a read would.
//
// A field of T that is tagged `firestorex:"unique"` cannot have the same value in two
// documents of the collection. See [ErrDuplicate].
type Repo[T any] struct {
	handle

	core  *core.Client
	coll  *firestore.CollectionRef // the zero reference if err is set
	shape *codec.Shape
	err   error // why [Sub] could not make the repository; every call returns it
}

// A Doc is a document of a [Repo].
type Doc[T any] struct {
	// ID is the last segment of Path.
	ID string
	// Path is the document's path in its database, such as "users/ada/orders/7".
	Path string
	// Data holds the document's fields.
	Data T
	// Version names the state that Data shows, for a write that must find it unchanged.
	Version Version
	// CreateTime is when the document was created. It is zero in the result of
	// Set and Replace, because the server does not report it for a write.
	CreateTime time.Time
	// UpdateTime is when the document last changed.
	UpdateTime time.Time
}

// NewRepo returns the repository for the collection at path, which alternates
// collection and document IDs:
//
//	NewRepo[Order](client, "users", uid, "orders")
//
// Each segment is one ID and may not hold a slash. T is a struct, a pointer to
// a struct, or a map with string keys. NewRepo refuses a T that could not be stored
// without loss. It sends nothing.
func NewRepo[T any](c *Client, path ...string) (*Repo[T], error) {
	client, err := core.Of(c)
	if err != nil {
		return nil, fmt.Errorf("firestorex: NewRepo: %w", err)
	}
	for i, segment := range path {
		if err := ids.Validate(segment); err != nil {
			return nil, fmt.Errorf("firestorex: NewRepo: path segment %d: %w", i+1, err)
		}
	}
	if len(path)%2 == 0 {
		return nil, invalidf("NewRepo: the path has %d segments, and a collection's has an odd number", len(path))
	}
	return newRepo[T](client, client.SDK().Collection(strings.Join(path, "/")))
}

// Sub returns the repository for a collection under one document of parent, which
// need not exist:
//
//	invoices := Sub[Invoice](tenants, tenantID, "invoices")
//
// It makes the checks of [NewRepo], but returns no error. If one of them fails, every
// call of the result returns that error and sends nothing. See also [Repo.Err].
func Sub[T, P any](parent *Repo[P], id, collection string) *Repo[T] {
	if parent == nil {
		parent = &Repo[P]{err: invalidf("Sub: the parent is nil")}
	}
	ref, err := parent.Ref(id)
	if bad := ids.Validate(collection); err == nil && bad != nil {
		err = fmt.Errorf("firestorex: Sub: the collection's ID: %w", bad)
	}
	var sub *Repo[T]
	if err == nil {
		sub, err = newRepo[T](parent.core, ref.Collection(collection))
	}
	if err != nil {
		return &Repo[T]{handle: parent.handle, core: parent.core, coll: &firestore.CollectionRef{}, err: err}
	}
	return sub
}

func newRepo[T any](client *core.Client, coll *firestore.CollectionRef) (*Repo[T], error) {
	t := reflect.TypeFor[T]()
	if !isDocumentType(t) {
		return nil, invalidf("%s: %v is not a struct, a pointer to one, or a map with string keys", coll.ID, t)
	}
	shape, err := client.DeclareType(coll.Path, t)
	if err != nil {
		return nil, fmt.Errorf("firestorex: %s: %w", coll.ID, err)
	}
	return &Repo[T]{handle: client.Handle(), core: client, coll: coll, shape: shape}, nil
}

func isDocumentType(t reflect.Type) bool {
	switch t.Kind() {
	case reflect.Pointer:
		return t.Elem().Kind() == reflect.Struct
	case reflect.Map:
		return t.Key().Kind() == reflect.String
	default:
		return t.Kind() == reflect.Struct
	}
}

// Err returns the error that [Sub] put off, which every call of r returns. It is nil
// for a repository that works.
func (r *Repo[T]) Err() error { return r.err }

// Collection returns the SDK's reference to the collection. If [Repo.Err] is not nil,
// that is the zero reference, which the SDK cannot use.
func (r *Repo[T]) Collection() *firestore.CollectionRef { return r.coll }

func (r *Repo[T]) collectionID() string { return r.coll.ID }

// Ref checks id and returns the SDK's reference to that document, which need
// not exist.
func (r *Repo[T]) Ref(id string) (*firestore.DocumentRef, error) {
	if _, err := r.name(id); err != nil {
		return nil, err
	}
	return r.coll.Doc(id), nil
}

// name checks id and returns the full name of that document.
func (r *Repo[T]) name(id string) (string, error) {
	if r.err != nil {
		return "", r.err
	}
	if err := ids.Validate(id); err != nil {
		return "", r.wrap(err)
	}
	return r.coll.Path + "/" + id, nil
}

// Decode converts a snapshot from the SDK, such as one from a listener or a
// queue. The error matches [ErrNotFound] if the document does not exist, and
// [ErrDecode] if it does not fit T.
//
// A snapshot does not say whether its query selected fields. If it lacks one that
// every write of a T stores, the Doc has a Version that [Repo.Replace] refuses.
func (r *Repo[T]) Decode(snap *firestore.DocumentSnapshot) (Doc[T], error) {
	switch {
	case r.err != nil:
		return Doc[T]{}, r.err
	case snap == nil || !snap.Exists():
		return Doc[T]{}, r.notFound()
	}
	stored := wire.Shallow(sdk.Document(snap))
	wire.SetPacked(stored, wire.Packed(stored)) // once, for both of the calls below
	return r.decodeSelected(stored, r.shape.IsPart(stored))
}

// decode converts a document, which may be packed, or nil if there is none. If it does
// not fit T, the Doc has only its ID and path.
func (r *Repo[T]) decode(stored *pb.Document) (Doc[T], error) { return r.decodeSelected(stored, false) }

// decodeSelected is decode for a query's result, which is partial if the query selects fields.
func (r *Repo[T]) decodeSelected(stored *pb.Document, partial bool) (Doc[T], error) {
	return r.decodeWith(r.core.Codec(), stored, partial)
}

func (r *Repo[T]) decodeWith(values *codec.Codec, stored *pb.Document, partial bool) (Doc[T], error) {
	if stored == nil {
		return Doc[T]{}, r.notFound()
	}
	doc := describe[T](stored)
	unmarshal := (*codec.Codec).Unmarshal
	if partial && doc.Version != "" {
		doc.Version += wire.PartMark
		unmarshal = (*codec.Codec).UnmarshalPart
	}
	if err := unmarshal(values, stored, &doc.Data); err != nil {
		return Doc[T]{ID: doc.ID, Path: doc.Path}, newDecodeError(stored.GetName(), err)
	}
	return doc, nil
}

// describe returns a Doc with all that stored tells, apart from its data.
func describe[T any](stored *pb.Document) Doc[T] {
	doc := Doc[T]{Path: wire.Relative(stored.GetName())}
	doc.ID = lastSegment(doc.Path)
	if created := stored.GetCreateTime(); created != nil {
		doc.CreateTime = created.AsTime()
	}
	if updated := stored.GetUpdateTime(); updated != nil {
		doc.UpdateTime = updated.AsTime()
		doc.Version = versionAt(doc.UpdateTime)
	}
	return doc
}

func lastSegment(path string) string { return path[strings.LastIndexByte(path, '/')+1:] }
