package main

import (
	"context"
	"errors"
	"fmt"

	"cloud.google.com/go/firestore"
	"github.com/shopspring/decimal"

	"github.com/firestorex/firestorex"
	"github.com/firestorex/firestorex/sharded"
	"github.com/firestorex/firestorex/stale"
)

// A Product is something for sale. The same struct is stored, and sent as JSON.
type Product struct {
	ID       string             `firestorex:"id" json:"id"`
	Version  firestorex.Version `firestorex:"version" json:"version"`
	Name     string             `firestore:"name" json:"name"`
	Category string             `firestore:"category" json:"category"`
	Price    decimal.Decimal    `firestore:"price" json:"price"`
	Stock    int64              `firestore:"stock" json:"stock"`
}

// A tenant is one merchant's part of the database. Nothing that is reached through it
// can belong to another.
type tenant struct {
	id       string
	client   *firestorex.Client
	products *firestorex.Repo[Product]
	orders   *firestorex.Repo[Order]
}

// tenant returns the tenant with this ID. If the ID is malformed, each call of its
// repositories says so.
func (s *shop) tenant(id string) tenant {
	return tenant{
		id:       id,
		client:   s.client,
		products: firestorex.Sub[Product](s.tenants, id, "products"),
		orders:   firestorex.Sub[Order](s.tenants, id, "orders"),
	}
}

// catalog returns the query for products by name. An empty category means all.
func (t tenant) catalog(category string) firestorex.Query[Product] {
	q := t.products.OrderBy("name", firestore.Asc)
	if category != "" {
		q = q.Where("category", "==", category)
	}
	return q
}

// A ProductDetail is what a product's page shows.
type ProductDetail struct {
	Product
	Likes  int64 `json:"likes"`
	Orders int64 `json:"orders"`
}

// detail makes its three reads at once, in the time of one.
func (t tenant) detail(ctx context.Context, id string) (ProductDetail, error) {
	counter, err := t.likes(id)
	if err != nil {
		return ProductDetail{}, err
	}
	g := firestorex.NewGroup(ctx)
	product := firestorex.Go(g, func(ctx context.Context) (firestorex.Doc[Product], error) { return t.products.Get(ctx, id) })
	likes := firestorex.Go(g, counter.Value)
	orders := firestorex.Go(g, t.orders.Where("product", "==", id).Count)
	if err := g.Wait(); err != nil {
		return ProductDetail{}, err
	}
	return ProductDetail{Product: product.Value().Data, Likes: likes.Value(), Orders: orders.Value()}, nil
}

// like adds one to a product's likes.
func (t tenant) like(ctx context.Context, id string) error {
	// A stale read is shared, so a storm of likes does not make the product hot.
	if _, err := preferStale(ctx, id, t.products.Get); err != nil {
		return err
	}
	likes, err := t.likes(id)
	if err != nil {
		return err
	}
	return likes.Add(ctx, 1)
}

func (t tenant) likes(id string) (*sharded.Counter, error) {
	product, err := t.products.Ref(id)
	if err != nil {
		return nil, err
	}
	return sharded.NewCounter(t.client, product, &sharded.CounterOptions{Collection: "likes"})
}

var errOutOfStock = errors.New("out of stock")

// reserve takes a quantity out of a product's stock, as part of tx.
func (t tenant) reserve(tx *firestore.Transaction, id string, quantity int64) (Product, error) {
	return t.products.In(tx).Mutate(id, func(p *Product) error {
		if p.Stock < quantity {
			return fmt.Errorf("%w: %d left", errOutOfStock, p.Stock)
		}
		p.Stock -= quantity
		return nil
	})
}

// preferStale reads from a snapshot of 15 seconds ago. What is not in it may
// simply be newer, so that is looked for again in the present.
func preferStale[T any](ctx context.Context, id string, read func(context.Context, string) (T, error)) (T, error) {
	v, err := read(stale.Context(ctx), id)
	if errors.Is(err, firestorex.ErrNotFound) {
		return read(ctx, id)
	}
	return v, err
}
