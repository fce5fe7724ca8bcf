package codec_test

import (
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"math/big"
	"net/netip"
	"strings"
	"testing"
	"time"

	"cloud.google.com/go/firestore"
	"github.com/google/uuid"
	"github.com/shopspring/decimal"
	"google.golang.org/protobuf/types/known/durationpb"

	"google.golang.org/grpc/codes"

	"github.com/firestorex/firestorex"
	"github.com/firestorex/firestorex/bulk"
	"github.com/firestorex/firestorex/firestoretest"
	"github.com/firestorex/firestorex/migrate"
	"github.com/firestorex/firestorex/queue"
)

type tree[T any] struct {
	Value    T
	Children []*tree[T]
}

// A realDocument holds types from other modules, and enough text to count as large.
type realDocument struct {
	Price    decimal.Decimal
	Discount decimal.NullDecimal
	Third    *big.Float
	Payer    uuid.UUID
	Shared   []uuid.UUID `firestorex:"text"`
	Note     sql.NullString
	Due      sql.Null[time.Time]
	Raw      json.RawMessage
	Wait     time.Duration
	Message  *durationpb.Duration
	Tree     tree[decimal.Decimal]
	Hosts    map[netip.Addr]optional
	Odd      map[string]float64
	Pages    []string
	Placed   time.Time `firestore:",serverTimestamp"`
}

func newRealDocument() realDocument {
	price, id := decimal.RequireFromString("19.99"), uuid.UUID{1, 2, 15: 255}
	return realDocument{
		Price: price, Discount: decimal.NewNullDecimal(price), Third: new(big.Float).SetPrec(200).Quo(big.NewFloat(1), big.NewFloat(3)),
		Payer: id, Shared: []uuid.UUID{id, {}}, Note: sql.NullString{Valid: true}, Due: sql.Null[time.Time]{V: noon, Valid: true},
		Raw: json.RawMessage(`{"a":1}`), Wait: time.Hour, Message: durationpb.New(time.Minute),
		Tree:  tree[decimal.Decimal]{price, []*tree[decimal.Decimal]{{Value: price.Neg()}, nil}},
		Hosts: map[netip.Addr]optional{netip.MustParseAddr("192.0.2.1"): {7, true}, netip.IPv6Loopback(): {}},
		Odd:   map[string]float64{"a.b": math.NaN(), "`": math.Inf(-1), strings.Repeat("k", 300): 1},
		Pages: []string{strings.Repeat("é", 20_000), "", strings.Repeat("x", 256)}, Placed: noon,
	}
}

// String spells out every field. JSON would refuse Odd, and leave out what Hosts holds.
func (d realDocument) String() string {
	odd, hosts := d.Odd, d.Hosts
	d.Odd, d.Hosts = nil, nil
	return fmt.Sprint(string(must(json.Marshal(d))), odd, hosts)
}

