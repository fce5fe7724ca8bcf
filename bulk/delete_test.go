package bulk_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"cloud.google.com/go/firestore"
	pb "cloud.google.com/go/firestore/apiv1/firestorepb"
	"github.com/google/go-cmp/cmp"
	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/firestorex/firestorex"
	"github.com/firestorex/firestorex/bulk"
	"github.com/firestorex/firestorex/firestoretest"
	"github.com/firestorex/firestorex/stale"
)

// tree has neighbours whose names sort next to, or share a prefix with, each target.
var tree = []string{
	"users/a", "users/a/posts/1", "users/a/posts/1/likes/x", "users/a/posts/ghost/likes/x",
	"users/a/posts2/1", "users/a/post/1", "users/a-/posts/1", "users/ab", "users/ab/posts/1",
	"users/!", "users/\U0010FFFF", "users/ghost/posts/1",
	"user/a", "users /a", "users-/a", "users0/a", "users\x01/a", "teams/a/users/a",
}

func TestDeleteTouchesOnlyItsTarget(t *testing.T) {
	for _, target := range []string{"users", "user", "users/a/posts", "users/a", "users/ghost", "users/a/posts/1", "nothing", "users/nobody"} {
		t.Run(target, func(t *testing.T) {
			_, c := setUp(t)
			seed(t, c, tree...)
			ctx := stale.Context(t.Context()) // under which nothing exists yet
			var deleted int
			var err error
			if ref := c.Doc(target); ref != nil {
				deleted, err = bulk.DeleteDocument(ctx, c, ref, nil)
			} else {
				deleted, err = bulk.DeleteCollection(ctx, c, c.Collection(target), nil)
			}
			must(t, err)
			want := slices.DeleteFunc(slices.Clone(tree), func(path string) bool { return strings.HasPrefix(path+"/", target+"/") })
			if diff := cmp.Diff(want, existing(t, c, tree...)); diff != "" || deleted != len(tree)-len(want) {
				t.Errorf("deleted %d, want %d; left:\n%s", deleted, len(tree)-len(want), diff)
			}
		})
	}
}

func TestDeleteMovesForward(t *testing.T) {
	srv, c := setUp(t)
	paths := append(numbered("users/%d", 1300), numbered("users/7/posts/%d", 1200)...)
	seed(t, c, paths...)
	srv.ResetUsage()
	srv.Inject(firestoretest.Cut(400).Times(1))
	var last bulk.Progress
	deleted, err := bulk.DeleteCollection(t.Context(), c, c.Collection("users"), &bulk.Options{Progress: func(p bulk.Progress) { last = p }})
	must(t, err)
	if used := srv.Usage(); deleted != len(paths) || last.Succeeded != deleted || used.Deletes != deleted || used.Reads > deleted+5 {
		t.Errorf("deleted %d of %d; progress %+v; usage %+v", deleted, len(paths), last, used)
	}
	for _, call := range srv.Calls(firestoretest.RunQuery)[1:] {
		if call.Request.(*pb.RunQueryRequest).GetStructuredQuery().GetStartAt().GetBefore() {
			t.Errorf("a later page starts from the top: %v", call.Request)
		}
	}
	if left := existing(t, c, paths...); left != nil {
		t.Errorf("%d documents are left", len(left))
	}
}

func TestDeleteAgainAfterInterruption(t *testing.T) {
	_, c := setUp(t)
	paths := append(numbered("users/%d", 500), numbered("users/%d/posts/p", 500)...)
	seed(t, c, paths...)
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	first, err := bulk.DeleteCollection(ctx, c, c.Collection("users"), &bulk.Options{Concurrency: 1, Progress: func(bulk.Progress) { cancel() }})
	if !errors.Is(err, context.Canceled) || first == 0 {
		t.Fatalf("the interrupted call returned %d, %v", first, err)
	}
	second, err := bulk.DeleteCollection(t.Context(), c, c.Collection("users"), nil)
	if left := existing(t, c, paths...); err != nil || left != nil || first+second != len(paths) {
		t.Errorf("deleted %d and %d, left %d: %v", first, second, len(left), err)
	}
}

