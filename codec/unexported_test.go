package codec_test

import (
	"encoding/json"
	"reflect"
	"sync"
	"testing"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/types/known/durationpb"
)

// Each of these shows in its own way that an unexported field is part of its value.
type (
	withGetter struct {
		Currency string
		cents    int64
	}
	withJSON[T any] struct {
		Value T
		set   bool
	}
	withTag struct {
		Name  string
		owner string `firestore:"owner"`
	}
	withHalfOfText struct {
		Name string
		n    int
	}
	identity struct{ id string }
)

func (w withGetter) Cents() int64                   { return w.cents }
func (w *withJSON[T]) MarshalJSON() ([]byte, error) { return json.Marshal([]any{w.Value, w.set}) }
func (w withHalfOfText) MarshalText() ([]byte, error) {
	return json.Marshal([]any{w.Name, w.n})
}
func (i identity) ID() string { return i.id }

func TestFieldsThatWouldBeLostAreRefused(t *testing.T) {
	t.Parallel()
	type counter struct {
		sync.Mutex
		n int
	}
	type entity struct {
		identity
		Name string
	}
	type Audit struct {
		Author string `firestore:"by"`
	}
	type sameStoredName struct {
		Audit
		Buyer string `firestore:"by"`
	}
	for _, c := range []struct {
		v    any
		want []string
	}{
		{boxed([]withGetter{{"EUR", 5}}), []string{"field V[", "field cents", "method Cents", `firestore:"-"`}},
		{boxed(withJSON[int]{1, true}), []string{"field set", "MarshalJSON"}},
		{withTag{"a", "secret"}, []string{"field owner", "its tag"}},
		{boxed(withHalfOfText{"a", 1}), []string{"field n", "MarshalText"}},
		{Money{"EUR", 5}, []string{"field units"}}, // a whole document cannot be text
		{entity{identity{"secret"}, "a"}, []string{"field id", "method ID"}},
		{boxed(&counter{n: 1}), []string{"no exported fields"}},
		{sameStoredName{Audit{"a"}, "b"}, []string{"two fields named by"}},
	} {
		_, err := defaultCodec.Shape(reflect.TypeOf(c.v))
		checkError(t, err, codes.InvalidArgument, c.want...)
		_, err = defaultCodec.Set(docName, c.v)
		checkError(t, err, codes.InvalidArgument, c.want...)
	}
	checkReads(t, defaultCodec, document(boxed(withGetter{"EUR", 5})), boxed(withGetter{Currency: "EUR"}))
}

// cached says that its unexported field need not be stored.
type cached struct {
	Name  string
	total int `firestore:"-"`
}

func (c cached) Total() int { return c.total }

// lockedName has text methods, but nothing that the SDK would lose.
type lockedName struct {
	sync.Mutex
	Name string
}

func (l *lockedName) MarshalText() ([]byte, error)    { return []byte(l.Name), nil }
func (l *lockedName) UnmarshalText(text []byte) error { l.Name = string(text); return nil }

func TestWorkingStateIsLeftOutAsByTheSDK(t *testing.T) {
	t.Parallel()
	type plain struct {
		Name    string
		scratch []byte
	}
	for _, v := range []any{cached{"a", 1}, plain{"a", []byte{1}}, &lockedName{Name: "a"}, durationpb.New(time.Hour)} {
		ours, err := defaultCodec.Set(docName, boxed(v))
		checkSameWrite(t, reflect.TypeOf(v).String(), ours, err, must(sdkSet(boxed(v))), nil)
	}
}
