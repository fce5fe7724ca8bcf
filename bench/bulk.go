package main

import (
	"context"
	"errors"
	"fmt"
	"math"
	"net"
	"runtime"
	"time"

	"cloud.google.com/go/firestore"
	pb "cloud.google.com/go/firestore/apiv1/firestorepb"
	"google.golang.org/genproto/googleapis/rpc/status"
	"google.golang.org/grpc"

	"github.com/firestorex/firestorex"
	"github.com/firestorex/firestorex/bench/harness"
	"github.com/firestorex/firestorex/bulk"
	"github.com/firestorex/firestorex/firestoretest"
	"github.com/firestorex/firestorex/internal/local"
	"github.com/firestorex/firestorex/migrate"
	"github.com/firestorex/firestorex/ramp"
)

func init() {
	harness.Register(harness.Table{Name: "backfill", Title: "Backfill", Run: backfillWork,
		Note: "Documents of 100 bytes, each of which the backfill changes. The ramp starts at a million a second. " +
			"bulk.Writer only writes the same documents, while the backfill also lists and reads them. " +
			"The heap is what is live in the client's process, against a server in another process."})
	harness.Register(harness.Table{Name: "bulk", Title: "Bulk writes and migration", Run: bulkWork,
		Note: "Documents of 100 bytes with scattered IDs, written from one goroutine. \"Opened\" is a ramp that starts at " +
			"a million a second. The load model has only its limit for a cold collection turned on. " +
			"The heap is what is live in the process, against a server that keeps nothing. " +
			"The migration has default options, under which the reads take 8 s to move."})
}

var openedRamp = firestorex.Config{Ramp: ramp.Options{Start: 1e6}}

const viaBulkWriter = "official BulkWriter"

func bulkWork(b *harness.B) {
	coldWriter(b)
	openedWriter(b)
	writerHeap(b)
	migration(b)
}

// writeItems writes n items with a bulk.Writer, and calls each after every one.
func writeItems(ctx context.Context, c *firestorex.Client, collection string, n int, each func(w *bulk.Writer, written int)) error {
	w, err := bulk.NewWriter(ctx, c, nil)
	if err != nil {
		return err
	}
	for i := 0; i < n && err == nil; i++ {
		if err = w.Set(itemRef(c.Client, collection, i), harness.NewItem(i, small)); each != nil {
			each(w, i+1)
		}
	}
	return errors.Join(err, w.Close())
}

// writeItemsOfficially writes n items with the SDK's BulkWriter, and counts those that fail.
func writeItemsOfficially(ctx context.Context, c *firestore.Client, collection string, n int) (failed int, err error) {
	w := c.BulkWriter(ctx)
	jobs := make([]*firestore.BulkWriterJob, n)
	for i := range jobs {
		if jobs[i], err = w.Set(itemRef(c, collection, i), harness.NewItem(i, small)); err != nil {
			return 0, err
		}
	}
	w.End()
	for _, job := range jobs {
		if _, err := job.Results(); err != nil {
			failed++
		}
	}
	return failed, nil
}

func coldWriter(b *harness.B) {
	n := b.Size(3000, 1000)
	env := b.Embedded(link, &firestoretest.Options{Load: &firestoretest.Load{SequentialWrites: -1}})
	start := time.Now()
	b.Check(writeItems(b.Ctx, env.Client, "ours", n, nil))
	rate := float64(n) / time.Since(start).Seconds()
	b.Figure(fmt.Sprintf("Cold writer, %s writes", harness.Number(float64(n))), harness.Number(rate)+"/s", "", "",
		"500/s within 10%", math.Abs(rate-500) <= 50)

	ours := env.Server.LoadStats().ColdCollection
	ctx, cancel := context.WithTimeout(b.Ctx, 15*time.Second) // it can leave a write unsent for good
	defer cancel()
	failed, err := writeItemsOfficially(ctx, env.Official, "theirs", n)
	b.Check(err)
	theirs := env.Server.LoadStats().ColdCollection - ours
	b.Figure("Push-backs of those writes on the load model", harness.Number(float64(ours)), viaBulkWriter,
		fmt.Sprintf("%s, and %s writes failed", harness.Number(float64(theirs)), harness.Number(float64(failed))),
		"none", ours == 0 && theirs > 0)
}

func openedWriter(b *harness.B) {
	n := b.Size(20_000, 2000)
	env := b.Emulator(link)
	client := env.NewClient(openedRamp)
	b.Check(writeItems(b.Ctx, client, "warm", n/4, nil)) // the emulator is slow until it has run this code
	b.Compare(harness.Row{Name: harness.Number(float64(n)) + " writes, opened", Env: env,
		Cold: true, Rounds: 1, Ops: 1, Metric: harness.Total, Target: harness.AtLeast(3)},
		harness.Ours(func(ctx context.Context, _ int) error { return writeItems(ctx, client, "ours", n, nil) }),
		harness.Rival(viaBulkWriter, func(ctx context.Context, _ int) error {
			failed, err := writeItemsOfficially(ctx, env.Official, "theirs", n)
			return wantCount(n-failed, n, err)
		}))
}

