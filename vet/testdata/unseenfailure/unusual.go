package unseenfailure

import (
	"context"

	"cloud.google.com/go/firestore"
	"github.com/firestorex/firestorex"
)

func safeToRepeat(ctx context.Context, c *firestore.Client, repo *firestorex.Repo[struct{}], read func(context.Context, *firestore.Transaction) error) {
	for range 3 {
		if err := c.RunTransaction(ctx, read, firestore.ReadOnly); err == nil {
			break
		}
	}
	for range 3 {
		if _, err := repo.Replace(ctx, "a", struct{}{}, "version"); err == nil {
			break
		}
	}
}

func patches(ctx context.Context, repo *firestorex.Repo[struct{}], version firestorex.Version) {
	for range 3 {
		if _, err := repo.Patch(ctx, "a", struct{}{}, version, "n"); err == nil {
			break
		}
	}
	for range 3 {
		if _, err := repo.Patch(ctx, "a", struct{}{}, "", "n"); err == nil { // want `repeats a failed write`
			break
		}
	}
}
