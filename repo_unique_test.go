package firestorex_test

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"cloud.google.com/go/firestore"
	pb "cloud.google.com/go/firestore/apiv1/firestorepb"
	"github.com/google/uuid"
	"google.golang.org/grpc/codes"

	"github.com/firestorex/firestorex"
	"github.com/firestorex/firestorex/bulk"
	"github.com/firestorex/firestorex/firestoretest"
	"github.com/firestorex/firestorex/queue"
	"github.com/firestorex/firestorex/ramp"
)

type login struct {
	Email string `firestore:"email" firestorex:"unique"`
	N     int    `firestore:"n"`
}

func setEmail(email string) func(*login) error {
	return func(l *login) error { l.Email = email; return nil }
}

// emailWriters returns each way to give the existing document id an address.
func emailWriters(t *testing.T, client *firestorex.Client, repo *firestorex.Repo[login]) map[string]func(id, email string) error {
	ctx := t.Context()
	return map[string]func(id, email string) error{
		"Set":   func(id, email string) error { return errOf(repo.Set(ctx, id, login{Email: email})) },
		"Patch": func(id, email string) error { return errOf(repo.Patch(ctx, id, login{Email: email}, "", "email")) },
		"Update": func(id, email string) error {
			return repo.Update(ctx, id, firestore.Update{Path: "email", Value: email})
		},
		"Mutate": func(id, email string) error { return errOf(repo.Mutate(ctx, id, setEmail(email))) },
		"another type": func(id, email string) error {
			return errOf(repoOn[map[string]any](t, client).Set(ctx, id, map[string]any{"email": email}))
		},
		"transaction": func(id, email string) error {
			return inTx(t, client, repo, func(in *firestorex.TxRepo[login]) error { return errOf(in.Upsert(id, setEmail(email))) })
		},
		"the SDK's Set": func(id, email string) error { return errOf(repo.Collection().Doc(id).Set(ctx, login{Email: email})) },
		"the SDK's transaction": func(id, email string) error {
			return client.Client.RunTransaction(ctx, func(_ context.Context, tx *firestore.Transaction) error {
				return errors.Join(errOf(tx.Get(repo.Collection().Doc(id))), repo.In(tx).Set(id, login{Email: email}))
			})
		},
		"the SDK's BulkWriter": func(id, email string) error {
			w := client.BulkWriter(ctx)
			other, otherErr := w.Set(client.Doc("others/"+id), login{})
			job, err := w.Update(repo.Collection().Doc(id), []firestore.Update{{Path: "email", Value: email}})
			if w.End(); err != nil || otherErr != nil {
				return errors.Join(err, otherErr)
			}
			return errors.Join(errOf(job.Results()), errOf(other.Results()))
		},
		"bulk": func(id, email string) error {
			w, err := bulk.NewWriter(ctx, client, nil)
			if err != nil {
				return err
			}
			return errors.Join(w.Set(repo.Collection().Doc(id), login{Email: email}), w.Set(client.Doc("others/"+id), login{}), w.Close())
		},
	}
}

func wantDuplicate(t *testing.T, err error) {
	t.Helper()
	if !errors.Is(err, firestorex.ErrDuplicate) || errors.Is(err, firestorex.ErrConflict) || strings.Contains(err.Error(), "@") {
		t.Errorf("error %v, want ErrDuplicate and no address", err)
	}
}

func TestUniqueValuesHoldOnEveryRoute(t *testing.T) {
	t.Parallel()
	repo, client, _ := repoOf[login](t)
	putDoc(t, repo, "holder", login{Email: "taken@x"})
	putDoc(t, repo, "a", login{Email: "a@x"})
	for name, write := range emailWriters(t, client, repo) {
		t.Run(name, func(t *testing.T) {
			wantDuplicate(t, write("a", "taken@x"))
			wantRepoError(t, errors.Join(write("a", "free@x"), write("a", "free@x")), nil, codes.OK)
			wantDuplicate(t, errOf(repo.Add(t.Context(), login{Email: "free@x"})))
			wantRepoError(t, write("a", "a@x"), nil, codes.OK) // which releases the address for the next route
		})
	}
	jobs, err := queue.Open(client, client.Collection("jobs"), nil)
	if err != nil || errOf(jobs.Enqueue(t.Context(), login{})) != nil {
		t.Fatal(err)
	}
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	runs := 0
	_, _ = jobs.Drain(ctx, func(_ context.Context, item *queue.Item) error {
		if runs++; runs > 1 {
			stop()
		}
		return item.Set(repo.Collection().Doc("a"), login{Email: "taken@x"})
	})
	wantStored(t, repo, "a", login{Email: "a@x"})
}

