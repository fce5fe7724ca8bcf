// Package sample has what the last release's program and today's tests must agree on.
// It is compiled with both releases.
package sample

import (
	"context"
	"encoding/json"
	"math"
	"math/big"
	"time"

	"cloud.google.com/go/firestore"
	"github.com/google/uuid"
	"google.golang.org/genproto/googleapis/type/latlng"

	"github.com/firestorex/firestorex"
	"github.com/firestorex/firestorex/ids"
	"github.com/firestorex/firestorex/migrate"
)

// Secret is the key of page tokens and of keyed IDs.
var Secret = []byte("0123456789abcdef0123456789abcdef")

// Must returns v, or panics with err.
func Must[T any](v T, err error) T {
	Check(err)
	return v
}

// Check panics unless err is nil.
func Check(err error) {
	if err != nil {
		panic(err)
	}
}

// Whole has a field of each kind that the release stored whole.
type Whole struct {
	Line
	Smallest int64 `firestore:"odd name"`
	Unsigned uint32
	Single   float32
	Infinite float64
	Flag     bool
	Time     time.Time
	NoTime   time.Time
	Duration time.Duration
	UUID     uuid.UUID
	JSON     json.RawMessage
	Lines    []Line
	NoLines  []Line
	Labels   map[string]string
	Pointer  *Line
	Nil      *Line
	Any      any
	Omitted  string `firestore:",omitempty"`
	Ref      *firestore.DocumentRef
	Place    *latlng.LatLng
	Vector   firestore.Vector32
}

// A Line is a nested struct.
type Line struct {
	Price float64
	Blob  []byte
}

// NewWhole returns the value that the release stores.
func NewWhole(c *firestorex.Client) Whole {
	line := Line{19.99, []byte{0, 255}}
	return Whole{
		Line: line, Smallest: math.MinInt64, Unsigned: math.MaxUint32, Single: 0.1, Infinite: math.Inf(-1), Flag: true,
		Time: time.Unix(1e9, 123456000).UTC(), Duration: time.Minute, UUID: uuid.UUID{15: 7}, JSON: []byte(`{}`),
		Lines: []Line{line, line}, Labels: map[string]string{"a.b": "é"}, Pointer: &line, Any: map[string]any{"list": []any{int64(1), nil}},
		Ref: c.Doc("users/ada"), Place: &latlng.LatLng{Latitude: 51.5}, Vector: firestore.Vector32{0.5, 2},
	}
}

// Lossy has the types that the release stored as {}, and a time that the server sets.
type Lossy struct {
	Total   big.Int
	Day     Day
	Created time.Time `firestore:",serverTimestamp"`
}

// A Day is a type that is defined as a time.
type Day time.Time

// A Row is a document of the collection "rows". There are six, with N from 0 to 5.
type Row struct {
	N     int64
	Kind  string
	Long  string // too long for a page token to hold
	At    time.Time
	Shard int `firestore:"shard"`
}

// Queries returns queries that give every row, and whose page tokens differ in form.
func Queries(c *firestorex.Client) map[string]firestore.Query {
	rows := c.Collection("rows")
	either := firestore.OrFilter{Filters: []firestore.EntityFilter{
		firestore.PropertyFilter{Path: "Kind", Operator: "==", Value: "odd"},
		firestore.PropertyFilter{Path: "Kind", Operator: "==", Value: "even"},
	}}
	return map[string]firestore.Query{
		"no order":    rows.Query,
		"range":       rows.Where("N", ">=", 0).OrderBy("N", firestore.Asc),
		"two orders":  rows.OrderBy("Kind", firestore.Asc).OrderBy("At", firestore.Desc),
		"two filters": rows.Where("N", "<", 9).Where("Kind", "in", []string{"odd", "even"}),
		"or":          rows.WhereEntity(either),
		"cursor":      rows.OrderBy("N", firestore.Desc).StartAfter(9),
		"select":      rows.Select("Kind").OrderBy("N", firestore.Asc),
		"long values": rows.OrderBy("Long", firestore.Asc),
		"group":       c.CollectionGroup("rows").OrderBy("N", firestore.Asc),
	}
}

// Tokens are the tokens on the second page of a query, two rows to a page.
type Tokens struct{ Next, Prev string }

// Migration moves "old", with its subcollections, to "new". Its state is in the default place.
func Migration(c *firestorex.Client, progress func(migrate.Status)) *migrate.Migration {
	return Must(migrate.New(c, c.Collection("old"), c.Collection("new"), &migrate.Options{
		NewID: ids.Scatter, OldID: ids.Unscatter, Subcollections: true,
		Refresh: 20 * time.Millisecond, Step: time.Millisecond, Progress: progress,
	}))
}

// CountTwice makes two increments. The test stalls the second until its time is up, so that
// a client with receipts leaves one of each kind: an ordinary one and a void one.
func CountTwice(c *firestorex.Client) {
	ref, one := c.Doc("stats/visits"), map[string]any{"n": firestore.Increment(1)}
	Must(ref.Set(context.Background(), one, firestore.MergeAll))
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	if _, err := ref.Set(ctx, one, firestore.MergeAll); err == nil {
		panic("the second increment was not stalled")
	}
}
