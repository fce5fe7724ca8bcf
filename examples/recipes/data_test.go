package recipes

import (
	"errors"
	"sync"
	"sync/atomic"
	"testing"

	"cloud.google.com/go/firestore"
	"github.com/google/uuid"
	"github.com/shopspring/decimal"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/firestorex/firestorex"
	"github.com/firestorex/firestorex/firestoretest"
	"github.com/firestorex/firestorex/ids"
)

// must is for the steps that only set a test up.
func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func TestTenantsAreKeptApart(t *testing.T) {
	t.Parallel()
	ctx, client := t.Context(), firestoretest.New(t).Client(t)
	tenants := must(firestorex.NewRepo[Tenant](client, "tenants"))
	must(firestorex.Sub[Project](tenants, "acme", "projects").Set(ctx, "p", Project{Name: "Anvil"}))
	must(firestorex.Sub[Project](tenants, "acme", "projects").Set(ctx, "q", Project{Archived: true}))
	must(firestorex.Sub[Project](tenants, "globex", "projects").Set(ctx, "p", Project{Name: "Globe"}))

	if got, err := ActiveProjects(ctx, tenants, "acme"); err != nil || len(got) != 1 || got[0].Data.Name != "Anvil" {
		t.Errorf("acme has %v, %v", got, err)
	}
	if _, err := ActiveProjects(ctx, tenants, "globex/projects/p"); !errors.Is(err, ids.ErrInvalid) {
		t.Errorf("a tenant ID with slashes: %v", err)
	}
	if n, err := CountAllProjects(ctx, client); n != 3 || err != nil {
		t.Errorf("CountAllProjects = %d, %v", n, err)
	}
}

func TestMoneyIsExact(t *testing.T) {
	t.Parallel()
	ctx, client := t.Context(), firestoretest.New(t).Client(t)
	payments := must(firestorex.NewRepo[Payment](client, "payments"))
	const rate = "1.08000000000000000000001"
	ada := uuid.New()
	must(payments.Set(ctx, "a", Payment{Payer: ada, Cents: 10, Rate: decimal.RequireFromString(rate)}))
	must(payments.Set(ctx, "b", Payment{Payer: ada, Cents: 20}))
	must(payments.Set(ctx, "c", Payment{Payer: uuid.New(), Cents: 40}))

	if total, err := TotalPaid(ctx, payments, ada); err != nil || total.String() != "0.3" {
		t.Errorf("TotalPaid = %v, %v", total, err)
	}
	if stored := must(client.Doc("payments/a").Get(ctx)).Data(); stored["rate"] != rate || stored["payer"] != ada.String() {
		t.Errorf("stored as %v", stored)
	}
	if err := payments.OrderBy("rate", firestore.Asc).Err(); status.Code(err) != codes.InvalidArgument {
		t.Errorf("ordering by a decimal: %v", err)
	}
}

func TestOneOfManySignUpsGetsTheAddress(t *testing.T) {
	t.Parallel()
	ctx, server := t.Context(), firestoretest.New(t)
	var winners atomic.Int32
	var wg sync.WaitGroup
	for _, email := range []string{"ada@example.com", "Ada@Example.com", " ADA@example.com\n"} {
		accounts := must(firestorex.NewRepo[Account](server.Client(t), "accounts"))
		wg.Go(func() {
			if _, err := SignUp(ctx, accounts, email); err == nil {
				winners.Add(1)
			} else if !errors.Is(err, ErrEmailTaken) {
				t.Error(err)
			}
			if _, err := SignUp(ctx, accounts, " "); !errors.Is(err, ErrNoEmail) {
				t.Errorf("a blank address: %v", err)
			}
		})
	}
	wg.Wait()
	if n := winners.Load(); n != 1 {
		t.Errorf("%d accounts got the address", n)
	}
}

func TestBackfillKeepsOtherFields(t *testing.T) {
	t.Parallel()
	ctx, client := t.Context(), firestoretest.New(t).Client(t)
	customers := must(firestorex.NewRepo[Customer](client, "customers"))
	must(client.Doc("customers/ada").Set(ctx, map[string]any{"name": "Ada", "city": "London"}))
	stored := func() map[string]any { return must(client.Doc("customers/ada").Get(ctx)).Data() }

	if stats, err := FillSortNames(ctx, customers, true); err != nil || stats.Changed != 1 || len(stored()) != 2 {
		t.Errorf("a dry run: %+v, %v, and it left %v", stats, err, stored())
	}
	for _, want := range []int{1, 0} {
		if stats, err := FillSortNames(ctx, customers, false); err != nil || stats.Changed != want {
			t.Errorf("FillSortNames = %+v, %v; want %d changed", stats, err, want)
		}
	}
	if got := stored(); got["sortName"] != "ada" || got["city"] != "London" {
		t.Errorf("stored as %v", got)
	}
}
