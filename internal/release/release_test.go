package release_test

import (
	"encoding/json"
	"math/big"
	"os/exec"
	"testing"
	"time"

	"cloud.google.com/go/firestore"
	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"github.com/firestorex/firestorex"
	"github.com/firestorex/firestorex/cursor"
	"github.com/firestorex/firestorex/firestoretest"
	"github.com/firestorex/firestorex/ids"
	"github.com/firestorex/firestorex/internal/release"
	"github.com/firestorex/firestorex/sharded"
)

type order struct {
	Number  int64             `firestore:"number"`
	Labels  map[string]string `firestore:"labels"`
	Lines   []line            `firestore:"lines"`
	UUID    [16]byte          `firestore:"uuid"`
	Total   big.Int           `firestore:"total"`
	Created time.Time         `firestore:"created,serverTimestamp"`
	Shard   int               `firestore:"shard"`
}

type line struct {
	Price float64
	Blob  []byte
}

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

// Queues and migrations have tests of this kind in their own packages.
func TestWhatTheLastReleaseStoredOpens(t *testing.T) {
	program, srv, ctx := release.Build(t, "testdata/store"), firestoretest.New(t), t.Context()
	const secret = "0123456789abcdef0123456789abcdef"
	store := exec.CommandContext(ctx, program, srv.ProjectID(), secret)
	store.Env, store.Stderr = []string{"FIRESTORE_EMULATOR_HOST=" + srv.Addr()}, t.Output()
	var kept struct{ Version, Next, Prev string }
	must(0, json.Unmarshal(must(store.Output()), &kept))

	client := srv.ClientWithConfig(t, firestorex.Config{Receipts: "receipts"})
	orders := must(firestorex.NewRepo[order](client, "orders"))
	expect := func(what string, got, want any) {
		t.Helper()
		if diff := cmp.Diff(want, got, cmpopts.IgnoreFields(order{}, "Total", "Created", "Shard")); diff != "" {
			t.Errorf("%s (-want +got):\n%s", what, diff)
		}
	}
	numbers := func(docs []firestorex.Doc[order]) (list []int64) {
		for _, doc := range docs {
			list = append(list, doc.Data.Number)
		}
		return list
	}

	last := must(orders.Get(ctx, must(ids.Scatter("e"))))
	expect("a document", last.Data, order{Number: 4, Labels: map[string]string{"odd name": "é"}, Lines: []line{{19.99, []byte{0, 1}}}, UUID: [16]byte{15: 7}})
	expect("its stamp is set, and its {} is zero", !last.Data.Created.IsZero() && last.Data.Total.Sign() == 0, true)
	expect("a keyed ID", must(orders.Get(ctx, must(ids.Keyed([]byte(secret), "ada@example.com")))).Data.Number, int64(-1))

	pager := must(cursor.NewPager([]byte(secret)))
	q := orders.Query().Where("number", ">=", 0).OrderBy("number", firestore.Asc)
	expect("the next page", numbers(must(orders.Page(ctx, pager, q, 2, kept.Next)).Docs), []int64{4})
	expect("the page before", numbers(must(orders.Page(ctx, pager, q, 2, kept.Prev)).Docs), []int64{0, 1})
	typed := orders.Where("number", ">=", 0).OrderBy("number", firestore.Asc)
	expect("the same page of a typed query", numbers(must(typed.Page(ctx, pager, 2, kept.Prev)).Docs), []int64{0, 1})

	newest := must(must(sharded.NewTimestamps("orders", "created", 3, nil)).Query(orders.Query(), firestore.Desc))
	expect("timestamp shards", must(orders.Count(ctx, newest)), int64(5))

	counter := must(sharded.NewCounter(client, client.Doc("stats/orders"), nil))
	must(0, counter.Add(ctx, -1<<60))
	expect("the counter", must(counter.Value(ctx)), int64(50))

	must(orders.Replace(ctx, last.ID, last.Data, firestorex.Version(kept.Version)))
	receipts := must(client.Collection("receipts").Documents(ctx).GetAll())
	expect("receipts of both releases", len(receipts) > 11, true)
	for _, receipt := range receipts {
		_, expires := receipt.Data()["expires"].(time.Time)
		expect("a receipt", []any{receipt.Data()["v"], expires, len(receipt.Data())}, []any{int64(1), true, 2})
	}
}
