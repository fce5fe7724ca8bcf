// Package codec stores Go values in Firestore documents, and loses nothing
// silently: a value is stored so that it can be read back, or it is refused with
// the field's path and the remedy.
//
// A type that the official SDK stores without loss is stored exactly as the SDK
// stores it, with the same firestore tags, sentinels and transforms. For any type,
// the first of these that applies decides its stored form:
//
//  1. its own [Marshaler];
//  2. a [Conversion] in [Options];
//  3. MarshalText, if the field is tagged `firestorex:"text"`;
//  4. a timestamp, if it is defined as a time.Time;
//  5. MarshalText, if the SDK would lose part of it, as with decimals and big.Int;
//  6. the SDK's form.
//
// The firestorex tag takes these options, separated by commas:
//
//	id, version             a string that is filled in on reading, and never stored
//	createTime, updateTime  a time that is filled in on reading, and never stored
//	updatedAt               a stored time that every write sets to the server's
//	text                    store the field, or its elements, through MarshalText
//	key                     the field identifies its struct among an array's elements
//	unique                  no two documents of a repository may share the value
//
// The first four describe the document, so in a struct that is nested inside
// another they mark ordinary stored fields.
//
// A firestorex client uses this package for every value that passes through Repo,
// bulk, queue and migrate. Call it directly to decode a document that arrives by
// another way, with [Unmarshal] or [UnmarshalEvent].
package codec

import (
	"reflect"
	"sync"

	"cloud.google.com/go/firestore"
	pb "cloud.google.com/go/firestore/apiv1/firestorepb"
)

// A Marshaler chooses how it is stored. It returns any value that the codec can
// store, such as an int64 or a map. It is not called for a nil pointer.
type Marshaler interface {
	MarshalFirestore() (any, error)
}

// An Unmarshaler reads itself from a stored value, which is as
// DocumentSnapshot.Data gives it: nil, bool, int64, float64, string, []byte,
// time.Time, []any, map[string]any and so on. It may keep the value.
type Unmarshaler interface {
	UnmarshalFirestore(stored any) error
}

// Options configure a [Codec].
type Options struct {
	// JSONTags makes a field that has no firestore tag follow its json tag: the
	// name, "-", omitempty and omitzero. Turning it on renames such fields, so
	// documents that are already stored may need a migration.
	JSONTags bool

	// Types says how to store types to which you cannot add methods. See [Register].
	Types []Conversion
}

// A Conversion stores one type as another. Make one with [Register].
type Conversion struct {
	goType, storedType reflect.Type
	toStored, toGo     func(reflect.Value) (reflect.Value, error)
}

// Register returns the conversion that stores every T as the S that toStored
// makes of it, and reads it back with fromStored. Neither function is called for
// nil or null. Both must be safe for concurrent use.
func Register[T, S any](toStored func(T) (S, error), fromStored func(S) (T, error)) Conversion {
	if toStored == nil || fromStored == nil {
		return Conversion{}
	}
	return Conversion{reflect.TypeFor[T](), reflect.TypeFor[S](), onValues(toStored), onValues(fromStored)}
}

func onValues[From, To any](convert func(From) (To, error)) func(reflect.Value) (reflect.Value, error) {
	return func(v reflect.Value) (reflect.Value, error) {
		from, _ := reflect.TypeAssert[From](v)
		to, err := convert(from)
		return reflect.ValueOf(&to).Elem(), err
	}
}

// A Codec converts between Go values and documents. Make one with [New] and keep
// it, since it remembers what it learns about each type. It is safe for concurrent use.
//
// The documents in the writes that it returns hold their fields as wire bytes,
// ready to be sent, so their Fields are nil.
type Codec struct {
	plans  *planner
	client *firestore.Client

	reusesStrings bool     // see [Codec.ForOneWrite]
	longStrings   []string // those of the last Set, in order
}

// New returns a codec. opts may be nil.
func New(opts *Options) (*Codec, error) {
	if opts == nil {
		opts = &Options{}
	}
	plans := &planner{jsonTags: opts.JSONTags, conversions: map[reflect.Type]*Conversion{}}
	for i, c := range opts.Types {
		switch {
		case c.goType == nil:
			return nil, invalidf("Options.Types[%d] must come from Register, with two functions", i)
		case plans.conversions[c.goType] != nil:
			return nil, invalidf("Options.Types holds %v twice", c.goType)
		case implements(c.goType, marshalerType):
			return nil, invalidf("Options.Types holds %v, which has a MarshalFirestore of its own", c.goType)
		case c.goType.PkgPath() == "" && c.goType.Name() != "" || c.goType == anyType || c.goType == anyMapType || c.goType == anySliceType:
			return nil, invalidf("Options.Types holds the built-in type %v; define a type of your own", c.goType)
		}
		plans.conversions[c.goType] = &c
	}
	for _, c := range opts.Types {
		if plans.conversions[c.storedType] != nil {
			return nil, invalidf("Options.Types stores %v as %v, which is itself registered", c.goType, c.storedType)
		}
	}
	return &Codec{plans: plans}, nil
}

// WithClient returns a codec like c whose decoded references belong to client.
// Without a client a reference has its ID, Path and Parent, but cannot make calls.
func (c *Codec) WithClient(client *firestore.Client) *Codec {
	return &Codec{plans: c.plans, client: client}
}

// ForOneWrite returns a codec like c, to encode one value with [Codec.Set] and then
// decode the document that results, such as that of [Written]. The decoded value reuses the long strings of the
// encoded one, which saves copying most of a large document. Unlike c, that codec
// is not safe for concurrent use.
func (c *Codec) ForOneWrite() *Codec {
	return &Codec{plans: c.plans, client: c.client, reusesStrings: true}
}

var defaultCodec = sync.OnceValue(func() *Codec { return &Codec{plans: &planner{}} })

// Unmarshal is [Codec.Unmarshal] with default options and no client. It decodes a
// bare document. For the whole payload of a trigger, see [UnmarshalEvent].
func Unmarshal(doc *pb.Document, v any) error { return defaultCodec().Unmarshal(doc, v) }
