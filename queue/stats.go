package queue

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"time"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"
)

// Stats says what one call of [Queue.Drain] or [Queue.Run] did.
type Stats struct {
	// Handled counts the items that were handled and deleted.
	Handled int
	// Retried counts the failures after which an item was put off for another attempt.
	Retried int
	// Snoozed counts the times that a handler returned [Snooze].
	Snoozed int
	// Dead counts the items that became dead letters.
	Dead int
	// Rewritten counts the times that an item changed after it was read, and so
	// was kept to be handled again.
	Rewritten int
	// Vanished counts the items that something else deleted after they were read.
	// Their attached writes were dropped.
	Vanished int
	// Unordered counts the documents that lacked the order field when last looked for.
	Unordered int
	// Orphaned counts the items that were gone but still had subcollections when
	// last looked for. It stops at 25 a shard.
	Orphaned int
	// Sweeps counts the searches behind the checkpoint.
	Sweeps int
	// LeasesLost counts the times that another consumer took a shard over
	// without being given it. The items that had been read are handled again.
	LeasesLost int
}

// counters hold a consumer's Stats, which all of its shards add to.
type counters struct {
	onOutcome func(name string) // for the metrics

	mu        sync.Mutex
	stats     Stats
	leftovers map[int]leftovers // the latest of each shard
}

func (t *counters) add(count func(*Stats)) {
	t.mu.Lock()
	defer t.mu.Unlock()
	count(&t.stats)
}

func (t *counters) snapshot() (stats Stats) {
	t.add(func(s *Stats) { stats = *s })
	return stats
}

// count adds a result that has its verdict.
func (t *counters) count(r *result) {
	var field *int
	var name string
	switch s := &t.stats; {
	case r.verdict == skipped || r.outcome == obsolete || r.outcome == putBack:
		return
	case r.verdict == vanished:
		field, name = &s.Vanished, "vanished"
	case r.verdict == rewritten:
		field, name = &s.Rewritten, "rewritten"
	case r.outcome == handled:
		field, name = &s.Handled, "handled"
	case r.outcome == snoozed:
		field, name = &s.Snoozed, "snoozed"
	case r.outcome == dead:
		field, name = &s.Dead, "dead"
	default:
		field, name = &s.Retried, "retried"
	}
	t.add(func(*Stats) { *field++ })
	t.onOutcome(name)
}

// setLeftovers replaces what was last found in a shard, and returns what it replaces.
func (t *counters) setLeftovers(s shard, a leftovers) (before leftovers) {
	t.add(func(stats *Stats) {
		before, t.leftovers[s.number] = t.leftovers[s.number], a
		stats.Unordered += a.unordered - before.unordered
		stats.Orphaned += a.orphaned - before.orphaned
	})
	return before
}

const (
	meterName = "github.com/firestorex/firestorex/queue"
	// Gauges cost a [Queue.Status], so they are read anew only this often: while the
	// consumer has work, and while it has had none.
	busyGaugeAge = 30 * time.Second
	idleGaugeAge = time.Hour
)

// startMetrics has the consumer's outcomes counted, and the queue's depth and age
// observed, until stop is called.
func (c *consumer) startMetrics() (stop func(), err error) {
	meter := cmp.Or(c.q.opts.MeterProvider, otel.GetMeterProvider()).Meter(meterName)
	outcomes, outcomesErr := meter.Int64Counter("firestorex.queue.outcomes",
		metric.WithUnit("{attempt}"), metric.WithDescription("Attempts that have ended, by their outcome."))
	depth, depthErr := meter.Int64ObservableGauge("firestorex.queue.depth",
		metric.WithUnit("{job}"), metric.WithDescription("Jobs that are ready, scheduled or dead."))
	age, ageErr := meter.Float64ObservableGauge("firestorex.queue.oldest_age",
		metric.WithUnit("s"), metric.WithDescription("How long the job at the front has been ready."))
	if err := errors.Join(outcomesErr, depthErr, ageErr); err != nil {
		return nil, err
	}

	queue := attribute.String("db.collection.name", c.q.id())
	byOutcome := map[string][]metric.AddOption{}
	for _, name := range []string{"handled", "retried", "snoozed", "dead", "rewritten", "vanished"} {
		byOutcome[name] = []metric.AddOption{metric.WithAttributes(queue, attribute.String("outcome", name))}
	}
	c.counters.onOutcome = func(name string) { outcomes.Add(context.Background(), 1, byOutcome[name]...) }

	cache := &statusCache{c: c}
	registration, err := meter.RegisterCallback(func(ctx context.Context, o metric.Observer) error {
		status, err := cache.get(ctx)
		if err != nil {
			return err
		}
		for state, n := range map[string]int64{"ready": status.Ready, "scheduled": status.Scheduled, "dead": status.Dead} {
			o.ObserveInt64(depth, n, metric.WithAttributes(queue, attribute.String("state", state)))
		}
		o.ObserveFloat64(age, status.OldestAge.Seconds(), metric.WithAttributes(queue))
		return nil
	}, depth, age)
	if err != nil {
		return nil, err
	}
	return func() { _ = registration.Unregister() }, nil
}

// A statusCache keeps the reads for gauges in proportion to the consumer's work.
type statusCache struct {
	c *consumer

	mu     sync.Mutex
	status Status
	read   time.Time
	during overview // of the consumer, when status was read
}

func (s *statusCache) get(ctx context.Context) (Status, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	now, maxAge := s.c.overview(), idleGaugeAge
	if s.during.awake > 0 || now.wakings != s.during.wakings {
		maxAge = busyGaugeAge
	}
	if time.Since(s.read) >= maxAge {
		status, err := s.c.q.Status(ctx)
		if err != nil {
			return Status{}, err
		}
		s.status, s.read, s.during = status, time.Now(), now
	}
	return s.status, nil
}
