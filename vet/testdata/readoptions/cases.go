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

type store struct {
	client *firestore.Client
	users  *firestore.CollectionRef
	notes  *firestore.CollectionGroupRef
}

func (s store) newUsers() *firestore.CollectionRef  { return s.client.Collection("users") }
func (s store) keptUsers() *firestore.CollectionRef { return s.users }

var adults firestore.Query

func sharedInOtherWays(ctx context.Context, s store, repo *firestorex.Repo[struct{}], at firestore.ReadOption) {
	s.keptUsers().WithReadOptions(at).Documents(ctx) // want `changes the collection itself`
	s.notes.WithReadOptions(at).Documents(ctx)       // want `also changes the collection`
	adults.WithReadOptions(at).Documents(ctx)        // want `also changes the collection`
	q := repo.Query()
	q.WithReadOptions(at) // want `also changes the collection`

	users := s.newUsers()
	users.WithReadOptions(at).Documents(ctx) // want `changes the collection itself`
	users.Documents(ctx)

	then := s.newUsers().WithReadOptions(at) // want `Get ignore it`
	then.Documents(ctx)
	then.Doc("a").Get(ctx)
}

func privateInOtherWays(ctx context.Context, s store, at firestore.ReadOption) {
	s.newUsers().WithReadOptions(at).Documents(ctx)
	q := s.newUsers().Limit(1)
	q.WithReadOptions(at).Documents(ctx)

	usedOnce := s.client.Collection("users")
	usedOnce.WithReadOptions(at).Documents(ctx)

	then := s.client.Collection("users").WithReadOptions(at)
	some := then.Limit(9)
	some = some.Where("age", ">", 17)
	some.Documents(ctx)
}
