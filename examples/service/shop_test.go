package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"cloud.google.com/go/firestore"
	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"github.com/shopspring/decimal"
	"google.golang.org/grpc/codes"

	"github.com/firestorex/firestorex"
	"github.com/firestorex/firestorex/advisor"
	"github.com/firestorex/firestorex/firestoretest"
	"github.com/firestorex/firestorex/indexes"
)

// A fixture is a shop on a database of its own. The advisor watches every test,
// and fails it for a bad practice or a query that the index file does not serve.
type fixture struct {
	*shop
	t  *testing.T
	db *firestoretest.Server
}

func newFixture(t *testing.T) *fixture {
	t.Parallel()
	return fixtureOn(t, firestoretest.New(t))
}

func fixtureOn(t *testing.T, db *firestoretest.Server) *fixture {
	file := indexFile(t)
	watcher := advisor.ForTest(t, &advisor.Options{Indexes: &file})
	// A hedged read would make the costs depend on timing.
	client := db.ClientWithConfig(t, firestorex.Config{Observers: []firestorex.Observer{watcher}, DisableHedging: true})
	shop, err := newShop(client, make([]byte, 32), slog.New(slog.NewTextHandler(t.Output(), nil)))
	if err != nil {
		t.Fatal(err)
	}
	return &fixture{shop: shop, t: t, db: db}
}

func indexFile(t *testing.T) indexes.Spec {
	file, err := indexes.ReadFile("firestore.indexes.json")
	if err != nil {
		t.Fatal(err)
	}
	return file
}

// send serves a request such as "GET /products" for the tenant acme, with an idempotency key.
func (f *fixture) send(request, key, body string) *httptest.ResponseRecorder {
	return f.sendAs("acme", request, "Idempotency-Key", key, body)
}

func (f *fixture) patch(id, ifMatch, body string) *httptest.ResponseRecorder {
	return f.sendAs("acme", "PATCH /products/"+id, "If-Match", ifMatch, body)
}

func (f *fixture) sendAs(tenant, request, header, value, body string) *httptest.ResponseRecorder {
	method, target, _ := strings.Cut(request, " ")
	target = "/tenants/" + tenant + target
	r, w := httptest.NewRequestWithContext(f.t.Context(), method, target, strings.NewReader(body)), httptest.NewRecorder()
	r.Header.Set(header, value)
	f.routes().ServeHTTP(w, r)
	return w
}

// expect checks a response's status and returns its body.
func expect[T any](t *testing.T, status int, w *httptest.ResponseRecorder) (body T) {
	t.Helper()
	if err := json.Unmarshal(w.Body.Bytes(), &body); err != nil || w.Code != status {
		t.Fatalf("got %d %s, want %d", w.Code, w.Body, status)
	}
	return body
}

// product adds a product that costs price and 99 cents, and has that in its name.
func (f *fixture) product(category string, price, stock int) string {
	f.t.Helper()
	body := fmt.Sprintf(`{"name": "Lamp %03d", "category": %q, "price": "%d.99", "stock": %d}`, price, category, price, stock)
	return expect[Product](f.t, http.StatusCreated, f.send("POST /products", "", body)).ID
}

func (f *fixture) order(key, productID string, quantity int) *httptest.ResponseRecorder {
	return f.send("POST /orders", key, fmt.Sprintf(`{"product_id": %q, "quantity": %d}`, productID, quantity))
}

// wantNow checks a product's present stock, likes and orders, and the jobs waiting.
func (f *fixture) wantNow(id string, stock, likes, orders int64) {
	f.t.Helper()
	f.db.Heal()
	got, err := f.tenant("acme").detail(f.t.Context(), id)
	if err != nil || got.Stock != stock || got.Likes != likes || got.Orders != orders {
		f.t.Errorf("got %+v, %v; want stock %d, %d likes and %d orders", got, err, stock, likes, orders)
	}
	jobs, err := f.client.Collection("jobs").Documents(f.t.Context()).GetAll()
	if err != nil || int64(len(jobs)) != orders {
		f.t.Errorf("got %d jobs, %v; want one for each of %d orders", len(jobs), err, orders)
	}
}

