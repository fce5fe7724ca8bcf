package coalesce_test

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"math/rand/v2"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/firestorex/firestorex/internal/coalesce"
	"github.com/firestorex/firestorex/internal/retry"
)

type (
	options = coalesce.Options[string, int, int]
	batch   = coalesce.Batch[int, int]
	userKey struct{}
)

// newBatcher serves each batch with serve. The user "" may not share.
func newBatcher(opts options, serve func(*batch)) *coalesce.Batcher[string, int, int] {
	opts.Caller = func(ctx context.Context) (string, bool) {
		user, named := ctx.Value(userKey{}).(string)
		return user, !named || user != ""
	}
	opts.Serve = func(_ string, batches iter.Seq[*batch]) {
		for b := range batches {
			serve(b)
		}
	}
	return coalesce.New(opts)
}

// A recorder notes when each batch began and what it held. A batch takes a second.
type recorder struct {
	mu    sync.Mutex
	began time.Time
	lines []string
}

func (r *recorder) note(b *batch) {
	var ins []int
	for _, c := range b.Calls {
		ins = append(ins, c.In)
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.lines = append(r.lines, fmt.Sprint(time.Since(r.began), ins))
}

func (r *recorder) serve(b *batch) {
	r.note(b)
	time.Sleep(time.Second)
	for _, c := range b.Calls {
		c.Answer(-c.In, nil)
	}
}

func TestWhichCallsShareABatch(t *testing.T) {
	users := func(names ...string) func(int) (string, any) {
		return func(i int) (string, any) { return "", names[i] }
	}
	for name, c := range map[string]struct {
		opts  options
		who   func(call int) (key string, user any)
		serve func(*recorder, *batch)
		want  string
	}{
		"one at a time":     {want: "0s [0]; 1s [1 2 3]"},
		"a full batch":      {opts: options{MaxBatch: 2}, want: "0s [0]; 1s [1 2]; 2s [3]"},
		"several in flight": {opts: options{MaxInFlight: 2}, want: "0s [0]; 1ms [1]; 1s [2 3]"},
		"overdue calls":     {opts: options{MaxWait: 1500 * time.Microsecond}, want: "0s [0]; 2.5ms [1 2]; 4.5ms [3]"},
		"two keys":          {who: func(i int) (string, any) { return fmt.Sprint(i % 2), nil }, want: "0s [0]; 1ms [1]; 1s [2]; 1.001s [3]"},
		"two users":         {who: users("a", "a", "b", "a"), want: "0s [0]; 2ms [2]; 1s [1 3]"},
		"unknown users":     {who: users("", "", "", ""), want: "0s [0]; 1ms [1]; 2ms [2]; 3ms [3]"},
		"late joiners": {want: "1s [0 1 2 3]", serve: func(r *recorder, b *batch) {
			time.Sleep(time.Second)
			b.Admit()
			r.serve(b)
		}},
		"calls put back": {opts: options{MaxBatch: 2}, want: "0s [0]; 1s [1 2]; 2s [2 3]; 3s [3]", serve: func(r *recorder, b *batch) {
			r.note(b)
			time.Sleep(time.Second)
			b.Calls[0].Answer(-b.Calls[0].In, nil)
		}},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				r := &recorder{began: time.Now()}
				if c.serve == nil {
					c.serve = (*recorder).serve
				}
				batcher := newBatcher(c.opts, func(b *batch) { c.serve(r, b) })
				var callers sync.WaitGroup
				for i := range 4 {
					ctx, key := t.Context(), ""
					if c.who != nil {
						var user any
						key, user = c.who(i)
						ctx = context.WithValue(ctx, userKey{}, user)
					}
					callers.Go(func() {
						if out, err := batcher.Do(ctx, key, i); out != -i || err != nil {
							t.Errorf("call %d got %d, %v", i, out, err)
						}
					})
					time.Sleep(time.Millisecond)
				}
				callers.Wait()
				if got := strings.Join(r.lines, "; "); got != c.want || batcher.Pending() != 0 {
					t.Errorf("the batches were %q, want %q; %d calls are pending", got, c.want, batcher.Pending())
				}
			})
		})
	}
}

// together makes a call with each timeout, zero meaning none, all in one batch.
func together(t *testing.T, serve func(*batch), timeouts ...time.Duration) []error {
	batcher := newBatcher(options{Timeout: time.Minute}, func(b *batch) {
		synctest.Wait()
		b.Admit()
		serve(b)
	})
	errs := make([]error, len(timeouts))
	var callers sync.WaitGroup
	for i, timeout := range timeouts {
		ctx := t.Context()
		if timeout > 0 {
			var cancel context.CancelFunc
			ctx, cancel = context.WithTimeout(ctx, timeout)
			defer cancel()
		}
		call := batcher.Submit(ctx, "", i)
		callers.Go(func() { _, errs[i] = call.Wait() })
	}
	callers.Wait()
	time.Sleep(time.Hour) // for serve to return
	return errs
}

