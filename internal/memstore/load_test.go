package memstore_test

import (
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	pb "cloud.google.com/go/firestore/apiv1/firestorepb"
	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/firestorex/firestorex/indexes"
	"github.com/firestorex/firestorex/internal/memstore"
	"github.com/firestorex/firestorex/internal/memstore/load"
)

// offer sends writes at an even rate and returns how many a second were taken in
// the second half of the time, when any burst is spent.
func (b *backend) offer(rate int, d time.Duration, write func(i int) *pb.Write) float64 {
	n, taken := rate*int(d/time.Second), 0
	for i := range n {
		b.advance(time.Second / time.Duration(rate))
		if _, err := b.store.Commit(b.ctx, &pb.CommitRequest{Database: b.database, Writes: []*pb.Write{write(i)}}); err == nil && i >= n/2 {
			taken++
		}
	}
	return float64(taken) / (d / 2).Seconds()
}

func near(t *testing.T, got, want float64) {
	t.Helper()
	if got < 0.95*want || got > 1.05*want {
		t.Errorf("got %v, want about %v", got, want)
	}
}

func TestLoadModelIsOffByDefault(t *testing.T) {
	t.Parallel()
	b := start(t, memstore.Options{})
	near(t, b.offer(2000, 2*time.Second, func(i int) *pb.Write { return b.set("c/a", "n", i) }), 2000)
	equal(t, b.store.LoadStats(), load.Stats{})
}

func TestHotDocument(t *testing.T) {
	t.Parallel()
	b := start(t, memstore.Options{Load: &load.Limits{}})
	near(t, b.offer(10, time.Minute, func(i int) *pb.Write { return b.set("c/hot", "n", i) }), 1)
	near(t, float64(b.store.LoadStats().HotDocument), 535)
	b.fails(errOf(b.commit(nil, b.set("c/cool"), b.set("c/hot"))), codes.Aborted, "contention")
	b.fails(errOf(b.get("c/cool", nil)), codes.NotFound, "")
	near(t, b.offer(100, 20*time.Second, func(i int) *pb.Write { return b.set(fmt.Sprint("shards/", i%10), "n", i) }), 10)
}

func TestColdCollectionWarmsOnlyWithTraffic(t *testing.T) {
	t.Parallel()
	b := start(t, memstore.Options{Load: &load.Limits{ColdWrites: 4, DocumentWrites: -1}})
	write := func(int) *pb.Write { return b.set("c/a") }
	near(t, b.offer(1, 10*time.Minute, write), 1)
	for _, want := range []float64{4, 6, 9} {
		near(t, b.offer(10, 5*time.Minute, write), want)
	}
	near(t, b.offer(10, time.Minute, func(int) *pb.Write { return b.set("d/a") }), 4)

	b = start(t, memstore.Options{Load: &load.Limits{}})
	b.write(repeat(600, func(i int) *pb.Write { return b.set(fmt.Sprint("c/", i)) })...)
	b.fails(errOf(b.commit(nil, b.set("c/a"))), codes.ResourceExhausted, "cold")
	equal(t, b.store.LoadStats(), load.Stats{ColdCollection: 1})
}

func TestSequentialIndex(t *testing.T) {
	t.Parallel()
	exempt := []indexes.FieldOverride{{CollectionGroup: "c", FieldPath: "m"}}
	composite := func(first, second string) indexes.Spec {
		return indexes.Spec{FieldOverrides: exempt, Indexes: []indexes.Index{{
			CollectionGroup: "c", QueryScope: indexes.Collection,
			Fields: []indexes.Field{{FieldPath: first, Order: indexes.Ascending}, {FieldPath: second, Order: indexes.Descending}},
		}}}
	}
	bothWays := composite("shard", "m.at")
	bothWays.Indexes = append(bothWays.Indexes, composite("shard", "m.at").Indexes...)
	bothWays.Indexes[1].Fields[1].Order = indexes.Ascending
	rising := func(i int, _ *rand.Rand) int { return i }
	for name, tc := range map[string]struct {
		spec    indexes.Spec
		at      func(i int, r *rand.Rand) int
		parents int
		want    float64
	}{
		"rising":             {at: rising, want: 50},
		"falling":            {at: func(i int, _ *rand.Rand) int { return -i }, want: 50},
		"roughly rising":     {at: func(i int, r *rand.Rand) int { return i + r.IntN(50) }, want: 50},
		"scattered":          {at: func(_ int, r *rand.Rand) int { return r.Int() }, want: 200},
		"constant":           {at: func(int, *rand.Rand) int { return 1 }, want: 200},
		"two collections":    {at: rising, parents: 2, want: 100},
		"exempt":             {at: rising, spec: indexes.Spec{FieldOverrides: exempt}, want: 200},
		"behind the shard":   {at: rising, spec: composite("shard", "m.at"), want: 150},
		"in both directions": {at: rising, spec: bothWays, want: 150},
		"ahead of it again":  {at: rising, spec: composite("m.at", "shard"), want: 50},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			b := start(t, memstore.Options{Load: &load.Limits{SequentialWrites: 50, ColdWrites: -1}, Indexes: tc.spec})
			r := rand.New(rand.NewPCG(1, 0))
			near(t, b.offer(200, 16*time.Second, func(i int) *pb.Write {
				return b.set(fmt.Sprintf("p/%d/c/%d", i%max(tc.parents, 1), i), "shard", i%3, "m", object("at", tc.at(i, r)))
			}), tc.want)
			equal(t, b.store.LoadStats().SequentialIndex > 0, tc.want < 200)
		})
	}
}

func TestSequentialIndexDefault(t *testing.T) {
	t.Parallel()
	b := start(t, memstore.Options{Load: &load.Limits{ColdWrites: -1}})
	near(t, b.offer(1000, 4*time.Second, func(i int) *pb.Write { return b.set(fmt.Sprint("c/", i), "at", i) }), 500)
}

func TestScansStepOverDeletedEntries(t *testing.T) {
	t.Parallel()
	b := start(t, memstore.Options{Load: &load.Limits{}})
	b.write(repeat(100, func(i int) *pb.Write { return b.set(fmt.Sprint("c/", i), "n", i) })...)
	b.write(repeat(40, func(i int) *pb.Write { return b.delete(fmt.Sprint("c/", i)) })...)
	b.write(b.set("c/40", "n", 40, "other", 1), b.delete("c/90"))
	q := from("c", "n")
	q.Limit = wrapperspb.Int32(2)
	cost := func() int64 {
		before := b.store.LoadStats().SteppedOver
		equal(t, b.paths(b.query(q, nil)), "c/40 c/41")
		return b.store.LoadStats().SteppedOver - before
	}
	equal(t, cost(), 40)
	q.StartAt = &pb.Cursor{Values: []*pb.Value{value(35)}, Before: true}
	equal(t, cost(), 5)
	b.advance(2 * time.Hour)
	equal(t, cost(), 0)
}

func TestExemptFieldHasNoIndexEntries(t *testing.T) {
	t.Parallel()
	b := start(t, memstore.Options{Indexes: indexes.Spec{FieldOverrides: []indexes.FieldOverride{
		{CollectionGroup: "c", FieldPath: "*"},
		{CollectionGroup: "c", FieldPath: "tags", Indexes: []indexes.FieldIndex{{ArrayConfig: indexes.Contains}}},
	}}})
	b.write(b.set("c/a", "samples", integers(30_000)))
	b.fails(errOf(b.commit(nil, b.set("c/a", "tags", integers(30_000)))), codes.InvalidArgument, "index entries")
}
