package transport_test

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"cloud.google.com/go/firestore"
	pb "cloud.google.com/go/firestore/apiv1/firestorepb"
	"github.com/firestorex/firestorex"
	ft "github.com/firestorex/firestorex/firestoretest"
	"github.com/firestorex/firestorex/internal/core"
	"github.com/firestorex/firestorex/internal/wire"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

func describe(snaps []*firestore.DocumentSnapshot) string {
	var b strings.Builder
	for _, snap := range snaps {
		fmt.Fprintln(&b, snap.Ref.ID, snap.Data())
	}
	return b.String()
}

func TestCutQueryResumesExactly(t *testing.T) {
	onEitherBackEnd(t, firestorex.Config{}, func(r *rig) {
		r.seed(30)
		if r.srv.Enterprise() {
			r.Skip("these queries leave their order unsaid; see TestUnorderedQueryIsNeverResumedWrongly")
		}
		rows := r.c.Collection("rows")
		odd := firestore.FieldPath{"odd name"}
		for name, query := range map[string]func() firestore.Query{
			"by name":          func() firestore.Query { return rows.Query },
			"ties":             func() firestore.Query { return rows.OrderBy("n", firestore.Desc) },
			"implicit order":   func() firestore.Query { return rows.Where("n", ">", 1).OrderByPath(odd, firestore.Asc) },
			"projection":       func() firestore.Query { return rows.OrderBy("n", firestore.Asc).Select("text") },
			"offset and limit": func() firestore.Query { return rows.OrderBy("n", firestore.Asc).Offset(4).Limit(12) },
			"bounds":           func() firestore.Query { return rows.OrderBy("n", firestore.Asc).StartAfter(1).EndAt(7) },
			"limit to last":    func() firestore.Query { return rows.OrderBy("n", firestore.Asc).LimitToLast(11) },
			"group":            func() firestore.Query { return r.c.CollectionGroup("rows").Where("n", "!=", 4) },
		} {
			want, err := query().Documents(r.ctx).GetAll()
			r.ok(err)
			cut := r.srv.Inject(ft.Cut(3).On(ft.RunQuery))
			got, err := query().Documents(r.ctx).GetAll()
			cut.Remove()
			r.ok(err)
			equal(r, name, describe(got), describe(want))
			equal(r, name+" was cut repeatedly", cut.Hits() > 2, true)
		}
	})
}

func TestResumedReadsStayOnTheirSnapshot(t *testing.T) {
	onEitherBackEnd(t, firestorex.Config{}, func(r *rig) {
		refs := r.seed(10)
		writer := r.srv.Client(r.T)
		spoil := func() {
			for _, ref := range refs {
				_, _ = writer.DocFromFullPath(ref.Path).Delete(r.ctx)
			}
		}
		for method, read := range map[ft.Method]func() ([]*firestore.DocumentSnapshot, error){
			ft.BatchGetDocuments: func() ([]*firestore.DocumentSnapshot, error) { return r.c.GetAll(r.ctx, refs) },
			ft.RunQuery: func() ([]*firestore.DocumentSnapshot, error) {
				return r.c.Collection("rows").OrderBy("n", firestore.Asc).OrderBy(firestore.DocumentID, firestore.Asc).Documents(r.ctx).GetAll()
			},
		} {
			r.seed(10)
			want, err := read()
			r.ok(err)
			r.srv.Inject(beforeCall(method, 2, spoil))
			r.srv.Inject(ft.Cut(4).On(method))
			got, err := read()
			r.srv.Heal()
			r.ok(err)
			equal(r, string(method), describe(got), describe(want))
			equal(r, "deleted meanwhile", r.stored(refs[9]), -1)
		}
	})
}

func TestUnorderedQueryIsNeverResumedWrongly(t *testing.T) {
	t.Parallel()
	runWithRig(t, ft.Options{Enterprise: true, NoNetwork: true}, firestorex.Config{}, func(r *rig) {
		r.seed(30)
		rows := r.c.Collection("rows")
		for _, q := range []firestore.Query{rows.Query, rows.Where("n", ">", 1), rows.OrderByPath([]string{"odd name"}, firestore.Asc)} {
			r.srv.Inject(ft.Cut(7).Times(1))
			_, err := q.Documents(r.ctx).GetAll()
			r.code(err, codes.Unavailable)
		}
		r.srv.Inject(ft.Cut(7))
		got, err := rows.OrderBy("n", firestore.Asc).OrderBy(firestore.DocumentID, firestore.Asc).Documents(r.ctx).GetAll()
		r.ok(err)
		equal(r, "rows of a query with a full order", len(got), 30)
	})
}

func TestOrderIsConfirmedOnceHoweverOftenAQueryIsCut(t *testing.T) {
	onEitherBackEnd(t, firestorex.Config{}, func(r *rig) {
		if r.srv.Enterprise() {
			r.Skip("the query has no order to confirm")
		}
		r.seed(30)
		r.srv.Inject(ft.Cut(5).If(func(c ft.Call) bool {
			query, _ := c.Request.(*pb.RunQueryRequest)
			return query.GetStructuredQuery().GetSelect() == nil
		}))
		ctx, meter := firestorex.WithMeter(r.ctx)
		got, err := r.c.Collection("rows").Documents(ctx).GetAll()
		r.ok(err)
		equal(r, "rows", len(got), 30)
		equal(r, "at most the first five are read twice", meter.Cost().Reads <= 30+5+1, true)
	})
}

