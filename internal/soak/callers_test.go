package soak_test

import (
	"cmp"
	"context"
	"sync"
	"testing"

	"github.com/googleapis/gax-go/v2/callctx"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/firestorex/firestorex"
	"github.com/firestorex/firestorex/stale"
)

const (
	// callerHeader stands for a caller's credentials. The server refuses every call that
	// has the stranger's, and serves all others, those without the header too.
	callerHeader = "x-soak-caller"
	stranger     = "stranger"
	// strangersAmount is more than all the other callers add in a run.
	strangersAmount = 1 << 40
)

// guarded is the document, and the counter, that all callers use.
var guarded = tally{"guarded", 0}

// hidesCallers says that a client picks its credentials where the library cannot see it.
func (r role) hidesCallers() bool { return (r.Slot+r.Life)%3 == 2 }

// hiddenCaller is both a context key, and the credentials that are chosen by its value.
type hiddenCaller struct{}

func (hiddenCaller) GetRequestMetadata(ctx context.Context, _ ...string) (map[string]string, error) {
	caller, _ := ctx.Value(hiddenCaller{}).(string)
	return map[string]string{callerHeader: caller}, nil
}

func (hiddenCaller) RequireTransportSecurity() bool { return false }

// as returns a context whose calls have the credentials of caller.
func (w *worker) as(ctx context.Context, caller string) context.Context {
	switch {
	case w.hidesCallers():
		return context.WithValue(ctx, hiddenCaller{}, caller)
	case w.rng.IntN(2) == 0:
		return callctx.SetHeaders(ctx, callerHeader, caller)
	default:
		return metadata.AppendToOutgoingContext(ctx, callerHeader, caller)
	}
}

// mixCallers makes one kind of call, of those that can share an RPC or a cached result, for
// many callers at once. The stranger's must fail, and its refusal must reach nobody else.
func mixCallers(w *worker) step {
	repo := must(firestorex.NewRepo[number](w.Client, guarded.Collection))
	ref := w.Doc(guarded.path())
	return func(ctx context.Context) error {
		latest, err := ref.Get(ctx)
		if err != nil {
			return err
		}
		// Each reports whether its caller was shown the document.
		calls := []func(ctx context.Context, amount int64) (bool, error){
			func(ctx context.Context, _ int64) (bool, error) {
				doc, err := repo.Get(ctx, ref.ID)
				return doc.Data.N != 0, err
			},
			func(ctx context.Context, _ int64) (bool, error) {
				snap, err := ref.Get(stale.At(ctx, latest.ReadTime))
				return snap != nil && snap.Exists(), err
			},
			func(ctx context.Context, amount int64) (shown bool, err error) {
				_, err = repo.Mutate(ctx, ref.ID, func(n *number) error {
					shown, n.N = true, n.N+amount
					return nil
				})
				return shown, err
			},
			func(ctx context.Context, amount int64) (bool, error) {
				return false, counter(w.Client, guarded).Add(ctx, amount)
			},
		}
		kind, callers := w.rng.IntN(len(calls)), 10
		if kind == 0 {
			callers = 100 // gets travel together only once 64 are in progress
		}
		var wg sync.WaitGroup
		var mu sync.Mutex
		var violated, failure error
		for range callers {
			caller, amount := []string{"ada", "ada", "bob", stranger}[w.rng.IntN(4)], int64(1)
			if caller == stranger {
				amount = strangersAmount
			}
			ctx := w.as(ctx, caller)
			wg.Go(func() {
				shown, err := calls[kind](ctx, amount)
				mu.Lock()
				defer mu.Unlock()
				switch {
				case caller == stranger && (shown || err == nil):
					violated = wrong("call %d of the stranger returned %v; shown the document: %v", kind, err, shown)
				case caller != stranger && status.Code(err) == codes.PermissionDenied:
					violated = wrong("call %d of another caller got the stranger's refusal: %w", kind, err)
				case caller != stranger:
					failure = cmp.Or(failure, err)
				}
			})
		}
		wg.Wait()
		return cmp.Or(violated, failure)
	}
}

// auditCallers checks that no write of the stranger was applied, whatever it was told.
func auditCallers(ctx context.Context, t *testing.T, c *firestorex.Client) {
	mutated, counted := numberIn(must(c.Doc(guarded.path()).Get(ctx))), must(counter(c, guarded).Value(ctx))
	if mutated >= strangersAmount || counted >= strangersAmount {
		t.Errorf("the stranger's writes were applied: %d by Mutate, %d by the counter", mutated/strangersAmount, counted/strangersAmount)
	}
}
