package soak_test

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strconv"
	"sync/atomic"
	"time"

	"cloud.google.com/go/firestore"

	"github.com/firestorex/firestorex"
	"github.com/firestorex/firestorex/bulk"
	"github.com/firestorex/firestorex/cursor"
	"github.com/firestorex/firestorex/sharded"
	"github.com/firestorex/firestorex/stale"
)

// A job is one kind of work that every client does.
type job struct {
	workers int
	pause   time.Duration // the mean time between steps
	// start returns the step to repeat, or nil if this client has none.
	start func(*worker) step
	// unreported keeps a job out of the table of figures, where its count would say nothing.
	unreported bool
}

type step func(context.Context) error

var jobs = map[string]job{
	"Transfers":                 {workers: 1, pause: 50 * time.Millisecond, start: transfer},
	"Counter adds":              {workers: 2, pause: 50 * time.Millisecond, start: addToCounter},
	"Mutations and increments":  {workers: 2, pause: 100 * time.Millisecond, start: mutate},
	"Rounds of rival writes":    {workers: 1, pause: 200 * time.Millisecond, start: writeWithRivals},
	"Rounds of mixed callers":   {workers: 1, pause: 300 * time.Millisecond, start: mixCallers},
	"Enqueues":                  {workers: 1, pause: 50 * time.Millisecond, start: enqueue},
	"Page walks":                {workers: 1, pause: 300 * time.Millisecond, start: twiceOnEmulator(walkPages)},
	"Scans":                     {workers: 1, pause: 500 * time.Millisecond, start: twiceOnEmulator(scan)},
	"SDK listeners":             {workers: 1, pause: 100 * time.Millisecond, start: listenWith(sdkSnapshots)},
	"Watch listeners":           {workers: 1, pause: 100 * time.Millisecond, start: listenWith(watchSnapshots)},
	"Bulk loads":                {workers: 1, pause: 700 * time.Millisecond, start: load},
	"Writes during a migration": {workers: 1, pause: 50 * time.Millisecond, start: writeRow},
	"Writes during a backfill":  {workers: 1, pause: 200 * time.Millisecond, start: addDuringBackfill},

	"Queue consumers": {workers: 1, pause: time.Millisecond, start: consume, unreported: true},
	"Migration runs":  {workers: 1, pause: 100 * time.Millisecond, start: eachGeneration(runMigration), unreported: true},
	"Backfill runs":   {workers: 1, pause: 100 * time.Millisecond, start: eachGeneration(runBackfill), unreported: true},
	"Receipt sweeps":  {workers: 1, pause: 2 * time.Second, start: sweepReceipts, unreported: true},
}

// eachGeneration makes a job of a task that is run until it succeeds, once in each
// generation. Only clients that will be killed run it, and they do so side by side.
func eachGeneration(run func(w *worker, generation int) error) func(*worker) step {
	return func(w *worker) step {
		if w.Slot == survivorSlot {
			return nil
		}
		finished := -1
		return func(context.Context) error {
			g := w.generation()
			if g == finished {
				return errIdle
			}
			err := run(w, g)
			if err == nil {
				finished = g
			}
			return w.unlessFinishing(err)
		}
	}
}

// The collections of tallies, named for how they are added to.
const (
	byCounter = "counters"
	byMutate  = "mutated"
	byQueue   = "handled"
)

const (
	accounts = 100
	opening  = 1000 // each account's first balance
)

// A number is the content of every document in the run.
type number struct{ N int64 }

func account(c *firestorex.Client, i int) *firestore.DocumentRef {
	return c.Collection("accounts").Doc(fmt.Sprint(i))
}

// numberIn returns the number in a document, or 0 if it does not exist.
func numberIn(snap *firestore.DocumentSnapshot) int64 {
	n, _ := snap.Data()["N"].(int64)
	return n
}

func (w *worker) amount() int64 { return 1 + w.rng.Int64N(1e12) }

