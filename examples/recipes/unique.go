package recipes

import (
	"context"
	"errors"
	"strings"

	"github.com/firestorex/firestorex"
)

// An Account has an address that no other account has.
type Account struct {
	ID    string `firestorex:"id"`
	Email string `firestore:"email" firestorex:"unique"`
}

// The errors of SignUp.
var (
	ErrNoEmail    = errors.New("an address is required")
	ErrEmailTaken = errors.New("that address is taken")
)

// SignUp creates an account, unless the address has one.
func SignUp(ctx context.Context, accounts *firestorex.Repo[Account], email string) (Account, error) {
	email = strings.ToLower(strings.TrimSpace(email)) // values are compared exactly
	if email == "" {
		return Account{}, ErrNoEmail // an empty value may repeat
	}
	doc, err := accounts.Add(ctx, Account{Email: email})
	if errors.Is(err, firestorex.ErrDuplicate) {
		return Account{}, ErrEmailTaken
	}
	return doc.Data, err
}
