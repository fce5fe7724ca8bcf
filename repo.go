package firestorex

import (
	"context"
	"fmt"
	"reflect"
	"strings"
	"time"

	"cloud.google.com/go/firestore"

	"github.com/firestorex/firestorex/ids"
	"github.com/firestorex/firestorex/internal/retry"
	"github.com/firestorex/firestorex/internal/sdk"
)

// A Repo reads and writes the documents of one collection as values of type T,
// with the SDK's encoding and struct tags. It is cheap to make and safe for
// concurrent use.
//
// Every ID is checked before anything is sent, so one that comes from a request
// can never reach another document. A bad ID matches [ids.ErrInvalid] and has
// the status code INVALID_ARGUMENT. Errors never carry the values of fields.
//
// Reads honour a context from package stale. A write that returns nil took
// effect, one that returns [ErrOutcomeUnknown] may have, and any other did not.
//
// A field tagged serverTimestamp gets the server's time when it is zero, as in
// the SDK. Otherwise its value is stored, where the SDK would drop the field.
type Repo[T any] struct {
	client *Client
	coll   *firestore.CollectionRef
}

// A Doc is a document of a [Repo].
type Doc[T any] struct {
	// ID is the last segment of the document's path.
	ID string
	// Data holds the document's fields.
	Data T
	// Version names the state that Data shows, for [Repo.Replace].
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
// a struct, or a map with string keys. NewRepo sends nothing.
func NewRepo[T any](c *Client, path ...string) (*Repo[T], error) {
	if c == nil {
		return nil, invalidf("NewRepo: the client is nil")
	}
	if sdk.Check() != nil {
		return nil, sdk.Check()
	}
	if t := reflect.TypeFor[T](); !isDocumentType(t) {
		return nil, invalidf("NewRepo: %v is not a struct, a pointer to one, or a map with string keys", t)
	}
	for i, segment := range path {
		if err := ids.Validate(segment); err != nil {
			return nil, fmt.Errorf("firestorex: NewRepo: path segment %d: %w", i+1, err)
		}
	}
	if len(path)%2 == 0 {
		return nil, invalidf("NewRepo: the path has %d segments, and a collection's has an odd number", len(path))
	}
	return &Repo[T]{client: c, coll: c.Collection(strings.Join(path, "/"))}, nil
}

func isDocumentType(t reflect.Type) bool {
	switch t.Kind() {
	case reflect.Pointer:
		return t.Elem().Kind() == reflect.Struct
	case reflect.Map:
		return t.Key() == reflect.TypeFor[string]()
	default:
		return t.Kind() == reflect.Struct
	}
}

// Collection returns the SDK's reference to the collection.
func (r *Repo[T]) Collection() *firestore.CollectionRef { return r.coll }

// Ref checks id and returns the SDK's reference to that document, which need
// not exist.
func (r *Repo[T]) Ref(id string) (*firestore.DocumentRef, error) {
	if err := ids.Validate(id); err != nil {
		return nil, fmt.Errorf("firestorex: %s: %w", r.coll.ID, err)
	}
	return r.coll.Doc(id), nil
}

// Get reads a document. If there is none the error matches [ErrNotFound].
func (r *Repo[T]) Get(ctx context.Context, id string) (Doc[T], error) {
	ref, err := r.Ref(id)
	if err != nil {
		return Doc[T]{}, err
	}
	snap, err := ref.Get(ctx)
	if snap == nil { // a missing document comes with a snapshot
		return Doc[T]{}, getError(ctx, err)
	}
	return r.Decode(snap)
}

// GetMany reads documents from one snapshot in one round trip. They come in the
// order of ids, and those that do not exist are left out.
func (r *Repo[T]) GetMany(ctx context.Context, ids ...string) ([]Doc[T], error) {
	return r.getMany(ids, func(refs []*firestore.DocumentRef) ([]*firestore.DocumentSnapshot, error) {
		snaps, err := r.client.GetAll(ctx, refs)
		return snaps, getError(ctx, err)
	})
}

func (r *Repo[T]) getMany(ids []string, getAll func([]*firestore.DocumentRef) ([]*firestore.DocumentSnapshot, error)) ([]Doc[T], error) {
	refs := make([]*firestore.DocumentRef, len(ids))
	for i, id := range ids {
		ref, err := r.Ref(id)
		if err != nil {
			return nil, err
		}
		refs[i] = ref
	}
	snaps, err := getAll(refs)
	if err != nil {
		return nil, retry.Unmask(err)
	}
	return r.decodeExisting(snaps)
}

func (r *Repo[T]) decodeExisting(snaps []*firestore.DocumentSnapshot) ([]Doc[T], error) {
	docs := make([]Doc[T], 0, len(snaps))
	for _, snap := range snaps {
		if !snap.Exists() {
			continue
		}
		doc, err := r.Decode(snap)
		if err != nil {
			return nil, err
		}
		docs = append(docs, doc)
	}
	return docs, nil
}

// Decode converts a snapshot from the SDK, such as one from a listener or a
// queue. The error matches [ErrNotFound] if the document does not exist. If it
// does not fit T the status code is FAILED_PRECONDITION, and the Doc has its ID.
func (r *Repo[T]) Decode(snap *firestore.DocumentSnapshot) (Doc[T], error) {
	if snap == nil || !snap.Exists() {
		return Doc[T]{}, notFound(r.coll.ID)
	}
	doc := Doc[T]{ID: snap.Ref.ID, Version: versionAt(snap.UpdateTime), CreateTime: snap.CreateTime, UpdateTime: snap.UpdateTime}
	if err := snap.DataTo(&doc.Data); err != nil {
		return Doc[T]{ID: doc.ID}, undecodable(r.coll.ID, err)
	}
	return doc, nil
}
