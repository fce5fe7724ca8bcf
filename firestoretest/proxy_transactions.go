package firestoretest

import (
	"context"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/firestorex/firestorex/internal/memstore/txn"
)

// An emulator expires transactions by its own clock, which a test cannot move.
// So the proxy keeps a list of the open ones, and expires them by rolling them
// back.

// maxTrackedTransactions bounds that list. Past it the proxy forgets the least
// recently used, which are those that clients abandoned long ago.
const maxTrackedTransactions = 10_000

// A transactionKey identifies a transaction. An emulator numbers them anew in
// each database.
type transactionKey struct{ database, id string }

// transactionTimes are the times, on the server's clock, from which a
// transaction's two limits run.
type transactionTimes struct{ began, lastUsed time.Time }

// serve forwards c, and keeps the list of open transactions up to date.
func (p *proxy) serve(c rpc) error {
	if beginsTransaction(c.request) {
		return p.forwardBegin(c)
	}
	id := transactionIn(c.request)
	if id == nil {
		return p.forward(c)
	}
	key := transactionKey{databaseNameOf(c.request), string(id)}
	if times, ok := p.transactions.Get(key); ok {
		p.transactions.Add(key, transactionTimes{times.began, p.clock.now()})
	}
	err := p.forward(c)
	if err == nil && (c.method.name == Commit || c.method.name == Rollback) {
		p.transactions.Remove(key)
	}
	return err
}

// forwardBegin forwards a call that begins a transaction. The call outlives a
// client that gives up, so that the proxy still learns the transaction's ID.
func (p *proxy) forwardBegin(c rpc) error {
	ctx, cancel := context.WithCancel(context.WithoutCancel(c.ctx))
	defer cancel()
	defer context.AfterFunc(c.ctx, func() {
		_ = sleep(ctx, upstreamTimeout, nil)
		cancel()
	})()
	send := c.send
	c.ctx, c.send = ctx, func(response proto.Message) error {
		if id := transactionIn(response); id != nil {
			now := p.clock.now()
			p.transactions.Add(transactionKey{databaseNameOf(c.request), string(id)}, transactionTimes{now, now})
		}
		return send(response)
	}
	return p.forward(c)
}

func (p *proxy) clockMoved() {
	now := p.clock.now()
	p.rollBackIf(func(t transactionTimes) bool {
		return now.Sub(t.lastUsed) >= txn.IdleLimit || now.Sub(t.began) >= txn.TotalLimit
	})
}

func (p *proxy) expireTransactions() { p.rollBackIf(func(transactionTimes) bool { return true }) }

func (p *proxy) rollBackIf(expired func(transactionTimes) bool) {
	for _, key := range p.transactions.Keys() {
		if times, ok := p.transactions.Peek(key); ok && expired(times) {
			p.transactions.Remove(key)
			rollBack(p.forward, key.database, []byte(key.id))
		}
	}
}
