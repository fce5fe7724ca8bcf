package core

import (
	"reflect"
	"slices"
	"strings"
	"sync"

	"github.com/firestorex/firestorex/codec"
	"github.com/firestorex/firestorex/internal/errs"
	"github.com/firestorex/firestorex/internal/query"
)

type clientCodec struct {
	once  sync.Once
	codec *codec.Codec
}

// UseCodec gives c the codec of Config.Codec. Call it before c is used.
func (c *Client) UseCodec(chosen *codec.Codec) {
	own := stateIn[clientCodec](&c.state)
	own.once.Do(func() { own.codec = chosen.WithClient(c.sdk) })
}

// Codec returns the codec through which all Go values of c's callers are stored. The
// references that it decodes belong to c.
func (c *Client) Codec() *codec.Codec {
	own := stateIn[clientCodec](&c.state)
	own.once.Do(func() {
		standard, _ := codec.New(nil) // the default options are valid
		own.codec = standard.WithClient(c.sdk)
	})
	return own.codec
}

// A documentType is what a client knows of the Go type of a document.
type documentType struct {
	shape  *codec.Shape
	unique []UniqueField
	err    error
}

type documentTypes struct{ byType sync.Map }

// DeclareType returns the shape of documents of type t, or an error if they cannot be
// stored. It also does [Client.DeclareUnique] for t's unique fields and the collection
// with this full name. It is cheap once the type is known.
func (c *Client) DeclareType(collection string, t reflect.Type) (*codec.Shape, error) {
	types := &stateIn[documentTypes](&c.state).byType
	found, ok := types.Load(t)
	if !ok {
		found, _ = types.LoadOrStore(t, describeType(c.Codec(), t))
	}
	known, _ := found.(*documentType)
	c.DeclareUnique(collection, known.unique...)
	return known.shape, known.err
}

// DeclareUniqueOf makes the fields that v's type tags as unique so, in the collection of
// the document with this full name. Call it before writing v there, since the client may
// have no repository for that collection.
func (c *Client) DeclareUniqueOf(name string, v any) {
	_, _ = c.DeclareType(name[:max(strings.LastIndexByte(name, '/'), 0)], reflect.TypeOf(v)) // encoding v reports what is wrong with it
}

func describeType(c *codec.Codec, t reflect.Type) *documentType {
	shape, err := c.Shape(t)
	if err != nil {
		return &documentType{err: err}
	}
	known := &documentType{shape: shape}
	for _, at := range shape.Unique() {
		field, _ := shape.At(at)
		known.unique = append(known.unique, UniqueField{Path: at, OlderForms: field.OlderForms})
		if !slices.Contains([]codec.Kind{codec.String, codec.Bytes, codec.Integer, codec.Reference, codec.Any}, field.Kind()) {
			known.err = errs.Invalid("field %s of %v is tagged unique, so it must be stored as a string, bytes, an integer or a reference", query.JoinPath(at...), t)
		}
	}
	return known
}
