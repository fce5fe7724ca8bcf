package bulk_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"cloud.google.com/go/firestore"
	"github.com/google/go-cmp/cmp"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/firestorex/firestorex"
	"github.com/firestorex/firestorex/bulk"
	"github.com/firestorex/firestorex/firestoretest"
)

func TestEveryKindOfWrite(t *testing.T) {
	_, c := setUp(t)
	type user struct {
		Name   string    `firestore:"name"`
		Joined time.Time `firestore:"joined,serverTimestamp"`
	}
	ada, gone := c.Doc("users/ada"), c.Doc("users/gone")
	w := newWriter(t.Context(), t, c, nil)
	must(t, errors.Join(
		w.Create(ada, user{Name: "Ada"}),
		w.Set(ada, fields{"visits": 1}, firestore.MergeAll),
		w.Set(ada, fields{"empty": fields{}}, firestore.MergeAll),
		w.Update(ada, []firestore.Update{{Path: "visits", Value: firestore.Increment(2)}}),
		w.Set(gone, fields{}),
		w.Delete(gone, firestore.Exists),
		w.Close(),
	))
	got := read(t, ada)
	if joined, _ := got["joined"].(time.Time); got["name"] != "Ada" || got["visits"] != int64(3) || joined.IsZero() {
		t.Errorf("users/ada = %v", got)
	}
	if left := existing(t, c, "users/gone"); left != nil {
		t.Errorf("%v was not deleted", left)
	}
}

func TestValuesGoThroughTheCodec(t *testing.T) {
	_, c := setUp(t)
	type host struct {
		Addr    netip.Addr `firestore:"addr"`
		Created time.Time  `firestore:"created,serverTimestamp"`
	}
	value := host{netip.MustParseAddr("192.0.2.1"), time.Unix(1000, 0).UTC()}
	w := newWriter(t.Context(), t, c, nil)
	must(t, errors.Join(
		w.Create(c.Doc("hosts/a"), value),
		w.Set(c.Doc("hosts/b"), &value),
		w.Update(c.Doc("hosts/b"), []firestore.Update{{Path: "peer", Value: value}}),
		w.Close(),
	))
	stored := fields{"addr": "192.0.2.1", "created": value.Created}
	want := []fields{stored, {"addr": "192.0.2.1", "created": value.Created, "peer": stored}}
	if diff := cmp.Diff(want, []fields{read(t, c.Doc("hosts/a")), read(t, c.Doc("hosts/b"))}); diff != "" {
		t.Error(diff)
	}
}

func TestUniqueValuesAreEnforcedWithoutARepo(t *testing.T) {
	_, c := setUp(t)
	type user struct {
		Email string `firestore:"email" firestorex:"unique"`
	}
	w := newWriter(t.Context(), t, c, nil)
	must(t, errors.Join(w.Set(c.Doc("users/a"), user{"x"}), w.Flush(), w.Create(c.Doc("users/b"), user{"x"})))
	if err := w.Close(); !errors.Is(err, firestorex.ErrDuplicate) {
		t.Errorf("Close = %v", err)
	}
}

func TestLoneWriteNeedsNoFlush(t *testing.T) {
	_, c := setUp(t)
	progress := make(chan bulk.Progress, 1)
	w := newWriter(t.Context(), t, c, &bulk.Options{Progress: func(p bulk.Progress) { progress <- p }})
	must(t, w.Set(c.Doc("users/ada"), fields{}))
	if p := <-progress; p.Succeeded != 1 || p.Pending != 0 || p.Failed != 0 || p.Rate <= 0 {
		t.Errorf("progress = %+v", p)
	}
	must(t, w.Close())
}

