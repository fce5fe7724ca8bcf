package adopt

import (
	"context"

	"cloud.google.com/go/firestore"
)

func local(ctx context.Context) error {
	client, err := firestore.NewClientWithDatabase(ctx, "project", "database") // want `use firestorex.NewClientWithDatabase`
	if err != nil {
		return err
	}
	return client.Close()
}
