// Hello is the program on the README's first screen.
package main

import (
	"context"
	"fmt"

	"github.com/firestorex/firestorex"
	"github.com/firestorex/firestorex/firestoretest"
)

type user struct {
	Name   string `firestore:"name"`
	Points int    `firestore:"points"`
}

func main() {
	ctx := context.Background()
	server := must(firestoretest.Start(nil)) // in memory; leave it out for a real project
	defer server.Close()
	client := must(firestorex.NewClient(ctx, "my-project", server.ClientOptions()...))
	defer client.Close()

	must(client.Doc("users/ada").Set(ctx, user{Name: "Ada"})) // the SDK's calls, as before
	users := must(firestorex.NewRepo[user](client, "users"))  // or typed ones
	must(users.Mutate(ctx, "ada", func(u *user) error { u.Points += 10; return nil }))
	fmt.Println(must(users.Where("points", ">", 5).First(ctx)).Data) // {Ada 10}
}

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}
