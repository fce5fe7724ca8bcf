package ramp_test

import (
	"context"
	"errors"
	"math"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/firestorex/firestorex/ramp"
)

// onFakeClock runs f with a new limiter, on a clock that jumps over every wait.
func onFakeClock(t *testing.T, opts *ramp.Options, f func(*testing.T, *ramp.Limiter)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		l, err := ramp.New(opts)
		if err != nil {
			t.Fatal(err)
		}
		f(t, l)
	})
}

// saturate sends batches from several goroutines for d, and returns the rate.
func saturate(t *testing.T, l *ramp.Limiter, d time.Duration, batch int) float64 {
	ctx, cancel := context.WithTimeout(t.Context(), d)
	defer cancel()
	var sent atomic.Int64
	var wg sync.WaitGroup
	for range 4 {
		wg.Go(func() {
			for l.Wait(ctx, batch) == nil {
				sent.Add(int64(batch))
			}
		})
	}
	wg.Wait()
	return float64(sent.Load()) / d.Seconds()
}

func near(t *testing.T, what string, got, want, tolerance float64) {
	t.Helper()
	if !(math.Abs(got-want) <= want*tolerance) {
		t.Errorf("%s = %.1f, want %.1f within %v%%", what, got, want, tolerance*100)
	}
}

func TestColdStart(t *testing.T) {
	t.Parallel()
	for _, batch := range []int{1, 20, 100} {
		onFakeClock(t, nil, func(t *testing.T, l *ramp.Limiter) {
			near(t, "rate of the first second", saturate(t, l, time.Second, batch), 500, 0.06)
		})
	}
}

func TestGrowsByHalfEveryFiveMinutes(t *testing.T) {
	t.Parallel()
	onFakeClock(t, nil, func(t *testing.T, l *ramp.Limiter) {
		for step := range 24 {
			// Waiting costs CPU for every 50 ms, so most of each period's traffic is only recorded.
			want := 500 * math.Pow(1.5, float64(step))
			near(t, "rate", saturate(t, l, 20*time.Second, int(want/25)), want, 0.01)
			l.Record(int(l.Rate() * 280))
			time.Sleep(280 * time.Second)
		}
	})
}

func TestIdleTimeUnlocksNothing(t *testing.T) {
	t.Parallel()
	onFakeClock(t, nil, func(t *testing.T, l *ramp.Limiter) {
		time.Sleep(time.Hour)
		near(t, "rate after an idle hour", saturate(t, l, time.Second, 1), 500, 0.06)
	})
}

func TestGrowthFollowsTraffic(t *testing.T) {
	t.Parallel()
	for traffic, want := range map[int]float64{100: 500, 400: 600} {
		onFakeClock(t, nil, func(t *testing.T, l *ramp.Limiter) {
			end := time.Now().Add(30 * time.Minute)
			for tick := time.Tick(time.Second); time.Now().Before(end); <-tick {
				if err := l.Wait(t.Context(), traffic); err != nil {
					t.Fatal(err)
				}
			}
			near(t, "Rate", l.Rate(), want, 0.01)
		})
	}
}

func TestRecordedTrafficEarnsOneStepAtMost(t *testing.T) {
	t.Parallel()
	onFakeClock(t, nil, func(t *testing.T, l *ramp.Limiter) {
		time.Sleep(time.Hour)
		l.Record(1e9)
		near(t, "Rate at once", l.Rate(), 500, 0)
		time.Sleep(5 * time.Minute)
		near(t, "Rate five minutes later", l.Rate(), 750, 0)
	})
}

func TestStepsDownWhenTrafficStops(t *testing.T) {
	t.Parallel()
	onFakeClock(t, nil, func(t *testing.T, l *ramp.Limiter) {
		saturate(t, l, 15*time.Minute, 20)
		time.Sleep(10 * time.Minute)
		near(t, "Rate after two idle periods", l.Rate(), 750, 0.01)
		time.Sleep(1000 * time.Hour)
		near(t, "Rate much later", l.Rate(), 500, 0)
	})
}

