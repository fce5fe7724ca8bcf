package soak_test

import (
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"sync"
	"testing"
)

// An entry is one line of a client's journal. A write is journalled before it is
// made and again with its outcome, so a kill leaves it visibly in doubt.
type entry struct {
	Job     string         `json:",omitempty"`
	Outcome outcome        `json:",omitempty"`
	Write   *write         `json:",omitempty"`
	Sample  *sample        `json:",omitempty"`
	Repeat  *repeatedWrite `json:",omitempty"`
	// Crash is the number of the queue job that is about to end the process.
	Crash int `json:",omitempty"`
}

type outcome string

const (
	begun   outcome = "begun"
	done    outcome = "done"
	failed  outcome = "failed" // without effect
	unknown outcome = "unknown"
)

// A write adds Amount to a tally, or sets a migrated document to Amount.
type write struct {
	Tally  *tally `json:",omitempty"`
	Row    *row   `json:",omitempty"`
	Amount int64
}

// A tally is a document, or a counter, that all clients add to for a while.
type tally struct {
	Collection string
	ID         int
}

func (t tally) path() string { return fmt.Sprintf("%s/%d", t.Collection, t.ID) }

// A row is a document of one migration.
type row struct {
	Generation int
	ID         string
}

// deleted is the Amount of a row that does not exist.
const deleted = 0

// An expectation is what the journals allow a tally or a row to be.
type expectation struct {
	sure   int64
	doubts []int64
}

// A ledger joins the journals of all clients into a model of the database.
type ledger struct {
	t *testing.T

	mu      sync.Mutex
	tallies map[tally]*expectation
	rows    map[row]*expectation
	jobs    map[string]map[outcome]int
	crashes map[int]int // how many processes each queue job has ended
	repeats []repeatedWrite
	samples []sample // of the client that is never killed

	figures strings.Builder // the rows of the table in docs/reliability.md
}

func newLedger(t *testing.T) *ledger {
	return &ledger{t: t, tallies: map[tally]*expectation{}, rows: map[row]*expectation{}, jobs: map[string]map[outcome]int{}, crashes: map[int]int{}}
}

// rowsInDoubt returns the writes to a migration's rows that have no known outcome.
func (l *ledger) rowsInDoubt(generation int) (writes []write) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for r, x := range l.rows {
		for _, amount := range x.doubts {
			if r.Generation == generation {
				writes = append(writes, write{Row: &r, Amount: amount})
			}
		}
	}
	return writes
}

// follow records a client's journal until it ends.
func (l *ledger) follow(journal io.Reader) {
	for decoder := json.NewDecoder(journal); ; {
		var e entry
		if decoder.Decode(&e) != nil {
			return
		}
		l.record(e)
	}
}

func (l *ledger) record(e entry) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if e.Repeat != nil {
		l.repeats = append(l.repeats, *e.Repeat)
	}
	if e.Crash != 0 {
		l.crashes[e.Crash]++
	}
	if e.Sample != nil {
		l.samples = append(l.samples, *e.Sample)
	}
	if w := e.Write; w != nil {
		l.apply(w, e.Outcome)
	} else if e.Job != "" {
		if l.jobs[e.Job] == nil {
			l.jobs[e.Job] = map[outcome]int{}
		}
		l.jobs[e.Job][e.Outcome]++
	}
}

func (l *ledger) apply(w *write, o outcome) {
	var x *expectation
	if w.Row != nil {
		x = l.rows[*w.Row]
	} else if x = l.tallies[*w.Tally]; x == nil {
		x = &expectation{}
		l.tallies[*w.Tally] = x
	}
	switch o {
	case begun:
		x.doubts = append(x.doubts, w.Amount)
		return
	case unknown:
		return
	case done:
		if w.Row != nil {
			x.sure = 0
		}
		x.sure += w.Amount
	}
	i := slices.Index(x.doubts, w.Amount)
	x.doubts = slices.Delete(x.doubts, i, i+1)
}

// maxDoubts keeps the sums that a tally may have far fewer than those it could.
const maxDoubts = 24

// allowsSum reports whether total is the sure amounts plus some of the doubtful
// ones. Amounts are random and large, so that a lost or doubled one cannot pass.
func (x expectation) allowsSum(total int64) bool {
	if len(x.doubts) == 0 {
		return total == x.sure
	}
	rest := expectation{x.sure, x.doubts[1:]}
	return rest.allowsSum(total) || rest.allowsSum(total-x.doubts[0])
}

func (x expectation) allowsValue(v int64) bool { return v == x.sure || slices.Contains(x.doubts, v) }

// report adds a row to the table of figures.
func (l *ledger) report(label, format string, args ...any) {
	fmt.Fprintf(&l.figures, "| %s | %s |\n", label, fmt.Sprintf(format, args...))
}

// reportJobs reports what the clients did, and checks that they made progress.
func (l *ledger) reportJobs() {
	for _, name := range slices.Sorted(maps.Keys(jobs)) {
		n := l.jobs[name]
		if !jobs[name].unreported {
			l.report(name+": done; failed; in doubt", "%d; %d; %d", n[done], n[failed], n[unknown])
		}
		if n[done] <= n[failed]+n[unknown] && *duration >= longRun {
			l.t.Errorf("%s: too few succeeded: %v", name, n)
		}
	}
}