func TestCallerMayReuseItsData(t *testing.T) {
	srv, c := setUp(t)
	stall := srv.Inject(firestoretest.Stall(time.Hour))
	w := newWriter(t.Context(), t, c, nil)
	paths, blob := numbered("blobs/%d", 50), []byte{0}
	data := fields{"blob": blob}
	for i, path := range paths {
		blob[0], data["n"] = byte(i), i
		must(t, w.Set(c.Doc(path), data))
		must(t, w.Update(c.Doc(path), []firestore.Update{{Path: "list", Value: firestore.ArrayUnion(blob)}}))
	}
	stall.Remove()
	must(t, w.Close())
	for i, path := range paths {
		if diff := cmp.Diff(fields{"blob": []byte{byte(i)}, "n": int64(i), "list": []any{[]byte{byte(i)}}}, read(t, c.Doc(path))); diff != "" {
			t.Fatalf("%s: %s", path, diff)
		}
	}
}

func TestWritesToOneDocumentKeepTheirOrder(t *testing.T) {
	srv, c := setUp(t)
	srv.Inject(firestoretest.FailWrites(codes.Aborted).Chance(0.1))
	srv.Inject(firestoretest.LoseReply().On(firestoretest.BatchWrite).Chance(0.05))
	w := newWriter(t.Context(), t, c, nil)
	paths := numbered("logs/%d", 16)
	var want []any
	for i := range int64(25) {
		want = append(want, i)
	}
	var wg sync.WaitGroup
	for _, path := range paths {
		wg.Go(func() {
			for _, i := range want {
				if err := w.Set(c.Doc(path), fields{"seen": firestore.ArrayUnion(i)}, firestore.MergeAll); err != nil {
					t.Error(err)
				}
			}
			if err := w.Flush(); err != nil {
				t.Error(err)
			}
			snap, err := c.Doc(path).Get(t.Context())
			if err != nil || !cmp.Equal(snap.Data()["seen"], want) {
				t.Errorf("after Flush, %s = %v, %v", path, snap.Data(), err)
			}
		})
	}
	wg.Wait()
	must(t, w.Close())
}

func TestFailuresAreNamedAndFailAlone(t *testing.T) {
	_, c := setUp(t)
	seed(t, c, "users/taken")
	good := numbered("users/%d", 100)
	w := newWriter(t.Context(), t, c, nil)
	for i, path := range good {
		must(t, w.Set(c.Doc(path), fields{}))
		if i == 50 {
			must(t, w.Create(c.Doc("users/taken"), fields{}))
			must(t, w.Update(c.Doc("users/absent"), []firestore.Update{{Path: "a", Value: 1}}))
			must(t, w.Set(c.Doc("users/huge"), fields{"blob": make([]byte, 5<<20)}))
			must(t, w.Set(c.Doc("users/__reserved__"), fields{}))
		}
	}
	for _, err := range []error{w.Flush(), w.Close(), w.Close()} {
		failed, ok := errors.AsType[*bulk.Error](err)
		if !ok || failed.Failed != 4 || failed.Unknown != 0 {
			t.Fatalf("got %v, want four failures", err)
		}
		for _, path := range []string{"users/taken", "users/absent", "users/huge", "users/__reserved__"} {
			listed := slices.ContainsFunc(failed.Failures, func(f bulk.Failure) bool { return f.Ref.Path == c.Doc(path).Path })
			if !listed || strings.Contains(err.Error(), path) {
				t.Errorf("want %s among the failures and not in the text: %v", path, err)
			}
		}
		if status.Code(err) != status.Code(failed.Failures[0].Err) {
			t.Errorf("code = %v, want that of the first failure", status.Code(err))
		}
	}
	if got := existing(t, c, good...); len(got) != len(good) {
		t.Errorf("%d of the %d valid writes took effect", len(got), len(good))
	}
}