func TestRealTypesSurviveEveryRoute(t *testing.T) {
	t.Parallel()
	ctx, client, v := t.Context(), firestoretest.New(t).Client(t), newRealDocument()
	repo := must(firestorex.NewRepo[realDocument](client, "c"))
	check := func(route string, got realDocument, err error) {
		t.Helper()
		if err != nil {
			t.Errorf("%s: %v", route, err)
		}
		checkEqual(t, route, got.String(), v.String())
	}
	assign := func(d *realDocument) error { *d = newRealDocument(); return nil }
	updates := []firestore.Update{
		{Path: "Price", Value: v.Price}, {Path: "Discount", Value: v.Discount}, {Path: "Third", Value: v.Third}, {Path: "Payer", Value: v.Payer},
		{Path: "Shared", Value: []string{v.Shared[0].String(), v.Shared[1].String()}}, {Path: "Note", Value: v.Note}, {Path: "Due", Value: v.Due},
		{Path: "Raw", Value: v.Raw}, {Path: "Wait", Value: v.Wait}, {Path: "Message", Value: v.Message}, {Path: "Tree", Value: v.Tree},
		{Path: "Hosts", Value: v.Hosts}, {Path: "Odd", Value: v.Odd}, {Path: "Pages", Value: v.Pages}, {Path: "Placed", Value: v.Placed},
	}
	var paths []string
	for _, u := range updates {
		paths = append(paths, u.Path)
	}
	returned := func(doc firestorex.Doc[realDocument], err error) error {
		check("the result of the write of "+doc.ID, doc.Data, err)
		return err
	}
	inBulk := func(write func(*bulk.Writer) error) error {
		w := must(bulk.NewWriter(ctx, client, nil))
		return errors.Join(write(w), w.Close())
	}
	ref := repo.Collection().Doc
	for route, write := range map[string]func(id string) error{
		"Set":    func(id string) error { return returned(repo.Set(ctx, id, v)) },
		"Patch":  func(id string) error { return returned(repo.Patch(ctx, id, v, "", paths...)) },
		"Mutate": func(id string) error { return returned(repo.Mutate(ctx, id, assign)) },
		"Update": func(id string) error { return repo.Update(ctx, id, updates...) },
		"transaction": func(id string) error {
			return client.RunTransaction(ctx, func(_ context.Context, tx *firestore.Transaction) error {
				return errors.Join(repo.In(tx).Set("other", realDocument{}), repo.In(tx).Set(id, v), repo.In(tx).Delete("last"))
			})
		},
		"bulk Set": func(id string) error { return inBulk(func(w *bulk.Writer) error { return w.Set(ref(id), &v) }) },
		"bulk Update": func(id string) error {
			return inBulk(func(w *bulk.Writer) error { return w.Update(ref(id), updates) })
		},
		"queue": func(id string) error {
			q := must(queue.OpenTyped[realDocument](client, client.Collection("jobs"), nil))
			must(q.Enqueue(ctx, v))
			_, err := q.Drain(ctx, func(_ context.Context, job *queue.Job[realDocument]) error { return job.Set(ref(id), job.Value) })
			return err
		},
		"migration": func(id string) error {
			m := must(migrate.New(client, repo.Collection(), client.Collection("moved"), nil))
			return returned(must(migrate.NewRepo[realDocument](m)).Set(ctx, id, v))
		},
	} {
		must(ref(route).Set(ctx, object{}))
		err := write(route)
		doc, readErr := repo.Get(ctx, route)
		check(route, doc.Data, errors.Join(err, readErr))
	}

	old := must(firestorex.NewRepo[realDocument](client, "old"))
	must(old.Collection().Doc("a").Set(ctx, object{"Price": v.Price})) // the SDK stores {}
	must(migrate.Backfill(ctx, old, "fill", assign, nil))
	doc, err := old.Get(ctx, "a")
	check("Backfill", doc.Data, err)
}

func TestASetsResultSharesNothingThatCanChange(t *testing.T) {
	t.Parallel()
	type stamped struct {
		Bytes   []byte
		Pages   []string
		Labels  map[string]string
		Changed time.Time `firestorex:"updatedAt"`
	}
	repo := must(firestorex.NewRepo[stamped](firestoretest.New(t).Client(t), "c"))
	long := strings.Repeat("x", 40_000)
	v := stamped{Bytes: []byte(long), Pages: []string{long, "a", long + "b"}, Labels: map[string]string{"a": long}}
	doc := must(repo.Set(t.Context(), "a", v))
	v.Bytes[0], v.Pages[0], v.Labels["a"] = 0, "", ""
	checkEqual(t, "the result", doc.Data, must(repo.Get(t.Context(), "a")).Data)
}

func TestAGoArrayThatIsTooShortLosesNothing(t *testing.T) {
	t.Parallel()
	repo := must(firestorex.NewRepo[box[[2]int]](firestoretest.New(t).Client(t), "c"))
	ref := repo.Collection().Doc("a")
	must(ref.Set(t.Context(), boxed([]int{1, 2, 3})))
	_, err := repo.Get(t.Context(), "a")
	checkError(t, err, codes.FailedPrecondition, "field V", "3 elements", "use a slice")
	_, err = repo.Mutate(t.Context(), "a", func(b *box[[2]int]) error { b.V[0] = 9; return nil })
	checkError(t, err, codes.FailedPrecondition, "field V", "3 elements")
	checkEqual(t, "stored", must(ref.Get(t.Context())).Data(), object{"V": []any{int64(1), int64(2), int64(3)}})
}
