package readoptions

import (
	"context"

	"cloud.google.com/go/firestore"
	"github.com/firestorex/firestorex"
)

func shared(ctx context.Context, c *firestore.Client, ours *firestorex.Client, users *firestore.CollectionRef, at firestore.ReadOption) {
	c.WithReadOptions(at)                                       // want `changes the client itself.*stale.At`
	ours.WithReadOptions(at)                                    // want `changes the client itself`
	users.WithReadOptions(at).Documents(ctx)                    // want `changes the collection itself`
	c.Collection("users").WithReadOptions(at).Doc("a").Get(ctx) // want `Get ignore it`
	adults := users.Where("age", ">", 17)
	adults.WithReadOptions(at) // want `also changes the collection`
}

func private(ctx context.Context, c *firestore.Client, users *firestore.CollectionRef, at firestore.ReadOption) {
	users.Doc("a").WithReadOptions(at).Get(ctx)
	c.Collection("users").WithReadOptions(at).Limit(1).Documents(ctx)
	adults := c.Collection("users").Where("age", ">", 17)
	adults.WithReadOptions(at)
}