func TestDeleteQuery(t *testing.T) {
	_, c := setUp(t)
	users, posts := numbered("users/%03d", 620), []string{"users/009/posts/p", "users/010/posts/p", "users/600/posts/ghost/likes/x"}
	all := slices.Concat(users, posts)
	seed(t, c, all...)
	deleted, err := bulk.DeleteQuery(stale.Context(t.Context()), c, c.Collection("users").Where("n", ">=", 10).Limit(600), nil)
	must(t, err)
	if diff := cmp.Diff(slices.Concat(users[:10], users[610:], posts[:1]), existing(t, c, all...)); diff != "" || deleted != 602 {
		t.Errorf("deleted %d; left:\n%s", deleted, diff)
	}
}

func TestDeleteQuerySparesWhatNoLongerMatches(t *testing.T) {
	for _, children := range []int{0, 3, 450} {
		t.Run(fmt.Sprint(children, " children"), func(t *testing.T) {
			srv, c := setUp(t)
			spared := append([]string{"users/renewed"}, numbered("users/renewed/cart/%d", children)...)
			all := slices.Concat(spared, []string{"users/touched"}, numbered("users/touched/cart/%d", children))
			seed(t, c, all...)

			// Both results change after they were listed, while the first deletes are on their way.
			stall := srv.Inject(firestoretest.Stall(time.Hour).On(firestoretest.Commit, firestoretest.BatchWrite).If(func(call firestoretest.Call) bool {
				return len(call.Documents()) > 1
			}))
			var changes errgroup.Group
			changes.Go(func() error {
				<-stall.Fired()
				defer stall.Remove()
				_, renewErr := c.Doc("users/renewed").Set(t.Context(), fields{"n": -1})
				_, touchErr := c.Doc("users/touched").Set(t.Context(), fields{"n": 9999})
				return errors.Join(renewErr, touchErr)
			})
			deleted, err := bulk.DeleteQuery(t.Context(), c, c.Collection("users").Where("n", ">=", 0), nil)
			must(t, errors.Join(err, changes.Wait()))
			if diff := cmp.Diff(spared, existing(t, c, all...)); diff != "" || deleted != children+1 {
				t.Errorf("deleted %d; left:\n%s", deleted, diff)
			}
		})
	}
}

func TestDeleteQuerySparesWhatHasLeftItsRange(t *testing.T) {
	for name, choose := range map[string]func(firestore.Query) firestore.Query{
		"the three oldest":   func(q firestore.Query) firestore.Query { return q.OrderBy("n", firestore.Asc).Limit(3) },
		"all but the newest": func(q firestore.Query) firestore.Query { return q.OrderBy("n", firestore.Desc).Offset(1) },
	} {
		t.Run(name, func(t *testing.T) {
			srv, c := setUp(t)
			all := []string{"users/renewed", "users/parent", "users/touched", "users/newest", "users/parent/cart/1"}
			seed(t, c, all...)
			// The results change after they were listed, during the search for subcollections.
			stall := srv.Inject(firestoretest.Stall(time.Hour).If(func(call firestoretest.Call) bool {
				q, ok := call.Request.(*pb.RunQueryRequest)
				return ok && strings.Contains(q.GetParent(), "/users/")
			}))
			var changes errgroup.Group
			changes.Go(func() error {
				<-stall.Fired()
				defer stall.Remove()
				_, renewErr := c.Doc("users/renewed").Set(t.Context(), fields{"n": 100})
				_, parentErr := c.Doc("users/parent").Set(t.Context(), fields{"n": 101})
				_, touchErr := c.Doc("users/touched").Set(t.Context(), fields{"n": 2, "other": true})
				return errors.Join(renewErr, parentErr, touchErr)
			})
			_, err := bulk.DeleteQuery(t.Context(), c, choose(c.Collection("users").Query), nil)
			must(t, errors.Join(err, changes.Wait()))
			if diff := cmp.Diff(slices.Delete(slices.Clone(all), 2, 3), existing(t, c, all...)); diff != "" {
				t.Error(diff)
			}
		})
	}
}

func TestDeleteQueryCountsDeletesWhoseReplyWasLost(t *testing.T) {
	srv, c := setUp(t)
	paths := []string{"users/a", "users/b", "users/b/posts/1"}
	seed(t, c, paths...)
	srv.Inject(firestoretest.LoseReply().On(firestoretest.Commit).Times(1))
	srv.Inject(firestoretest.LoseReply().On(firestoretest.BatchWrite).Times(1))
	deleted, err := bulk.DeleteQuery(t.Context(), c, c.Collection("users").Query, nil)
	if left := existing(t, c, paths...); err != nil || deleted != len(paths) || left != nil {
		t.Errorf("deleted %d, and left %v: %v", deleted, left, err)
	}
}

