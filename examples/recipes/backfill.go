package recipes

import (
	"context"
	"strings"

	"github.com/firestorex/firestorex"
	"github.com/firestorex/firestorex/migrate"
)

// A Customer has gained the field SortName, which older documents lack.
type Customer struct {
	Name     string `firestore:"name"`
	SortName string `firestore:"sortName"`
	Spent    int64  `firestore:"spent"`
}

// FillSortNames gives every customer a SortName.
func FillSortNames(ctx context.Context, customers *firestorex.Repo[Customer], dryRun bool) (migrate.BackfillStats, error) {
	return migrate.Backfill(ctx, customers, "sort-names", func(c *Customer) error {
		c.SortName = strings.ToLower(c.Name)
		return nil
	}, &migrate.BackfillOptions{DryRun: dryRun})
}
