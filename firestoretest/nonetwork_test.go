package firestoretest_test

import (
	"context"
	"errors"
	"os"
	"testing"
	"testing/synctest"
	"time"

	"cloud.google.com/go/firestore"

	"github.com/firestorex/firestorex"
	"github.com/firestorex/firestorex/firestoretest"
)

// withEachClient runs test in a synctest bubble, once for each way to reach a
// server that has no network.
func withEachClient(t *testing.T, opts firestoretest.Options, test func(*testing.T, *firestoretest.Server, *firestore.Client)) {
	opts.NoNetwork = true
	for name, connect := range map[string]func(*testing.T, *firestoretest.Server) *firestore.Client{
		"Client": func(t *testing.T, srv *firestoretest.Server) *firestore.Client { return srv.Client(t).Client },
		"ClientOptions": func(t *testing.T, srv *firestoretest.Server) *firestore.Client {
			c, err := firestorex.NewClient(t.Context(), srv.ProjectID(), srv.ClientOptions()...)
			check(t, err)
			t.Cleanup(func() { check(t, c.Close()) })
			return c.Client
		},
		"official": func(t *testing.T, srv *firestoretest.Server) *firestore.Client {
			if os.Getenv("FIRESTORE_EMULATOR_HOST") != "" {
				t.Skip("the official constructor would dial the emulator, and a socket stops the fake clock")
			}
			c, err := firestore.NewClient(t.Context(), srv.ProjectID(), srv.ClientOptions()...)
			check(t, err)
			return c // closing the server closes its connection
		},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				srv := firestoretest.NewWithOptions(t, &opts)
				test(t, srv, connect(t, srv))
			})
		})
	}
}

func TestFaultsWithNoNetworkTakeTheBubblesTime(t *testing.T) {
	t.Parallel()
	withEachClient(t, firestoretest.Options{}, func(t *testing.T, srv *firestoretest.Server, c *firestore.Client) {
		doc := c.Doc("a/b")
		_, err := doc.Set(t.Context(), map[string]any{"blob": make([]byte, 500_000)})
		check(t, err)
		for _, fault := range []struct {
			name    string
			inject  func()
			atLeast time.Duration
		}{
			{"pause", func() { time.AfterFunc(20*time.Second, srv.PauseAllConnections(firestoretest.BothWays)) }, 20 * time.Second},
			{"throttle", func() { srv.Throttle(firestoretest.ToClient, 100_000) }, 4 * time.Second},
			{"delay", func() { srv.Inject(firestoretest.Delay(3 * time.Second)) }, 3 * time.Second},
			{"reset", srv.ResetConnections, 0},
			{"half close", srv.HalfCloseConnections, 0},
		} {
			fault.inject()
			synctest.Wait()
			began := time.Now()
			if _, err := doc.Get(t.Context()); err != nil || time.Since(began) < fault.atLeast {
				t.Errorf("%s: the read took %v and gave %v", fault.name, time.Since(began), err)
			}
			srv.Heal()
		}
		srv.Inject(firestoretest.Stall(time.Hour))
		ctx, cancel := context.WithTimeout(t.Context(), 10*time.Second)
		defer cancel()
		if _, err := doc.Get(ctx); !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("a stalled read gave %v", err)
		}
	})
}

func TestTTLDeletesOnceAMinuteWithoutAdvance(t *testing.T) {
	t.Parallel()
	withEachClient(t, firestoretest.Options{Indexes: sessionsExpire}, func(t *testing.T, srv *firestoretest.Server, c *firestore.Client) {
		for id, after := range map[string]time.Duration{"a": time.Second, "b": 90 * time.Second, "c": time.Hour} {
			_, err := c.Doc("sessions/"+id).Set(t.Context(), expires(srv.Now().Add(after)))
			check(t, err)
		}
		for _, step := range []struct {
			wait time.Duration
			left int
		}{{59 * time.Second, 3}, {2 * time.Second, 2}, {58 * time.Second, 2}, {2 * time.Second, 1}} {
			time.Sleep(step.wait)
			docs, err := c.Collection("sessions").Documents(t.Context()).GetAll()
			check(t, err)
			equal(t, "sessions left", len(docs), step.left)
		}
	})
}

// firestorevet's -adopt leaves programs with only the SDK client, so its Close must do all.
func TestClosingEitherClientClosesItsPipes(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		srv := firestoretest.NewWithOptions(t, &firestoretest.Options{NoNetwork: true})
		c := srv.Client(t).Client
		_, err := c.Doc("a/b").Delete(t.Context())
		check(t, err)
		check(t, c.Close())
		synctest.Wait()
		equal(t, "open connections", srv.OpenConnections(), 0)
	})
}