func TestFailuresBeyondTheCapAreCounted(t *testing.T) {
	srv, c := setUp(t)
	denied := srv.Inject(firestoretest.FailWrites(codes.PermissionDenied))
	told := 0
	w := newWriter(t.Context(), t, c, &bulk.Options{OnFailure: func(bulk.Failure) { told++ }})
	for _, path := range numbered("users/%d", bulk.MaxFailures+9) {
		must(t, w.Set(c.Doc(path), fields{}))
	}
	if err := w.Flush(); err == nil || errors.Is(err, firestorex.ErrOutcomeUnknown) {
		t.Fatalf("Flush = %v, want certain failures", err)
	}
	denied.Remove()
	srv.Inject(firestoretest.LoseReply().Times(1))
	must(t, w.Set(c.Doc("counters/a"), fields{"n": firestore.Increment(1)}, firestore.MergeAll))

	err := w.Close()
	failed, _ := errors.AsType[*bulk.Error](err)
	if len(failed.Failures) != bulk.MaxFailures || failed.Failed != bulk.MaxFailures+10 || told != failed.Failed {
		t.Errorf("listed %d, counted %d, told of %d", len(failed.Failures), failed.Failed, told)
	}
	if !errors.Is(err, firestorex.ErrOutcomeUnknown) || failed.Unknown != 1 || !strings.HasSuffix(err.Error(), "and 10 more") {
		t.Errorf("the write in doubt is not reported: Unknown = %d", failed.Unknown)
	}
	if n := read(t, c.Doc("counters/a"))["n"]; n != int64(1) {
		t.Errorf("the increment was applied %v times", n)
	}
}

func TestCancellationAccountsForEveryWrite(t *testing.T) {
	srv, c := setUp(t)
	srv.Inject(firestoretest.Delay(5 * time.Millisecond))
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	var last bulk.Progress
	failures := map[string]error{}
	w := newWriter(ctx, t, c, &bulk.Options{
		OnFailure: func(f bulk.Failure) { failures["users/"+f.Ref.ID] = f.Err },
		Progress: func(p bulk.Progress) {
			if last = p; p.Succeeded > 300 && p.Pending > 0 {
				cancel()
			}
		},
	})
	var accepted []string
	for i := 0; ; i++ {
		path := fmt.Sprint("users/", i)
		if err := w.Set(c.Doc(path), fields{}); errors.Is(err, context.Canceled) {
			break
		}
		accepted = append(accepted, path)
	}
	if err := w.Close(); err == nil || last.Succeeded+last.Failed != len(accepted) || last.Pending != 0 {
		t.Fatalf("%d accepted, last progress %+v, Close = %v", len(accepted), last, err)
	}
	stored := map[string]bool{}
	for _, path := range existing(t, c, accepted...) {
		stored[path] = true
	}
	for _, path := range accepted {
		if err := failures[path]; stored[path] != (err == nil) && !errors.Is(err, firestorex.ErrOutcomeUnknown) {
			t.Fatalf("%s: stored = %v, but the outcome is %v", path, stored[path], err)
		}
	}
}

func TestWriteCutShortIsInDoubtAndMatchesTheContext(t *testing.T) {
	srv, c := setUp(t)
	// The second batch has one write that succeeds, and one whose retry hangs.
	first := srv.Inject(firestoretest.Stall(time.Hour).Doc("users/first"))
	retried := srv.Inject(firestoretest.Stall(time.Hour).Doc("users/cut").Skip(1))
	srv.Inject(firestoretest.FailWrites(codes.Aborted).Doc("users/cut"))
	ctx, cancel := context.WithCancel(t.Context())
	w := newWriter(ctx, t, c, &bulk.Options{Concurrency: 1})
	for _, path := range []string{"users/first", "users/fine", "users/cut"} {
		must(t, w.Set(c.Doc(path), fields{}))
	}
	first.Remove()
	<-retried.Fired()
	cancel()
	if err := w.Close(); !errors.Is(err, context.Canceled) || !errors.Is(err, firestorex.ErrOutcomeUnknown) {
		t.Errorf("Close = %v", err)
	}
}

