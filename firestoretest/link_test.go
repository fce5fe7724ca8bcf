package firestoretest_test

import (
	"context"
	"errors"
	"io"
	"net"
	"strings"
	"syscall"
	"testing"
	"time"

	pb "cloud.google.com/go/firestore/apiv1/firestorepb"
	"google.golang.org/grpc/codes"

	"github.com/firestorex/firestorex/firestoretest"
)

// eventually polls until done returns true.
func (f *fixture) eventually(what string, done func() bool) {
	f.t.Helper()
	for !done() {
		select {
		case <-f.ctx.Done():
			f.t.Fatalf("gave up waiting until %s", what)
		case <-time.After(time.Millisecond):
		}
	}
}

func (f *fixture) commitLater(path string) <-chan error {
	done := make(chan error, 1)
	go func() { done <- f.commit(f.write(path, 1)) }()
	return done
}

func TestThrottle(t *testing.T) {
	t.Parallel()
	const size, rate = 60_000, 200_000
	const atLeast = time.Second * (size - rate/10) / rate
	text := strings.Repeat("x", size)
	for name, d := range map[string]firestoretest.Direction{"to server": firestoretest.ToServer, "to client": firestoretest.ToClient} {
		t.Run(name, func(t *testing.T) {
			withTimers(t, firestoretest.Options{}, func(t *testing.T, f *fixture) {
				f.Throttle(d, rate)
				ref := f.official.Doc("items/a")
				start := time.Now()
				_, err := ref.Set(f.ctx, map[string]string{"text": text})
				check(t, err)
				written := time.Now()
				doc, err := ref.Get(f.ctx)
				check(t, err)
				took := map[firestoretest.Direction]time.Duration{firestoretest.ToServer: written.Sub(start), firestoretest.ToClient: time.Since(written)}
				if took[d] < atLeast || doc.Data()["text"] != text {
					t.Errorf("it took %v, want at least %v, or the text changed", took[d], atLeast)
				}

				f.Throttle(firestoretest.BothWays, 1)
				f.Throttle(firestoretest.BothWays, 0)
				_, err = ref.Get(f.ctx)
				check(t, err)
			})
		})
	}
}

func TestPauseLosesNothing(t *testing.T) {
	onBothBackEnds(t, func(f *fixture) {
		f.seed(1)
		resume := f.PauseOpenConnections(firestoretest.BothWays)
		done := f.commitLater("items/a")
		other := connect(f.t, f.Server, strings.Split(f.database, "/")[1])
		for range 20 {
			wantCode(f.t, other.get("items/a"), codes.NotFound)
		}
		resume()
		resume()
		check(f.t, <-done)
		check(f.t, other.get("items/a"))
	})
}

func TestPauseAllHoldsNewConnections(t *testing.T) {
	withTimers(t, firestoretest.Options{}, func(t *testing.T, f *fixture) {
		f.PauseAllConnections(firestoretest.ToServer)
		ctx, cancel := context.WithTimeout(f.ctx, 200*time.Millisecond)
		defer cancel()
		_, err := f.stub.GetDocument(ctx, &pb.GetDocumentRequest{Name: f.name("items/a")})
		wantCode(t, err, codes.DeadlineExceeded)
		f.Heal()
		wantCode(t, f.get("items/a"), codes.NotFound)
	})
}

func TestCloseEndsAPausedCall(t *testing.T) {
	f := setup(t)
	f.seed(1)
	f.PauseAllConnections(firestoretest.BothWays)
	done := f.commitLater("items/a")
	check(t, f.Close())
	wantCode(t, <-done, codes.Unavailable)
}

func TestBrokenConnectionLosesAHeldReply(t *testing.T) {
	t.Parallel()
	for name, breakIt := range map[string]func(*firestoretest.Server){
		"reset":      (*firestoretest.Server).ResetConnections,
		"half-close": (*firestoretest.Server).HalfCloseConnections,
	} {
		t.Run(name, func(t *testing.T) {
			f := setup(t)
			f.seed(1)
			f.PauseOpenConnections(firestoretest.ToClient)
			done := f.commitLater("items/a")
			f.eventually("the write applies", func() bool { return f.Usage().Writes == 2 })
			breakIt(f.Server)
			wantCode(t, <-done, codes.Unavailable)
			check(t, connect(t, f.Server, f.ProjectID()).get("items/a"))
		})
	}
}

func TestWhatTheSocketSees(t *testing.T) {
	f := setup(t)
	open := func(want int) net.Conn {
		c, err := net.Dial("tcp", f.Addr())
		check(t, err)
		t.Cleanup(func() { c.Close() })
		f.eventually("the connection is counted", func() bool { return f.OpenConnections() == want })
		return c
	}
	first := open(1)
	f.HalfCloseConnections()
	if _, err := first.Read(make([]byte, 1)); !errors.Is(err, io.EOF) {
		t.Errorf("after a half-close, read %v", err)
	}
	second := open(2)
	check(t, first.Close())
	f.eventually("the closed one is not counted", func() bool { return f.OpenConnections() == 1 })
	f.ResetConnections()
	if _, err := second.Read(make([]byte, 1)); !errors.Is(err, syscall.ECONNRESET) {
		t.Errorf("after a reset, read %v", err)
	}
	equal(t, "open connections", f.OpenConnections(), 0)
}
