package firestorex_test

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"cloud.google.com/go/firestore"
	"google.golang.org/grpc/codes"

	"github.com/firestorex/firestorex"
	"github.com/firestorex/firestorex/firestoretest"
)

// onBothEditions runs test on a fake clock, with transactions that lock and with optimistic ones.
func onBothEditions(t *testing.T, test func(*testing.T, *firestoretest.Server)) {
	t.Parallel()
	for name, enterprise := range map[string]bool{"standard": false, "enterprise": true} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			synctest.Test(t, func(t *testing.T) {
				test(t, firestoretest.NewWithOptions(t, &firestoretest.Options{NoNetwork: true, Enterprise: enterprise}))
			})
		})
	}
}

func loseWriteReplies(srv *firestoretest.Server) {
	srv.Inject(firestoretest.Delay(time.Millisecond))
	srv.Inject(firestoretest.LoseReply().On(firestoretest.Commit, firestoretest.UpdateDocument).Chance(0.25))
	srv.Inject(firestoretest.Reject(codes.Unavailable).On(firestoretest.Commit, firestoretest.UpdateDocument).Chance(0.1))
}

// In each round a client for each route races for one address, which the last round's winner still holds.
func TestUniqueValuesUnderRacesAndLostReplies(t *testing.T) {
	onBothEditions(t, func(t *testing.T, srv *firestoretest.Server) {
		repo := repoOn[login](t, srv.Client(t))
		routes := slices.Sorted(maps.Keys(emailWriters(t, nil, nil)))
		writers := map[string]func(id, email string) error{}
		for _, route := range routes {
			client := srv.Client(t)
			writers[route] = emailWriters(t, client, repoOn[login](t, client))[route]
			putDoc(t, repo, route, login{})
		}
		loseWriteReplies(srv)
		for round := range 15 {
			email, errs := fmt.Sprint(round%3, "@x"), make([]error, len(routes))
			var racers sync.WaitGroup
			for i, route := range routes {
				racers.Go(func() { errs[i] = writers[route](route, email) })
			}
			racers.Wait()
			holders, err := repo.Where("email", "==", email).List(t.Context())
			if err != nil || len(holders) > 1 {
				t.Fatalf("round %d has the holders %q: %v", round, docIDs(holders), err)
			}
			for i, route := range routes {
				if holds := docIDs(holders) == route; !errors.Is(errs[i], firestorex.ErrOutcomeUnknown) && holds != (errs[i] == nil) {
					t.Errorf("round %d: %s gave %v, and the holder is %q", round, route, errs[i], docIDs(holders))
				} else if !holds && !errors.Is(errs[i], firestorex.ErrOutcomeUnknown) {
					wantDuplicate(t, errs[i])
				}
			}
		}
	})
}

