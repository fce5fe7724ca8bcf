package transfer_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"cloud.google.com/go/firestore"
	"github.com/google/go-cmp/cmp"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/firestorex/firestorex"
	"github.com/firestorex/firestorex/firestoretest"
	"github.com/firestorex/firestorex/ramp"
	"github.com/firestorex/firestorex/transfer"
)

func start(t *testing.T) (*firestoretest.Server, *firestorex.Client) {
	t.Helper()
	srv := firestoretest.New(t)
	return srv, srv.ClientWithConfig(t, firestorex.Config{Ramp: ramp.Options{Start: 1e6}})
}

// file returns an export of documents whose field n holds the given number.
func file(n int, paths ...string) string {
	var text strings.Builder
	text.WriteString(`{"format":"firestorex-export","version":1}` + "\n")
	for _, path := range paths {
		fmt.Fprintf(&text, `{"name":%q,"fields":{"n":{"integerValue":"%d"}}}`+"\n", path, n)
	}
	return text.String() + `{"end":true}` + "\n"
}

func numbered(count int) []string {
	paths := make([]string, count)
	for i := range paths {
		paths[i] = fmt.Sprintf("items/%06d", i)
	}
	return paths
}

func load(t *testing.T, c *firestorex.Client, text string, opts *transfer.ImportOptions) transfer.ImportStats {
	t.Helper()
	stats, err := transfer.Import(t.Context(), c, strings.NewReader(text), opts)
	if err != nil {
		t.Fatal(err)
	}
	return stats
}

func wantExport(t *testing.T, c *firestorex.Client, want string, opts *transfer.ExportOptions, paths ...string) {
	t.Helper()
	var got strings.Builder
	stats, err := transfer.Export(t.Context(), c, &got, paths, opts)
	if err != nil || stats.Documents != strings.Count(want, "\n")-2 || stats.ReadTime.IsZero() {
		t.Errorf("exporting %v: %+v, %v", paths, stats, err)
	}
	if diff := cmp.Diff(want, got.String()); diff != "" {
		t.Errorf("exporting %v: %s", paths, diff)
	}
}

func TestEveryTypeMovesToAnotherProject(t *testing.T) {
	t.Parallel()
	golden := strings.ReplaceAll(string(must(os.ReadFile("../internal/exportfile/testdata/v1.jsonl"))), "\r\n", "\n")
	_, c := start(t)
	if stats := load(t, c, golden, nil); stats != (transfer.ImportStats{Written: 4}) {
		t.Errorf("got %+v", stats)
	}
	wantExport(t, c, golden, nil, "users")

	link := must(c.Doc("users/missing/links/café").Get(t.Context())).Data()["nested"].([]any)[0].(map[string]any)["to"]
	if got, want := link.(*firestore.DocumentRef).Path, c.Doc("users/ada").Path; got != want {
		t.Errorf("the reference leads to %s, want %s", got, want)
	}
	if _, err := c.Doc("users/missing").Get(t.Context()); status.Code(err) != codes.NotFound {
		t.Errorf("the missing parent: %v", err)
	}
}

func TestExportHoldsWhatIsUnderItsPathsOnce(t *testing.T) {
	t.Parallel()
	_, c := start(t)
	all := []string{"user/a", "users/a", "users/a/x/1", "users/a-/x/1", "users/ab", "users-old/a", "users2/a"}
	load(t, c, file(1, all...), nil)
	wantExport(t, c, file(1, all[1:5]...), nil, "users")
	wantExport(t, c, file(1, all[1:3]...), nil, "users/a")
	wantExport(t, c, file(1, all[3]), nil, "users/a-")
	wantExport(t, c, file(1, all[2]), nil, "users/a/x")
	wantExport(t, c, file(1, "users-old/a", "users/a", "users/a/x/1", "users/a-/x/1", "users/ab"), nil, "users/a", "users", "users-old", "users")
	wantExport(t, c, file(1, all...), nil, "users", transfer.WholeDatabase)
	wantExport(t, c, file(1), nil, "nothing")
}

