package firestorex_test

import (
	"context"
	"errors"
	"fmt"

	"cloud.google.com/go/firestore"

	"github.com/firestorex/firestorex"
	"github.com/firestorex/firestorex/cursor"
	"github.com/firestorex/firestorex/firestoretest"
)

type Bill struct {
	Customer string   `firestore:"customer"`
	Cents    int64    `firestore:"cents"`
	Paid     bool     `firestore:"paid"`
	Tags     []string `firestore:"tags"`
}

// withBills runs example on three bills of one tenant, and prints its error.
func withBills(example func(context.Context, *firestorex.Client, *firestorex.Repo[Bill]) error) {
	ctx := context.Background()
	server, err := firestoretest.Start(nil)
	if err != nil {
		panic(err)
	}
	defer server.Close()
	client, err := firestorex.NewClient(ctx, server.ProjectID(), server.ClientOptions()...)
	if err != nil {
		panic(err)
	}
	defer client.Close()
	bills, err := firestorex.NewRepo[Bill](client, "tenants", "acme", "bills")
	for id, bill := range map[string]Bill{"b1": {"ada", 500, false, nil}, "b2": {"bob", 900, false, []string{"late"}}, "b3": {"ada", 100, true, nil}} {
		if err == nil {
			_, err = bills.Set(ctx, id, bill)
		}
	}
	if err == nil {
		err = example(ctx, client, bills)
	}
	if err != nil {
		fmt.Println(err)
	}
}

func ExampleQuery() {
	withBills(func(ctx context.Context, _ *firestorex.Client, bills *firestorex.Repo[Bill]) error {
		unpaid := bills.Where("paid", "==", false)
		largest, err := unpaid.OrderBy("cents", firestore.Desc).Limit(10).List(ctx)
		if err != nil {
			return err
		}
		owed, err := unpaid.SumInt(ctx, "cents")
		if err != nil {
			return err
		}
		fmt.Println(largest[0].Data.Customer, "owes most of", owed)
		return nil
	})
	// Output: bob owes most of 1400
}

func ExampleSelect() {
	withBills(func(ctx context.Context, _ *firestorex.Client, bills *firestorex.Repo[Bill]) error {
		type owed struct {
			Cents int64 `firestore:"cents"`
		}
		docs, err := firestorex.Select[owed](bills.Where("paid", "==", false)).List(ctx)
		fmt.Println(firestorex.DataOf(docs))
		return err
	})
	// Output: [{500} {900}]
}

func ExampleOr() {
	withBills(func(ctx context.Context, _ *firestorex.Client, bills *firestorex.Repo[Bill]) error {
		customers := []string{"ada", "eve"}
		toChase := bills.Find(firestorex.Or(
			firestorex.Where("tags", "array-contains", "late"),
			firestorex.And(firestorex.Where("customer", "in", customers), firestorex.Where("paid", "==", false)),
		))
		fmt.Println(toChase.Count(ctx))
		return nil
	})
	// Output: 2 <nil>
}

func ExampleQuery_Page() {
	withBills(func(ctx context.Context, _ *firestorex.Client, bills *firestorex.Repo[Bill]) error {
		pager, err := cursor.NewPager(make([]byte, 32))
		if err != nil {
			return err
		}
		token := ""
		page, err := bills.OrderBy("cents", firestore.Asc).Page(ctx, pager, 2, token)
		if err != nil && !errors.Is(err, firestorex.ErrDecode) {
			return err
		}
		for _, bad := range firestorex.DecodeErrors(err) {
			fmt.Println("left out", bad.Path)
		}
		fmt.Println(firestorex.DataOf(page.Docs), page.Next != "")
		return nil
	})
	// Output: [{ada 100 true []} {ada 500 false []}] true
}

func ExampleQuery_Watch() {
	withBills(func(ctx context.Context, _ *firestorex.Client, bills *firestorex.Repo[Bill]) error {
		for snapshot, err := range bills.Where("paid", "==", false).Watch(ctx) {
			if err != nil {
				return err
			}
			fmt.Println(len(snapshot.Docs), "unpaid after", len(snapshot.Changes), "changes")
			if len(snapshot.Docs) == 0 {
				break
			}
			if err := bills.Update(ctx, snapshot.Docs[0].ID, firestore.Update{Path: "paid", Value: true}); err != nil {
				return err
			}
		}
		return nil
	})
	// Output:
	// 2 unpaid after 2 changes
	// 1 unpaid after 1 changes
	// 0 unpaid after 1 changes
}

func ExampleCollectionGroup() {
	withBills(func(ctx context.Context, client *firestorex.Client, _ *firestorex.Repo[Bill]) error {
		doc, err := firestorex.CollectionGroup[Bill](client, "bills").OrderBy("cents", firestore.Desc).First(ctx)
		fmt.Println(doc.Path)
		return err
	})
	// Output: tenants/acme/bills/b2
}
