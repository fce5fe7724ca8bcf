package firestorex_test

import (
	"bytes"
	"errors"
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	"cloud.google.com/go/firestore"
	"github.com/google/go-cmp/cmp"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/firestorex/firestorex"
	"github.com/firestorex/firestorex/firestoretest"
	"github.com/firestorex/firestorex/ids"
)

type postalAddress struct{ Street, City string }

type contact struct {
	Name    string
	Phone   string `firestore:",omitempty"`
	Address postalAddress
}

type trackedContact struct {
	contact
	ID      string    `firestorex:"id"`
	Updated time.Time `firestorex:"updatedAt"`
}

func TestPatch(t *testing.T) {
	t.Parallel()
	testPatch(t, 1, func(c contact) contact { return c })
	testPatch(t, 2, func(c contact) trackedContact { return trackedContact{contact: c} })
}

func testPatch[T any](t *testing.T, rpcs int, as func(contact) T) {
	repo, client, srv := repoOf[T](t)
	ctx, raw := t.Context(), repoOn[map[string]any](t, client)
	first := putDoc(t, raw, "a", map[string]any{"Name": "ada", "Phone": "1", "Address": map[string]any{"Street": "s", "City": "c", "x": true}})
	patch := as(contact{Name: "ignored", Address: postalAddress{City: "new"}})
	srv.ResetUsage()
	patched, err := repo.Patch(ctx, "a", patch, first.Version, "Phone", "Address.City")
	if used := srv.Usage(); err != nil || used.RPCs != rpcs {
		t.Fatalf("Patch = %v, after %+v", err, used)
	}
	if diff := cmp.Diff(getDoc(t, repo, "a"), patched, cmp.AllowUnexported(trackedContact{})); diff != "" {
		t.Errorf("(-Get +Patch):\n%s", diff)
	}
	stored := getDoc(t, raw, "a").Data
	if _, stamped := stored["Updated"]; stamped != (rpcs == 2) {
		t.Errorf("%T was stored as %v", patch, stored)
	}
	delete(stored, "Updated")
	if diff := cmp.Diff(map[string]any{"Name": "ada", "Address": map[string]any{"Street": "s", "City": "new", "x": true}}, stored); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}

	wantRepoError(t, errOf(repo.Patch(ctx, "a", patch, first.Version, "Name")), firestorex.ErrConflict, codes.FailedPrecondition)
	wantRepoError(t, errOf(repo.Patch(ctx, "gone", patch, first.Version, "Name")), firestorex.ErrConflict, codes.FailedPrecondition)
	wantRepoError(t, errOf(repo.Patch(ctx, "gone", patch, "", "Name")), firestorex.ErrNotFound, codes.NotFound)
	wantRepoError(t, errOf(repo.Patch(ctx, "a", patch, "junk", "Name")), nil, codes.InvalidArgument)
	wantRepoError(t, errOf(repo.Patch(ctx, "a", patch, "", "Nickname")), nil, codes.InvalidArgument)
	wantRepoError(t, errOf(repo.Patch(ctx, "a", patch, "")), nil, codes.InvalidArgument)
	wantRepoError(t, errOf(repo.Patch(ctx, "a", patch, "", "Name")), nil, codes.OK)

	// Whatever the error for a result that does not fit, it keeps the write contract.
	putDoc(t, raw, "odd", map[string]any{"Phone": 1})
	_, err = repo.Patch(ctx, "odd", patch, "", "Name")
	if _, applied := getDoc(t, raw, "odd").Data["Name"]; !errors.Is(err, firestorex.ErrDecode) || applied != errors.Is(err, firestorex.ErrOutcomeUnknown) {
		t.Errorf("Patch = %v, and applied: %t", err, applied)
	}
}

func TestUpdateIsCheckedAgainstTheType(t *testing.T) {
	t.Parallel()
	repo, _, srv := repoOf[wallet](t)
	for _, update := range []firestore.Update{
		{Path: "blance", Value: 1}, {Path: "balance", Value: "1"}, {Path: "balance.x", Value: 1}, {Path: "owner", Value: firestore.Increment(1)},
	} {
		wantRepoError(t, repo.Update(t.Context(), "a", update), nil, codes.InvalidArgument)
	}
	if used := srv.Usage(); used.RPCs != 0 {
		t.Errorf("bad updates cost %+v", used)
	}
}

func TestUpdateAndDeleteTakeAVersion(t *testing.T) {
	t.Parallel()
	repo, _, _ := repoOf[wallet](t)
	ctx, raise := t.Context(), firestore.Update{Path: "balance", Value: firestore.Increment(1)}
	first := putDoc(t, repo, "a", wallet{}).Version
	second, err := repo.UpdateIf(ctx, "a", first, raise)
	if err != nil || second != getDoc(t, repo, "a").Version {
		t.Fatalf("UpdateIf = %v, %v", second, err)
	}
	wantRepoError(t, errOf(repo.UpdateIf(ctx, "a", first, raise)), firestorex.ErrConflict, codes.FailedPrecondition)
	wantRepoError(t, errOf(repo.UpdateIf(ctx, "a", "", raise)), nil, codes.InvalidArgument)
	wantRepoError(t, repo.DeleteIf(ctx, "a", first), firestorex.ErrConflict, codes.FailedPrecondition)
	wantRepoError(t, repo.DeleteIf(ctx, "a", ""), nil, codes.InvalidArgument)
	wantStored(t, repo, "a", wallet{Balance: 1})
	wantRepoError(t, repo.DeleteIf(ctx, "a", second), nil, codes.OK)
	wantRepoError(t, repo.DeleteIf(ctx, "a", second), firestorex.ErrConflict, codes.FailedPrecondition)
}

