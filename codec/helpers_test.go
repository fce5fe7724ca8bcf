package codec_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"cloud.google.com/go/firestore"
	pb "cloud.google.com/go/firestore/apiv1/firestorepb"
	"github.com/google/go-cmp/cmp"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/testing/protocmp"

	"github.com/firestorex/firestorex/codec"
	"github.com/firestorex/firestorex/internal/sdk"
	"github.com/firestorex/firestorex/internal/wire"
)

const docName = "projects/p/databases/(default)/documents/c/d"

var (
	docRef       = sdk.Reference(nil, docName)
	defaultCodec = must(codec.New(nil))
	noon         = time.Date(2024, 5, 6, 12, 0, 0, 123456000, time.UTC)
)

type object = map[string]any

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

// A panicError is what sdkWrite returns if the SDK panics.
type panicError struct{ value any }

func (e panicError) Error() string { return fmt.Sprint("panic: ", e.value) }

// sdkWrite returns the write that add makes with the official SDK, or nil for none.
func sdkWrite(add func(*firestore.Transaction) error) (w *pb.Write, err error) {
	defer func() {
		if p := recover(); p != nil {
			err = panicError{p}
		}
	}()
	tx := &firestore.Transaction{}
	if err := add(tx); err != nil || len(sdk.TxWrites(tx)) == 0 {
		return nil, err
	}
	return overTheWire(sdk.TxWrites(tx)[0]), nil
}

func sdkSet(v any, opts ...firestore.SetOption) (*pb.Write, error) {
	return sdkWrite(func(tx *firestore.Transaction) error { return tx.Set(docRef, v, opts...) })
}

func sdkDecode(doc *pb.Document, v any) error {
	return sdk.Snapshot(nil, docRef, must(wire.Unpack(doc)), time.Time{}).DataTo(v)
}

// overTheWire returns w as a server would receive it, with its transforms in order of path.
func overTheWire(w *pb.Write) *pb.Write {
	if w == nil {
		return nil
	}
	received := &pb.Write{}
	if err := proto.Unmarshal(must(proto.Marshal(w)), received); err != nil {
		panic(err)
	}
	slices.SortFunc(received.UpdateTransforms, func(a, b *pb.DocumentTransform_FieldTransform) int {
		return strings.Compare(a.GetFieldPath(), b.GetFieldPath())
	})
	return received
}

// document returns the document that the SDK stores for v.
func document(v any) *pb.Document { return must(sdkSet(v)).GetUpdate() }

// dataOf returns the fields in w as the SDK would read them.
func dataOf(w *pb.Write) object {
	return sdk.Snapshot(nil, docRef, overTheWire(w).GetUpdate(), time.Time{}).Data()
}

func transformedPaths(w *pb.Write) (paths []string) {
	for _, t := range w.GetUpdateTransforms() {
		paths = append(paths, t.GetFieldPath())
	}
	return paths
}

// A failer is a *testing.T or a *rapid.T.
type failer interface {
	Helper()
	Errorf(format string, args ...any)
}

func checkEqual[T any](t failer, what string, got, want T, opts ...cmp.Option) {
	t.Helper()
	samePath := cmp.Comparer(func(a, b *firestore.DocumentRef) bool { return a == b || a != nil && b != nil && a.Path == b.Path })
	if diff := cmp.Diff(want, got, append(opts, samePath, protocmp.Transform())...); diff != "" {
		t.Errorf("%s (-want +got):\n%s", what, diff)
	}
}

// checkError checks the code and the words of err. Tests put the word "secret" in
// values, since no error may quote one.
func checkError(t *testing.T, err error, code codes.Code, words ...string) {
	t.Helper()
	if status.Code(err) != code {
		t.Errorf("got error %v, want one with code %v", err, code)
		return
	}
	for _, word := range words {
		if !strings.Contains(err.Error(), word) {
			t.Errorf("error %q does not mention %q", err, word)
		}
	}
	if strings.Contains(err.Error(), "secret") {
		t.Errorf("error %q quotes a value", err)
	}
}
