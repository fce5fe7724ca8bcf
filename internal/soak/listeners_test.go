package soak_test

import (
	"context"
	"iter"
	"maps"
	"time"

	"cloud.google.com/go/firestore"

	"github.com/firestorex/firestorex"
)

// A snapshot is the accounts as a listener of either kind delivered them.
type snapshot struct {
	readTime time.Time
	docs     []balance
	changed  []balance // those reported as added or modified; no account is ever removed
}

type balance struct {
	id      string
	amount  int64
	updated int64 // in microseconds
}

// A listener follows the accounts, richest first.
type listener func(context.Context, *firestorex.Client) iter.Seq2[snapshot, error]

func sdkSnapshots(ctx context.Context, c *firestorex.Client) iter.Seq2[snapshot, error] {
	balanceOf := func(d *firestore.DocumentSnapshot) balance {
		return balance{d.Ref.ID, numberIn(d), d.UpdateTime.UnixMicro()}
	}
	return func(yield func(snapshot, error) bool) {
		snapshots := byBalance(c).Snapshots(ctx)
		defer snapshots.Stop()
		for {
			got, err := snapshots.Next()
			if err != nil {
				yield(snapshot{}, err)
				return
			}
			s := snapshot{readTime: got.ReadTime}
			for _, d := range must(got.Documents.GetAll()) {
				s.docs = append(s.docs, balanceOf(d))
			}
			for _, change := range got.Changes {
				s.changed = append(s.changed, balanceOf(change.Doc))
			}
			if !yield(s, nil) {
				return
			}
		}
	}
}

func watchSnapshots(ctx context.Context, c *firestorex.Client) iter.Seq2[snapshot, error] {
	balanceOf := func(d firestorex.Doc[number]) balance { return balance{d.ID, d.Data.N, d.UpdateTime.UnixMicro()} }
	return func(yield func(snapshot, error) bool) {
		for got, err := range must(firestorex.NewRepo[number](c, "accounts")).OrderBy("N", firestore.Desc).Watch(ctx) {
			s := snapshot{readTime: got.ReadTime}
			for _, d := range got.Docs {
				s.docs = append(s.docs, balanceOf(d))
			}
			for _, change := range got.Changes {
				s.changed = append(s.changed, balanceOf(change.Doc))
			}
			if !yield(s, err) {
				return
			}
		}
	}
}

// A view is the accounts as the changes of a listener's snapshots have left them.
type view struct {
	readTime time.Time
	balances map[string]balance
	// torn allows for the emulator's snapshots, which now and then lack documents or hold
	// half of a commit, with the official client alone too.
	torn bool
}

// apply moves v to s, and checks s.
func (v *view) apply(s snapshot) error {
	if s.readTime.Before(v.readTime) {
		return wrong("a snapshot is %v older than the one before", v.readTime.Sub(s.readTime))
	}
	v.readTime = s.readTime
	for _, b := range s.changed {
		v.balances[b.id] = b
	}
	var all census
	shown := map[string]balance{}
	for i, b := range s.docs {
		if i > 0 && b.amount > s.docs[i-1].amount {
			return wrong("a snapshot is out of order")
		}
		all.count(b.id, b.amount)
		shown[b.id] = b
	}
	if v.torn {
		maps.DeleteFunc(v.balances, func(id string, _ balance) bool { return shown[id].id == "" })
	}
	if !maps.Equal(shown, v.balances) {
		return wrong("a snapshot's changes do not lead to its documents")
	}
	if v.torn {
		return nil
	}
	return all.check()
}

// catchUpTime is how long a listener may take to show a write. After RESOURCE_EXHAUSTED,
// the SDK's own waits for a minute before it reconnects.
const catchUpTime = 150 * time.Second

// listenWith makes a job whose step is the life of one listener. Twenty times over, it gets
// an account, and follows the listener until that shows the same version or a later one.
func listenWith(listen listener) func(*worker) step {
	return func(w *worker) step {
		return func(context.Context) error { return w.unlessFinishing(w.follow(listen)) }
	}
}

func (w *worker) follow(listen listener) error {
	ctx, cancel := context.WithCancelCause(w.working)
	defer cancel(nil)
	next, stop := iter.Pull2(listen(ctx, w.Client))
	defer stop()
	tooLate := time.AfterFunc(catchUpTime, func() { cancel(wrong("the listener is %v behind", catchUpTime)) })
	defer tooLate.Stop()
	v := view{balances: map[string]balance{}, torn: !w.Embedded}
	for range 20 {
		want, err := account(w.Client, w.rng.IntN(accounts)).Get(ctx)
		if err != nil {
			return err
		}
		tooLate.Reset(catchUpTime)
		for v.balances[want.Ref.ID].updated < want.UpdateTime.UnixMicro() {
			// On the emulator a write can arrive after a snapshot with a later time.
			if w.Embedded && !v.readTime.Before(want.UpdateTime) {
				return wrong("a snapshot lacks a write from before its time")
			}
			s, err, _ := next()
			if ctx.Err() != nil {
				return context.Cause(ctx)
			} else if err != nil {
				return wrong("the listener ended: %w", err)
			}
			if err := v.apply(s); err != nil {
				return err
			}
		}
		pause(ctx, 100*time.Millisecond)
	}
	return nil
}
