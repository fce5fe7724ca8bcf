package errs_test

import (
	"context"
	"errors"
	"testing"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/firestorex/firestorex/internal/errs"
)

func TestPrefixKeepsTheCauseAndItsCode(t *testing.T) {
	for cause, want := range map[error]codes.Code{
		errs.Invalid("bad"):      codes.InvalidArgument,
		context.DeadlineExceeded: codes.DeadlineExceeded,
		context.Canceled:         codes.Canceled,
		errors.New("plain"):      codes.Unknown,
	} {
		err := errs.Prefix("bulk", cause)
		if status.Code(err) != want || !errors.Is(err, cause) || err.Error() != "bulk: "+cause.Error() {
			t.Errorf("Prefix(%v) = %v with the code %v, want %v", cause, err, status.Code(err), want)
		}
	}
	if err := errs.Prefix("bulk", nil); err != nil {
		t.Errorf("Prefix(nil) = %v", err)
	}
}
