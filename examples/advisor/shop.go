package main

import (
	"context"
	"fmt"
	"math/rand/v2"
	"strings"
	"time"

	"cloud.google.com/go/firestore"

	"github.com/firestorex/firestorex"
)

type fields = map[string]any

// misbehave breaks each of the advisor's rules. Do not copy it.
func misbehave(ctx context.Context, c *firestorex.Client) error {
	for _, step := range []func(context.Context, *firestorex.Client) error{signUp, holdSale, listOrders, sendMail} {
		if err := step(ctx, c); err != nil {
			return err
		}
	}
	return nil
}

// signUp puts personal data and dots in names, and indexes a long text.
func signUp(ctx context.Context, c *firestorex.Client) error {
	_, err := c.Doc("customers/ada@example.com").Set(ctx, fields{
		"bio":    strings.Repeat("Analyst. ", 500),
		"visits": fields{"shop.example": 3},
	})
	return err
}

// holdSale opens at 1,000 orders a second. It numbers the orders, indexes their
// times, and counts most sales on one product. Only the carts are well spread.
func holdSale(ctx context.Context, c *firestorex.Client) error {
	tick := time.NewTicker(10 * time.Millisecond)
	defer tick.Stop()
	for first := 0; first < 3000; first += 10 {
		<-tick.C
		err := c.RunTransaction(ctx, func(_ context.Context, tx *firestore.Transaction) error {
			return sell(c, tx, first)
		})
		if err != nil {
			return err
		}
	}
	return nil
}

func sell(c *firestorex.Client, tx *firestore.Transaction, first int) error {
	sold := fields{"sold": firestore.Increment(1)}
	writes := map[*firestore.DocumentRef]fields{
		c.Doc("products/kettle"): sold,
		c.Doc(fmt.Sprintf("products/%c%c", 'a'+rand.N(26), 'a'+rand.N(26))): sold,
	}
	for i := range 10 {
		writes[c.Doc(fmt.Sprintf("orders/order-%05d", first+i))] = fields{"placed": time.Now(), "paid": i%2 == 0, "total": rand.N(500)}
	}
	for range 4 {
		writes[c.Collection("carts").NewDoc()] = fields{"items": rand.N(5)}
	}
	for ref, data := range writes {
		if err := tx.Set(ref, data, firestore.MergeAll); err != nil {
			return err
		}
	}
	return nil
}

// listOrders pages by offset, with a query that needs a composite index.
func listOrders(ctx context.Context, c *firestorex.Client) error {
	paid := c.Collection("orders").Where("paid", "==", true).OrderBy("total", firestore.Desc)
	for page := range 10 {
		//firestorevet:ignore offset this workload breaks the rule on purpose, to show the finding
		if _, err := paid.Offset(50 * page).Limit(50).Documents(ctx).GetAll(); err != nil {
			return err
		}
	}
	return nil
}

// sendMail fills a queue in one commit, and empties it from the front.
func sendMail(ctx context.Context, c *firestorex.Client) error {
	outbox := c.Collection("outbox")
	err := c.RunTransaction(ctx, func(_ context.Context, tx *firestore.Transaction) error {
		for i := range 200 {
			if err := tx.Create(outbox.NewDoc(), fields{"position": i}); err != nil {
				return err
			}
		}
		return nil
	})
	if err != nil {
		return err
	}
	for {
		docs, err := outbox.OrderBy("position", firestore.Asc).Limit(20).Documents(ctx).GetAll()
		if err != nil || len(docs) == 0 {
			return err
		}
		for _, doc := range docs {
			if _, err := doc.Ref.Delete(ctx); err != nil {
				return err
			}
		}
	}
}
