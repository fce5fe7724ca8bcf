package firestorex_test

import (
	"context"
	"errors"
	"fmt"
	"log"

	"cloud.google.com/go/firestore"

	"github.com/firestorex/firestorex"
)

type Member struct {
	Email string `firestore:"email" firestorex:"unique"`
	Name  string `firestore:"name"`
}

type Basket struct {
	Lines []BasketLine `firestore:"lines"`
}

type BasketLine struct {
	SKU   string `firestore:"sku" firestorex:"key"`
	Count int    `firestore:"count"`
}

func ExampleSub() {
	ctx := context.Background()
	_, users, stop := exampleUsers()
	defer stop()

	for _, uid := range []string{"ada", "ada/baskets/x"} {
		baskets := firestorex.Sub[Basket](users, uid, "baskets")
		basket, err := baskets.Set(ctx, "current", Basket{})
		fmt.Printf("%q %t\n", basket.Path, err == nil)
	}
	// Output:
	// "users/ada/baskets/current" true
	// "" false
}

func ExampleRepo_Patch() {
	ctx := context.Background()
	_, users, stop := exampleUsers()
	defer stop()
	read, err := users.Get(ctx, "ada")
	if err != nil {
		log.Panic(err)
	}
	etag := string(read.Version)

	for range 2 {
		user, err := users.Patch(ctx, "ada", User{Name: "Ada L."}, firestorex.Version(etag), "name")
		fmt.Println(user.Data, errors.Is(err, firestorex.ErrConflict))
	}
	// Output:
	// {Ada L. 30} false
	// { 0} true
}

func ExampleRepo_Upsert() {
	ctx := context.Background()
	_, users, stop := exampleUsers()
	defer stop()

	user, err := users.Upsert(ctx, "dee", func(u *User) error { u.Points++; return nil })
	fmt.Println(user.Data.Points, err)
	// Output: 1 <nil>
}

func ExampleTxRepo_Version() {
	ctx := context.Background()
	client, users, stop := exampleUsers()
	defer stop()

	var in *firestorex.TxRepo[User]
	err := client.RunTransaction(ctx, func(_ context.Context, tx *firestore.Transaction) error {
		in = users.In(tx)
		return in.Set("dee", User{Name: "Dee"})
	})
	if err != nil {
		log.Panic(err)
	}
	version, err := in.Version("dee")
	if err != nil {
		log.Panic(err)
	}
	fmt.Println(users.DeleteIf(ctx, "dee", version))
	// Output: <nil>
}

func ExampleErrDuplicate() {
	ctx := context.Background()
	client, _, stop := exampleUsers()
	defer stop()
	members, err := firestorex.NewRepo[Member](client, "members")
	if err != nil {
		log.Panic(err)
	}

	for range 2 {
		_, err := members.Add(ctx, Member{Email: "dee@example.com"})
		if errors.Is(err, firestorex.ErrDuplicate) {
			fmt.Println("that address is taken")
		}
	}
	// Output: that address is taken
}
