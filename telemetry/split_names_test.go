package telemetry_test

import (
	"bytes"
	"errors"
	"log/slog"
	"strings"
	"testing"

	pb "cloud.google.com/go/firestore/apiv1/firestorepb"

	"github.com/firestorex/firestorex"
	"github.com/firestorex/firestorex/firestoretest"
	"github.com/firestorex/firestorex/telemetry"
)

// A slash in a document ID makes a piece of that ID look like a collection.
func TestPiecesOfAnIDAreNotTakenForACollection(t *testing.T) {
	t.Parallel()
	for path, shown := range map[string]bool{
		"users/augusta/king@example.com": false, "users/x/liwei@163/com": false, "phones/702/5550/1": true,
		"phones/702/555/0143": false, "users/ada@example.com/orders/1": true,
	} {
		segments := strings.Split(path, "/")
		collection := segments[len(segments)-2]
		var out bytes.Buffer
		noTime := func(_ []string, a slog.Attr) slog.Attr {
			if a.Key == slog.TimeKey {
				return slog.Attr{}
			}
			return a
		}
		log := telemetry.Log(slog.New(slog.NewTextHandler(&out, &slog.HandlerOptions{Level: slog.LevelDebug, ReplaceAttr: noTime})))
		metrics, collect := newMetrics(t, 0)
		for _, observer := range []firestorex.Observer{log, metrics} {
			request := &pb.BatchGetDocumentsRequest{Documents: []string{"projects/p/databases/d/documents/" + path}}
			observer.Observe(t.Context(), &firestorex.Event{Method: "BatchGetDocuments", Collection: collection, Request: request, Duration: 1})
			observer.Observe(t.Context(), &firestorex.Event{Method: "RunTransaction", Collection: collection, Duration: 1})
		}
		for _, text := range []string{out.String(), collect()} {
			if strings.Contains(text, collection) != shown {
				t.Errorf("%s: want %q shown: %v, in\n%s", path, collection, shown, text)
			}
		}
	}
}

func TestAPieceOfAPhoneNumberIsNotTakenForTheCollectionOfAQuery(t *testing.T) {
	t.Parallel()
	var out bytes.Buffer
	log := telemetry.Log(slog.New(slog.NewTextHandler(&out, &slog.HandlerOptions{Level: slog.LevelDebug})))
	c := firestoretest.New(t).ClientWithConfig(t, firestorex.Config{Observers: []firestorex.Observer{log}})
	for _, path := range []string{"202/555/0143", "users/ada/notes"} {
		coll := c.Collection(path)
		listener := coll.Snapshots(t.Context())
		var errs [4]error
		_, errs[0] = coll.Documents(t.Context()).GetAll()
		_, errs[1] = coll.DocumentRefs(t.Context()).GetAll()
		_, errs[2] = coll.NewAggregationQuery().WithCount("n").Get(t.Context())
		_, errs[3] = listener.Next()
		listener.Stop()
		if err := errors.Join(errs[:]...); err != nil {
			t.Fatal(err)
		}
	}
	if err := c.Close(); err != nil {
		t.Fatal(err)
	}
	if text := out.String(); strings.Contains(text, "collection=0143") || strings.Count(text, "collection=notes") < 3 {
		t.Errorf("want only the second collection named, in\n%s", text)
	}
}
