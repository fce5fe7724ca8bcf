package sharded_test

import (
	"errors"
	"math"
	"math/big"
	"math/rand/v2"
	"sync/atomic"
	"testing"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/firestorex/firestorex"
	"github.com/firestorex/firestorex/firestoretest"
	"github.com/firestorex/firestorex/sharded"
)

func TestLargeAmountsAgainstAModel(t *testing.T) {
	t.Parallel()
	srv := firestoretest.New(t)
	counter := newCounter(t, srv.Client(t), oneShard)
	srv.Inject(firestoretest.LoseReply().On(firestoretest.Commit).Chance(0.2))
	amounts := []int64{math.MaxInt64, 1, -1, math.MaxInt64, math.MinInt64, math.MinInt64 + 1, -5, math.MinInt64, 5}
	random := rand.New(rand.NewPCG(2, 2))
	for range 30 {
		amounts = append(amounts, int64(random.Uint64())>>(random.IntN(3)*20))
	}
	want := new(big.Int)
	for _, n := range amounts {
		sum := new(big.Int).Add(want, big.NewInt(n))
		switch err := counter.Add(t.Context(), n); {
		case err == nil:
			want = sum
		case !errors.Is(err, sharded.ErrOverflow) || errors.Is(err, firestorex.ErrOutcomeUnknown) || sum.IsInt64():
			t.Fatalf("Add(%d) to %v = %v", n, want, err)
		}
		if want.IsInt64() {
			wantValue(t, counter, want.Int64())
		} else if got, err := counter.Value(t.Context()); !errors.Is(err, sharded.ErrOverflow) || status.Code(err) != codes.OutOfRange {
			t.Fatalf("Value of %v = %d, %v; want ErrOverflow", want, got, err)
		}
	}
}

func TestOnlyOneOfManyLargeAmountsFits(t *testing.T) {
	t.Parallel()
	srv := firestoretest.New(t)
	counters := []*sharded.Counter{newCounter(t, srv.Client(t), nil)}
	if srv.Embedded() { // the emulator ends deadlocks only by a slow time-out
		counters = append(counters, newCounter(t, srv.Client(t), nil), newCounter(t, srv.Client(t), nil))
	}
	var added atomic.Int64
	together(t, 6, func(i int) error {
		err := counters[i%len(counters)].Add(t.Context(), math.MaxInt64)
		if errors.Is(err, sharded.ErrOverflow) {
			return nil
		}
		added.Add(1)
		return err
	})
	if added.Load() != 1 {
		t.Errorf("%d calls succeeded, want 1", added.Load())
	}
	wantValue(t, counters[0], math.MaxInt64)
}

func TestValueOfAdoptedShards(t *testing.T) {
	t.Parallel()
	for _, test := range []struct {
		counts []any
		want   int64
		err    error
	}{
		{[]any{2.0, 3, "text", nil}, 5, nil},
		{[]any{1.0, 1<<60 + 1}, 1<<60 + 2, nil},
		{[]any{math.MaxInt64 - 1, math.MaxInt64 - 2, -math.MaxInt64}, math.MaxInt64 - 3, nil},
		{[]any{math.MaxInt64 - 1, 2}, 0, sharded.ErrOverflow},
		{[]any{math.MinInt64 + 1, -2}, 0, sharded.ErrOverflow},
		{[]any{math.MaxInt64, -3}, 0, sharded.ErrInexact},
		{[]any{1e18}, 0, sharded.ErrInexact},
		{[]any{0.5, 1}, 0, sharded.ErrInexact},
		{[]any{math.NaN()}, 0, sharded.ErrInexact},
		{[]any{math.Inf(1)}, 0, sharded.ErrInexact},
	} {
		c := firestoretest.New(t).Client(t)
		seed(t, c, test.counts...)
		if got, err := newCounter(t, c, nil).Value(t.Context()); got != test.want || !errors.Is(err, test.err) {
			t.Errorf("Value of %v = %d, %v; want %d, %v", test.counts, got, err, test.want, test.err)
		}
	}
}

func TestAddToAnAdoptedShardWithoutRoom(t *testing.T) {
	t.Parallel()
	for _, test := range []struct {
		counts  []any
		n, want int64
	}{
		{[]any{math.MaxInt64 - 3, -100}, 10, math.MaxInt64 - 93},
		{[]any{math.MinInt64, 100}, -10, math.MinInt64 + 90},
		{[]any{1 << 62, -(1 << 62)}, 1, 1},
		{[]any{float64(1<<53 - 1)}, 2, 1<<53 + 1},
		{[]any{2.0, 3.0}, 1, 6},
	} {
		for _, lose := range []bool{false, true} {
			srv := firestoretest.New(t)
			c := srv.Client(t)
			seed(t, c, test.counts...)
			if lose {
				srv.Inject(firestoretest.LoseReply().On(firestoretest.Commit).Times(1))
			}
			counter := newCounter(t, c, oneShard)
			check(t, counter.Add(t.Context(), test.n))
			wantValue(t, counter, test.want)
			for _, shard := range documents(t, c, shardsPath) {
				if n, ok := shard.Data()["Count"].(int64); !ok || n >= 1<<62 || n <= -1<<62 {
					t.Errorf("adding to %v left a shard at %v", test.counts, shard.Data()["Count"])
				}
			}
		}
	}
}