func TestBackPressure(t *testing.T) {
	for name, c := range map[string]struct{ size, limit int }{"count": {0, 4096}, "bytes": {1<<20 - 1000, 16}} {
		t.Run(name, func(t *testing.T) {
			srv, client := setUp(t)
			srv.Inject(firestoretest.Stall(time.Hour))
			ctx, cancel := context.WithCancel(t.Context())
			defer cancel()
			w := newWriter(ctx, t, client, nil)
			data := fields{"blob": make([]byte, c.size)}
			for _, path := range numbered("users/%d", c.limit) {
				must(t, w.Set(client.Doc(path), data))
			}
			time.AfterFunc(100*time.Millisecond, cancel)
			if err := w.Set(client.Doc("users/extra"), data); !errors.Is(err, context.Canceled) {
				t.Errorf("Set on a full writer = %v, want it to block until the context ends", err)
			}
			if failed, ok := errors.AsType[*bulk.Error](w.Close()); !ok || failed.Failed != c.limit {
				t.Errorf("Close does not report all %d writes", c.limit)
			}
		})
	}
}

func TestBatchesAreFullButBounded(t *testing.T) {
	for name, c := range map[string]struct{ writes, size, requests int }{"count": {2000, 0, 21}, "bytes": {12, 900 << 10, 7}} {
		t.Run(name, func(t *testing.T) {
			srv, client := setUp(t)
			var oversized atomic.Bool
			stall := srv.Inject(firestoretest.Stall(time.Hour).If(func(call firestoretest.Call) bool {
				oversized.CompareAndSwap(false, len(call.Documents()) > 100 || proto.Size(call.Request) > 2<<20)
				return true
			}))
			w := newWriter(t.Context(), t, client, &bulk.Options{Concurrency: 1})
			for _, path := range numbered("users/%d", c.writes) {
				must(t, w.Set(client.Doc(path), fields{"blob": bytes.Repeat([]byte{1}, c.size)}))
			}
			stall.Remove()
			must(t, w.Close())
			if used := srv.Usage(firestoretest.BatchWrite); used.RPCs != c.requests || used.Writes != c.writes || oversized.Load() {
				t.Errorf("usage = %+v, want %d requests; oversized = %v", used, c.requests, oversized.Load())
			}
		})
	}
}

func TestReferenceFromAnotherClient(t *testing.T) {
	srv, c := setUp(t)
	official, err := firestore.NewClient(t.Context(), srv.ProjectID(), srv.ClientOptions()...)
	must(t, err)
	defer official.Close()
	w := newWriter(t.Context(), t, c, nil)
	must(t, w.Set(official.Doc("users/ada"), fields{}))
	must(t, w.Close())
	if commits, batched := srv.Usage(firestoretest.Commit), srv.Usage(firestoretest.BatchWrite); commits.RPCs != 0 || batched.Writes != 1 {
		t.Errorf("commits = %+v, batches = %+v; want the one write in a batch", commits, batched)
	}
}

func TestRefusedWrites(t *testing.T) {
	srv, c := setUp(t)
	other := srv.ClientWithConfig(t, firestorex.Config{DatabaseID: "other"})
	w := newWriter(t.Context(), t, c, nil)
	_, noClient := bulk.NewWriter(t.Context(), nil, nil)
	_, negative := bulk.NewWriter(t.Context(), c, &bulk.Options{Concurrency: -1})
	for want, err := range map[string]error{
		"client is nil":              noClient,
		"Concurrency":                negative,
		"reference is nil":           w.Delete(nil),
		"not in the client's":        w.Set(other.Doc("users/ada"), fields{}),
		"not the path of a document": w.Set(c.Collection("users").Doc(""), fields{}),
		"data is nil":                w.Set(c.Doc("users/ada"), nil),
		"UTF-8":                      w.Set(c.Doc("users/ada"), fields{"name": "\xff"}),
		"no updates":                 w.Update(c.Doc("users/ada"), nil),
	} {
		if err == nil || !strings.HasPrefix(err.Error(), "bulk: ") || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want an error with %q", err, want)
		}
	}
	must(t, w.Close())
	if err := w.Set(c.Doc("users/ada"), fields{}); !errors.Is(err, bulk.ErrClosed) {
		t.Errorf("Set after Close = %v", err)
	}
	if used := srv.Usage(); used.RPCs != 0 {
		t.Errorf("refused writes made %d RPCs", used.RPCs)
	}
}
