package codec_test

import (
	"math"
	"os"
	"reflect"
	"testing"
	"time"

	"cloud.google.com/go/firestore"
	pb "cloud.google.com/go/firestore/apiv1/firestorepb"
	"github.com/google/go-cmp/cmp/cmpopts"
	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/encoding/protojson"

	"github.com/firestorex/firestorex/codec"
	"github.com/firestorex/firestorex/firestoretest"
	"github.com/firestorex/firestorex/internal/wire"
)

func TestWrittenIsWhatAReadReturns(t *testing.T) {
	t.Parallel()
	client := firestoretest.New(t).Client(t)
	for _, v := range []any{
		object{},
		object{"at": noon.Add(999), "before": time.Unix(-1, 999), "deep": nested(20), "vector": firestore.Vector32{1}},
		account{Email: "a@example.com"},
		object{
			"kept": 1, "n": firestore.Increment(2), "none": firestore.ArrayRemove(1),
			"a": object{"kept": "x", "at": firestore.ServerTimestamp, "b c": object{"set": firestore.ArrayUnion("x", 1, "x", 1, math.NaN(), math.NaN())}},
		},
	} {
		w := must(defaultCodec.Set(client.Collection("c").NewDoc().Path, v))
		w.CurrentDocument = wire.IfExists(false)
		reply := must(client.Raw().Commit(t.Context(), &pb.CommitRequest{Database: client.Database(), Writes: []*pb.Write{w}}))
		read := must(client.Raw().GetDocument(t.Context(), &pb.GetDocumentRequest{Name: w.GetUpdate().GetName()}))
		checkEqual(t, "written", must(wire.Unpack(must(codec.Written(w, reply.GetWriteResults()[0])))), read, cmpopts.EquateNaNs())
	}
	_, err := codec.Written(must(defaultCodec.Set(docName, object{"a": 1}, firestore.MergeAll)), &pb.WriteResult{})
	checkError(t, err, codes.InvalidArgument, "whole document")
}

func TestDecodedReferencesBelongToTheClient(t *testing.T) {
	t.Parallel()
	client := firestoretest.New(t).Client(t)
	own := client.Doc("users/ada/orders/1")
	must(own.Set(t.Context(), object{"n": 1}))
	var refs struct{ Own, Foreign *firestore.DocumentRef }
	if err := defaultCodec.WithClient(client.Client).Unmarshal(document(object{"Own": own, "Foreign": docRef}), &refs); err != nil {
		t.Fatal(err)
	}
	checkEqual(t, "read through the reference", must(refs.Own.Get(t.Context())).Data(), object{"n": int64(1)})
	checkEqual(t, "path in another database", refs.Foreign.Path, docName)
}

// The sample fixes the stored forms. Later releases must read it, so never change it.
func TestStoredSample(t *testing.T) {
	t.Parallel()
	sample, v := &pb.Document{}, newEverything()
	if err := protojson.Unmarshal(must(os.ReadFile("testdata/document-v1.json")), sample); err != nil {
		t.Fatal(err)
	}
	checkEqual(t, "stored", overTheWire(must(defaultCodec.Set(docName, v))).GetUpdate(), sample)
	v.ID = "d"
	checkReads(t, defaultCodec, sample, v)
	if _, err := defaultCodec.Shape(reflect.TypeOf(v)); err != nil {
		t.Error(err)
	}
}