func TestCutVectorSearchFails(t *testing.T) {
	r := newRig(t, firestorex.Config{})
	for i := range 5 {
		_, _, err := r.c.Collection("v").Add(r.ctx, map[string]any{"e": firestore.Vector64{float64(i), 1}})
		r.ok(err)
	}
	r.srv.Inject(ft.Cut(2).Times(1))
	_, err := r.c.Collection("v").FindNearest("e", []float64{0, 0}, 5, firestore.DistanceMeasureEuclidean, nil).Documents(r.ctx).GetAll()
	r.code(err, codes.Unavailable)
}

func TestEveryKindOfReadIsRetried(t *testing.T) {
	onEitherBackEnd(t, firestorex.Config{}, func(r *rig) {
		refs := r.seed(4)
		rows := r.c.Collection("rows")
		for name, read := range map[string]func() (int, error){
			"get": func() (int, error) {
				snaps, err := r.c.GetAll(r.ctx, append(refs[:3:3], refs[0]))
				return len(snaps), err
			},
			"query": func() (int, error) { snaps, err := rows.Documents(r.ctx).GetAll(); return len(snaps), err },
			"list":  func() (int, error) { all, err := rows.DocumentRefs(r.ctx).GetAll(); return len(all), err },
			"count": func() (int, error) {
				result, err := rows.NewAggregationQuery().WithCount("n").Get(r.ctx)
				n, _ := result["n"].(*pb.Value)
				return int(n.GetIntegerValue()), err
			},
		} {
			r.srv.Inject(ft.Reject(codes.Unavailable).Times(2))
			r.srv.Inject(ft.Reject(codes.ResourceExhausted).Times(1))
			n, err := read()
			r.ok(err)
			equal(r, name, n, 4)
		}
	})
}

// The official client makes five attempts at a Get that fails with INTERNAL.
func TestInternalErrorsAreRetriedAsOftenAsByTheSDK(t *testing.T) {
	onEitherBackEnd(t, withReceipts, func(r *rig) {
		r.srv.Inject(ft.LoseReply().WithStatus(codes.Internal, "lost").Times(4))
		ref := r.set("c/d", 1)
		r.srv.Inject(ft.Reject(codes.Internal).Times(4))
		equal(r, "stored", r.stored(ref), 1)
	})
}

func TestTheSDKDoesNotRetryOnTop(t *testing.T) {
	onFakeClock(t, firestorex.Config{}, func(r *rig) {
		r.srv.Inject(ft.Reject(codes.Internal))
		for name, call := range map[string]func() error{
			"get":  func() error { _, err := r.c.Doc("c/d").Get(r.ctx); return err }, // the SDK makes these attempts
			"list": func() error { _, err := r.c.Collections(r.ctx).GetAll(); return err },
			"raw": func() error {
				_, err := r.c.Raw().GetDocument(r.ctx, &pb.GetDocumentRequest{Name: r.c.Doc("c/d").Path})
				return err
			},
		} {
			var err error
			equal(r, name+" RPCs", r.srv.Measure(func() { err = call() }).RPCs, 5)
			equal(r, name+" code", status.Code(err), codes.Internal)
			equal(r, name+" wraps the cause", errors.Is(err, status.Error(codes.Internal, "firestoretest: injected fault")), true)
		}
	})
}

func TestPermanentErrorsPassAtOnce(t *testing.T) {
	r := newRig(t, firestorex.Config{})
	r.srv.Inject(ft.Reject(codes.PermissionDenied))
	equal(r, "RPCs", r.methods(func() {
		_, err := r.c.Doc("c/d").Get(r.ctx)
		r.code(err, codes.PermissionDenied)
		_, err = r.c.Doc("c/d").Set(r.ctx, record{})
		r.code(err, codes.PermissionDenied)
	}), "[BatchGetDocuments Commit]")
}

func TestTheLibrarysListenerGetsPackedDocuments(t *testing.T) {
	r := newRig(t, firestorex.Config{})
	inner, err := core.Of(r.c)
	r.ok(err)
	stream, err := inner.Listen(r.ctx)
	r.ok(err)
	documents := &pb.Target_Documents{Documents: &pb.Target_DocumentsTarget{Documents: []string{r.set("c/d", 1).Path}}}
	r.ok(stream.Send(&pb.ListenRequest{Database: r.c.Database(), TargetChange: &pb.ListenRequest_AddTarget{AddTarget: &pb.Target{TargetId: 1, TargetType: documents}}}))
	var reply *pb.ListenResponse
	for reply.GetDocumentChange() == nil {
		reply, err = stream.Recv()
		r.ok(err)
	}
	equal(r, "packed", wire.IsPacked(reply.GetDocumentChange().GetDocument()), true)
}
