package transport_test

import (
	"context"
	"encoding/json"
	"errors"
	"os"
	"testing"
	"time"

	"cloud.google.com/go/firestore"
	pb "cloud.google.com/go/firestore/apiv1/firestorepb"
	"github.com/firestorex/firestorex"
	ft "github.com/firestorex/firestorex/firestoretest"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
)

var (
	withReceipts = firestorex.Config{Receipts: "receipts"}
	loseCommit   = ft.LoseReply().On(ft.Commit).Times(1)
	dropCommit   = ft.Reject(codes.Unavailable).On(ft.Commit).Times(1)
)

func TestPlainWritesAreResent(t *testing.T) {
	onEitherBackEnd(t, firestorex.Config{}, func(r *rig) {
		for i, fault := range []ft.Fault{loseCommit, dropCommit, ft.Reject(codes.Aborted).Times(3), ft.Reject(codes.ResourceExhausted).Times(2)} {
			r.srv.Inject(fault)
			ref := r.set("c/d", int64(i))
			equal(r, "after Set", r.stored(ref), int64(i))
			r.srv.Inject(fault)
			_, err := ref.Delete(r.ctx)
			r.ok(err)
			equal(r, "after Delete", r.stored(ref), -1)
		}
		collections, err := r.c.Collections(r.ctx).GetAll()
		r.ok(err)
		equal(r, "collections left", len(collections), 0)
	})
}

func TestIncrementIsResentOnlyAfterARefusal(t *testing.T) {
	r := newRig(t, firestorex.Config{})
	ref := r.set("c/d", 0)
	r.srv.Inject(ft.Reject(codes.Aborted).Times(2))
	_, err := ref.Set(r.ctx, plusOne, firestore.MergeAll)
	r.ok(err)
	for _, code := range []codes.Code{codes.Unavailable, codes.DeadlineExceeded, codes.Internal, codes.Unknown, codes.Canceled} {
		r.srv.Inject(loseCommit.WithStatus(code, "lost"))
		equal(r, "RPCs", r.methods(func() { _, err = ref.Set(r.ctx, plusOne, firestore.MergeAll) }), "[Commit]")
		r.unknown(err)
		equal(r, "wraps its cause", errors.Is(err, status.Error(code, "lost")), true)
	}
	equal(r, "count", r.stored(ref), 6)
}

func TestIncrementBesideACreateIsNotResent(t *testing.T) {
	r := newRig(t, firestorex.Config{})
	total, job := r.set("c/total", 0), r.c.Doc("jobs/j")
	r.srv.Inject(loseCommit)
	var err error
	equal(r, "RPCs", r.methods(func() {
		_, err = r.c.Batch().Create(job, record{}).Set(total, plusOne, firestore.MergeAll).Commit(r.ctx) //nolint:staticcheck // still a route for writes
	}), "[Commit]")
	r.unknown(err)
}

func TestVersionedIncrementIsResent(t *testing.T) {
	r := newRig(t, firestorex.Config{})
	ref := r.set("c/d", 0)
	snap, err := ref.Get(r.ctx)
	r.ok(err)
	r.srv.Inject(dropCommit)
	_, err = ref.Update(r.ctx, []firestore.Update{{Path: "n", Value: firestore.Increment(1)}}, firestore.LastUpdateTime(snap.UpdateTime))
	r.ok(err)
	equal(r, "count", r.stored(ref), 1)
}

func TestUnsentIncrementIsNotInDoubt(t *testing.T) {
	onEitherBackEnd(t, firestorex.Config{Timeout: 300 * time.Millisecond}, func(r *rig) {
		r.ok(r.srv.Close())
		_, err := r.c.Doc("c/d").Set(r.ctx, plusOne, firestore.MergeAll)
		equal(r, "failed for certain", err != nil && !errors.Is(err, firestorex.ErrOutcomeUnknown), true)

		ctx, cancel := context.WithCancel(r.ctx)
		cancel()
		_, err = r.c.Doc("c/d").Set(ctx, plusOne, firestore.MergeAll)
		r.code(err, codes.Canceled)
	})
}

func TestInvalidTextIsTheCallersMistake(t *testing.T) {
	r := newRig(t, firestorex.Config{})
	_, err := r.c.Doc("c/d").Set(r.ctx, map[string]string{"s": "\xff"})
	r.code(err, codes.InvalidArgument)
	_, err = r.c.Collection("c").Where("s", "==", "\xff").Documents(r.ctx).GetAll()
	r.code(err, codes.InvalidArgument)
}

func TestWriteCutByItsContextIsInDoubt(t *testing.T) {
	r := newRig(t, firestorex.Config{})
	ctx, cancel := context.WithCancel(r.ctx)
	defer cancel()
	r.srv.Inject(beforeCall(ft.Commit, 1, cancel))
	r.srv.Inject(ft.Stall(time.Minute))
	_, err := r.c.Doc("c/d").Set(ctx, record{1})
	r.unknown(err)
	equal(r, "is context.Canceled", errors.Is(err, context.Canceled), true)
	equal(r, "code", status.Code(err), codes.Canceled)
}

