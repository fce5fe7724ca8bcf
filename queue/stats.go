package queue

import "sync"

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

// A tally is the Stats that a consumer's shards share.
type tally struct {
	onOutcome func(name string) // for the metrics

	mu     sync.Mutex
	stats  Stats
	audits map[int]audit // the latest of each shard
}

func (t *tally) add(count func(*Stats)) {
	t.mu.Lock()
	defer t.mu.Unlock()
	count(&t.stats)
}

func (t *tally) snapshot() (stats Stats) {
	t.add(func(s *Stats) { stats = *s })
	return stats
}

// count adds a result that has its verdict.
func (t *tally) count(r *result) {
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

// setAudit replaces the latest audit of a shard, and returns the one before.
func (t *tally) setAudit(s shard, a audit) (before audit) {
	t.add(func(stats *Stats) {
		before, t.audits[s.number] = t.audits[s.number], a
		stats.Unordered += a.unordered - before.unordered
		stats.Orphaned += a.orphaned - before.orphaned
	})
	return before
}