func TestASharedRequestHasTheLatestDeadline(t *testing.T) {
	for want, timeouts := range map[time.Duration][]time.Duration{
		3 * time.Second: {time.Second, 3 * time.Second, 2 * time.Second},
		0:               {time.Second, 0},
		time.Hour:       {0, time.Hour},
	} {
		synctest.Test(t, func(t *testing.T) {
			together(t, func(b *batch) {
				b.Answer(b.Calls, 0, b.Request(b.Calls, func(ctx context.Context) error {
					if deadline, ok := ctx.Deadline(); ok != (want > 0) || ok && time.Until(deadline) != want {
						t.Errorf("timeouts %v gave the deadline %v", timeouts, deadline)
					}
					return nil
				}))
			}, timeouts...)
		})
	}
}

func TestACallerThatLeavesIsToldTheTruth(t *testing.T) {
	refusal := errors.New("too hot")
	takes := func(d time.Duration, err error) func(context.Context) error {
		return func(ctx context.Context) error {
			select {
			case <-time.After(d):
				return err
			case <-ctx.Done():
				return retry.Ended(ctx, refusal)
			}
		}
	}
	describe := func(err error) (s string) {
		for i, target := range []error{context.DeadlineExceeded, retry.ErrOutcomeUnknown, refusal, coalesce.ErrCallerLeft} {
			if errors.Is(err, target) {
				s += []string{"late", "+unknown", "+refused", "+left"}[i]
			}
		}
		return s
	}
	for want, serve := range map[string]func(*batch) error{
		"late, ":                     func(b *batch) error { return b.Request(b.Calls, takes(3*time.Second, nil)) },
		"late+unknown, ":             func(b *batch) error { return b.Write(b.Calls, takes(3*time.Second, nil)) },
		"late+unknown, late+refused": func(b *batch) error { return b.Write(b.Calls, takes(time.Minute, nil)) },
		"late, +left":                func(b *batch) error { time.Sleep(3 * time.Second); return b.Write(b.Calls, takes(0, nil)) },
		"late, +refused": func(b *batch) error {
			defer time.Sleep(2 * time.Second)
			return b.Write(b.Calls, takes(time.Second, refusal))
		},
	} {
		synctest.Test(t, func(t *testing.T) {
			errs := together(t, func(b *batch) { b.Answer(b.Calls, 0, serve(b)) }, 2*time.Second, 4*time.Second)
			if got := describe(errs[0]) + ", " + describe(errs[1]); got != want {
				t.Errorf("the callers got %q, want %q", got, want)
			}
		})
	}
}

func TestARequestEndsWhenTheLastCallerHasLeft(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var request context.Context
		batcher := newBatcher(options{}, func(b *batch) {
			time.Sleep(time.Second)
			b.Admit()
			_ = b.Request(b.Calls, func(ctx context.Context) error {
				request = ctx
				<-ctx.Done()
				return ctx.Err()
			})
		})
		var cancels []context.CancelFunc
		for range 2 {
			ctx, cancel := context.WithCancel(t.Context())
			cancels = append(cancels, cancel)
			go batcher.Submit(ctx, "", 0).Wait() //nolint:errcheck // only the request matters
		}
		time.Sleep(2 * time.Second)
		for i, cancel := range cancels {
			cancel()
			if synctest.Wait(); (request.Err() != nil) != (i == 1) {
				t.Errorf("after %d of 2 callers left, the request's error is %v", i+1, request.Err())
			}
		}
	})
}

func TestALoneCallRunsOnItsOwnGoroutine(t *testing.T) {
	batcher := newBatcher(options{}, func(b *batch) {
		if b.Answer(b.Calls, 7, nil); b.Calls[0].In == 1 {
			panic("kaboom")
		}
	})
	func() {
		defer func() { _ = recover() }()
		_, _ = batcher.Do(t.Context(), "", 1)
		t.Error("the panic did not reach the caller")
	}()
	if allocations := testing.AllocsPerRun(100, func() { _, _ = batcher.Do(t.Context(), "", 0) }); allocations > 10 {
		t.Errorf("a lone call made %v allocations", allocations)
	}
}

func TestEveryWriteKeepsTheContract(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const calls = 2000
		var applied [calls]int
		random := rand.New(rand.NewPCG(1, 1))
		batcher := newBatcher(options{MaxBatch: 8}, func(b *batch) {
			err := b.Write(b.Calls, func(context.Context) error {
				time.Sleep(time.Duration(random.IntN(8)) * time.Millisecond)
				if random.IntN(3) == 0 {
					return errors.New("refused")
				}
				for _, c := range b.Calls {
					applied[c.In]++
				}
				return nil
			})
			if err == nil {
				b.Answer(b.Calls, 0, nil)
			}
		})
		var errs [calls]error
		var callers sync.WaitGroup
		for i := range calls {
			callers.Go(func() {
				ctx, cancel := context.WithTimeout(t.Context(), time.Duration(i%20)*time.Millisecond)
				defer cancel()
				_, errs[i] = batcher.Do(ctx, "", i)
			})
			time.Sleep(time.Millisecond)
		}
		callers.Wait()
		time.Sleep(time.Second)
		for i, err := range errs {
			if applied[i] > 1 || !errors.Is(err, retry.ErrOutcomeUnknown) && (applied[i] == 1) != (err == nil) {
				t.Errorf("call %d applied %d times and returned %v", i, applied[i], err)
			}
		}
	})
}