func TestExportIsOneSnapshotThroughWritesAndCuts(t *testing.T) {
	t.Parallel()
	srv, c := start(t)
	paths := append(numbered(1100), "others/a", "third/a")
	before := file(1, paths...)
	load(t, c, before, nil)
	cut := srv.Inject(firestoretest.Cut(40).On(firestoretest.RunQuery).Times(2))
	var at time.Time
	pages := 0
	wantExport(t, c, before, &transfer.ExportOptions{Progress: func(stats transfer.ExportStats) {
		pages++
		at = stats.ReadTime
		load(t, c, file(1+pages, "items/001099", "items/new", "others/a", "third/a"), &transfer.ImportOptions{Overwrite: true})
	}}, "items", "others/a", "third")
	if pages < 4 || cut.Hits() != 2 {
		t.Errorf("there were %d pages and %d cuts", pages, cut.Hits())
	}
	wantExport(t, c, file(1, "third/a"), &transfer.ExportOptions{At: at}, "third")
}

func TestFailedExportCannotPassForAWholeOne(t *testing.T) {
	t.Parallel()
	srv, c := start(t)
	load(t, c, file(1, numbered(1100)...), nil)
	srv.Inject(firestoretest.Reject(codes.PermissionDenied).On(firestoretest.RunQuery).Skip(1))
	var partial strings.Builder
	if _, err := transfer.Export(t.Context(), c, &partial, []string{"items"}, nil); status.Code(err) != codes.PermissionDenied {
		t.Errorf("got %v", err)
	}
	if _, err := transfer.Validate(strings.NewReader(partial.String())); status.Code(err) != codes.InvalidArgument {
		t.Errorf("the partial file gave %v", err)
	}

	_, full := io.Pipe()
	_ = full.Close()
	srv.Heal()
	if _, err := transfer.Export(t.Context(), c, full, []string{"items/000001"}, nil); !errors.Is(err, io.ErrClosedPipe) {
		t.Errorf("a failing writer gave %v", err)
	}
}

func TestImportOverwritesOnlyWhenTold(t *testing.T) {
	t.Parallel()
	_, c := start(t)
	load(t, c, `{"name":"c/a","fields":{"old":{"booleanValue":true}}}`, nil)
	if stats := load(t, c, file(2, "c/a", "c/b", "c/b"), nil); stats != (transfer.ImportStats{Written: 1, Existing: 2}) {
		t.Errorf("got %+v", stats)
	}
	if got := must(c.Doc("c/a").Get(t.Context())).Data(); len(got) != 1 || got["old"] != true {
		t.Errorf("the document now holds %v", got)
	}
	load(t, c, file(3, "c/a", "c/b")+file(4, "c/a", "c/b"), &transfer.ImportOptions{Overwrite: true})
	wantExport(t, c, file(4, "c/a", "c/b"), nil, "c")
}

func TestImportStopsAtAnOutageAndASecondRunFinishes(t *testing.T) {
	t.Parallel()
	srv, c := start(t)
	const total = 6000 // more than the writer buffers
	text := file(1, numbered(total)...)
	srv.Inject(firestoretest.Reject(codes.PermissionDenied).On(firestoretest.BatchWrite).Skip(2))
	first, err := transfer.Import(t.Context(), c, strings.NewReader(text), nil)
	if failed, ok := errors.AsType[*transfer.ImportError](err); !ok || !failed.Stopped || status.Code(err) != codes.PermissionDenied || first.Written+first.Failed == total {
		t.Fatalf("got %+v, %v", first, err)
	}
	srv.Heal()
	srv.Advance(time.Minute)
	srv.Inject(firestoretest.LoseReply().On(firestoretest.BatchWrite).Times(10))
	if second := load(t, c, text, nil); second.Existing != first.Written || second.Written+second.Existing != total {
		t.Errorf("got %+v after %+v", second, first)
	}
	wantExport(t, c, text, nil, "items")
}

