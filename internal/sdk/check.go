// Package sdk holds every assumption that firestorex makes about the inside of
// the official SDK. Users run us on newer SDKs than we tested, so [Check] tries
// those assumptions before anything relies on them.
package sdk

import (
	"errors"
	"sync"

	"google.golang.org/grpc/codes"

	"github.com/firestorex/firestorex/internal/errs"
)

// Check returns an error if the SDK in this program differs from what this
// package assumes. It does its work once, and sends nothing. No other function
// of the package may be called unless it has returned nil.
var Check = sync.OnceValue(func() error {
	if err := errors.Join(checkFields(), checkValues(), checkOptions(), checkGenerated(), checkTransactionOptions()); err != nil {
		return errs.Errorf(codes.FailedPrecondition,
			"firestorex does not support this version of cloud.google.com/go/firestore; upgrade firestorex, or pin the SDK: %v", err)
	}
	return nil
})