func TestUniqueValuesFollowTheDocuments(t *testing.T) {
	t.Parallel()
	repo, client, srv := repoOf[login](t)
	ctx := t.Context()

	// What another program stores and deletes counts too.
	wantRepoError(t, errOf(srv.Client(t).Doc("things/old").Set(ctx, login{Email: "a@x"})), nil, codes.OK)
	wantRepoError(t, errOf(repo.Create(ctx, "a", login{Email: "a@x"})), nil, codes.AlreadyExists)
	wantRepoError(t, errOf(client.Doc("things/old").Delete(ctx)), nil, codes.OK)
	first := putDoc(t, repo, "a", login{Email: "a@x"})
	putDoc(t, repo, "b", login{Email: "b@x"})

	// The caller's own preconditions keep their errors.
	wantRepoError(t, errOf(repo.Create(ctx, "a", login{Email: "c@x"})), firestorex.ErrConflict, codes.AlreadyExists)
	wantRepoError(t, errOf(repo.Replace(ctx, "b", login{Email: "c@x"}, first.Version)), firestorex.ErrConflict, codes.FailedPrecondition)
	wantRepoError(t, repo.Update(ctx, "gone", firestore.Update{Path: "email", Value: "c@x"}), firestorex.ErrNotFound, codes.NotFound)

	both := func(a, b string) error {
		return inTx(t, client, repo, func(in *firestorex.TxRepo[login]) error {
			return errors.Join(in.Set("a", login{Email: a}), in.Set("b", login{Email: b}))
		})
	}
	wantDuplicate(t, both("c@x", "c@x"))
	wantRepoError(t, both("b@x", "a@x"), nil, codes.OK)

	// A field that is stored under another spelling is no way around the check.
	wantRepoError(t, errOf(client.Doc("things/old").Set(ctx, map[string]any{"Email": "old@x"})), nil, codes.OK)
	wantDuplicate(t, errOf(repo.Mutate(ctx, "old", setEmail("a@x"))))

	// Nor is a later write of the commit that only deletes something inside the field.
	inside := []firestore.Update{{Path: "email.part", Value: firestore.Delete}}
	wantDuplicate(t, client.RunTransaction(ctx, func(_ context.Context, tx *firestore.Transaction) error {
		return errors.Join(tx.Set(client.Doc("things/c"), login{Email: "a@x"}), tx.Update(client.Doc("things/c"), inside))
	}))

	// Each tenant has its own values.
	for _, tenant := range []string{"t", "u"} {
		sub := firestorex.Sub[login](repo, tenant, "logins")
		putDoc(t, sub, "a", login{Email: "a@x"})
		wantDuplicate(t, errOf(sub.Add(ctx, login{Email: "a@x"})))
	}

	// A write that stores no value pays nothing.
	srv.ResetUsage()
	putDoc(t, repo, "blank", login{})
	putDoc(t, repo, "blank too", login{})
	wantRepoError(t, errOf(repo.Mutate(ctx, "a", func(l *login) error { l.N++; return nil })), nil, codes.OK)
	if used := srv.Usage(); used.Writes != 3 || used.Reads != 1 {
		t.Errorf("three writes cost %+v", used)
	}
}

func TestAValueFromBeforeATextTagIsHeld(t *testing.T) {
	t.Parallel()
	type device struct {
		Serial uuid.UUID `firestore:"serial" firestorex:"text,unique"`
	}
	repo, _, srv := repoOf[device](t)
	old := device{uuid.UUID{1, 2, 3}}
	wantRepoError(t, errOf(srv.Client(t).Doc("things/old").Set(t.Context(), old)), nil, codes.OK) // as 16 integers
	wantDuplicate(t, errOf(repo.Add(t.Context(), old)))
	putDoc(t, repo, "old", old)
	wantDuplicate(t, errOf(repo.Add(t.Context(), old)))
}

