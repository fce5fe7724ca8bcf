package adopt

import "context"
import "cloud.google.com/go/firestore"

func returned(ctx context.Context) (*firestore.Client, error) {
	return firestore.NewClient(ctx, "project") // want `use firestorex.NewClient`
}
