package main

import (
	"context"
	"errors"
	"fmt"

	"cloud.google.com/go/firestore"
	"github.com/shopspring/decimal"

	"github.com/firestorex/firestorex"
	"github.com/firestorex/firestorex/ids"
	"github.com/firestorex/firestorex/queue"
)

// An Order is a quantity of one product.
type Order struct {
	ID        string          `firestorex:"id" json:"id"`
	ProductID string          `firestore:"product" json:"product_id"`
	Quantity  int64           `firestore:"quantity" json:"quantity"`
	Total     decimal.Decimal `firestore:"total" json:"total"`
	Status    string          `firestore:"status" json:"status"`
}

const (
	statusPlaced    = "placed"
	statusConfirmed = "confirmed"
)

// A job asks the worker to confirm an order.
type job struct {
	Tenant  string `firestore:"tenant"`
	OrderID string `firestore:"order"`
}

var errKeyReused = errors.New("the idempotency key was used for another order")

// place reserves stock, stores the order and enqueues its job, all or nothing.
//
// The order's ID comes from key, so a call that is repeated finds the order and
// changes nothing. That makes it safe to repeat after ErrOutcomeUnknown, here and
// in the caller.
func (s *shop) place(ctx context.Context, t tenant, key, productID string, quantity int64) (Order, error) {
	id, err := ids.Scatter(key) // callers' keys may well count up
	if err != nil {
		return Order{}, err
	}
	if _, err := t.products.Ref(productID); err != nil {
		return Order{}, err
	}
	var order Order
	place := func(_ context.Context, tx *firestore.Transaction) (err error) {
		order, err = s.placeIn(tx, t, Order{ID: id, ProductID: productID, Quantity: quantity, Status: statusPlaced})
		return err
	}
	err = s.client.RunTransaction(ctx, place)
	if errors.Is(err, firestorex.ErrOutcomeUnknown) && s.client.RunTransaction(ctx, place) == nil {
		err = nil // whereas a second failure would not prove that the first call failed
	}
	return order, err
}

func (s *shop) placeIn(tx *firestore.Transaction, t tenant, order Order) (Order, error) {
	switch earlier, err := t.orders.In(tx).Get(order.ID); {
	case err == nil && (earlier.Data.ProductID != order.ProductID || earlier.Data.Quantity != order.Quantity):
		return Order{}, errKeyReused
	case !errors.Is(err, firestorex.ErrNotFound):
		return earlier.Data, err
	}
	product, err := t.reserve(tx, order.ProductID, order.Quantity)
	if err != nil {
		return Order{}, err
	}
	order.Total = product.Price.Mul(decimal.NewFromInt(order.Quantity))
	if err := t.orders.In(tx).Create(order.ID, order); err != nil {
		return Order{}, err
	}
	_, err = s.jobs.EnqueueTx(tx, job{Tenant: t.id, OrderID: order.ID})
	return order, err
}

// confirm calls notify for each order that is placed and marks it confirmed,
// until ctx ends. The mark commits with the job's removal, exactly once. notify
// may be called again for an order if the process dies before that.
func (s *shop) confirm(ctx context.Context, notify func(context.Context, job) error) (queue.Stats, error) {
	return s.jobs.Run(ctx, func(ctx context.Context, item *queue.Item) error {
		var j job
		if err := item.DataTo(&j); err != nil {
			return queue.Reject(err)
		}
		order, err := s.tenant(j.Tenant).orders.Ref(j.OrderID)
		if err != nil {
			return queue.Reject(err)
		}
		if err := notify(ctx, j); err != nil {
			return err // the job is tried again later
		}
		return item.Update(order, []firestore.Update{{Path: "status", Value: statusConfirmed}})
	})
}

// work confirms orders until ctx ends. Every instance may run it.
func (s *shop) work(ctx context.Context) error {
	stats, err := s.confirm(ctx, func(ctx context.Context, j job) error {
		s.log.InfoContext(ctx, "confirming", "tenant", j.Tenant, "order", j.OrderID) // a real shop sends an e-mail here
		return nil
	})
	if err != nil {
		return fmt.Errorf("confirm orders: %w", err)
	}
	s.log.Info("the worker stopped", "handled", stats.Handled, "dead", stats.Dead)
	return nil
}
