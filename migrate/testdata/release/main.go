// This program is built against the first release. It takes a migration from
// "old" to "new" as far as the phase in its second argument, with a write on the
// way, and stops there.
package main

import (
	"context"
	"errors"
	"log"
	"os"
	"time"

	"github.com/firestorex/firestorex"
	"github.com/firestorex/firestorex/ids"
	"github.com/firestorex/firestorex/migrate"
	"github.com/firestorex/firestorex/ramp"
)

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func rename(from, to string) func(string, map[string]any) (map[string]any, error) {
	return func(_ string, data map[string]any) (map[string]any, error) {
		return map[string]any{to: data[from]}, nil
	}
}

func main() {
	ctx, project, phase := context.Background(), os.Args[1], migrate.Phase(os.Args[2])
	client, err := firestorex.NewClientWithConfig(ctx, project, firestorex.Config{Ramp: ramp.Options{Start: 1e6}})
	check(err)
	running, stop := context.WithCancel(ctx)
	defer stop()
	m, err := migrate.New(client, client.Collection("old"), client.Collection("new"), &migrate.Options{
		NewID: ids.Scatter, OldID: ids.Unscatter, Transform: rename("n", "count"), Restore: rename("count", "n"),
		State: client.Doc("admin/move"), Refresh: 20 * time.Millisecond,
		Progress: func(s migrate.Status) {
			midway := s.Visited > 0 || s.Phase != migrate.Copying && s.Phase != migrate.Verifying
			if s.Phase == phase && midway || phase == migrate.RolledBack && s.Phase == migrate.Shifting {
				stop()
			}
		},
	})
	check(err)
	if err := m.Run(running); !errors.Is(err, context.Canceled) {
		check(err)
	}
	check(m.Set(ctx, "written", map[string]any{"n": 1}))
	switch phase {
	case migrate.RolledBack:
		check(m.Rollback(ctx))
	case migrate.Retired:
		_, err := m.RemoveOld(ctx, nil)
		check(err)
	}
}
