package transport_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"testing"
	"testing/synctest"

	"cloud.google.com/go/firestore"
	"github.com/firestorex/firestorex"
	ft "github.com/firestorex/firestorex/firestoretest"
	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

// A rig is a server and a client of it, for one parallel test.
type rig struct {
	*testing.T
	ctx context.Context
	srv *ft.Server
	c   *firestorex.Client
}

type record struct {
	N int64 `firestore:"n"`
}

var plusOne = map[string]any{"n": firestore.Increment(1)}

func newRig(t *testing.T, cfg firestorex.Config) *rig {
	t.Helper()
	t.Parallel()
	srv := ft.New(t)
	return &rig{t, t.Context(), srv, srv.ClientWithConfig(t, cfg)}
}

// onFakeClock runs f with a rig on which waiting takes no real time. Its server is
// always the embedded one.
func onFakeClock(t *testing.T, cfg firestorex.Config, f func(*rig)) {
	t.Helper()
	t.Parallel()
	runWithRig(t, ft.Options{NoNetwork: true}, cfg, f)
}

// onEitherBackEnd is onFakeClock, unless the tests were given an emulator to run on.
func onEitherBackEnd(t *testing.T, cfg firestorex.Config, f func(*rig)) {
	t.Helper()
	t.Parallel()
	runWithRig(t, ft.Options{NoNetwork: !hasEmulator}, cfg, f)
}

var hasEmulator = os.Getenv("FIRESTORE_EMULATOR_HOST") != ""

// runWithRig runs f with a new server, on a fake clock if that has no network.
func runWithRig(t *testing.T, options ft.Options, cfg firestorex.Config, f func(*rig)) {
	t.Helper()
	body := func(t *testing.T) {
		srv := ft.NewWithOptions(t, &options)
		f(&rig{t, t.Context(), srv, srv.ClientWithConfig(t, cfg)})
	}
	if options.NoNetwork {
		synctest.Test(t, body)
	} else {
		body(t)
	}
}

func (r *rig) ok(err error) {
	r.Helper()
	if err != nil {
		r.Fatal(err)
	}
}

func (r *rig) code(err error, want codes.Code) {
	r.Helper()
	if status.Code(err) != want || errors.Is(err, firestorex.ErrOutcomeUnknown) {
		r.Fatalf("got %v, want a definite %v", err, want)
	}
}

func (r *rig) unknown(err error) {
	r.Helper()
	if !errors.Is(err, firestorex.ErrOutcomeUnknown) {
		r.Fatalf("got %v, want ErrOutcomeUnknown", err)
	}
}

func equal[T comparable](r *rig, what string, got, want T) {
	r.Helper()
	if got != want {
		r.Fatalf("%s: got %v, want %v", what, got, want)
	}
}

func (r *rig) set(path string, n int64) *firestore.DocumentRef {
	r.Helper()
	_, err := r.c.Doc(path).Set(r.ctx, record{n})
	r.ok(err)
	return r.c.Doc(path)
}

// stored returns a document's number, or -1 if it does not exist.
func (r *rig) stored(ref *firestore.DocumentRef) int64 {
	r.Helper()
	snap, err := ref.Get(r.ctx)
	if status.Code(err) == codes.NotFound {
		return -1
	}
	r.ok(err)
	return number(snap)
}

func number(snap *firestore.DocumentSnapshot) int64 {
	n, _ := snap.Data()["n"].(int64)
	return n
}

// seed writes n documents to "rows", numbered so that each number comes three times.
func (r *rig) seed(n int) []*firestore.DocumentRef {
	r.Helper()
	refs := make([]*firestore.DocumentRef, n)
	r.ok(r.c.RunTransaction(r.ctx, func(_ context.Context, tx *firestore.Transaction) error {
		for i := range refs {
			refs[i] = r.c.Doc(fmt.Sprintf("rows/%03d", i*7%n))
			r.ok(tx.Set(refs[i], map[string]any{"n": i / 3, "odd name": i % 2, "text": "row"}))
		}
		return nil
	}))
	return refs
}

// methods returns the RPCs that f makes, in order.
func (r *rig) methods(f func()) string {
	r.srv.ResetUsage()
	f()
	var names []ft.Method
	for _, call := range r.srv.Calls() {
		names = append(names, call.Method)
	}
	return fmt.Sprint(names)
}

// addTo returns a transaction function that reads the documents and adds one to each.
func addTo(refs ...*firestore.DocumentRef) func(context.Context, *firestore.Transaction) error {
	return func(_ context.Context, tx *firestore.Transaction) error {
		var numbers []int64
		for _, ref := range refs {
			snap, err := tx.Get(ref)
			if err != nil {
				return err
			}
			numbers = append(numbers, number(snap))
		}
		var errs []error
		for i, ref := range refs {
			errs = append(errs, tx.Set(ref, record{numbers[i] + 1}))
		}
		return errors.Join(errs...)
	}
}

// together runs f on n goroutines and returns the first error.
func together(n int, f func(i int) error) error {
	var g errgroup.Group
	for i := range n {
		g.Go(func() error { return f(i) })
	}
	return g.Wait()
}

// beforeCall returns a fault that runs f as a call arrives, and does nothing else.
func beforeCall(method ft.Method, nth int, f func()) ft.Fault {
	calls := make(chan bool, nth)
	for i := 1; i <= nth; i++ {
		calls <- i == nth
	}
	close(calls)
	return ft.Stall(0).On(method).If(func(ft.Call) bool {
		if <-calls {
			f()
		}
		return false
	})
}
