package firestoretest_test

import (
	"slices"
	"testing"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/firestorex/firestorex/firestoretest"
)

func TestAFaultCanChooseCallersByTheirHeaders(t *testing.T) {
	t.Parallel()
	srv := firestoretest.New(t)
	srv.Inject(firestoretest.Reject(codes.PermissionDenied).If(func(c firestoretest.Call) bool {
		return slices.Contains(c.Metadata.Get("user"), "eve")
	}))
	doc := srv.Client(t).Doc("notes/1")
	for user, want := range map[string]codes.Code{"ada": codes.OK, "eve": codes.PermissionDenied} {
		_, err := doc.Set(metadata.AppendToOutgoingContext(t.Context(), "user", user), map[string]string{"by": user})
		if status.Code(err) != want {
			t.Errorf("the write of %s returned %v, want %v", user, err, want)
		}
	}
}
