package firestorex_test

import (
	"strings"
	"testing"

	"cloud.google.com/go/firestore"
	pb "cloud.google.com/go/firestore/apiv1/firestorepb"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/firestorex/firestorex/bulk"
	"github.com/firestorex/firestorex/cursor"
	"github.com/firestorex/firestorex/firestoretest"
	"github.com/firestorex/firestorex/ids"
	"github.com/firestorex/firestorex/indexes"
	"github.com/firestorex/firestorex/migrate"
	"github.com/firestorex/firestorex/queue"
	"github.com/firestorex/firestorex/ramp"
	"github.com/firestorex/firestorex/sharded"
	"github.com/firestorex/firestorex/telemetry"
)

// Every package refuses a bad argument in the same way: before any RPC, with its
// own name first, as INVALID_ARGUMENT, and without the value of any field.
func TestPackagesRefuseBadArgumentsAlike(t *testing.T) {
	t.Parallel()
	srv := firestoretest.New(t)
	ctx, c, foreign := t.Context(), srv.Client(t), firestoretest.New(t).Client(t)
	from, to := c.Collection("from"), c.Collection("to")
	const secret = "hunter2"
	ambiguous := []firestore.Update{{Path: "a", FieldPath: []string{"a"}, Value: secret}}
	unencodable := map[string]any{"a": []any{map[string]any{"b": secret, "c": firestore.ServerTimestamp}}}

	w, _ := bulk.NewWriter(ctx, c, nil)
	defer w.Close()
	q, _ := queue.Open(c, from, nil)
	m, _ := migrate.New(c, from, to, nil)
	counter, _ := sharded.NewCounter(c, c.Doc("counters/a"), nil)
	for name, failures := range map[string][]error{
		"bulk": {
			errOf(bulk.NewWriter(ctx, nil, nil)),
			errOf(bulk.NewWriter(ctx, c, &bulk.Options{Concurrency: -1})),
			errOf(bulk.DeleteCollection(ctx, c, nil, nil)),
			errOf(bulk.DeleteCollection(ctx, c, c.Collection("__x__"), nil)),
			errOf(bulk.DeleteQuery(ctx, c, from.Where("a", "~", 1), nil)),
			w.Delete(foreign.Doc("a/b")),
			w.Write(&pb.Write{Operation: &pb.Write_Delete{Delete: from.Path}}),
			w.Set(from.Doc("a"), unencodable),
			w.Update(from.Doc("a"), ambiguous),
		},
		"cursor":  {errOf(cursor.NewPager(nil))},
		"ids":     {ids.Validate("")},
		"indexes": {errOf(indexes.Parse([]byte("[]"))), errOf(indexes.Merge([]byte("{")))},
		"migrate": {
			errOf(migrate.New(nil, from, to, nil)),
			errOf(migrate.New(c, from, from, nil)),
			errOf(migrate.New(c, from, foreign.Collection("to"), nil)),
			errOf(migrate.New(c, from, to, &migrate.Options{NewID: ids.Scatter})),
			m.Delete(ctx, "a/b/c"),
			m.Mutate(ctx, "a", nil),
		},
		"queue": {
			errOf(queue.Open(nil, from, nil)),
			errOf(queue.Open(c, from, &queue.Options{Workers: -1})),
			errOf(queue.Open(c, from, &queue.Options{OrderBy: "a.__b__"})),
			errOf(q.Drain(ctx, nil)),
			errOf(q.Enqueue(ctx, unencodable)),
			q.Discard(ctx, ""),
		},
		"ramp": {errOf(ramp.New(&ramp.Options{Start: -1}))},
		"sharded": {
			errOf(sharded.NewCounter(nil, from.Doc("a"), nil)),
			errOf(sharded.NewCounter(c, from.Doc("a/b"), nil)),
			errOf(sharded.NewTimestamps("events", "", 3, nil)),
			counter.SetShards(0),
			counter.AddTx(nil, 1),
		},
		"telemetry": {errOf(telemetry.OpenTelemetry(&telemetry.Options{MaxCollections: -1}))},
	} {
		for i, err := range failures {
			if status.Code(err) != codes.InvalidArgument || !strings.HasPrefix(err.Error(), name+": ") || strings.Contains(err.Error(), "rpc error") || strings.Contains(err.Error(), secret) {
				t.Errorf("%s, case %d: got %v, with the code %v", name, i, err, status.Code(err))
			}
		}
	}
	if used := srv.Usage(); used.RPCs > 0 {
		t.Errorf("the refusals used %+v", used)
	}
}