func (f *fixture) wantCost(want firestoretest.Usage, do func()) {
	f.t.Helper()
	if got := f.db.Measure(do); got != want {
		f.t.Errorf("cost %+v, want %+v", got, want)
	}
}

func TestListPagesBothWaysAtAFixedCost(t *testing.T) {
	f := newFixture(t)
	for price := range 14 {
		f.product([]string{"even", "odd"}[price%2], price, 1)
	}
	list := func(query string, prices ...int64) (page ProductPage) {
		t.Helper()
		page = expect[ProductPage](t, http.StatusOK, f.send("GET /products?"+query, "", ""))
		if !slices.EqualFunc(page.Products, prices, func(p Product, price int64) bool { return p.Price.IntPart() == price && p.ID != "" }) {
			t.Errorf("got %+v, want the prices %v", page.Products, prices)
		}
		return page
	}
	const odd = "category=odd&page_size=3&page_token="
	page := list(odd, 1, 3, 5)
	f.wantCost(firestoretest.Usage{RPCs: 1, Reads: 4}, func() { page = list(odd+page.Next, 7, 9, 11) })
	f.db.Inject(firestoretest.Cut(1).On(firestoretest.RunQuery).Times(2))
	if page = list(odd+page.Next, 13); page.Next != "" {
		t.Error("the last page has a next one")
	}
	list(odd+page.Prev, 7, 9, 11)
	expect[problem](t, http.StatusBadRequest, f.send("GET /products?category=even&page_token="+page.Prev, "", ""))
	list("page_size=2&page_token="+list("page_size=2&page_token="+list("page_size=2", 0, 1).Next, 2, 3).Prev, 0, 1)
}

func TestPatchNeedsTheLatestETag(t *testing.T) {
	f := newFixture(t)
	id := f.product("home", 19, 5)
	seen := f.send("GET /products/"+id, "", "").Header().Get("ETag")
	var patched *httptest.ResponseRecorder
	f.wantCost(firestoretest.Usage{RPCs: 1, Writes: 1}, func() { patched = f.patch(id, seen, `{"price": "0.10", "stock": 0}`) })
	if got := expect[Product](t, http.StatusOK, patched); got.ID != id || got.Name != "Lamp 019" || got.Price.String() != "0.1" || got.Stock != 0 {
		t.Errorf("the product is now %+v", got)
	}
	expect[problem](t, http.StatusPreconditionFailed, f.patch(id, seen, `{"stock": 9}`))
	expect[Product](t, http.StatusOK, f.patch(id, patched.Header().Get("ETag"), `{"stock": 1}`))
	expect[problem](t, http.StatusNotFound, f.patch("none", "*", `{"stock": 1}`))
	f.wantNow(id, 1, 0, 0)
}

func TestTenantsAreKeptApart(t *testing.T) {
	f := newFixture(t)
	id := f.product("home", 1, 5)
	f.product("home", 2, 5)
	token := expect[ProductPage](t, http.StatusOK, f.send("GET /products?page_size=1", "", "")).Next
	asRival := func(request, body string) *httptest.ResponseRecorder {
		return f.sendAs("rival", request, "Idempotency-Key", "k", body)
	}
	if page := expect[ProductPage](t, http.StatusOK, asRival("GET /products", "")); len(page.Products) != 0 {
		t.Errorf("another tenant lists %+v", page.Products)
	}
	expect[problem](t, http.StatusBadRequest, asRival("GET /products?page_token="+token, ""))
	expect[problem](t, http.StatusNotFound, asRival("GET /products/"+id, ""))
	expect[problem](t, http.StatusNotFound, asRival("POST /orders", fmt.Sprintf(`{"product_id": %q, "quantity": 1}`, id)))
}

