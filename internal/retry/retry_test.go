package retry_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/firestorex/firestorex/internal/retry"
)

func TestClassification(t *testing.T) {
	unavailable := status.Error(codes.Unavailable, "down")
	for _, tc := range []struct {
		err                  error
		transient, ambiguous bool
	}{
		{unavailable, true, true},
		{retry.Unsent(unavailable), true, false},
		{retry.GiveUp(unavailable), false, true},
		{retry.Unknown(unavailable), false, true},
		{status.Error(codes.Unavailable, "x509: certificate signed by unknown authority"), false, true},
		{status.Error(codes.Aborted, "contention"), true, false},
		{status.Error(codes.ResourceExhausted, "quota"), true, false},
		{status.Error(codes.ResourceExhausted, "message larger than max"), false, false},
		{status.Error(codes.DataLoss, "corrupt"), false, true},
		{status.Error(codes.PermissionDenied, "no"), false, false},
	} {
		if transient, ambiguous := retry.Transient(tc.err), retry.Ambiguous(tc.err); transient != tc.transient || ambiguous != tc.ambiguous {
			t.Errorf("%v: transient %t, ambiguous %t", tc.err, transient, ambiguous)
		}
	}
}

// exhaust fails with err until the loop gives up, and returns how long that took.
func exhaust(ctx context.Context, loop retry.Loop, err error) (attempts int, took time.Duration, end error) {
	start := time.Now()
	for end == nil {
		attempts++
		end = loop.Wait(ctx, err)
	}
	return attempts, time.Since(start), end
}

func TestLoopsEnd(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		policy := retry.NewPolicy(10*time.Second, nil)
		for name, tc := range map[string]struct {
			loop        retry.Loop
			code        codes.Code
			least, most time.Duration
		}{
			"an outage, by the timeout":        {policy.Loop(), codes.Unavailable, 8 * time.Second, 10 * time.Second},
			"a throttled write, likewise":      {policy.Loop(), codes.ResourceExhausted, 8 * time.Second, 10 * time.Second},
			"a throttled read, soon":           {policy.StreamLoop(false), codes.ResourceExhausted, time.Second, 3 * time.Second},
			"a server's fault, after a few":    {policy.Loop(), codes.Internal, time.Millisecond, time.Second},
			"a caller's mistake, with no wait": {policy.Loop(), codes.InvalidArgument, 0, 0},
		} {
			_, took, err := exhaust(t.Context(), tc.loop, status.Error(tc.code, "cause"))
			if took < tc.least || took > tc.most || status.Code(err) != tc.code || retry.Transient(err) {
				t.Errorf("%s: %v after %v", name, err, took)
			}
		}
	})
}

func TestDeadlineOutranksTheTimeoutAndKeepsTheCause(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), time.Hour)
		defer cancel()
		attempts, took, err := exhaust(ctx, retry.NewPolicy(time.Second, nil).Loop(), status.Error(codes.Aborted, "contention"))
		if took != time.Hour || !errors.Is(err, context.DeadlineExceeded) || !strings.Contains(err.Error(), "contention") {
			t.Errorf("%v after %v", err, took)
		}
		if attempts > 4000 {
			t.Errorf("%d attempts in an hour, want about one a second", attempts)
		}
	})
}

func TestClosingEndsAWait(t *testing.T) {
	closed := make(chan struct{})
	close(closed)
	if _, _, err := exhaust(t.Context(), retry.NewPolicy(0, closed).Loop(), status.Error(codes.Unavailable, "down")); !errors.Is(err, retry.ErrClosed) {
		t.Errorf("got %v", err)
	}
}

func TestIsolateLeavesBadItemsAlone(t *testing.T) {
	refusal := errors.New("refused")
	var parts []string
	retry.Isolate([]int{0, 1, 2, 3, 4, 5, 6, 7}, func(err error) bool { return errors.Is(err, refusal) },
		func(part []int) error {
			if slices.Contains(part, 5) {
				return refusal
			}
			return nil
		},
		func(part []int, err error) { parts = append(parts, fmt.Sprint(part, err)) })
	if got, want := strings.Join(parts, ", "), "[0 1 2 3] <nil>, [4] <nil>, [5] refused, [6 7] <nil>"; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

func TestEndOfAnOutageCutsOneWaitOfACallShort(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		policy, down := retry.NewPolicy(0, nil), status.Error(codes.Unavailable, "down")
		loop := policy.Loop()
		for range 8 { // after which each wait is half a second or more
			_ = loop.Wait(t.Context(), down)
		}
		for _, wantShort := range []bool{true, false} {
			for !policy.Down() {
				policy.Learn(down, 0)
			}
			time.AfterFunc(time.Millisecond, func() { policy.Learn(nil, 0) })
			start := time.Now()
			if err := loop.Wait(t.Context(), down); err != nil || (time.Since(start) == time.Millisecond) != wantShort {
				t.Errorf("got %v after %v; want a short wait: %t", err, time.Since(start), wantShort)
			}
		}
	})
}
