package queue_test

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/firestorex/firestorex"
	"github.com/firestorex/firestorex/firestoretest"
	"github.com/firestorex/firestorex/queue"
)

func TestStatusFromStoredStateAlone(t *testing.T) {
	simulateOrEmulate(t, func(f *fixture) {
		stored := func() *queue.Queue { return must(queue.OpenStored(f.ctx, f.client, f.jobs)) }
		if s := f.status(stored()); s.Exists {
			f.Errorf("a queue that was never used has the status %+v", s)
		}
		q := f.open(&queue.Options{OrderBy: "rank", Workers: 1, Lease: time.Hour})
		f.put("dead", fields{"rank": 0})
		f.wantCounts(stored(), 1, 0, 0) // no consumer has stored the order field yet
		f.drain(q, reject)

		f.put("long", fields{"rank": 1})
		f.put("stray", fields{"created": 1})
		must(q.Enqueue(f.ctx, fields{}, queue.At(time.Now().Add(time.Hour))))
		h, started, release := f.blockOn("long", succeed)
		defer release()
		f.srv.Advance(2 * time.Minute)
		run := f.start(q.Run, h)
		receive(f, started)
		must(f.client.Doc("jobs_queue/7/jobs/a").Set(f.ctx, fields{"rank": 1}))

		var meter *firestorex.Meter
		f.ctx, meter = firestorex.WithMeter(f.ctx)
		s := f.status(stored())
		if s.Ready != 2 || s.Scheduled != 1 || s.Dead != 1 || s.Unordered != 1 || s.Paused || !s.Exists || s.OldestAge < time.Minute || s.OldestAge > time.Hour {
			f.Errorf("the status is %+v", s)
		}
		if len(s.Shards) != 2 || s.Shards[0].Holder == "" || !s.Shards[0].LeaseExpires.After(f.srv.Now()) || s.Shards[1].Number != 7 || s.Shards[1].Ready != 1 {
			f.Errorf("the shards are %+v", s.Shards)
		}
		if cost := meter.Cost(); cost.Reads == 0 || cost.Reads > 16 || cost.Writes+cost.Deletes > 0 {
			f.Errorf("looking cost %+v", cost)
		}
		release()
		run.stop()
	})
}

func TestLookingAtAQueueOfTheFirstRelease(t *testing.T) {
	simulateOrEmulate(t, func(f *fixture) {
		f.loadGolden(1)
		var q *queue.Queue
		used := f.srv.Measure(func() {
			q = must(queue.OpenStored(f.ctx, f.client, f.jobs))
			f.wantCounts(q, 3, 1, 2)
			if letter := must(q.DeadLetter(f.ctx, "1PackedLetter0000000")); letter.Item.Ref.ID != "packed" || letter.Attempts != 6 {
				f.Errorf("the letter is %+v", letter)
			}
			if _, err := q.DeadLetter(f.ctx, "none"); !errors.Is(err, firestorex.ErrNotFound) {
				f.Errorf("for a letter that does not exist, the error is %v", err)
			}
		})
		if used.Writes+used.Deletes > 0 {
			f.Errorf("looking used %+v", used)
		}
		must(f.client.Doc("jobs_queue/0").Set(f.ctx, fields{"version": 1, "owner": "old", "leaseMillis": 3600_000}))
		if err := q.Pause(f.ctx); status.Code(err) != codes.FailedPrecondition || !f.status(q).Paused {
			f.Errorf("beside a consumer that knows no pause, the error is %v", err)
		}
		f.srv.Advance(2 * time.Hour)
		f.check(errors.Join(q.Pause(f.ctx), q.Requeue(f.ctx, "1PackedLetter0000000"), q.Resume(f.ctx), q.Resume(f.ctx)))
		f.wantStats(f.drain(f.open(nil), succeed), queue.Stats{Handled: 5})
	})
}

func TestPauseAndResume(t *testing.T) {
	t.Parallel()
	for _, shard := range []string{"idle", "busy"} {
		t.Run(shard, func(t *testing.T) {
			simulate(t, func(f *fixture) {
				q := f.open(nil)
				pass, items := relayItems()
				h, started, release := f.blockOn("long", pass)
				defer release()
				f.start(f.open(nil).Run, h)
				if shard == "busy" {
					f.put("long", fields{"created": 0})
					receive(f, started)
				}
				f.check(q.Pause(f.ctx))
				must(q.Enqueue(f.ctx, fields{}))
				if _, err := q.Drain(f.ctx, succeed); !errors.Is(err, queue.ErrPaused) {
					f.Errorf("Drain returned %v", err)
				}
				select {
				case <-items:
					f.Fatal("an item started during the pause")
				case <-time.After(10 * time.Second):
				}
				f.check(q.Resume(f.ctx))
				receive(f, items)
			})
		})
	}
}

func TestAPauseStopsABacklogWithinAboutASecond(t *testing.T) {
	simulate(t, func(f *fixture) {
		f.seed(100)
		var seen journal
		f.srv.Inject(firestoretest.Delay(50 * time.Millisecond))
		q := f.open(&queue.Options{FetchAhead: 2})
		drain := f.start(q.Drain, seen.handle)
		f.await("it has begun", func() bool { return len(seen.inOrder()) > 0 })
		f.check(q.Pause(f.ctx))
		paused := time.Now()
		if <-drain.done; !errors.Is(drain.err, queue.ErrPaused) || time.Since(paused) > 2*time.Second {
			f.Errorf("Drain went on for %v, and returned %v", time.Since(paused), drain.err)
		}
	})
}

func TestMetrics(t *testing.T) {
	simulateOrEmulate(t, func(f *fixture) {
		f.seed(4)
		f.srv.Advance(time.Minute)
		reader := sdkmetric.NewManualReader()
		q := f.open(&queue.Options{MeterProvider: sdkmetric.NewMeterProvider(sdkmetric.WithReader(reader))})
		h, _, release := f.blockOn(jobID(0), func(_ context.Context, item *queue.Item) error {
			return map[string]error{jobID(1): queue.Reject(errBroken), jobID(2): queue.Snooze(time.Hour)}[item.Ref.ID]
		})
		defer release()
		f.start(q.Run, h)
		f.await("three have ended", func() bool { s := f.status(q); return s.Ready == 1 && s.Dead == 1 && s.Scheduled == 1 })

		want := map[string]int64{
			"firestorex.queue.depth ready": 1, "firestorex.queue.depth scheduled": 1, "firestorex.queue.depth dead": 1,
			"firestorex.queue.outcomes handled": 1, "firestorex.queue.outcomes snoozed": 1, "firestorex.queue.outcomes dead": 1,
			"firestorex.queue.oldest_age is over a minute: true": 1,
		}
		got := map[string]int64{}
		f.await("all are counted", func() bool {
			var data metricdata.ResourceMetrics
			f.check(reader.Collect(f.ctx, &data))
			for _, m := range data.ScopeMetrics[0].Metrics {
				var points []metricdata.DataPoint[int64]
				switch data := m.Data.(type) {
				case metricdata.Sum[int64]:
					points = data.DataPoints
				case metricdata.Gauge[int64]:
					points = data.DataPoints
				case metricdata.Gauge[float64]:
					got[fmt.Sprint(m.Name, " is over a minute: ", data.DataPoints[0].Value >= 60)] = 1
				}
				for _, p := range points {
					kind, _ := p.Attributes.Get(1)
					got[m.Name+" "+kind.Value.AsString()] = p.Value
				}
			}
			return len(got) >= len(want)
		})
		if diff := cmp.Diff(want, got); diff != "" {
			f.Errorf("metrics (-want +got):\n%s", diff)
		}
	})
}