func TestUniqueValuesThatCannotBeCheckedAreRefused(t *testing.T) {
	t.Parallel()
	repo, client, srv := repoOf[login](t)
	ctx, raw := t.Context(), repoOn[map[string]any](t, client)
	for _, value := range []any{strings.Repeat("x", 1501), 1.5, firestore.Increment(1), []string{"a"}} {
		wantRepoError(t, errOf(raw.Set(ctx, "a", map[string]any{"email": value})), nil, codes.InvalidArgument)
	}
	type rated struct {
		Score float64 `firestorex:"unique"`
	}
	wantRepoError(t, errOf(firestorex.NewRepo[rated](client, "rated")), nil, codes.InvalidArgument)
	wantRepoError(t, srv.Client(t).RunTransaction(ctx, func(_ context.Context, tx *firestore.Transaction) error {
		return repo.In(tx).Set("a", login{Email: "a@x"})
	}), nil, codes.InvalidArgument)

	// These two RPCs have no room for a lock, or no way to retry.
	doc := &pb.Document{Name: repo.Collection().Doc("a").Path, Fields: map[string]*pb.Value{"email": {ValueType: &pb.Value_StringValue{StringValue: "a@x"}}}}
	wantRepoError(t, errOf(client.Raw().UpdateDocument(ctx, &pb.UpdateDocumentRequest{Document: doc})), nil, codes.InvalidArgument)
	stream, err := client.Raw().Write(ctx)
	if err != nil {
		t.Fatal(err)
	}
	wantRepoError(t, stream.Send(&pb.WriteRequest{Writes: []*pb.Write{{Operation: &pb.Write_Update{Update: doc}}}}), nil, codes.InvalidArgument)
}

func TestUniqueValuesUnderRaces(t *testing.T) {
	t.Parallel()
	srv := firestoretest.New(t)
	var racers sync.WaitGroup
	var repo *firestorex.Repo[login]
	const racing, rounds = 4, 12
	var won [rounds][racing]bool
	start := make([]sync.WaitGroup, rounds)
	for i := range start {
		start[i].Add(racing)
	}
	for racer := range racing {
		client := srv.Client(t)
		repo = repoOn[login](t, client)
		own, writers := repo, emailWriters(t, client, repo)
		random := rand.New(rand.NewPCG(1, uint64(racer)))
		racers.Go(func() {
			routes := slices.Sorted(maps.Keys(writers))
			for round := range rounds {
				id, route := fmt.Sprint(racer, "-", round), routes[random.IntN(len(routes))]
				_, err := own.Set(t.Context(), id, login{})
				start[round].Done()
				start[round].Wait()
				err = errors.Join(err, writers[route](id, fmt.Sprint(round, "@x")))
				if won[round][racer] = err == nil; err != nil {
					wantDuplicate(t, err)
				}
			}
		})
	}
	racers.Wait()
	for round, winners := range won {
		holders, err := repo.Count(t.Context(), repo.Query().Where("email", "==", fmt.Sprint(round, "@x")))
		if holders != 1 || err != nil || strings.Count(fmt.Sprint(winners), "true") != 1 {
			t.Errorf("round %d has %d holders and the winners %v: %v", round, holders, winners, err)
		}
	}
}

// Two releases that run side by side must take the same lock for a value.
func TestUniqueLocksKeepTheirFormat(t *testing.T) {
	t.Parallel()
	repo, client, _ := repoOf[login](t)
	putDoc(t, repo, "a", login{Email: "ada@example.com"})
	locks, err := client.Collection("_firestorex_unique").Documents(t.Context()).GetAll()
	if err != nil || len(locks) != 1 {
		t.Fatalf("the locks are %v, %v", locks, err)
	}
	fields := locks[0].Data()
	fields["nonce"] = fmt.Sprintf("%T", fields["nonce"])
	golden, err := os.ReadFile("testdata/unique-lock-v1.txt")
	if got := fmt.Sprintln(locks[0].Ref.ID, fields); err != nil || got != string(golden) {
		t.Errorf("the lock is %q, want %q: %v", got, golden, err)
	}
	records, err := client.Collection("_firestorex_unique_fields").Documents(t.Context()).GetAll()
	if err != nil || len(records) != 1 {
		t.Fatalf("the records are %v, %v", records, err)
	}
	golden, err = os.ReadFile("testdata/unique-field-v1.txt")
	if got := fmt.Sprintln(records[0].Ref.ID, records[0].Data()); err != nil || got != string(golden) {
		t.Errorf("the record is %q, want %q: %v", got, golden, err)
	}
	wantRepoError(t, errOf(locks[0].Ref.Set(t.Context(), map[string]any{"format": 2})), nil, codes.OK)
	wantRepoError(t, errOf(repo.Set(t.Context(), "a", login{Email: "ada@example.com"})), nil, codes.FailedPrecondition)
}

