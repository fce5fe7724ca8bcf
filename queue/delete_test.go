package queue_test

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/firestorex/firestorex/bulk"
	"github.com/firestorex/firestorex/firestoretest"
	"github.com/firestorex/firestorex/internal/wire"
	"github.com/firestorex/firestorex/queue"
)

// stored returns the paths of the documents in every collection that these tests use.
func (f *fixture) stored() (paths []string) {
	for _, group := range []string{"jobs", "jobs_dead", "jobs_queue", "jobs_queue_waits", "jobs_receipts", "jobs_waiting", "parts"} {
		for _, doc := range must(f.client.CollectionGroup(group).Documents(f.ctx).GetAll()) {
			paths = append(paths, wire.Relative(doc.Ref.Path))
		}
	}
	slices.Sort(paths)
	return paths
}

func TestDeleteLeavesNothingOfAQueueAndAllElse(t *testing.T) {
	t.Parallel()
	for _, version := range []int{1, 2} {
		t.Run(fmt.Sprint("version ", version), func(t *testing.T) {
			f := setup(t)
			others := []string{"jobs_dead/0", "jobs_queue/0/parts/a", "jobs_queue/notes", "jobs_queue_waits/0", "users/ada/jobs/a"}
			for _, path := range append([]string{"jobs/gone/parts/a", "jobs_queue/1/jobs/gone/parts/a"}, others...) {
				must(f.client.Doc(path).Set(f.ctx, fields{"version": 1}))
			}
			f.loadGolden(version)
			q := f.open(&queue.Options{Shards: 3})
			f.schedule(q, 6, time.Hour)
			f.srv.Advance(time.Minute)
			f.check(q.Pause(f.ctx))
			before := len(f.stored())

			denied := f.srv.Inject(firestoretest.Reject(codes.PermissionDenied).On(firestoretest.BatchWrite).Skip(2))
			first, err := queue.Delete(f.ctx, f.client, f.jobs, nil)
			if status.Code(err) != codes.PermissionDenied {
				t.Errorf("the error is %v", err)
			}
			denied.Remove()
			var last bulk.Progress
			second := must(queue.Delete(f.ctx, f.client, f.jobs, &bulk.Options{Progress: func(p bulk.Progress) { last = p }}))
			if diff := cmp.Diff(others, f.stored()); diff != "" || first+second != before-len(others) || last.Succeeded != second {
				t.Errorf("%d and %d of %d were deleted, with progress %+v; left (-want +got):\n%s", first, second, before, last, diff)
			}
		})
	}
}

func TestWhatEmptyingTheCollectionLeavesDoesNotAffectNewJobs(t *testing.T) {
	f := setup(t)
	q := f.open(nil)
	f.seed(3)
	f.drain(q, succeed)
	must(q.Enqueue(f.ctx, fields{}, queue.Key("k"), queue.At(time.Now().Add(time.Hour))))
	must(bulk.DeleteCollection(f.ctx, f.client, f.jobs, nil))

	must(q.Enqueue(f.ctx, fields{"created": -1}, queue.Key("k")))
	f.wantCounts(q, 1, 0, 0)
	f.wantStats(f.drain(q, succeed), queue.Stats{Handled: 1})
}