// A sink accepts batches and keeps nothing, so that the heap is the client's.
type sink struct {
	pb.UnimplementedFirestoreServer
}

func (sink) BatchWrite(_ context.Context, req *pb.BatchWriteRequest) (*pb.BatchWriteResponse, error) {
	res := &pb.BatchWriteResponse{}
	for range req.Writes {
		res.Status, res.WriteResults = append(res.Status, &status.Status{}), append(res.WriteResults, &pb.WriteResult{})
	}
	return res, nil
}

func sinkClient(b *harness.B) *firestorex.Client {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	b.Check(err)
	srv := grpc.NewServer()
	pb.RegisterFirestoreServer(srv, &sink{})
	go func() { _ = srv.Serve(listener) }()
	b.Cleanup(srv.Stop)
	client, err := firestorex.NewClientWithConfig(b.Ctx, "sink", openedRamp, &local.Option{Addr: listener.Addr().String()})
	b.Check(err)
	b.Cleanup(func() { client.Close() })
	return client
}

func writerHeap(b *harness.B) {
	n := b.Size(1_000_000, 100_000)
	client := sinkClient(b)
	base := liveHeap()
	var busiest float64
	flushed := map[int]float64{}
	b.Check(writeItems(b.Ctx, client, "items", n, func(w *bulk.Writer, written int) {
		if written%(n/50) == 0 {
			busiest = max(busiest, liveHeap())
		}
		if written == n/10 || written == n {
			b.Check(w.Flush())
			flushed[written] = liveHeap()
		}
	}))
	b.Figure(fmt.Sprintf("Heap after %s writes and a Flush", harness.Number(float64(n))), harness.Bytes(flushed[n]),
		"after "+harness.Number(float64(n/10)), harness.Bytes(flushed[n/10]), "grows under 1 MB", flushed[n]-flushed[n/10] < 1e6)
	b.Figure("Most heap added during those writes", harness.Bytes(busiest-base), "", "", "", true)
}

func liveHeap() float64 {
	runtime.GC()
	runtime.GC() // empties the buffer pools
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return float64(stats.HeapAlloc)
}

func migration(b *harness.B) {
	n := b.Size(2000, 200)
	env := b.Emulator(link)
	env.Seed("old", n, small)
	client := env.NewClient(openedRamp)
	opts := &migrate.Options{}
	if b.Quick {
		opts.Refresh = 50 * time.Millisecond
	}
	m, err := migrate.New(client, client.Collection("old"), client.Collection("new"), opts)
	b.Check(err)
	start := time.Now()
	b.Check(m.Run(b.Ctx))
	took := time.Since(start)
	copied, err := client.Collection("new").Select().Documents(b.Ctx).GetAll()
	b.Check(wantCount(len(copied), n, err))
	b.Figure(fmt.Sprintf("Migration of %s documents, opened, on the emulator", harness.Number(float64(n))),
		harness.Seconds(took.Seconds()), "", "", "under 1 min", took < time.Minute)
}

func backfillWork(b *harness.B) {
	n := b.Size(20_000, 2000)
	env := b.Emulator(link)
	client := env.NewClient(openedRamp)
	runs := 0
	backfill := func(ctx context.Context, collection string, want int, opts *migrate.BackfillOptions) error {
		repo, err := firestorex.NewRepo[harness.Item](client, collection)
		if err != nil {
			return err
		}
		runs++
		stats, err := migrate.Backfill(ctx, repo, fmt.Sprint("run", runs), func(item *harness.Item) error {
			item.N++
			return nil
		}, opts)
		return wantCount(stats.Changed, want, err)
	}
	// peakHeap returns the most that the live heap grows during a backfill.
	peakHeap := func(collection string, size int) float64 {
		b.Check(writeItems(b.Ctx, client, collection, size, nil))
		base, peak, next := liveHeap(), 0.0, 0
		b.Check(backfill(b.Ctx, collection, size, &migrate.BackfillOptions{Progress: func(s migrate.BackfillStats) {
			if s.Changed >= next {
				peak, next = max(peak, liveHeap()), next+size/10
			}
		}}))
		return peak - base
	}

	// A first backfill warms the emulator, which is slow until it has run this code.
	b.Check(writeItems(b.Ctx, client, "items", n, nil))
	b.Check(backfill(b.Ctx, "items", n, nil))
	b.Compare(harness.Row{Name: "Backfill of " + count(n) + " documents", Env: env,
		Cold: true, Rounds: 1, Ops: 1, Metric: harness.Total, Target: atMost(3)},
		harness.Ours(func(ctx context.Context, _ int) error { return backfill(ctx, "items", n, nil) }),
		harness.Rival("bulk.Writer", func(ctx context.Context, _ int) error { return writeItems(ctx, client, "written", n, nil) }))

	client = b.Remote().NewClient(openedRamp)
	usual, tenfold := peakHeap("usual", n), peakHeap("tenfold", 10*n)
	b.Figure("Most heap added by a backfill of "+count(10*n), harness.Bytes(tenfold), "for "+count(n), harness.Bytes(usual),
		"under 1.5x as much", b.Quick || tenfold < 1.5*usual)
}