// transfer moves money between two accounts. A transfer made twice would keep
// the total, so each also counts itself, and the next one checks that count.
func transfer(w *worker) step {
	count := w.Collection("transfers").Doc(w.name())
	var least, most int64
	return func(ctx context.Context) error {
		ctx, cancel := context.WithTimeout(ctx, 2*w.Beat) // a killed client's locks can last a minute
		defer cancel()
		pair, amount := w.rng.Perm(accounts)[:2], w.rng.Int64N(100)
		refs := []*firestore.DocumentRef{account(w.Client, pair[0]), account(w.Client, pair[1]), count}
		var before int64
		err := w.RunTransaction(ctx, func(_ context.Context, tx *firestore.Transaction) error {
			snaps, err := tx.GetAll(refs)
			if err != nil {
				return err
			}
			if before = numberIn(snaps[2]); before < least || before > most {
				return wrong("%d transfers are stored, want %d to %d", before, least, most)
			}
			for i, change := range []int64{-amount, amount, 1} {
				if err := tx.Set(refs[i], number{numberIn(snaps[i]) + change}); err != nil {
					return err
				}
			}
			return nil
		})
		switch outcomeOf(err) {
		case done:
			least, most = before+1, before+1
		case unknown:
			most++
		}
		return err
	}
}

// addTo returns a step that journals a random amount for the present tally, and
// has add put it there.
func (w *worker) addTo(collection string, add func(context.Context, tally, int64) error) step {
	return func(ctx context.Context) error {
		t, amount := tally{collection, w.epoch()}, w.amount()
		return journalled(write{Tally: &t, Amount: amount}, func() error { return add(ctx, t, amount) })
	}
}

func counter(c *firestorex.Client, t tally) *sharded.Counter {
	return must(sharded.NewCounter(c, c.Doc(t.path()), &sharded.CounterOptions{Shards: 4}))
}

func addToCounter(w *worker) step {
	return w.addTo(byCounter, func(ctx context.Context, t tally, amount int64) error {
		err := counter(w.Client, t).Add(ctx, amount)
		if outcomeOf(err) == unknown {
			return wrong("the server was within reach, yet: %w", err)
		}
		return err
	})
}

// mutate adds with Repo.Mutate, which must not overwrite the plain increments of its rivals.
func mutate(w *worker) step {
	if !w.receipts() {
		return nil // too many would end in doubt for the sum to prove anything
	}
	repo := must(firestorex.NewRepo[number](w.Client, byMutate))
	return w.addTo(byMutate, func(ctx context.Context, t tally, amount int64) error {
		if amount%4 == 0 {
			return increment(ctx, w.Doc(t.path()), amount)
		}
		_, err := repo.Mutate(ctx, fmt.Sprint(t.ID), func(n *number) error {
			n.N += amount
			return nil
		})
		return err
	})
}

func increment(ctx context.Context, ref *firestore.DocumentRef, amount int64) error {
	_, err := ref.Update(ctx, []firestore.Update{{Path: "N", Value: firestore.Increment(amount)}})
	return err
}

func byBalance(c *firestorex.Client) firestore.Query {
	return c.Collection("accounts").OrderBy("N", firestore.Desc)
}

// A census checks that it is shown every account once, and all of the money.
type census struct {
	seen  [accounts]atomic.Int64
	money atomic.Int64
}

func (c *census) add(snaps ...*firestore.DocumentSnapshot) {
	for _, snap := range snaps {
		c.count(snap.Ref.ID, numberIn(snap))
	}
}

func (c *census) count(id string, balance int64) {
	c.seen[must(strconv.Atoi(id))].Add(1)
	c.money.Add(balance)
}

func (c *census) check() error {
	for i := range c.seen {
		if n := c.seen[i].Load(); n != 1 {
			return wrong("account %d was seen %d times", i, n)
		}
	}
	if got := c.money.Load(); got != accounts*opening {
		return wrong("the accounts hold %d, want %d", got, accounts*opening)
	}
	return nil
}

// twiceOnEmulator gives a job that reads one snapshot a second try after a wrong result, on
// the emulator only. There a commit can appear in a snapshot that has been read already.
func twiceOnEmulator(start func(*worker) step) func(*worker) step {
	return func(w *worker) step {
		once := start(w)
		return func(ctx context.Context) error {
			err := once(ctx)
			if _, isWrong := errors.AsType[violation](err); isWrong && !w.Embedded {
				return once(ctx)
			}
			return err
		}
	}
}