func TestCreateAfterALostReply(t *testing.T) {
	onEitherBackEnd(t, firestorex.Config{}, func(r *rig) {
		rival := r.srv.Client(r.T)

		r.srv.Inject(loseCommit)
		_, err := r.c.Doc("c/ours").Create(r.ctx, record{1})
		r.unknown(err)

		r.srv.Inject(dropCommit)
		r.srv.Inject(beforeCall(ft.Commit, 2, func() { _, _ = rival.Doc("c/same").Create(r.ctx, record{1}) }))
		_, err = r.c.Doc("c/same").Create(r.ctx, record{1})
		r.unknown(err) // the rival wrote the same content

		old := r.set("c/old", 1)
		r.srv.Inject(loseCommit)
		_, err = old.Create(r.ctx, record{1})
		r.code(err, codes.AlreadyExists) // it was there before we sent anything
	})
}

func TestClockThatJumpsDoesNotDisproveACreate(t *testing.T) {
	r := newRig(t, firestorex.Config{})
	r.srv.Inject(beforeCall(ft.BatchGetDocuments, 1, func() { r.srv.Advance(time.Minute) }))
	r.srv.Inject(loseCommit)
	_, err := r.c.Doc("c/d").Create(r.ctx, record{1})
	r.unknown(err)
}

func TestStaleVersionIsDefiniteAfterALostReply(t *testing.T) {
	r := newRig(t, firestorex.Config{})
	ref := r.set("c/d", 1)
	snap, err := ref.Get(r.ctx)
	r.ok(err)
	r.set("c/d", 2)
	r.srv.Inject(dropCommit)
	_, err = ref.Delete(r.ctx, firestore.LastUpdateTime(snap.UpdateTime))
	r.code(err, codes.FailedPrecondition)
}

func TestReceiptsGiveTheUsualResults(t *testing.T) {
	onEitherBackEnd(t, withReceipts, func(r *rig) {
		ref := r.set("c/d", 0)
		for i, fault := range []ft.Fault{loseCommit, dropCommit, loseCommit.Times(4), loseCommit.Times(2).WithStatus(codes.Internal, "lost")} {
			r.srv.Inject(fault)
			reply, err := r.c.Raw().Commit(r.ctx, &pb.CommitRequest{Database: r.c.Database(), Writes: []*pb.Write{increment(ref)}})
			r.ok(err)
			snap, err := ref.Get(r.ctx)
			r.ok(err)
			equal(r, "count", number(snap), int64(i+1))
			equal(r, "results", len(reply.GetWriteResults()), 1)
			equal(r, "update time", reply.GetWriteResults()[0].GetUpdateTime().AsTime(), snap.UpdateTime)
			equal(r, "transform result", reply.GetWriteResults()[0].GetTransformResults()[0].GetIntegerValue(), int64(i+1))
		}
		r.srv.Inject(loseCommit)
		_, err := r.c.Doc("c/new").Create(r.ctx, record{1})
		r.ok(err)
		r.srv.Inject(loseCommit)
		_, err = r.c.Doc("c/missing").Update(r.ctx, []firestore.Update{{Path: "n", Value: 1}})
		r.code(err, codes.NotFound)
		equal(r, "writes billed for a plain set", r.srv.Measure(func() { r.set("c/d", 9) }).Writes, 1)
	})
}

func TestVoidReceiptStopsALateCommit(t *testing.T) {
	r := newRig(t, withReceipts)
	ref := r.set("c/d", 0)
	ctx, cancel := context.WithCancel(r.ctx)
	defer cancel()
	r.srv.ResetUsage()
	r.srv.Inject(beforeCall(ft.Commit, 1, cancel))
	r.srv.Inject(ft.Stall(time.Minute).Doc("c/d").Times(1))
	_, err := ref.Set(ctx, plusOne, firestore.MergeAll)
	r.code(err, codes.Canceled)

	late, _ := r.srv.Calls(ft.Commit)[0].Request.(*pb.CommitRequest)
	_, err = r.srv.Client(t).Raw().Commit(r.ctx, late)
	r.code(err, codes.AlreadyExists)
	equal(r, "count", r.stored(ref), 0)
}

func TestReceiptFormat(t *testing.T) {
	r := newRig(t, withReceipts)
	written, err := r.c.Doc("c/d").Set(r.ctx, plusOne, firestore.MergeAll)
	r.ok(err)
	receipts, err := r.c.Collection("receipts").Documents(r.ctx).GetAll()
	r.ok(err)
	equal(r, "receipts", len(receipts), 1)

	type receipt struct {
		V       int       `firestore:"v" json:"v"`
		Expires time.Time `firestore:"expires" json:"expires"`
	}
	var got, golden receipt
	sample, err := os.ReadFile("testdata/receipt-v1.json")
	r.ok(errors.Join(err, json.Unmarshal(sample, &golden), receipts[0].DataTo(&got)))
	equal(r, "version", got.V, golden.V)
	equal(r, "fields", len(receipts[0].Data()), 2)
	equal(r, "life", got.Expires.Sub(written.UpdateTime).Round(time.Hour), 24*time.Hour)
	ttl := r.c.Indexes().FieldOverrides[1]
	equal(r, "TTL policy", ttl.TTL && ttl.CollectionGroup == "receipts" && ttl.FieldPath == "expires", true)
}