func TestRefusedDocumentIsNamedByItsLine(t *testing.T) {
	t.Parallel()
	_, c := start(t)
	text := strings.Replace(file(1, "c/a", "c/secret", "c/z"), `secret","fields":{"n"`, `secret","fields":{"__reserved__"`, 1)
	stats, err := transfer.Import(t.Context(), c, strings.NewReader("\n"+text), nil)
	failed, ok := errors.AsType[*transfer.ImportError](err)
	if !ok || failed.Stopped || failed.Failures[0].Path != "c/secret" || stats != (transfer.ImportStats{Written: 2, Failed: 1}) ||
		!strings.Contains(err.Error(), "line 4") || strings.Contains(err.Error(), "secret") || status.Code(err) != codes.InvalidArgument {
		t.Errorf("got %+v, %v", stats, err)
	}

	stats, err = transfer.Import(t.Context(), c, strings.NewReader(file(1, "d/a", "d", "d/z")), nil)
	if bad, ok := errors.AsType[*transfer.LineError](err); !ok || bad.Line != 3 || stats.Written != 1 {
		t.Errorf("a malformed line gave %+v, %v", stats, err)
	}
}

func TestMissingDatabaseIsNotTakenForExistingDocuments(t *testing.T) {
	t.Parallel()
	srv, c := start(t)
	srv.Inject(firestoretest.Reject(codes.FailedPrecondition).WithStatus(codes.FailedPrecondition, "the database is in Datastore mode").On(firestoretest.BatchWrite, firestoretest.BatchGetDocuments))
	if stats, err := transfer.Import(t.Context(), c, strings.NewReader(file(1, "c/a")), nil); err == nil || stats != (transfer.ImportStats{Failed: 1}) {
		t.Errorf("got %+v, %v", stats, err)
	}
}

func TestImportIsRamped(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		c := firestoretest.NewWithOptions(t, &firestoretest.Options{NoNetwork: true}).Client(t)
		began := time.Now()
		load(t, c, file(1, numbered(1500)...), nil)
		if took := time.Since(began); took < 2500*time.Millisecond || took > 3500*time.Millisecond {
			t.Errorf("1,500 documents took %v on the fake clock, want about 3 s", took)
		}
	})
}

func TestCancelledImportFails(t *testing.T) {
	t.Parallel()
	_, c := start(t)
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	if _, err := transfer.Import(ctx, c, strings.NewReader(file(1, "c/a")), nil); !errors.Is(err, context.Canceled) {
		t.Errorf("got %v", err)
	}
}

func TestBadArgumentsAreRefused(t *testing.T) {
	t.Parallel()
	srv, c := start(t)
	export := func(c *firestorex.Client, w io.Writer, paths ...string) error {
		_, err := transfer.Export(t.Context(), c, w, paths, nil)
		return err
	}
	importFrom := func(c *firestorex.Client, r io.Reader) error {
		_, err := transfer.Import(t.Context(), c, r, nil)
		return err
	}
	for i, err := range []error{
		export(nil, io.Discard, "c"), export(c, nil, "c"), export(c, io.Discard), export(c, io.Discard, ""), export(c, io.Discard, "c/"),
		export(c, io.Discard, "c", "d/../e"), importFrom(nil, strings.NewReader(file(1))), importFrom(c, nil), importFrom(c, strings.NewReader("")),
	} {
		if status.Code(err) != codes.InvalidArgument || !strings.HasPrefix(err.Error(), "transfer: ") {
			t.Errorf("case %d: %v", i, err)
		}
	}
	if calls := srv.Calls(); len(calls) > 0 {
		t.Errorf("%d calls were sent", len(calls))
	}
}

func TestImportKeepsTheClientsUniqueFieldsUnique(t *testing.T) {
	t.Parallel()
	_, c := start(t)
	type user struct {
		N int `firestore:"n" firestorex:"unique"`
	}
	must(firestorex.NewRepo[user](c, "users"))
	load(t, c, file(1, "users/a"), nil)
	stats, err := transfer.Import(t.Context(), c, strings.NewReader(file(1, "users/a", "users/b")+file(2, "users/c")), nil)
	if !errors.Is(err, firestorex.ErrDuplicate) || stats != (transfer.ImportStats{Written: 1, Existing: 1, Failed: 1}) {
		t.Errorf("got %+v, %v", stats, err)
	}
}