func TestADamagedProductDoesNotTakeTheListDown(t *testing.T) {
	f := newFixture(t)
	damaged, sound := f.product("home", 1, 5), f.product("home", 2, 5)
	if _, err := f.tenant("acme").products.Collection().Doc(damaged).Update(t.Context(), []firestore.Update{{Path: "stock", Value: "many"}}); err != nil {
		t.Fatal(err)
	}
	if page := expect[ProductPage](t, http.StatusOK, f.send("GET /products", "", "")); len(page.Products) != 1 || page.Products[0].ID != sound {
		t.Errorf("listed %+v", page.Products)
	}
}

func TestDetailIsStaleButShowsNewProducts(t *testing.T) {
	f := newFixture(t)
	f.db.Advance(time.Minute)
	id := f.product("home", 100, 5)
	detail := func() ProductDetail {
		return expect[ProductDetail](t, http.StatusOK, f.send("GET /products/"+id+"/detail", "", ""))
	}
	if got := detail(); got.Stock != 5 {
		t.Errorf("a new product shows as %+v", got)
	}

	expect[Order](t, http.StatusCreated, f.order("1", id, 2))
	expect[any](t, http.StatusOK, f.send("POST /products/"+id+"/likes", "", ""))
	f.db.Advance(time.Minute)
	expect[Order](t, http.StatusCreated, f.order("2", id, 1))
	want := ProductDetail{Product: Product{ID: id, Name: "Lamp 100", Category: "home", Price: decimal.New(10099, -2), Stock: 3}, Likes: 1, Orders: 1}
	if diff := cmp.Diff(want, detail(), cmpopts.IgnoreFields(Product{}, "Version")); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
}

func TestDetailCostsThreeReads(t *testing.T) {
	f := newFixture(t)
	id := f.product("home", 100, 5)
	f.db.Advance(time.Minute)
	f.product("home", 100, 5)
	f.wantCost(firestoretest.Usage{RPCs: 3, Reads: 3}, func() { expect[any](t, http.StatusOK, f.send("GET /products/"+id+"/detail", "", "")) })
}

func TestLikesAreExactThoughRepliesAreLost(t *testing.T) {
	f := newFixture(t)
	id := f.product("home", 100, 0)
	lost := f.db.Inject(firestoretest.LoseReply().On(firestoretest.Commit).Times(3))
	var fans sync.WaitGroup
	for range 30 {
		fans.Go(func() {
			if w := f.send("POST /products/"+id+"/likes", "", ""); w.Code != http.StatusOK {
				t.Errorf("got %d %s", w.Code, w.Body)
			}
		})
	}
	fans.Wait()
	<-lost.Fired()
	f.wantNow(id, 0, 30, 0)
}

func TestAnOrderIsPlacedOnce(t *testing.T) {
	f := newFixture(t)
	id := f.product("home", 150, 5)
	var first Order
	f.wantCost(firestoretest.Usage{RPCs: 3, Reads: 2, Writes: 3}, func() { first = expect[Order](t, http.StatusCreated, f.order("k", id, 2)) })
	again := expect[Order](t, http.StatusCreated, f.order("k", id, 2))
	stored := expect[Order](t, http.StatusOK, f.send("GET /orders/"+first.ID, "", ""))
	if first.Total.String() != "301.98" || first.Status != statusPlaced || !cmp.Equal(again, first) || !cmp.Equal(stored, first) {
		t.Errorf("placed %+v, then %+v, and stored %+v", first, again, stored)
	}
	expect[problem](t, http.StatusUnprocessableEntity, f.order("k", id, 3))
	expect[problem](t, http.StatusConflict, f.order("other", id, 4))
	f.wantNow(id, 3, 0, 1)
}