func TestDocumentRPCsKeepTheContract(t *testing.T) {
	t.Parallel()
	for name, cfg := range map[string]firestorex.Config{"plain": {}, "receipts": withReceipts} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, cfg)
			create := &pb.CreateDocumentRequest{Parent: r.c.Database() + "/documents", CollectionId: "c", Document: &pb.Document{
				Fields: map[string]*pb.Value{"n": integer(7)},
			}}
			r.srv.Inject(ft.LoseReply().Times(1))
			doc, err := r.c.Raw().CreateDocument(r.ctx, create)
			r.ok(err)
			equal(r, "reply", doc.GetFields()["n"].GetIntegerValue(), 7)
			all, err := r.c.Collection("c").Documents(r.ctx).GetAll()
			r.ok(err)
			equal(r, "documents", len(all), 1)

			r.srv.Inject(ft.LoseReply().Times(1))
			err = r.c.Raw().DeleteDocument(r.ctx, &pb.DeleteDocumentRequest{
				Name: doc.GetName(), CurrentDocument: &pb.Precondition{ConditionType: &pb.Precondition_Exists{Exists: true}},
			})
			if cfg.Receipts == "" {
				r.unknown(err)
			} else {
				r.ok(err)
			}
			equal(r, "after delete", r.stored(all[0].Ref), -1)
		})
	}
}

func TestUpdateDocumentAfterALostReply(t *testing.T) {
	for name, cfg := range map[string]firestorex.Config{"plain": {}, "receipts": withReceipts} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, cfg)
			ref := r.set("c/d", 0)
			update := func(n int64, only *pb.Precondition) (*pb.Document, error) {
				r.srv.Inject(ft.LoseReply().Times(1))
				return r.c.Raw().UpdateDocument(r.ctx, &pb.UpdateDocumentRequest{
					Document: &pb.Document{Name: ref.Path, Fields: map[string]*pb.Value{"n": integer(n)}}, CurrentDocument: only,
				})
			}
			doc, err := update(1, nil)
			r.ok(err)
			_, err = update(2, &pb.Precondition{ConditionType: &pb.Precondition_UpdateTime{UpdateTime: doc.GetUpdateTime()}})
			if cfg.Receipts == "" {
				r.unknown(err)
			} else {
				r.ok(err)
			}
			equal(r, "stored", r.stored(ref), 2)
		})
	}
}

// Neither back end runs pipelines, so this shows only how a lost reply is reported.
func TestPipelineThatWritesReportsDoubt(t *testing.T) {
	r := newRig(t, firestorex.Config{})
	r.srv.Inject(ft.Reject(codes.Unavailable))
	run := func(stage string) error {
		stream, err := r.c.Raw().ExecutePipeline(r.ctx, &pb.ExecutePipelineRequest{
			Database: r.c.Database(),
			PipelineType: &pb.ExecutePipelineRequest_StructuredPipeline{StructuredPipeline: &pb.StructuredPipeline{
				Pipeline: &pb.Pipeline{Stages: []*pb.Pipeline_Stage{{Name: "collection"}, {Name: stage}}},
			}},
		})
		r.ok(err)
		_, err = stream.Recv()
		return err
	}
	equal(r, "RPCs", r.methods(func() { r.unknown(run("delete")) }), "[ExecutePipeline]")
	r.code(run("limit"), codes.Unavailable)
}

func TestWriteStreamReportsDoubt(t *testing.T) {
	r := newRig(t, firestorex.Config{})
	ctx := metadata.AppendToOutgoingContext(r.ctx, "google-cloud-resource-prefix", r.c.Database())
	stream, err := r.c.Raw().Write(ctx)
	r.ok(err)
	r.ok(stream.Send(&pb.WriteRequest{Database: r.c.Database()}))
	hello, err := stream.Recv()
	r.ok(err)
	r.srv.Silence()
	r.ok(stream.Send(&pb.WriteRequest{StreamToken: hello.GetStreamToken(), Writes: []*pb.Write{increment(r.c.Doc("c/d"))}}))
	r.ok(r.srv.Close())
	_, err = stream.Recv()
	r.unknown(err)
}

func integer(n int64) *pb.Value { return &pb.Value{ValueType: &pb.Value_IntegerValue{IntegerValue: n}} }

func increment(ref *firestore.DocumentRef) *pb.Write {
	return &pb.Write{
		Operation:  &pb.Write_Update{Update: &pb.Document{Name: ref.Path}},
		UpdateMask: &pb.DocumentMask{},
		UpdateTransforms: []*pb.DocumentTransform_FieldTransform{
			{FieldPath: "n", TransformType: &pb.DocumentTransform_FieldTransform_Increment{Increment: integer(1)}},
		},
	}
}
