package sequentialid

import (
	"context"
	"strconv"
	"time"

	"cloud.google.com/go/firestore"
	"github.com/firestorex/firestorex"
)

func smallLoops(ctx context.Context, coll *firestore.CollectionRef, months [12]string) {
	for i := 0; i < len(months); i++ {
		coll.Doc(strconv.Itoa(i)).Set(ctx, struct{}{})
	}
	for year := 2000; year <= 2030; year++ {
		coll.Doc(strconv.Itoa(year)).Set(ctx, struct{}{})
	}
}

func ReposUnderAParent(ctx context.Context, c *firestorex.Client, tx *firestore.Transaction, users *firestorex.Repo[struct{}], user string) {
	id := strconv.FormatInt(time.Now().UnixNano(), 10)
	firestorex.Sub[struct{}](users, "admin", "log").Set(ctx, id, struct{}{}) // want `begins with the time`

	firestorex.Sub[struct{}](users, user, "log").Set(ctx, id, struct{}{})
	log, _ := firestorex.NewRepo[struct{}](c, "users", user, "log")
	log.In(tx).Create(id, struct{}{})
}
