package check_test

import (
	"context"
	"encoding/json"
	"os"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	pb "cloud.google.com/go/firestore/apiv1/firestorepb"
	"google.golang.org/api/option"
	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/encoding/protojson"

	"github.com/firestorex/firestorex/firestoretest"
	"github.com/firestorex/firestorex/internal/check"
	"github.com/firestorex/firestorex/transfer"
)

// run checks the server that opts lead to, and returns the results by name.
func run(ctx context.Context, t *testing.T, project string, opts ...option.ClientOption) (results map[string]check.Result, collection string, err error) {
	t.Helper()
	checker, err := check.New(ctx, project, "(default)", 30*time.Second, opts...)
	if err != nil {
		t.Fatal(err)
	}
	defer checker.Close()
	results = map[string]check.Result{}
	err = checker.Run(ctx, func(r check.Result) { results[r.Name] = r })
	return results, checker.Collection(), err
}

// withServer runs test in parallel with others. Unless the environment names an emulator,
// it runs on a fake clock, so that waiting for a lock or to retry takes no real time.
func withServer(t *testing.T, opts firestoretest.Options, test func(*testing.T, *firestoretest.Server)) {
	t.Parallel()
	body := func(t *testing.T) { test(t, firestoretest.NewWithOptions(t, &opts)) }
	if opts.NoNetwork = os.Getenv("FIRESTORE_EMULATOR_HOST") == ""; opts.NoNetwork {
		synctest.Test(t, body)
	} else {
		body(t)
	}
}

// contents returns an export of all that srv holds.
func contents(t *testing.T, srv *firestoretest.Server) string {
	t.Helper()
	var file strings.Builder
	if _, err := transfer.Export(t.Context(), srv.Client(t), &file, []string{transfer.WholeDatabase}, nil); err != nil {
		t.Fatal(err)
	}
	return file.String()
}

func TestSoundServerPassesWithinTheStatedCost(t *testing.T) {
	t.Parallel()
	for name, opts := range map[string]firestoretest.Options{"default": {}, "no indexes": {RequireIndexes: true}, "enterprise": {Enterprise: true}} {
		t.Run(name, func(t *testing.T) {
			withServer(t, opts, func(t *testing.T, srv *firestoretest.Server) {
				for _, path := range []string{"a/bystander", "z/bystander"} {
					if _, err := srv.Client(t).Doc(path).Set(t.Context(), map[string]int{"n": 1}); err != nil {
						t.Fatal(err)
					}
				}
				before, callsBefore := contents(t, srv), len(srv.Calls())

				var results map[string]check.Result
				var collection string
				var err error
				usage := srv.Measure(func() { results, collection, err = run(t.Context(), t, srv.ProjectID(), srv.ClientOptions()...) })
				if err != nil || len(results) != len(breakages()) {
					t.Fatalf("got %d results; %v", len(results), err)
				}
				for name, r := range results {
					if want := name != "edition" || !srv.Enterprise(); (r.Outcome == check.Held) != want {
						t.Errorf("%s: %s, %s", name, r.Outcome, r.Detail)
					}
				}
				if optimistic := strings.Contains(results["isolation"].Detail, "optimistic"); srv.Enterprise() && !optimistic {
					t.Errorf("isolation: %s", results["isolation"].Detail)
				}
				if usage.Reads > check.MaxReads || usage.Writes > check.MaxWrites || usage.Deletes > check.MaxDeletes || usage.Writes == 0 {
					t.Errorf("the run cost %+v", usage)
				}
				for _, call := range srv.Calls()[callsBefore:] {
					outside := slices.ContainsFunc(call.Documents(), func(path string) bool { return !strings.HasPrefix(path, collection+"/") })
					if _, ok := call.Request.(*pb.RunQueryRequest); outside || ok && !strings.Contains(protojson.Format(call.Request), "/documents/"+collection+"/") {
						t.Errorf("a call reached outside the scratch collection: %v", call.Request)
					}
				}
				if after := contents(t, srv); after != before {
					t.Errorf("the database now holds:\n%s", after)
				}
			})
		})
	}
}

func TestOutageIsNeitherRetriedNorTakenForAVerdict(t *testing.T) {
	withServer(t, firestoretest.Options{Enterprise: true}, func(t *testing.T, srv *firestoretest.Server) {
		empty := contents(t, srv)
		srv.Inject(firestoretest.LoseReply().On(firestoretest.BatchWrite).Times(1))
		srv.Inject(firestoretest.Reject(codes.Unavailable).On(firestoretest.Commit).Times(1).If(func(call firestoretest.Call) bool {
			return len(call.Documents()) > 20 // the clean-up
		}))
		results, _, err := run(t.Context(), t, srv.ProjectID(), srv.ClientOptions()...)
		if r := results["batch-write"]; err != nil || r.Outcome != check.Unknown || len(srv.Calls(firestoretest.BatchWrite)) != 1 {
			t.Errorf("got %s after %d calls; %v", r.Outcome, len(srv.Calls(firestoretest.BatchWrite)), err)
		}
		if left := contents(t, srv); left != empty {
			t.Errorf("left behind:\n%s", left)
		}
	})
}

func TestInterruptedRunCleansUp(t *testing.T) {
	t.Parallel()
	srv := firestoretest.New(t)
	empty := contents(t, srv)
	ctx, interrupt := context.WithCancel(t.Context())
	defer interrupt()
	srv.Inject(firestoretest.Delay(time.Nanosecond).If(func(call firestoretest.Call) bool {
		if slices.ContainsFunc(call.Documents(), func(path string) bool { return strings.Contains(path, "/transforms/") }) {
			interrupt()
		}
		return false
	}))
	results, _, err := run(ctx, t, srv.ProjectID(), srv.ClientOptions()...)
	if err != nil || results["transforms"].Outcome != check.Held || results["history"].Outcome != check.Unknown {
		report, _ := json.Marshal(results)
		t.Errorf("got %s; %v", report, err)
	}
	if left := contents(t, srv); left != empty {
		t.Errorf("left behind:\n%s", left)
	}
}

func TestCallerWhoCannotDeleteWritesNothing(t *testing.T) {
	t.Parallel()
	srv := firestoretest.New(t)
	srv.Inject(firestoretest.Reject(codes.PermissionDenied).If(func(call firestoretest.Call) bool {
		commit, ok := call.Request.(*pb.CommitRequest)
		return ok && commit.GetWrites()[0].GetDelete() != ""
	}))
	results, _, err := run(t.Context(), t, srv.ProjectID(), srv.ClientOptions()...)
	if err != nil || results["permissions"].Detail != "denied: datastore.entities.delete" || results["history"].Outcome != check.Unknown || srv.Usage().Writes != 0 {
		t.Errorf("got %q and %+v; %v", results["permissions"].Detail, srv.Usage(), err)
	}
}

func TestFailedCleanUpNamesTheCollection(t *testing.T) {
	t.Parallel()
	srv := firestoretest.NewWithOptions(t, &firestoretest.Options{Enterprise: true})
	srv.Inject(firestoretest.Reject(codes.PermissionDenied).If(func(call firestoretest.Call) bool { return len(call.Documents()) > 20 }))
	if _, collection, err := run(t.Context(), t, srv.ProjectID(), srv.ClientOptions()...); err == nil || !strings.Contains(err.Error(), collection) {
		t.Errorf("got %v", err)
	}
}
