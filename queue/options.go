package queue

import (
	"cmp"
	"math/rand/v2"
	"time"

	"go.opentelemetry.io/otel/metric"

	"github.com/firestorex/firestorex/internal/companion"
	"github.com/firestorex/firestorex/internal/errs"
)

// MaxShards is 256, the most collections that a queue can be spread over.
const MaxShards = companion.MaxShards

// Options tune a [Queue]. The zero value of each field is a safe default.
type Options struct {
	// OrderBy is the field that orders the items, "created" by default. Dots
	// reach into maps, and backticks quote a name with other punctuation. Its
	// values can be of any type and can tie.
	OrderBy string
	// Shards is the number of collections that new items are spread over, from
	// 1, the default, to [MaxShards]. Allow one for every 500 items a second.
	// It can change at any time: consumers find every shard that holds items,
	// and leave a shard beyond this number once it is empty.
	Shards int

	// Workers is the most handlers that one call of Drain or Run runs at once.
	// The default is 64.
	Workers int
	// FetchAhead is the most items of one shard that a consumer holds between
	// reading and deleting them, and so the most that its death can repeat. The
	// default is 2,000, or twice Workers if that is more. A consumer also stops
	// reading a shard once it holds 16 MiB of its items.
	FetchAhead int

	// Timeout is how long a handler may run before its context is cancelled. The
	// default is 15 minutes. A handler that has still not returned a second later
	// is abandoned: the attempt has failed, and another item takes its place.
	Timeout time.Duration
	// MaxAttempts is the number of failures that make an item a dead letter. The
	// default is 50 in Run, where the default waits add up to about six hours, and
	// 6 in Drain, where they add up to about six seconds. Under the default, an
	// item also becomes a dead letter once it has ended its process on three
	// attempts in a row.
	MaxAttempts int
	// Backoff returns the wait after an item's nth failure, counting from 1. By
	// default that is about 200 ms, doubling up to 10 minutes. It is called
	// concurrently.
	Backoff func(failures int) time.Duration

	// Lease is how long a silent consumer keeps its shards. A live one renews
	// them three times as often, however slow its handlers are. The default is
	// 15 seconds, and the least is 100 ms.
	Lease time.Duration
	// Grace is how long running handlers have to finish once Drain or Run is
	// cancelled, before their own context is. The default is 5 seconds.
	Grace time.Duration

	// MaxPoll is the longest wait between two polls of a shard. An idle shard is
	// watched by a listener, and is polled only in case that has gone silent. Each
	// such poll is billed as two reads. The default is 5 minutes.
	MaxPoll time.Duration
	// Lag is how late an item of a busy shard can commit, relative to those
	// ordered after it, and still be found promptly. The default is 2 seconds.
	Lag time.Duration
	// Sweep is the least time between two searches of a whole busy shard for items
	// that were later than Lag. The default is 30 seconds. A sweep steps over
	// deleted items, so a very busy shard stretches this, up to 15 minutes.
	Sweep time.Duration

	// OnError is told of each trouble that a consumer carries on through: a
	// handler's failure, as an [*ItemError], a lost lease, [ErrOrphaned] and, in
	// Run, an outage or [ErrUnordered]. It is called concurrently and must be quick.
	OnError func(error)
	// MeterProvider receives the metrics of Drain and Run. Nil means the global
	// one, which by default records nothing and costs nothing.
	MeterProvider metric.MeterProvider
}

const (
	minLease = 100 * time.Millisecond

	defaultRunAttempts   = 50
	defaultDrainAttempts = 6
	defaultCrashes       = 3
)

// resolve checks the options and returns them with the defaults filled in.
// MaxAttempts stays zero, because its default depends on the kind of consumer.
func (o *Options) resolve() (Options, error) {
	r := *cmp.Or(o, &Options{})
	if err := cmp.Or(
		fill("Shards", &r.Shards, 1),
		fill("Workers", &r.Workers, 64),
		fill("FetchAhead", &r.FetchAhead, max(2000, 2*r.Workers)),
		fill("Timeout", &r.Timeout, 15*time.Minute),
		fill("MaxAttempts", &r.MaxAttempts, 0),
		fill("Lease", &r.Lease, 15*time.Second),
		fill("Grace", &r.Grace, 5*time.Second),
		fill("MaxPoll", &r.MaxPoll, 5*time.Minute),
		fill("Lag", &r.Lag, 2*time.Second),
		fill("Sweep", &r.Sweep, 30*time.Second),
	); err != nil {
		return r, err
	}
	if r.Shards > MaxShards {
		return r, errs.Invalid("queue: Options.Shards is %d, and must be at most %d", r.Shards, MaxShards)
	}
	if r.Lease < minLease {
		return r, errs.Invalid("queue: Options.Lease is %v, and must be at least %v", r.Lease, minLease)
	}
	r.OrderBy = cmp.Or(r.OrderBy, "created")
	if r.Backoff == nil {
		r.Backoff = defaultBackoff
	}
	return r, nil
}

func fill[T int | time.Duration](name string, field *T, fallback T) error {
	if *field < 0 {
		return errs.Invalid("queue: Options.%s is %v, and must be zero or more", name, *field)
	}
	*field = cmp.Or(*field, fallback)
	return nil
}

// defaultBackoff depends on the count alone, since that is all that one
// consumer hands on to the next.
func defaultBackoff(failures int) time.Duration {
	const longest = 10 * time.Minute
	wait := min(200*time.Millisecond<<min(failures-1, 20), longest)
	return min(wait*3/4+rand.N(wait/2), longest)
}