// walkPages goes to the last page of a snapshot and back, while transfers reorder
// the accounts. A stale get must then agree with the page.
func walkPages(w *worker) step {
	pager := must(cursor.NewPager(make([]byte, 32)))
	return func(ctx context.Context) error {
		age := min(w.Beat, 300*time.Millisecond)
		if time.Since(w.Start) < 3*age {
			return errIdle // the accounts are not that old yet
		}
		var forward, back census
		page, snapshot := &cursor.Page{}, stale.By(ctx, age)
		turn := func(ctx context.Context, token string, c *census) (err error) {
			if page, err = pager.Page(ctx, byBalance(w.Client), 10+w.rng.IntN(40), token); err == nil {
				c.add(page.Docs...)
			}
			return err
		}
		err := turn(snapshot, "", &forward)
		for err == nil && page.Next != "" {
			err = turn(stale.By(ctx, age), page.Next, &forward)
		}
		if err == nil {
			back.add(page.Docs...)
		}
		for err == nil && page.Prev != "" {
			err = turn(ctx, page.Prev, &back)
		}
		if err = cmp.Or(err, forward.check(), back.check()); err != nil {
			return err
		}
		again, err := page.Docs[0].Ref.Get(snapshot)
		if err == nil && !again.UpdateTime.Equal(page.Docs[0].UpdateTime) {
			return wrong("a get and a page under one stale context differ")
		}
		return err
	}
}

func scan(w *worker) step {
	return func(ctx context.Context) error {
		var c census
		err := cursor.Scan(ctx, w.Collection("accounts").Query, 3, func(_ context.Context, snap *firestore.DocumentSnapshot) error {
			c.add(snap)
			return nil
		})
		return cmp.Or(err, c.check())
	}
}

// load fills a collection in bulk, writing each document twice, reads it back
// and deletes it. It also clears up after the client's killed predecessors.
func load(w *worker) step {
	const size = 100
	root := w.Collection(fmt.Sprint("loads", w.Slot))
	return func(ctx context.Context) error {
		stamp := w.amount()
		coll := root.Doc(fmt.Sprint(stamp)).Collection("loaded")
		writer := must(bulk.NewWriter(ctx, w.Client, nil))
		var err error
		for i := range 2 * size {
			err = cmp.Or(err, writer.Set(coll.Doc(fmt.Sprint(i%size)), number{stamp + int64(i/size)}))
		}
		if err = cmp.Or(writer.Close(), err); err != nil {
			return err
		}
		if err := wantDocuments(ctx, coll, size, stamp+1); err != nil {
			return err
		}
		if _, err := bulk.DeleteCollection(ctx, w.Client, root, nil); err != nil {
			return err
		}
		return wantDocuments(ctx, coll, 0, 0)
	}
}

func wantDocuments(ctx context.Context, coll *firestore.CollectionRef, count int, value int64) error {
	found := 0
	for snap, err := range cursor.All(ctx, coll.Query) {
		if err != nil {
			return err
		}
		if found++; numberIn(snap) != value {
			return wrong("%s holds %d, want %d", snap.Ref.ID, numberIn(snap), value)
		}
	}
	if found != count {
		return wrong("found %d documents, want %d", found, count)
	}
	return nil
}

// sweepReceipts deletes receipts, which would expire only after a day, and
// so bounds the data. It removes what was there at the sweep before, by when
// no call that wrote it is still in flight.
func sweepReceipts(w *worker) step {
	if w.Slot != survivorSlot {
		return nil
	}
	groups := []string{"receipts", steadyQueue + "_receipts", crashingQueue + "_receipts"}
	var swept, horizon time.Time // the last sweep, by this clock and by the server's
	return func(ctx context.Context) error {
		if time.Since(swept) < 40*w.Beat {
			return errIdle
		}
		writer, older := must(bulk.NewWriter(ctx, w.Client, nil)), horizon
		var failure error
		for _, group := range groups {
			for snap, err := range cursor.All(ctx, w.CollectionGroup(group).Select()) {
				if err == nil {
					if horizon = snap.ReadTime; snap.CreateTime.Before(older) {
						err = writer.Delete(snap.Ref)
					}
				}
				failure = cmp.Or(failure, err)
			}
		}
		swept = time.Now()
		return cmp.Or(writer.Close(), failure)
	}
}
