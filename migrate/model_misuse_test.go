package migrate_test

import (
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"cloud.google.com/go/firestore"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/firestorex/firestorex/bulk"
	"github.com/firestorex/firestorex/migrate"
)

// A ledger is the model of a migration that people misuse. Every write adds a
// field with a name of its own to a document, so a write that was lost shows as
// a field that neither collection holds.
type ledger struct {
	world
	rand   *rand.Rand
	m      *migrate.Migration
	writes map[string][]string // the fields that must exist, by document ID
	steps  []string
}

// either returns the fields that the two collections hold for id.
func (l *ledger) either(old, fresh contents, id string) map[string]bool {
	held := map[string]bool{}
	for _, data := range []fields{old[id], fresh[id]} {
		for name := range data {
			held[name] = true
		}
	}
	return held
}

func (l *ledger) step() {
	ctx, id, field := l.Context(), docID(l.rand.IntN(8)), fmt.Sprint("w", len(l.steps))
	added := func(err error) error {
		if err == nil {
			l.writes[id] = append(l.writes[id], field)
		}
		return err
	}
	direct := func(side string) error {
		_, err := l.client.Doc(side+"/"+id).Set(ctx, fields{field: true}, firestore.MergeAll)
		return added(err)
	}
	var name string
	var err error
	switch n := l.rand.IntN(22); {
	case n < 4:
		name, err = "Mutate", added(l.m.Mutate(ctx, id, func(snap *firestore.DocumentSnapshot) (any, error) {
			data := snap.Data()
			data[field] = true
			return data, nil
		}))
	case n < 7:
		repo, _ := migrate.NewRepo[fields](l.m)
		if n > 4 && l.status(l.m).Percent == 100 {
			repo, _ = migrate.NewTargetRepo[fields](l.m)
		}
		name, err = "Update", added(repo.Update(ctx, id, firestore.Update{Path: field, Value: true}))
	case n < 9:
		name, err = "Create", added(l.m.Create(ctx, id, fields{field: true}))
	case n < 10:
		name, err = "write to old", direct("old")
	case n < 11:
		name, err = "write to new", direct("new")
	case n < 12:
		name, err = "empty new", l.emptyNew()
	case n < 15:
		name, err = "Run", l.m.Run(ctx)
	case n < 18:
		name = "RemoveOld"
		_, err = l.m.RemoveOld(ctx, nil)
	case n < 19:
		name, err = "Rollback and Restart", errors.Join(l.m.Rollback(ctx), l.m.Restart(ctx))
	case n < 21:
		name = "let the history expire"
		l.srv.Advance(historyGone)
	default:
		name, err = "Abandon", l.m.Abandon(ctx)
	}
	l.steps = append(l.steps, fmt.Sprintf("%s %s %s: %v", name, id, field, err))
	if code := status.Code(err); code != codes.OK && code != codes.FailedPrecondition && code != codes.NotFound && code != codes.AlreadyExists {
		l.Fatalf("%s failed with %v", name, err)
	}
}

// emptyNew deletes the new collection. What it alone held is the operator's loss.
func (l *ledger) emptyNew() error {
	_, err := bulk.DeleteCollection(l.Context(), l.client, l.client.Collection("new"), nil)
	l.writes = map[string][]string{}
	for id, data := range l.contents("old") {
		for name := range data {
			l.writes[id] = append(l.writes[id], name)
		}
	}
	return err
}

func TestNoSequenceOfCallsLosesAWrite(t *testing.T) {
	t.Parallel()
	for seed := range uint64(*seeds) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			inWorld(t, func(t *testing.T, w world) {
				l := &ledger{world: w, rand: rand.New(rand.NewPCG(seed, 1)), m: w.process(migrate.Options{Refresh: time.Millisecond}), writes: map[string][]string{}}
				for id := range w.seed(5) {
					l.writes[id] = []string{"n"}
				}
				for range 30 {
					l.step()
					old, fresh := l.contents("old"), l.contents("new")
					for id, names := range l.writes {
						held := l.either(old, fresh, id)
						for _, name := range names {
							if !held[name] {
								t.Fatalf("%s lost the field %s after:\n%s", id, name, strings.Join(l.steps, "\n"))
							}
						}
					}
				}
			})
		})
	}
}

var seeds = flag.Int("seeds", 12, "how many random sequences of calls to try")