func TestAWriteReturnsWhatAReadWould(t *testing.T) {
	t.Parallel()
	type visit struct {
		At      time.Time
		Version firestorex.Version `firestorex:"version"`
	}
	repo, _, _ := repoOf[visit](t)
	at := time.Unix(1e9, 123456789)
	set := putDoc(t, repo, "a", visit{At: at})
	if got := getDoc(t, repo, "a"); !cmp.Equal(set.Data, got.Data) || got.Data.Version != got.Version {
		t.Errorf("Set returned %+v, and Get %+v", set, got)
	}
	mutated, err := repo.Mutate(t.Context(), "a", func(v *visit) error { v.At = at.Add(time.Second); return nil })
	if diff := cmp.Diff(getDoc(t, repo, "a"), mutated); err != nil || diff != "" {
		t.Errorf("Mutate: %v (-Get +Mutate):\n%s", err, diff)
	}
}

func TestOnlyErrorsAboutADocumentMatchItsSentinels(t *testing.T) {
	t.Parallel()
	repo, _, srv := repoOf[wallet](t)
	ctx, version := t.Context(), putDoc(t, repo, "a", wallet{}).Version
	for _, code := range []codes.Code{codes.NotFound, codes.FailedPrecondition} {
		for _, writesOnly := range []bool{false, true} {
			fault := firestoretest.Reject(code).WithStatus(code, "no such database")
			if writesOnly {
				fault = fault.On(firestoretest.Commit, firestoretest.UpdateDocument)
			}
			injected := srv.Inject(fault)
			for _, err := range []error{
				repo.Update(ctx, "a", firestore.Update{Path: "balance", Value: 1}), errOf(repo.Replace(ctx, "a", wallet{}, version)),
				errOf(repo.Patch(ctx, "a", wallet{}, version, "owner")), errOf(repo.Mutate(ctx, "a", deposit(1))), errOf(repo.Upsert(ctx, "b", deposit(1))),
			} {
				if wantRepoError(t, err, nil, code); !strings.Contains(status.Convert(err).Message(), "no such database") {
					t.Errorf("error %v lacks its cause", err)
				}
			}
			injected.Remove()
		}
	}
	if err := errOf(repo.Replace(ctx, "private-id", wallet{}, version)); strings.Contains(err.Error(), "private-id") {
		t.Errorf("error %v quotes the ID", err)
	}
}

func TestSub(t *testing.T) {
	t.Parallel()
	tenants, client, srv := repoOf[contact](t)
	ctx := t.Context()
	if doc := putDoc(t, firestorex.Sub[wallet](tenants, "t", "wallets"), "a", wallet{}); doc.Path != "things/t/wallets/a" || doc.ID != "a" {
		t.Errorf("Set = %+v", doc)
	}
	srv.ResetUsage()
	badID := firestorex.Sub[wallet](tenants, "t/wallets/a", "wallets")
	for bad, sentinel := range map[*firestorex.Repo[wallet]]error{
		badID: ids.ErrInvalid,
		firestorex.Sub[wallet](tenants, "t", "a/b/c"):    ids.ErrInvalid,
		firestorex.Sub[wallet](badID, "a", "deeper"):     ids.ErrInvalid,
		firestorex.Sub[wallet, contact](nil, "t", "sub"): nil,
	} {
		for _, err := range []error{
			bad.Err(), errOf(bad.Get(ctx, "a")), errOf(bad.GetMany(ctx)), errOf(bad.Add(ctx, wallet{})), bad.Delete(ctx, "a"),
			errOf(bad.Upsert(ctx, "a", deposit(1))), errOf(bad.Patch(ctx, "a", wallet{}, "", "owner")), errOf(bad.Count(ctx, bad.Query())),
			inTx(t, client, bad, func(in *firestorex.TxRepo[wallet]) error { return errOf(in.Add(wallet{})) }),
		} {
			wantRepoError(t, err, sentinel, codes.InvalidArgument)
		}
	}
	wantRepoError(t, firestorex.Sub[int](tenants, "t", "numbers").Err(), nil, codes.InvalidArgument)
	if used := srv.Usage(); used.RPCs != 0 {
		t.Errorf("repositories that do not work cost %+v", used)
	}
}

// Set encodes into memory that the next Set uses again.
func TestConcurrentLargeSetsKeepTheirOwnBytes(t *testing.T) {
	walletsOnFakeClock(t, func(t *testing.T, repo *firestorex.Repo[wallet], _ *firestorex.Client, srv *firestoretest.Server) {
		srv.Inject(firestoretest.Reject(codes.Unavailable).On(firestoretest.Commit).Chance(0.3))
		var writers sync.WaitGroup
		returned := make([]wallet, 16)
		for i := range returned {
			writers.Go(func() {
				time.Sleep(time.Duration(i) * time.Millisecond)
				returned[i] = putDoc(t, repo, fmt.Sprint(i), wallet{Key: bytes.Repeat([]byte{byte(i)}, 40_000)}).Data
			})
		}
		writers.Wait()
		for i, got := range returned {
			want := bytes.Repeat([]byte{byte(i)}, 40_000)
			if !bytes.Equal(got.Key, want) || !bytes.Equal(getDoc(t, repo, fmt.Sprint(i)).Data.Key, want) {
				t.Errorf("document %d was returned or stored with another's bytes", i)
			}
		}
	})
}