func TestUniqueValuesAfterALostReply(t *testing.T) {
	t.Parallel()
	repo, _, srv := repoOf[login](t)
	lost := srv.Inject(firestoretest.LoseReply().On(firestoretest.Commit).Times(1))
	added, err := repo.Add(t.Context(), login{Email: "a@x"})
	if err != nil || lost.Hits() != 1 || added.Version != getDoc(t, repo, added.ID).Version {
		t.Errorf("Add = %+v, %v, with %d replies lost", added, err, lost.Hits())
	}
}

func TestEveryRouteSettlesTheLostReplyOfAUniqueWrite(t *testing.T) {
	walletsOnFakeClock(t, func(t *testing.T, _ *firestorex.Repo[wallet], client *firestorex.Client, srv *firestoretest.Server) {
		repo, rival := repoOn[login](t, client), repoOn[login](t, srv.Client(t))
		putDoc(t, repo, "a", login{})
		writers := emailWriters(t, client, repo)
		writers["an increment"] = func(id, email string) error {
			return repo.Update(t.Context(), id, firestore.Update{Path: "email", Value: email}, firestore.Update{Path: "n", Value: firestore.Increment(1)})
		}
		for name, write := range writers {
			for i, fault := range []firestoretest.Fault{firestoretest.LoseReply(), firestoretest.Reject(codes.Internal)} {
				putDoc(t, repo, "a", login{})
				want, injected := login{Email: fmt.Sprint(name, i)}, srv.Inject(fault.On(firestoretest.Commit).Times(1))
				if err := write("a", want.Email); err != nil || injected.Hits() != 1 {
					t.Errorf("%s gave %v after %d faults of kind %d", name, err, injected.Hits(), i)
				}
				if name == "an increment" {
					want.N = 1
				}
				wantStored(t, repo, "a", want)
			}
		}

		// The write is found, and not repeated, after a rival has deleted it and taken its lock.
		lost := srv.Inject(firestoretest.LoseReply().On(firestoretest.Commit).Times(1))
		result := make(chan error)
		go func() { result <- errOf(repo.Create(t.Context(), "b", login{Email: "b@x"})) }()
		<-lost.Fired()
		synctest.Wait()
		wantRepoError(t, rival.Delete(t.Context(), "b"), nil, codes.OK)
		putDoc(t, rival, "c", login{Email: "b@x"})
		wantRepoError(t, <-result, nil, codes.OK)
		wantRepoError(t, errOf(repo.Get(t.Context(), "b")), firestorex.ErrNotFound, codes.NotFound)
	})
}

func TestUniqueValuesAreCheckedAgainAfterARival(t *testing.T) {
	walletsOnFakeClock(t, func(t *testing.T, _ *firestorex.Repo[wallet], client *firestorex.Client, srv *firestoretest.Server) {
		repo, rival := repoOn[login](t, client), repoOn[login](t, srv.Client(t))
		// The rival commits after the query for holders, and before the commit or the read of the lock.
		for _, method := range []firestoretest.Method{firestoretest.Commit, firestoretest.BatchGetDocuments} {
			value := login{Email: fmt.Sprint(method, "@x")}
			srv.Inject(firestoretest.Stall(10 * time.Millisecond).On(method).Times(1))
			result := make(chan error)
			go func() { result <- errOf(repo.Add(t.Context(), value)) }()
			time.Sleep(time.Millisecond)
			wantRepoError(t, errOf(rival.Add(t.Context(), value)), nil, codes.OK)
			wantDuplicate(t, <-result)
		}
	})
}

