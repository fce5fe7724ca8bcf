package conn

import (
	"context"
	"sync/atomic"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/peer"
	"google.golang.org/protobuf/types/known/emptypb"
)

// A connection that a firewall has dropped looks just like a slow server. To tell
// them apart we send a request that any gRPC server answers at once, if only with
// UNIMPLEMENTED. HTTP/2 pings cannot come more often than every ten seconds, and
// servers hang up on clients that send more than they like.
//
// A connection on which not one byte comes back is silent. It may only be paused, so
// it is never closed under a call. It gets no new calls until it speaks again.
const (
	probePath    = "/grpc.health.v1.Health/Check"
	probeTimeout = 4 * time.Second

	checkEvery = time.Second
	// A link is probed after this many checks with no bytes while a call is waiting,
	quietChecks = 2
	// or after this many if it has only listeners and idle streams. A link with no
	// streams at all is then closed, if the pool has others.
	idleChecks = 30
)

// health is the part of a link that tells whether it is silent.
type health struct {
	alive   atomic.Pointer[aliveSpan]
	probing atomic.Bool

	// Only the pool's watcher uses these.
	bytesIn int64 // at the last check
	quiet   int   // checks in a row that found no new bytes
}

// An aliveSpan is a context that ends when the link goes silent.
type aliveSpan struct {
	context.Context
	end context.CancelFunc
}

func (l *link) markAlive() {
	ctx, end := context.WithCancel(context.Background())
	l.alive.Store(&aliveSpan{ctx, end})
	l.Silent.Store(false)
}

func (l *link) markSilent() {
	span := l.alive.Load()
	l.Silent.Store(true)
	span.end()
}

// watchLinks checks the connections until the client is closed.
func (p *Pool) watchLinks() {
	ticker := time.NewTicker(checkEvery)
	defer ticker.Stop()
	for {
		select {
		case <-p.life.Done():
			return
		case <-ticker.C:
		}
		for _, l := range p.snapshot() {
			p.check(l)
		}
	}
}

func (p *Pool) check(l *link) {
	if in := l.BytesIn.Load(); in != l.bytesIn {
		if l.bytesIn, l.quiet = in, 0; l.Silent.Load() {
			l.markAlive()
		}
		return
	}
	l.quiet++
	switch {
	case l.streams.Load() == 0:
		if l.Silent.Load() || l.quiet >= idleChecks {
			p.closeIfSpare(l)
		}
	case l.Silent.Load() || !l.Counted():
	case (l.waiting.Load() > 0 && l.quiet >= quietChecks || l.quiet >= idleChecks) && !l.probing.Swap(true):
		p.life.Go(func() {
			defer l.probing.Store(false)
			if l.ignoresProbe() {
				l.markSilent()
			}
		})
	}
}

// ignoresProbe reports whether a probe went out and nothing at all came back.
func (l *link) ignoresProbe() bool {
	ctx, cancel := context.WithTimeout(context.Background(), probeTimeout)
	defer cancel()
	var reached peer.Peer
	before := l.BytesIn.Load()
	_ = l.conn.Invoke(ctx, probePath, &emptypb.Empty{}, &emptypb.Empty{}, grpc.Peer(&reached))
	return reached.Addr != nil && ctx.Err() != nil && l.BytesIn.Load() == before
}