func TestDeleteDocumentReportsTheServersCode(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		srv := firestoretest.NewWithOptions(t, &firestoretest.Options{NoNetwork: true})
		c := srv.Client(t)
		srv.Inject(firestoretest.Reject(codes.Unavailable))
		if _, err := bulk.DeleteDocument(t.Context(), c, c.Doc("users/a"), nil); status.Code(err) != codes.Unavailable {
			t.Errorf("DeleteDocument in an outage = %v", err)
		}
	})
}

func TestDeleteQueryCountsNestedResultsOnce(t *testing.T) {
	_, c := setUp(t)
	paths := []string{"replies/a", "replies/a/replies/b", "replies/a/replies/b/replies/c", "replies/ab"}
	seed(t, c, paths...)
	deleted, err := bulk.DeleteQuery(t.Context(), c, c.CollectionGroup("replies").Query, nil)
	must(t, err)
	if left := existing(t, c, paths...); deleted != len(paths) || len(left) > 0 {
		t.Errorf("deleted %d, and left %v", deleted, left)
	}
}

func TestParentOutlivesChildrenThatCannotBeDeleted(t *testing.T) {
	srv, c := setUp(t)
	paths := []string{"users/a", "users/a/posts/1"}
	seed(t, c, paths...)
	srv.Inject(firestoretest.Reject(codes.PermissionDenied).On(firestoretest.Commit, firestoretest.BatchWrite).Doc("users/a/posts/1"))
	_, ofQuery := bulk.DeleteQuery(t.Context(), c, c.Collection("users").Query, nil)
	_, ofDocument := bulk.DeleteDocument(t.Context(), c, c.Doc("users/a"), nil)
	for _, err := range []error{ofQuery, ofDocument} {
		if status.Code(err) != codes.PermissionDenied || !strings.Contains(err.Error(), "1 in posts with PermissionDenied") {
			t.Errorf("got %v, want the child reported once", err)
		}
	}
	if diff := cmp.Diff(paths, existing(t, c, paths...)); diff != "" {
		t.Error(diff)
	}
}

func TestDeleteRefusesBadTargets(t *testing.T) {
	srv, c := setUp(t)
	other := srv.ClientWithConfig(t, firestorex.Config{DatabaseID: "other"})
	ctx, users := t.Context(), c.Collection("users")
	errOf := func(_ int, err error) error { return err }
	for name, err := range map[string]error{
		"nil client":          errOf(bulk.DeleteCollection(ctx, nil, users, nil)),
		"nil collection":      errOf(bulk.DeleteCollection(ctx, c, nil, nil)),
		"nil document":        errOf(bulk.DeleteDocument(ctx, c, nil, nil)),
		"empty document ID":   errOf(bulk.DeleteDocument(ctx, c, users.Doc(""), nil)),
		"empty collection ID": errOf(bulk.DeleteCollection(ctx, c, users.Doc("a").Collection(""), nil)),
		"foreign collection":  errOf(bulk.DeleteCollection(ctx, c, other.Collection("users"), nil)),
		"foreign document":    errOf(bulk.DeleteDocument(ctx, c, other.Doc("users/a"), nil)),
		"foreign query":       errOf(bulk.DeleteQuery(ctx, c, other.Collection("users").Query, nil)),
		"zero query":          errOf(bulk.DeleteQuery(ctx, c, firestore.Query{}, nil)),
		"bad filter":          errOf(bulk.DeleteQuery(ctx, c, users.Where("n", "~", 1), nil)),
		"LimitToLast":         errOf(bulk.DeleteQuery(ctx, c, users.OrderBy("n", firestore.Asc).LimitToLast(1), nil)),
		"bad filter, cursor":  errOf(bulk.DeleteQuery(ctx, c, users.Where("n", "~", 1).OrderBy("n", firestore.Asc).StartAt(1), nil)),
	} {
		if status.Code(err) != codes.InvalidArgument || !strings.HasPrefix(err.Error(), "bulk: ") {
			t.Errorf("%s: got %v, want a refusal", name, err)
		}
	}
	if used := srv.Usage(); used.RPCs != 0 {
		t.Errorf("refused calls made %d RPCs", used.RPCs)
	}
}