func TestOrdersNeverOversellUnderFaults(t *testing.T) {
	f := newFixture(t)
	id := f.product("home", 100, 8)
	f.db.Inject(firestoretest.LoseReply().On(firestoretest.Commit).Chance(0.3).Times(4))
	f.db.Inject(firestoretest.Reject(codes.Aborted).On(firestoretest.Commit).Chance(0.2).Times(4))
	statuses := make([]int, 12)
	var buyers sync.WaitGroup
	for i := range statuses {
		buyers.Go(func() {
			// An order that is left in doubt gets a 503, which tells its buyer to send it again.
			for try := 0; try == 0 || try < 10 && statuses[i] == http.StatusServiceUnavailable; try++ {
				statuses[i] = f.order(fmt.Sprint("order-", i), id, 1).Code
			}
		})
	}
	buyers.Wait()
	slices.Sort(statuses)
	if want := slices.Concat(slices.Repeat([]int{http.StatusCreated}, 8), slices.Repeat([]int{http.StatusConflict}, 4)); !slices.Equal(statuses, want) {
		t.Errorf("got %v, want %v", statuses, want)
	}
	f.wantNow(id, 0, 0, 8)
}

// The requests run out of time, so this test is on a fake clock.
func TestWritesInDoubt(t *testing.T) {
	t.Parallel()
	synctest.Test(t, testWritesInDoubt)
}

func testWritesInDoubt(t *testing.T) {
	f := fixtureOn(t, firestoretest.NewWithOptions(t, &firestoretest.Options{NoNetwork: true}))
	id := f.product("home", 100, 5)
	// The next commit applies, its reply is lost, and then the database is out of reach.
	inDoubt := func(status int, send func() *httptest.ResponseRecorder) (retryAfter string) {
		t.Helper()
		lost := f.db.Inject(firestoretest.LoseReply().On(firestoretest.Commit).Times(1))
		f.db.Inject(firestoretest.Reject(codes.Unavailable).If(func(c firestoretest.Call) bool {
			first := c.Method == firestoretest.Commit && len(f.db.Calls(firestoretest.Commit)) == 1
			return lost.Hits() > 0 && !first
		}))
		defer f.db.Heal()
		f.db.ResetUsage()
		w := send()
		if p := expect[problem](t, status, w); p.Code != "outcome_unknown" {
			t.Errorf("got %+v", p)
		}
		return w.Header().Get("Retry-After")
	}

	if inDoubt(http.StatusServiceUnavailable, func() *httptest.ResponseRecorder { return f.order("k", id, 2) }) == "" {
		t.Error("the caller is not told to repeat an order, which is safe")
	}
	expect[Order](t, http.StatusCreated, f.order("k", id, 2))
	if inDoubt(http.StatusInternalServerError, func() *httptest.ResponseRecorder { return f.send("POST /products/"+id+"/likes", "", "") }) != "" {
		t.Error("the caller is told to repeat a like, which would count twice")
	}
	f.wantNow(id, 3, 1, 1)
}

