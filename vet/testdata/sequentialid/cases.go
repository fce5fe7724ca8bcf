package sequentialid

import (
	"context"
	"fmt"
	"strconv"
	"sync/atomic"
	"time"

	"cloud.google.com/go/firestore"
	"github.com/firestorex/firestorex"
	"github.com/firestorex/firestorex/ids"
	"github.com/google/uuid"
)

type Order struct{ ID string }

var last atomic.Int64

func newID() string { return "order-" + strconv.FormatInt(time.Now().UnixNano(), 36) }

func Sequential(ctx context.Context, c *firestore.Client, tx *firestore.Transaction, repo *firestorex.Repo[Order], orders []Order) {
	coll := c.Collection("orders")
	coll.Doc(time.Now().UTC().Format(time.RFC3339)).Set(ctx, Order{})    // want `begins with the time.*ids.New`
	c.Doc(fmt.Sprintf("orders/%d", time.Now().Unix())).Set(ctx, Order{}) // want `the time`
	coll.Doc(uuid.Must(uuid.NewV7()).String()).Create(ctx, Order{})      // want `time-ordered`
	coll.Doc(fmt.Sprint(last.Add(1))).Create(ctx, Order{})               // want `a counter`
	repo.Create(ctx, newID(), Order{})                                   // want `the time`

	order := Order{ID: newID()}
	ref := coll.Doc(order.ID) // want `the time`
	tx.Create(ref, order)

	for i, order := range orders {
		coll.Doc(fmt.Sprintf("order%05d", i+1)).Set(ctx, order) // want `a counter`
	}
	n := 0
	for _, order := range orders {
		n++
		coll.Doc(strconv.Itoa(n)).Set(ctx, order) // want `a counter`
	}
}

func Spread(ctx context.Context, coll *firestore.CollectionRef, user string, number, shards int) {
	now := time.Now()
	coll.Doc(uuid.NewString()).Set(ctx, Order{})
	coll.Doc(strconv.Itoa(number)).Set(ctx, Order{})
	coll.Doc(user+"-"+newID()).Set(ctx, Order{})
	coll.Doc(fmt.Sprintf("%s-%d", user, now.Unix())).Set(ctx, Order{})
	coll.Doc(now.Format(time.DateOnly)).Set(ctx, Order{})
	coll.Doc(user).Collection("events").Doc(newID()).Set(ctx, Order{})
	coll.Doc(newID()).Get(ctx)

	id := newID()
	id, _ = ids.Scatter(id)
	coll.Doc(id).Set(ctx, Order{})

	for i := 0; i < shards; i++ {
		coll.Doc(strconv.Itoa(i)).Set(ctx, Order{})
	}
	for i := range 10 {
		coll.Doc(strconv.Itoa(i)).Set(ctx, Order{})
	}
}
