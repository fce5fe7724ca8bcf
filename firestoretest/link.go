package firestoretest

import (
	"fmt"
	"maps"
	"net"
	"slices"
	"sync"

	"golang.org/x/time/rate"
)

// A Direction selects the bytes that a link fault acts on.
type Direction int

// The directions of a connection.
const (
	ToServer Direction = 1 << iota // requests
	ToClient                       // replies
	BothWays = ToServer | ToClient
)

func (d Direction) mustBeValid(method string) {
	if d < ToServer || d > BothWays {
		panic(fmt.Sprintf("firestoretest: %s: the Direction is %d; want ToServer, ToClient or BothWays", method, d))
	}
}

// Throttle makes the link between the server and its clients slow: it carries
// bytesPerSecond in each of the directions given. All connections share that
// rate, those opened later too, so a client gains nothing by opening more. A
// rate of 0 removes the limit, and so does [Server.Heal]. Throttle panics if the
// rate is negative.
func (s *Server) Throttle(d Direction, bytesPerSecond int) {
	d.mustBeValid("Throttle")
	if bytesPerSecond < 0 {
		panic(fmt.Sprintf("firestoretest: Throttle: the rate %d is negative", bytesPerSecond))
	}
	s.link.change(func(l *link) {
		for _, one := range []Direction{ToServer, ToClient} {
			switch {
			case d&one == 0:
			case bytesPerSecond == 0:
				delete(l.rates, one)
			default:
				l.rates[one] = rate.NewLimiter(rate.Limit(bytesPerSecond), max(1, bytesPerSecond/burstsPerSecond))
			}
		}
	})
}

// PauseOpenConnections holds back the bytes of the connections that are open
// now, until resume or [Server.Heal] is called. Nothing is lost: what was sent
// meanwhile then arrives, in order. New connections work.
func (s *Server) PauseOpenConnections(d Direction) (resume func()) {
	d.mustBeValid("PauseOpenConnections")
	return s.link.pause(d, false)
}

// PauseAllConnections is [Server.PauseOpenConnections] for the connections that
// are opened during the pause too.
func (s *Server) PauseAllConnections(d Direction) (resume func()) {
	d.mustBeValid("PauseAllConnections")
	return s.link.pause(d, true)
}

// ResetConnections breaks every open connection with a TCP reset. The bytes that
// a pause or a throttle held back are lost. New connections work.
func (s *Server) ResetConnections() {
	for _, c := range s.link.connections() {
		if tcp, ok := c.Conn.(*net.TCPConn); ok {
			_ = tcp.SetLinger(0) // these fail only if the connection has closed already
		}
		_ = c.Close()
	}
}

// HalfCloseConnections closes the server's sending side of every open
// connection. Clients read the end of the connection and get no more replies,
// while the server goes on reading their requests. New connections work.
func (s *Server) HalfCloseConnections() {
	s.link.change(func(l *link) {
		for c := range l.open {
			c.discards |= ToClient
			if tcp, ok := c.Conn.(*net.TCPConn); ok {
				_ = tcp.CloseWrite() // these fail only if the connection has closed already
			} else {
				_ = c.Conn.Close() // a pipe has no half close
			}
		}
	})
}

// Silence makes every open connection go silent for good, as when a firewall
// forgets it: bytes vanish in both directions and nothing is closed. New
// connections work.
func (s *Server) Silence() {
	s.link.change(func(l *link) {
		for c := range l.open {
			c.discards = BothWays
		}
	})
}

// OpenConnections returns how many connections the server has open. One that its
// client has closed counts until the server learns of that, which takes a moment
// and does not happen during a pause.
func (s *Server) OpenConnections() int { return len(s.link.connections()) }

// burstsPerSecond sets the size of the pieces that a throttled link passes, so
// that bytes arrive steadily rather than a whole message at a time.
const burstsPerSecond = 20

// A link is the network between a server and its clients: the open connections,
// and the faults that act on their bytes.
type link struct {
	mu       sync.Mutex
	changed  *sync.Cond // wakes the reads and writes that wait for a pause to end
	accepted int        // how many connections there have been
	open     map[*conn]struct{}
	pauses   map[*pause]struct{}
	rates    map[Direction]*rate.Limiter
}

// A pause holds back one or both directions of some connections.
type pause struct {
	direction   Direction
	lastSerial  int  // of the connections that were open when it began
	includesNew bool // it also holds the connections opened since
}

func newLink() *link {
	l := &link{open: map[*conn]struct{}{}, pauses: map[*pause]struct{}{}, rates: map[Direction]*rate.Limiter{}}
	l.changed = sync.NewCond(&l.mu)
	return l
}

// change calls f with the link locked, and lets paused connections look again.
func (l *link) change(f func(*link)) {
	l.mu.Lock()
	defer l.mu.Unlock()
	f(l)
	l.changed.Broadcast()
}

func (l *link) pause(d Direction, includesNew bool) (resume func()) {
	p := &pause{direction: d, includesNew: includesNew}
	l.change(func(l *link) {
		p.lastSerial = l.accepted
		l.pauses[p] = struct{}{}
	})
	return func() { l.change(func(l *link) { delete(l.pauses, p) }) }
}

// heal ends every pause and throttle.
func (l *link) heal() {
	l.change(func(l *link) {
		clear(l.pauses)
		clear(l.rates)
	})
}

// paused reports whether a pause holds c in direction d. It requires l.mu.
func (l *link) paused(c *conn, d Direction) bool {
	for p := range l.pauses {
		if p.direction&d != 0 && (p.includesNew || c.serial <= p.lastSerial) {
			return true
		}
	}
	return false
}

func (l *link) connections() []*conn {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Collect(maps.Keys(l.open))
}
