package firestorex_test

import (
	"context"
	"fmt"
	"strings"
	"testing"

	"cloud.google.com/go/firestore"
	pb "cloud.google.com/go/firestore/apiv1/firestorepb"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/firestorex/firestorex"
	"github.com/firestorex/firestorex/firestoretest"
)

type parcelLabel struct {
	Label   string `firestore:"label"`
	Version string `firestorex:"version"`
}

func wantRefused(t *testing.T, err error, phrase string) {
	t.Helper()
	if status.Code(err) != codes.InvalidArgument || !strings.Contains(err.Error(), phrase) {
		t.Errorf("got %v, want INVALID_ARGUMENT that mentions %q", err, phrase)
	}
}

func TestSelectFetchesTheFieldsOfItsType(t *testing.T) {
	t.Parallel()
	type (
		place   struct{ City, Zip string }
		city    struct{ City string }
		contact struct {
			Name       string
			Home       place
			Work, Away *place
			Past       []place
		}
		cities struct {
			ID         string `firestorex:"id"`
			Home       city
			Work, Away *city
			Past       []city
		}
	)
	srv, ctx := firestoretest.New(t), t.Context()
	repo := repoAt[contact](t, srv.Client(t), "contacts")
	putDoc(t, repo, "a", contact{"Ada", place{"Oslo", "1"}, &place{"Rome", "2"}, nil, []place{{"Bern", "3"}}})
	selected := func() (paths []string) {
		calls := srv.Calls(firestoretest.RunQuery)
		for _, f := range calls[len(calls)-1].Request.(*pb.RunQueryRequest).GetStructuredQuery().GetSelect().GetFields() {
			paths = append(paths, f.GetFieldPath())
		}
		return paths
	}

	doc, err := firestorex.Select[cities](repo.Find()).Where("Name", "==", "Ada").First(ctx)
	if got := doc.Data; err != nil || fmt.Sprint(got.ID, got.Home, got.Work, got.Away, got.Past) != "a{Oslo} &{Rome} <nil> [{Bern}]" {
		t.Errorf("got %+v, %v", got, err)
	}
	if got := fmt.Sprint(selected()); got != "[Home.City Work Away Past]" {
		t.Errorf("selected %s", got)
	}
	if wantListed(ctx, t, firestorex.Select[struct{}](repo.Find()), "a"); fmt.Sprint(selected()) != "[__name__]" {
		t.Errorf("an empty struct selected %s", selected())
	}

	all := repo.Find()
	wantRefused(t, firestorex.Select[struct{ Surname string }](all).Err(), "no stored field Surname")
	wantRefused(t, firestorex.Select[struct{ Past []struct{ Town string } }](all).Err(), "no stored field Past.*.Town")
	wantRefused(t, firestorex.Select[struct{ Home struct{ Zip int } }](all).Err(), "field Home.Zip is not stored in the same way")
	wantRefused(t, firestorex.Select[struct{ Name func() }](all).Err(), "cannot store field Name")
	wantRefused(t, firestorex.Select[map[string]any](all).Err(), "must be a struct")
	wantRefused(t, firestorex.Select[*contact](all).Err(), "this type already")
	wantRefused(t, firestorex.Select[city](firestorex.Query[contact]{}).Err(), "zero value")
}

func TestReplaceRefusesTheVersionOfSomeFields(t *testing.T) {
	t.Parallel()
	type tagged struct {
		parcel
		Size    struct{ Width, Height int }
		Version string `firestorex:"version"`
	}
	client, ctx := firestoretest.New(t).Client(t), t.Context()
	repo := repoAt[tagged](t, client, "parcels")
	putDoc(t, repo, "a", tagged{parcel: parcel{N: 1, Label: "x"}})

	partial := map[string]firestorex.Version{}
	note := func(source string, version firestorex.Version, fromTag string, err error) {
		if partial[source], partial[source+", in the tagged field"] = version, firestorex.Version(fromTag); err != nil {
			t.Fatal(source, err)
		}
	}
	labels := firestorex.Select[parcelLabel](repo.Find())
	first, err := labels.First(ctx)
	note("First", first.Version, first.Data.Version, err)
	for snapshot, err := range labels.Watch(ctx) {
		note("Watch", snapshot.Docs[0].Version, snapshot.Docs[0].Data.Version, err)
		break
	}
	for doc, err := range repo.All(ctx, repo.Query().Select("label")) {
		note("All", doc.Version, doc.Data.Version, err)
	}
	page, err := repo.Page(ctx, testPager(t), repo.Query().Select("label"), 1, "")
	note("Page", page.Docs[0].Version, page.Docs[0].Data.Version, err)
	decode := func(q firestore.Query) (firestorex.Doc[tagged], error) {
		snaps, err := q.Documents(ctx).GetAll()
		if err != nil {
			t.Fatal(err)
		}
		return repo.Decode(snaps[0])
	}
	for _, paths := range [][]string{{}, {"label"}, {"n", "label", "weight", "price", "tags", "visits", "Size.Width"}} {
		doc, err := decode(repo.Query().Select(paths...))
		note(fmt.Sprint("Decode of ", paths), doc.Version, doc.Data.Version, err)
	}
	for source, version := range partial {
		inTx := client.RunTransaction(ctx, func(_ context.Context, tx *firestore.Transaction) error {
			return repo.In(tx).Replace("a", tagged{}, version)
		})
		if _, err := repo.Replace(ctx, "a", tagged{}, version); !strings.Contains(fmt.Sprint(err), "use Patch") || status.Code(inTx) != codes.InvalidArgument {
			t.Errorf("%s: Replace gave %v, and in a transaction %v", source, err, inTx)
		}
	}

	if doc, err := repo.Patch(ctx, "a", tagged{parcel: parcel{Label: "y"}}, first.Version, "label"); err != nil || doc.Data.N != 1 {
		t.Errorf("Patch gave %+v, %v", doc.Data, err)
	}
	// The whole document lacks place, which is tagged omitempty.
	if whole, err := decode(repo.Query()); err != nil || errOf(repo.Replace(ctx, "a", whole.Data, whole.Version)) != nil {
		t.Errorf("the version of a whole snapshot was refused: %q, %v", whole.Version, err)
	}
}
