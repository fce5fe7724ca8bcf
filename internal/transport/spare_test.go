package transport_test

import (
	"testing"
	"time"

	"github.com/firestorex/firestorex"
	ft "github.com/firestorex/firestorex/firestoretest"
)

func TestConnectionsOpenedDuringPausesAreClosedUnderSteadyLoad(t *testing.T) {
	onFakeClock(t, firestorex.Config{DisableHedging: true}, func(r *rig) {
		ref := r.set("c/d", 1)
		r.srv.Inject(ft.Stall(time.Second))
		readFor := func(d time.Duration) {
			for start := time.Now(); time.Since(start) < d; {
				r.ok(together(5, func(int) error { _, err := ref.Get(r.ctx); return err }))
			}
		}
		for range 3 {
			// A write stays on the paused connection, and so keeps it open.
			time.AfterFunc(10*time.Second, r.srv.PauseOpenConnections(ft.BothWays))
			r.ok(together(2, func(i int) error {
				if i == 0 {
					_, err := ref.Set(r.ctx, record{2})
					return err
				}
				readFor(time.Minute)
				return nil
			}))
		}
		equal(r, "connections", r.srv.OpenConnections(), 1)
	})
}
