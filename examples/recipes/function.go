package recipes

import (
	"context"
	"errors"

	"cloud.google.com/go/firestore"

	"github.com/firestorex/firestorex"
	"github.com/firestorex/firestorex/codec"
)

// A credit records that an order has been added to its customer's total.
type credit struct {
	Cents int64 `firestore:"cents"`
}

// OnOrderCreated adds a new order to what its customer has spent, once however
// often the event is delivered. The payload is the event's Data().
func OnOrderCreated(ctx context.Context, client *firestorex.Client, customers *firestorex.Repo[Customer], payload []byte) error {
	event, err := codec.UnmarshalEvent[Order](payload, nil)
	if err != nil || event.After == nil { // nil if the order was deleted
		return err
	}
	order := event.After
	credits := firestorex.Sub[credit](customers, order.Customer, "credits")
	return client.RunTransaction(ctx, func(_ context.Context, tx *firestore.Transaction) error {
		if _, err := credits.In(tx).Get(order.ID); !errors.Is(err, firestorex.ErrNotFound) {
			return err // nil if an earlier delivery counted it
		}
		if _, err := customers.In(tx).Upsert(order.Customer, func(c *Customer) error {
			c.Spent += order.Cents
			return nil
		}); err != nil {
			return err
		}
		return credits.In(tx).Create(order.ID, credit{Cents: order.Cents})
	})
}
