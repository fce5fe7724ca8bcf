package advisor_test

import (
	"context"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"cloud.google.com/go/firestore"
	pb "cloud.google.com/go/firestore/apiv1/firestorepb"
	"google.golang.org/protobuf/proto"

	"github.com/firestorex/firestorex"
	"github.com/firestorex/firestorex/advisor"
	"github.com/firestorex/firestorex/firestoretest"
)

type data = map[string]any

// A rig is a client whose calls reach an advisor at a set pace, however fast
// the machine is.
type rig struct {
	*firestorex.Client
	t       *testing.T
	advisor *advisor.Advisor
	server  *firestoretest.Server
	// step is the time from one call to the next.
	step    time.Duration
	elapsed atomic.Int64
}

func newRig(t *testing.T, opts *advisor.Options) *rig {
	r := &rig{t: t, advisor: advisor.New(opts), server: firestoretest.New(t), step: time.Second}
	r.Client = r.server.ClientWithConfig(t, firestorex.Config{Observers: []firestorex.Observer{r}})
	return r
}

var epoch = time.Now()

func (r *rig) Observe(ctx context.Context, e *firestorex.Event) {
	if e.Method == "RunTransaction" || e.Method == "BeginTransaction" {
		return // these take no step of their own
	}
	paced := *e
	paced.Start, paced.Duration = epoch.Add(time.Duration(r.elapsed.Add(int64(r.step)))), 0
	r.advisor.Observe(ctx, &paced)
}

func (r *rig) must(_ any, err error) {
	r.t.Helper()
	if err != nil {
		r.t.Fatal(err)
	}
}

func (r *rig) set(path string, d data) {
	r.t.Helper()
	r.must(r.Doc(path).Set(r.t.Context(), d))
}

// commit sets n documents, size of them in each commit.
func (r *rig) commit(n, size int, doc func(i int) (string, data)) {
	r.t.Helper()
	for start := 0; start < n; start += size {
		r.must(nil, r.RunTransaction(r.t.Context(), func(_ context.Context, tx *firestore.Transaction) error {
			for i := start; i < min(start+size, n); i++ {
				path, d := doc(i)
				if err := tx.Set(r.Doc(path), d); err != nil {
					return err
				}
			}
			return nil
		}))
	}
}

func (r *rig) run(q firestore.Query) []*firestore.DocumentSnapshot {
	r.t.Helper()
	docs, err := q.Documents(r.t.Context()).GetAll()
	r.must(nil, err)
	return docs
}

// wantRules fails unless the findings are of exactly these rules.
func wantRules(t *testing.T, a *advisor.Advisor, want ...string) {
	t.Helper()
	var got []string
	for _, f := range a.Findings() {
		if got = append(got, f.Rule); f.Place == "" || f.Evidence == "" || f.Fix == "" || strings.Contains(f.String(), "%!") {
			t.Errorf("malformed finding: %#v", f)
		}
	}
	if !slices.Equal(slices.Compact(got), want) {
		t.Errorf("want findings of %q, got %q", want, a.Findings())
	}
}

func report(t *testing.T, a *advisor.Advisor) string {
	t.Helper()
	var page strings.Builder
	if err := a.WriteHTML(&page); err != nil {
		t.Fatal(err)
	}
	return page.String()
}

const root = "projects/p/databases/(default)/documents"

// observe shows a an event that no client sent.
func observe(a *advisor.Advisor, at time.Duration, method string, request proto.Message) {
	a.Observe(context.Background(), &firestorex.Event{Method: method, Request: request, Start: epoch.Add(at), RPCs: 1})
}

func setRequest(path string, fields map[string]*pb.Value) *pb.CommitRequest {
	return &pb.CommitRequest{Writes: []*pb.Write{{Operation: &pb.Write_Update{Update: &pb.Document{Name: root + "/" + path, Fields: fields}}}}}
}

func text(s string) *pb.Value { return &pb.Value{ValueType: &pb.Value_StringValue{StringValue: s}} }
