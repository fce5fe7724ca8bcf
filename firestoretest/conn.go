package firestoretest

import (
	"context"
	"net"
	"slices"
)

// A conn is the server's end of a connection. Its reads and writes obey the
// faults of its link.
type conn struct {
	net.Conn
	link   *link
	serial int // 1 for the link's first connection, and so on

	untilClosed context.Context
	markClosed  context.CancelFunc

	discards Direction // whose bytes vanish; guarded by link.mu

	// What was read from the socket but has not crossed the link yet. Only Read
	// uses it.
	unread []byte
}

// add puts a newly accepted connection under the link's faults.
func (l *link) add(accepted net.Conn) *conn {
	c := &conn{Conn: accepted, link: l}
	c.untilClosed, c.markClosed = context.WithCancel(context.Background())
	l.change(func(l *link) {
		l.accepted++
		c.serial = l.accepted
		l.open[c] = struct{}{}
	})
	return c
}

func (c *conn) Close() error {
	c.markClosed()
	c.link.change(func(l *link) { delete(l.open, c) })
	return c.Conn.Close()
}

// Read applies the faults after it has read from the socket, because a fault may
// begin while it waits there.
func (c *conn) Read(p []byte) (int, error) {
	for {
		n := copy(p, c.unread)
		c.unread = c.unread[n:]
		var readErr error
		if n == 0 {
			n, readErr = c.Conn.Read(p)
		}
		passed, discard, err := c.cross(ToServer, n)
		switch {
		case err != nil:
			return 0, err
		case readErr != nil:
			return 0, readErr
		case discard:
			continue
		case passed < n:
			c.unread = slices.Concat(p[passed:n], c.unread)
		}
		return passed, nil
	}
}

func (c *conn) Write(p []byte) (written int, err error) {
	for written < len(p) {
		passed, discard, err := c.cross(ToClient, len(p)-written)
		if err != nil {
			return written, err
		}
		if !discard {
			if passed, err = c.Conn.Write(p[written : written+passed]); err != nil {
				return written + passed, err
			}
		}
		written += passed
	}
	return written, nil
}

// cross waits until some of n bytes may cross the link in direction d. It returns
// how many, and whether they vanish on the way. It fails if c is closed first.
func (c *conn) cross(d Direction, n int) (passed int, discard bool, err error) {
	l := c.link
	l.mu.Lock()
	for l.paused(c, d) && c.discards&d == 0 && c.untilClosed.Err() == nil {
		l.changed.Wait()
	}
	limiter, discard := l.rates[d], c.discards&d != 0
	l.mu.Unlock()
	if limiter != nil && !discard {
		n = min(n, limiter.Burst())
		_ = limiter.WaitN(c.untilClosed, n) // it fails only once c is closed
	}
	if c.untilClosed.Err() != nil {
		return 0, false, net.ErrClosed
	}
	return n, discard, nil
}
