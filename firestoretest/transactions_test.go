package firestoretest_test

import (
	"context"
	"testing"
	"time"

	pb "cloud.google.com/go/firestore/apiv1/firestorepb"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/firestorex/firestorex/firestoretest"
)

// wantLocked checks that a write to path does not go through.
func (f *fixture) wantLocked(path string) {
	f.t.Helper()
	if f.Enterprise() {
		f.t.Skip("that edition's transactions take no locks")
	}
	ctx, cancel := context.WithTimeout(f.ctx, 300*time.Millisecond)
	defer cancel()
	_, err := f.stub.Commit(ctx, &pb.CommitRequest{Database: f.database, Writes: []*pb.Write{f.write(path, 1)}})
	if code := status.Code(err); code != codes.DeadlineExceeded && code != codes.Aborted {
		f.t.Fatalf("a write to the locked %s gave %v", path, err)
	}
}

var faultsThatHideTheID = map[string]firestoretest.Fault{"lost": firestoretest.LoseReply(), "cut": firestoretest.Cut(0)}

// forEachOrphan runs test for each way to orphan a transaction and each way to expire it.
// orphan leaves items/0000 locked by a transaction that is 30 seconds old.
func forEachOrphan(t *testing.T, test func(t *testing.T, orphan, expire func(*fixture))) {
	t.Parallel()
	for name, fault := range faultsThatHideTheID {
		orphan := func(f *fixture) {
			f.seed(1)
			f.Inject(fault.Times(1))
			_, err := f.lockingRead("items/0000")
			wantCode(f.t, err, codes.Unavailable)
			f.Advance(30 * time.Second)
		}
		for how, expire := range map[string]func(*fixture){
			"Advance":            func(f *fixture) { f.Advance(31 * time.Second) },
			"ExpireTransactions": func(f *fixture) { f.ExpireTransactions() },
		} {
			t.Run(name+"/"+how, func(t *testing.T) { test(t, orphan, expire) })
		}
	}
}

func TestOrphanedLocksStayUntilTheyExpire(t *testing.T) {
	forEachOrphan(t, func(t *testing.T, orphan, expire func(*fixture)) {
		withTimers(t, firestoretest.Options{}, func(t *testing.T, f *fixture) {
			orphan(f)
			f.wantLocked("items/0000")
			expire(f)
			check(t, f.commit(f.write("items/0000", 1)))
		})
	})
}

func TestAnUpstreamsOrphanIsRolledBackWhenItExpires(t *testing.T) {
	forEachOrphan(t, func(t *testing.T, orphan, expire func(*fixture)) {
		upstream := start(t, firestoretest.Options{})
		f := start(t, firestoretest.Options{Upstream: upstream.Addr()})
		orphan(f)
		equal(t, "rollbacks before it expires", upstream.Usage(firestoretest.Rollback).RPCs, 0)
		expire(f)
		equal(t, "rollbacks afterwards", upstream.Usage(firestoretest.Rollback).RPCs, 1)
		check(t, f.commit(f.write("items/0000", 1)))
		equal(t, "recorded rollbacks", f.Usage(firestoretest.Rollback).RPCs, 0)
	})
}

func TestReleaseLocks(t *testing.T) {
	t.Parallel()
	for name, fault := range faultsThatHideTheID {
		t.Run(name, func(t *testing.T) {
			withTimers(t, firestoretest.Options{}, func(t *testing.T, f *fixture) {
				f.Inject(fault.ReleaseLocks().On(firestoretest.BatchGetDocuments).Times(1))
				_, err := f.lockingRead("items/orphaned")
				wantCode(t, err, codes.Unavailable)
				check(t, f.commit(f.write("items/orphaned", 1)))

				_, err = f.lockingRead("items/spared")
				check(t, err)
				f.wantLocked("items/spared")
			})
		})
	}
}

// onBothBackEnds runs test on a server as New makes it, and on one in front of an
// upstream, so that the proxy is tested where there is no emulator too.
func onBothBackEnds(t *testing.T, test func(*fixture)) {
	t.Parallel()
	t.Run("default", func(t *testing.T) { test(setup(t)) })
	t.Run("upstream", func(t *testing.T) {
		t.Parallel()
		upstream, err := firestoretest.Start(nil)
		check(t, err)
		t.Cleanup(func() { check(t, upstream.Close()) })
		test(connect(t, firestoretest.NewWithOptions(t, &firestoretest.Options{Upstream: upstream.Addr()}), "p"))
	})
}