func TestBadRequestsCostNothing(t *testing.T) {
	f := newFixture(t)
	f.wantCost(firestoretest.Usage{}, func() {
		for _, c := range []struct{ request, key, body string }{
			{"GET /products?page_size=-1", "", ""},
			{"GET /products?page_size=many", "", ""},
			{"GET /products?page_token=forged", "", ""},
			{"GET /products?category=%FF", "", ""},
			{"GET /products/a%2Flikes%2F1", "", ""},
			{"POST /products/__x__/likes", "", ""},
			{"GET /orders/%FF", "", ""},
			{"POST /products", "", `{"name": "Lamp", "category": "home", "price": -1, "stock": 1}`},
			{"POST /products", "", `{"name": "Lamp", "category": "home", "price": 1e999999999, "stock": 1}`},
			{"POST /products", "", `{"name": "Lamp", "category": "home", "price": "0.001", "stock": 1}`},
			{"POST /products", "", `{"name": "Lamp"}`},
			{"GET /live/products?page_size=many", "", ""},
			{"POST /products", "", `{"name": "Lamp", "category": "home", "colour": "red"}`},
			{"POST /products", "", `{"name": "` + strings.Repeat("x", maxBody)},
			{"POST /orders", "", `{"product_id": "p", "quantity": 1}`},
			{"POST /orders", "k", `{"product_id": "p", "quantity": -1}`},
			{"POST /orders", "k", `{"product_id": "p/likes/1", "quantity": 1}`},
		} {
			expect[problem](t, http.StatusBadRequest, f.send(c.request, c.key, c.body))
		}
		for _, body := range []string{`{}`, `{"id": "other"}`, `{"Name": "Lamp"}`, `{"stock": null}`, `{"stock": -1}`} {
			expect[problem](t, http.StatusBadRequest, f.patch("p", "*", body))
		}
		expect[problem](t, http.StatusBadRequest, f.patch("p", `"nonsense"`, `{"stock": 1}`))
		expect[problem](t, http.StatusPreconditionRequired, f.patch("p", "", `{"stock": 1}`))
		expect[problem](t, http.StatusPreconditionRequired, f.patch("p", `""`, `{"stock": 1}`))
		for _, request := range []string{"GET /products", "GET /products/p", "GET /products/p/detail", "GET /live/products"} {
			expect[problem](t, http.StatusBadRequest, f.sendAs("acme%2Fproducts%2Fp", request, "Accept", "*/*", ""))
		}
	})
}

func TestFailuresMapToStatuses(t *testing.T) {
	f := newFixture(t)
	for _, request := range []string{"GET /products/none", "POST /products/none/likes", "GET /orders/none"} {
		expect[problem](t, http.StatusNotFound, f.send(request, "", ""))
	}
	expect[problem](t, http.StatusNotFound, f.order("k", "none", 1))

	f.db.Inject(firestoretest.Reject(codes.PermissionDenied).WithStatus(codes.PermissionDenied, "secret").Times(1).On(firestoretest.RunQuery))
	if p := expect[problem](t, http.StatusInternalServerError, f.send("GET /products", "", "")); strings.Contains(p.Message, "secret") {
		t.Errorf("the caller sees the database's error: %+v", p)
	}
	f.timeout = 100 * time.Millisecond
	f.db.Inject(firestoretest.Reject(codes.Unavailable))
	expect[problem](t, http.StatusServiceUnavailable, f.send("GET /products", "", ""))
	expect[problem](t, http.StatusServiceUnavailable, f.send("GET /products/p", "", ""))
	expect[problem](t, http.StatusServiceUnavailable, f.order("k", "p", 1))
}

func TestWorkerConfirmsAnOrderAfterAFailure(t *testing.T) {
	f := newFixture(t)
	order := expect[Order](t, http.StatusCreated, f.order("k", f.product("home", 100, 5), 1))
	f.db.Inject(firestoretest.LoseReply().On(firestoretest.Commit).Chance(0.3))
	ctx, stop := context.WithCancel(t.Context())
	attempts := 0
	stats, err := f.confirm(ctx, func(context.Context, job) error {
		if attempts++; attempts == 1 {
			return errors.New("the mail server is down")
		}
		stop() // the job in hand is still finished
		return nil
	})
	got := expect[Order](t, http.StatusOK, f.send("GET /orders/"+order.ID, "", ""))
	if err != nil || stats.Handled != 1 || attempts != 2 || got.Status != statusConfirmed {
		t.Errorf("confirm = %+v, %v after %d attempts, and the order is %+v", stats, err, attempts, got)
	}
}

func TestIndexFileHasWhatTheLibraryAsksFor(t *testing.T) {
	f := newFixture(t)
	likes, err := f.tenant("acme").likes("any")
	if err != nil {
		t.Fatal(err)
	}
	file := indexFile(t)
	if diff := cmp.Diff(indexes.Union(file), indexes.Union(file, likes.Indexes(), f.jobs.Indexes()), cmpopts.IgnoreFields(indexes.Spec{}, "Required")); diff != "" {
		t.Errorf("firestore.indexes.json (-has +needs):\n%s", diff)
	}
}
