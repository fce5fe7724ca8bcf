package recipes

import (
	"context"
	"errors"

	"cloud.google.com/go/firestore"

	"github.com/firestorex/firestorex"
	"github.com/firestorex/firestorex/queue"
)

// An Order is stored at orders/{id}.
type Order struct {
	ID        string `firestorex:"id"`
	Customer  string `firestore:"customer"`
	Cents     int64  `firestore:"cents"`
	Confirmed bool   `firestore:"confirmed"`
}

// A Confirmation is the job of telling a customer about an order.
type Confirmation struct {
	OrderID string `firestore:"order"`
}

// A Shop takes orders and confirms them.
type Shop struct {
	client *firestorex.Client
	orders *firestorex.Repo[Order]
	outbox *queue.Typed[Confirmation]
	send   func(ctx context.Context, orderID string) error
}

// NewShop returns a shop that confirms each order by calling send.
func NewShop(client *firestorex.Client, send func(ctx context.Context, orderID string) error) (*Shop, error) {
	orders, err := firestorex.NewRepo[Order](client, "orders")
	if err != nil {
		return nil, err
	}
	outbox, err := queue.OpenTyped[Confirmation](client, client.Collection("outbox"), nil)
	if err != nil {
		return nil, err
	}
	return &Shop{client, orders, outbox, send}, nil
}

// Place stores an order and its job, both or neither. It is safe to repeat.
func (s *Shop) Place(ctx context.Context, order Order) error {
	return s.client.RunTransaction(ctx, func(_ context.Context, tx *firestore.Transaction) error {
		if _, err := s.orders.In(tx).Get(order.ID); !errors.Is(err, firestorex.ErrNotFound) {
			return err // nil if an earlier call placed it
		}
		if err := s.orders.In(tx).Create(order.ID, order); err != nil {
			return err
		}
		_, err := s.outbox.EnqueueTx(tx, Confirmation{OrderID: order.ID})
		return err
	})
}

// Work sends confirmations until ctx ends.
func (s *Shop) Work(ctx context.Context) error {
	_, err := s.outbox.Run(ctx, s.confirm)
	return err
}

func (s *Shop) confirm(ctx context.Context, job *queue.Job[Confirmation]) error {
	order, err := s.orders.Ref(job.Value.OrderID)
	if err != nil {
		return queue.Reject(err) // trying again would not help
	}
	if err := s.send(ctx, order.ID); err != nil {
		return err // the job is tried again later
	}
	return job.Update(order, []firestore.Update{{Path: "confirmed", Value: true}})
}