// Each rival reads a balance and writes back one more under the version that it saw.
func TestVersionedWritesUnderRivalsAndLostReplies(t *testing.T) {
	onBothEditions(t, func(t *testing.T, srv *firestoretest.Server) {
		type doc = firestorex.Doc[wallet]
		ctx, check := t.Context(), repoOn[wallet](t, srv.Client(t))
		putDoc(t, check, "a", wallet{})
		loseWriteReplies(srv)
		var mu sync.Mutex
		balances, unknown := map[firestorex.Version]int{}, 0 // the balances by the versions that were reported for them
		note := func(d doc) {
			if known, ok := balances[d.Version]; ok && known != d.Data.Balance {
				t.Errorf("version %s stands for the balances %d and %d", d.Version, known, d.Data.Balance)
			}
			balances[d.Version] = d.Data.Balance
		}
		stored := map[int]bool{} // the balances of the writes that applied
		var rivals sync.WaitGroup
		for name, write := range map[string]func(*firestorex.Repo[wallet], wallet, firestorex.Version) (doc, error){
			"Replace": func(r *firestorex.Repo[wallet], w wallet, v firestorex.Version) (doc, error) {
				return r.Replace(ctx, "a", w, v)
			},
			"Patch": func(r *firestorex.Repo[wallet], w wallet, v firestorex.Version) (doc, error) {
				return r.Patch(ctx, "a", w, v, "owner", "balance")
			},
			"UpdateIf": func(r *firestorex.Repo[wallet], w wallet, v firestorex.Version) (doc, error) {
				v, err := r.UpdateIf(ctx, "a", v, firestore.Update{Path: "owner", Value: w.Owner}, firestore.Update{Path: "balance", Value: w.Balance})
				return doc{Data: w, Version: v}, err
			},
			"Upsert": func(r *firestorex.Repo[wallet], w wallet, _ firestorex.Version) (doc, error) {
				return r.Upsert(ctx, "a", func(now *wallet) error { now.Owner = w.Owner; now.Balance++; return nil })
			},
		} {
			repo := repoOn[wallet](t, srv.Client(t))
			rivals.Go(func() {
				for range 30 {
					seen, _ := repo.Get(ctx, "a")
					written, err := write(repo, wallet{Owner: name, Balance: seen.Data.Balance + 1}, seen.Version)
					mu.Lock()
					switch note(seen); {
					case err == nil && written.Data.Owner == name && !stored[written.Data.Balance]:
						stored[written.Data.Balance] = true
						note(written)
					case errors.Is(err, firestorex.ErrOutcomeUnknown):
						unknown++
					case !errors.Is(err, firestorex.ErrConflict):
						t.Errorf("%s = %+v, %v", name, written, err)
					}
					mu.Unlock()
				}
			})
		}
		rivals.Wait()
		if got, applied := getDoc(t, check, "a").Data.Balance, len(stored); got < applied || got > applied+unknown || applied < 30 {
			t.Errorf("the balance is %d after %d writes that applied and %d that may have", got, applied, unknown)
		}
	})
}

func TestRepoErrorsHoldNoIDs(t *testing.T) {
	t.Parallel()
	parent, client, _ := repoOf[wallet](t)
	ctx, repo := t.Context(), firestorex.Sub[wallet](parent, "secret tenant", "wallets")
	const id, absent = "secret id", "secret absent"
	putDoc(t, repo, id, wallet{})
	huge := wallet{Owner: strings.Repeat("x", 600_000), Key: make([]byte, 600_000)}
	type in = *firestorex.TxRepo[wallet]
	for name, c := range map[string]struct {
		err, sentinel error
		code          codes.Code
	}{
		"Set":       {errOf(repo.Set(ctx, id, huge)), nil, codes.InvalidArgument},
		"Patch":     {errOf(repo.Patch(ctx, id, huge, "", "owner", "key")), nil, codes.InvalidArgument},
		"Mutate":    {errOf(repo.Mutate(ctx, id, func(w *wallet) error { *w = huge; return nil })), nil, codes.InvalidArgument},
		"tx Set":    {inTx(t, client, repo, func(r in) error { return r.Set(id, huge) }), nil, codes.InvalidArgument},
		"tx Create": {inTx(t, client, repo, func(r in) error { return r.Create(id, wallet{}) }), firestorex.ErrConflict, codes.AlreadyExists},
		"tx Update": {inTx(t, client, repo, func(r in) error { return r.Patch(absent, wallet{}, "", "owner") }), firestorex.ErrNotFound, codes.NotFound},
	} {
		if wantRepoError(t, c.err, c.sentinel, c.code); strings.Contains(fmt.Sprint(c.err), "secret") {
			t.Errorf("%s: the error holds an ID: %v", name, c.err)
		}
	}
}

func TestSharedGetsShareNoMemory(t *testing.T) {
	walletsOnFakeClock(t, func(t *testing.T, repo *firestorex.Repo[wallet], _ *firestorex.Client, srv *firestoretest.Server) {
		putDoc(t, repo, "a", wallet{Key: []byte{0}, Note: []byte{0}})
		srv.Inject(firestoretest.Delay(time.Millisecond))
		got := make([]firestorex.Doc[wallet], 20)
		var callers sync.WaitGroup
		for i := range got {
			callers.Go(func() { got[i], _ = repo.Get(context.Background(), "a") })
		}
		callers.Wait()
		for _, doc := range got {
			key, note := doc.Data.Key, doc.Data.Note.([]byte)
			if key[0], note[0] = key[0]+1, note[0]+1; key[0] != 1 || note[0] != 1 {
				t.Fatal("a caller sees what another did to its own result")
			}
		}
	})
}