func TestOptions(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		opts         ramp.Options
		first, later float64
	}{
		{ramp.Options{Start: 2000}, 2000, 4500},
		{ramp.Options{Max: 600}, 500, 600},
		{ramp.Options{Max: 100}, 100, 100},
		{ramp.Options{Processes: 4}, 125, 281},
		{ramp.Options{Start: 1000, Max: 1200, Processes: 2}, 500, 600},
		{ramp.Options{Start: 0.5, Max: 0.5}, 0.5, 0.5},
	} {
		onFakeClock(t, &c.opts, func(t *testing.T, l *ramp.Limiter) {
			batch := int(c.first/20) + 1
			near(t, "first rate", saturate(t, l, 5*time.Minute, batch), c.first, 0.02)
			saturate(t, l, 5*time.Minute, batch)
			near(t, "rate after ten minutes", saturate(t, l, 5*time.Minute, batch), c.later, 0.02)
		})
	}
}

func TestOpenedUp(t *testing.T) {
	t.Parallel()
	for _, start := range []float64{1e6, 1e9, math.MaxFloat64, math.Inf(1)} {
		onFakeClock(t, &ramp.Options{Start: start}, func(t *testing.T, l *ramp.Limiter) {
			began := time.Now()
			if err := l.Wait(t.Context(), int(min(start, 1e9))); err != nil || time.Since(began) > time.Second {
				t.Errorf("Start %g: a second's traffic took %v: %v", start, time.Since(began), err)
			}
		})
	}
}

func TestBadOptions(t *testing.T) {
	t.Parallel()
	for field, all := range map[string][]ramp.Options{
		"Start":     {{Start: -1}, {Start: math.NaN()}, {Start: math.Inf(-1)}},
		"Max":       {{Max: -1}, {Max: math.NaN()}, {Start: 10, Max: 5}},
		"Processes": {{Processes: -1}},
	} {
		for _, opts := range all {
			if _, err := ramp.New(&opts); status.Code(err) != codes.InvalidArgument || !strings.HasPrefix(err.Error(), "ramp: Options."+field) {
				t.Errorf("New(%+v) = %v, want an error about %s", opts, err, field)
			}
		}
	}
}

func TestPushBack(t *testing.T) {
	t.Parallel()
	onFakeClock(t, nil, func(t *testing.T, l *ramp.Limiter) {
		for range 100 {
			l.PushBack()
		}
		near(t, "Rate after a storm", l.Rate(), 250, 0)
		near(t, "rate sent after a storm", saturate(t, l, time.Second, 1), 280, 0.05)
		for range 60 {
			time.Sleep(time.Second)
			l.PushBack()
		}
		near(t, "Rate under lasting push-back", l.Rate(), 50, 0)
		time.Sleep(20 * time.Second)
		near(t, "Rate after recovery", l.Rate(), 500, 0)
	})
}

func TestWaitersFeelPushBack(t *testing.T) {
	t.Parallel()
	onFakeClock(t, nil, func(t *testing.T, l *ramp.Limiter) {
		var sent atomic.Int64
		var wg sync.WaitGroup
		for range 100 {
			wg.Go(func() {
				if l.Wait(t.Context(), 20) == nil {
					sent.Add(20)
				}
			})
		}
		synctest.Wait()
		l.PushBack()
		time.Sleep(2 * time.Second)
		near(t, "sent by those who were waiting", float64(sent.Load()), 600, 0.05)
		wg.Wait()
	})
}

func TestWaitThatEndsEarlyEarnsNothing(t *testing.T) {
	t.Parallel()
	onFakeClock(t, nil, func(t *testing.T, l *ramp.Limiter) {
		ctx, cancel := context.WithTimeout(t.Context(), 11*time.Minute)
		defer cancel()
		if err := l.Wait(ctx, math.MaxInt); !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("Wait = %v, want the context's error", err)
		}
		if err := l.Wait(t.Context(), -1); err == nil {
			t.Error("Wait accepted a negative count")
		}
		near(t, "rate afterwards", saturate(t, l, 10*time.Second, 1), 500, 0.01)
	})
}