func TestATransactionRunsAgainIfARivalTakesItsLock(t *testing.T) {
	walletsOnFakeClock(t, func(t *testing.T, _ *firestorex.Repo[wallet], client *firestorex.Client, srv *firestoretest.Server) {
		repo, rival := repoOn[login](t, client), repoOn[login](t, srv.Client(t))
		runners := map[string]func(context.Context, func(context.Context, *firestore.Transaction) error, ...firestore.TransactionOption) error{
			"ours": client.RunTransaction, "the SDK's": client.Client.RunTransaction,
		}
		for name, run := range runners {
			value, runs := login{Email: name}, 0
			srv.Inject(firestoretest.Stall(10 * time.Millisecond).On(firestoretest.Commit).Times(1))
			result := make(chan error)
			go func() {
				result <- run(t.Context(), func(_ context.Context, tx *firestore.Transaction) error {
					runs++
					return repo.In(tx).Set(name, value)
				})
			}()
			time.Sleep(time.Millisecond)
			putDoc(t, rival, "rival", value) // takes the lock, and then gives the value up
			putDoc(t, rival, "rival", login{})
			if err := <-result; err != nil || runs != 2 {
				t.Errorf("%s runner ran %d times: %v", name, runs, err)
			}
			wantStored(t, repo, name, value)
		}
	})
}

func TestARefusedCommitEndsItsTransaction(t *testing.T) {
	walletsOnFakeClock(t, func(t *testing.T, _ *firestorex.Repo[wallet], client *firestorex.Client, _ *firestoretest.Server) {
		repo, ctx := repoOn[login](t, client), t.Context()
		setAll(t, client, repo, map[string]login{"holder": {Email: "taken@x"}, "a": {}})
		begun, err := client.Raw().BeginTransaction(ctx, &pb.BeginTransactionRequest{Database: client.Database()})
		if err != nil {
			t.Fatal(err)
		}
		doc, err := client.Raw().GetDocument(ctx, &pb.GetDocumentRequest{
			Name: repo.Collection().Doc("a").Path, ConsistencySelector: &pb.GetDocumentRequest_Transaction{Transaction: begun.GetTransaction()},
		})
		if err != nil {
			t.Fatal(err)
		}
		doc.Fields["email"] = &pb.Value{ValueType: &pb.Value_StringValue{StringValue: "taken@x"}}
		wantDuplicate(t, errOf(client.Raw().Commit(ctx, &pb.CommitRequest{
			Database: client.Database(), Transaction: begun.GetTransaction(), Writes: []*pb.Write{{Operation: &pb.Write_Update{Update: doc}}},
		})))
		start := time.Now()
		if putDoc(t, repo, "a", login{N: 1}); time.Since(start) > 0 {
			t.Errorf("the transaction kept its lock for %v", time.Since(start))
		}
	})
}

func TestMutatesThatWaitTogetherAreEachCheckedForUniqueValues(t *testing.T) {
	walletsOnFakeClock(t, func(t *testing.T, _ *firestorex.Repo[wallet], client *firestorex.Client, srv *firestoretest.Server) {
		repo := repoOn[login](t, client)
		setAll(t, client, repo, map[string]login{"holder": {Email: "taken@x"}, "a": {}})
		srv.Inject(firestoretest.Delay(10 * time.Millisecond))
		first := make(chan error)
		go func() { first <- errOf(repo.Mutate(t.Context(), "a", setEmail("taken@x"))) }()
		time.Sleep(time.Millisecond)
		wantRepoError(t, errOf(repo.Mutate(t.Context(), "a", setEmail("free@x"))), nil, codes.OK)
		wantDuplicate(t, <-first)
	})
}

func TestCloseEndsUniqueWritesThatWaitForTheRamp(t *testing.T) {
	walletsOnFakeClock(t, func(t *testing.T, _ *firestorex.Repo[wallet], _ *firestorex.Client, srv *firestoretest.Server) {
		client := srv.ClientWithConfig(t, firestorex.Config{Ramp: ramp.Options{Max: 1}})
		repo, request := repoOn[login](t, client), &pb.BatchWriteRequest{Database: client.Database()}
		for i := range 50 {
			email := &pb.Value{ValueType: &pb.Value_StringValue{StringValue: fmt.Sprint(i, "@x")}}
			doc := &pb.Document{Name: repo.Collection().Doc(fmt.Sprint(i)).Path, Fields: map[string]*pb.Value{"email": email}}
			request.Writes = append(request.Writes, &pb.Write{Operation: &pb.Write_Update{Update: doc}})
		}
		start := time.Now()
		time.AfterFunc(1500*time.Millisecond, func() { _ = client.Close() })
		reply, err := client.Raw().BatchWrite(t.Context(), request)
		if statuses := reply.GetStatus(); err != nil || statuses[len(statuses)-1].GetCode() == 0 || time.Since(start) > 2*time.Second {
			t.Errorf("BatchWrite returned after %v with %v, %v", time.Since(start), statuses, err)
		}
	})
}
