// Package types is the table of types on which the codec and firestorevet agree.
//
// Each variable's comment says what becomes of a value of its type, with every
// exported part filled in, as a field of a struct that is written and read back.
//
// The official SDK: kept; empty (stored as {} at some depth, or left out); panics; refused.
//
// The codec: same (as the SDK); text or timestamp (at some depth); kept (in a form
// of its own); refused.
package types

import (
	"bytes"
	"database/sql"
	"encoding/json"
	"fmt"
	"math/big"
	"net"
	"net/netip"
	"net/url"
	"sync"
	"sync/atomic"
	"time"

	"cloud.google.com/go/firestore"
)

// Scalars and the SDK's own types.
var (
	Bool      bool                   // sdk: kept; codec: same
	Int       int                    // sdk: kept; codec: same
	Int8      int8                   // sdk: kept; codec: same
	Uint32    uint32                 // sdk: kept; codec: same
	Float32   float32                // sdk: kept; codec: same
	String    string                 // sdk: kept; codec: same
	Bytes     []byte                 // sdk: kept; codec: same
	Time      time.Time              // sdk: kept; codec: same
	TimePtr   *time.Time             // sdk: kept; codec: same
	Duration  time.Duration          // sdk: kept; codec: same
	Reference *firestore.DocumentRef // sdk: kept; codec: same
	Vector32  firestore.Vector32     // sdk: kept; codec: same
	Vector64  firestore.Vector64     // sdk: kept; codec: same
	ObjectID  firestore.BSONObjectID // sdk: kept; codec: same
	Regex     firestore.BSONRegex    // sdk: kept; codec: same
	Any       any                    // sdk: kept; codec: same
	Uint      uint                   // sdk: refused; codec: kept
	Uint64    uint64                 // sdk: refused; codec: kept
	Uintptr   uintptr                // sdk: refused; codec: refused
	Complex   complex128             // sdk: refused; codec: refused
	Channel   chan int               // sdk: refused; codec: refused
	Function  func()                 // sdk: refused; codec: refused
	Stringer  fmt.Stringer           // sdk: refused; codec: refused
)

// Slices, arrays and maps.
var (
	Strings      []string             // sdk: kept; codec: same
	Array        [2]int               // sdk: kept; codec: same
	RawJSON      json.RawMessage      // sdk: kept; codec: same
	Map          map[string]int       // sdk: kept; codec: same
	AnyMap       map[string]any       // sdk: kept; codec: same
	Set          map[string]struct{}  // sdk: kept; codec: same
	NamedKeys    map[Name]int         // sdk: panics; codec: kept
	IntKeys      map[int]string       // sdk: refused; codec: kept
	TextKeys     map[netip.Addr]int   // sdk: refused; codec: kept
	FloatKeys    map[float64]int      // sdk: refused; codec: refused
	Uint64s      []uint64             // sdk: refused; codec: kept
	Decimals     []Decimal            // sdk: empty; codec: text
	DecimalsByID map[string]*Decimal  // sdk: empty; codec: text
	Secrets      map[string][]*Secret // sdk: empty; codec: refused
)

// Types with MarshalText that the SDK stores whole keep the SDK's form.
var (
	ID   UUID   // sdk: kept; codec: same
	Enum Level  // sdk: kept; codec: same
	IP   net.IP // sdk: kept; codec: same
)

// Structs without exported fields.
var (
	Amount    Decimal      // sdk: empty; codec: text
	AmountPtr *Decimal     // sdk: empty; codec: text
	BigInt    *big.Int     // sdk: empty; codec: text
	BigRat    big.Rat      // sdk: empty; codec: text
	Addr      netip.Addr   // sdk: empty; codec: text
	Prefix    netip.Prefix // sdk: empty; codec: text
	NamedTime Day          // sdk: empty; codec: timestamp
	Custom    Cents        // sdk: empty; codec: kept
	Opaque    Secret       // sdk: empty; codec: refused
	Buffer    bytes.Buffer // sdk: empty; codec: refused
	Counter   atomic.Int64 // sdk: empty; codec: refused
	URL       url.URL      // sdk: empty; codec: refused
)

// Other structs.
var (
	Struct          Address        // sdk: kept; codec: same
	NullString      sql.NullString // sdk: kept; codec: same
	SomeUnexported  Cached         // sdk: kept; codec: same
	Skipped         SkipsSecret    // sdk: kept; codec: same
	Embedded        EmbedsStruct   // sdk: kept; codec: same
	EmbeddedTime    EmbedsTime     // sdk: kept; codec: same
	EmbeddedMutex   EmbedsMutex    // sdk: kept; codec: same
	EmbeddedDecimal EmbedsDecimal  // sdk: empty; codec: text
	Nested          Invoice        // sdk: empty; codec: text
	UnknownOption   BadTag         // sdk: refused; codec: refused
	StampOnString   BadStamp       // sdk: refused; codec: refused
)

// Name is a named string.
type Name string

// Day is a named time.
type Day time.Time

// Secret has no exported field and no way to be marshalled.
type Secret struct{ text string }

// NewSecret returns a Secret that is not zero.
func NewSecret(text string) Secret { return Secret{text} }

// Decimal stands for the decimal types of other modules.
type Decimal struct{ units int64 }

func (d Decimal) MarshalText() ([]byte, error) { return fmt.Append(nil, d.units), nil }

func (d *Decimal) UnmarshalText(text []byte) error {
	_, err := fmt.Sscan(string(text), &d.units)
	return err
}

// Cents marshals itself.
type Cents struct{ n int64 }

func (c Cents) MarshalFirestore() (any, error) { return c.n, nil }

func (c *Cents) UnmarshalFirestore(stored any) error {
	n, ok := stored.(int64)
	if !ok {
		return fmt.Errorf("%v is not an integer", stored)
	}
	c.n = n
	return nil
}

// UUID stands for the UUID types of other modules.
type UUID [4]byte

func (u UUID) MarshalText() ([]byte, error) { return fmt.Appendf(nil, "%x", u[:]), nil }

func (u *UUID) UnmarshalText(text []byte) error {
	_, err := fmt.Sscanf(string(text), "%2x%2x%2x%2x", &u[0], &u[1], &u[2], &u[3])
	return err
}

// Level is an enumeration with names.
type Level int

func (l Level) MarshalText() ([]byte, error) { return fmt.Appendf(nil, "L%d", int(l)), nil }

func (l *Level) UnmarshalText(text []byte) error {
	_, err := fmt.Sscanf(string(text), "L%d", (*int)(l))
	return err
}

type (
	Address struct {
		City string `firestore:"city,omitempty"`
	}
	Cached struct {
		Name  string
		cache []byte
	}
	SkipsSecret struct {
		Name   string
		Secret Secret `firestore:"-"`
	}
	EmbedsStruct struct {
		Address
		Name string
	}
	EmbedsTime  struct{ time.Time }
	EmbedsMutex struct {
		sync.Mutex
		Name string
	}
	EmbedsDecimal struct {
		Decimal
		Currency string
	}
	Invoice struct {
		Lines []struct{ Price Decimal }
	}
	BadTag struct {
		Name string `firestore:"name,omitEmpty"`
	}
	BadStamp struct {
		At string `firestore:"at,serverTimestamp"`
	}
)
