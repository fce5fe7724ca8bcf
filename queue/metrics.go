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
	c.tally.onOutcome = func(name string) { outcomes.Add(context.Background(), 1, byOutcome[name]...) }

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
