package recipes

import (
	"context"

	"github.com/google/uuid"
	"github.com/shopspring/decimal"

	"github.com/firestorex/firestorex"
)

// A Payment holds money in both of the ways that lose nothing.
type Payment struct {
	Payer uuid.UUID       `firestore:"payer" firestorex:"text"`
	Cents int64           `firestore:"cents"` // the server can order and sum it
	Rate  decimal.Decimal `firestore:"rate"`  // stored as text, with every digit
}

// TotalPaid has the server add up one payer's payments.
func TotalPaid(ctx context.Context, payments *firestorex.Repo[Payment], payer uuid.UUID) (decimal.Decimal, error) {
	cents, err := payments.Where("payer", "==", payer).SumInt(ctx, "cents")
	return decimal.New(cents, -2), err
}
