package migrate

import (
	"time"

	pb "cloud.google.com/go/firestore/apiv1/firestorepb"

	"github.com/firestorex/firestorex/internal/errs"
	"github.com/firestorex/firestorex/internal/mutate"
	"github.com/firestorex/firestorex/internal/query"
	"github.com/firestorex/firestorex/internal/transform"
	"github.com/firestorex/firestorex/internal/wire"
)

// applyWrite returns the document that the server would make of doc by write,
// and the results of its transforms. Transform needs whole documents, so a
// partial update cannot be left to the server. doc is not changed; it and the
// result are nil for no document. Server timestamps become now.
func applyWrite(doc *pb.Document, write *pb.Write, now time.Time) (*pb.Document, []*pb.Value, error) {
	if write.GetDelete() != "" {
		return nil, nil, nil
	}
	doc, err := mutate.Apply(doc, &pb.Write{Operation: write.GetOperation(), UpdateMask: write.GetUpdateMask()}, now)
	if err != nil {
		return nil, nil, err
	}
	if doc, err = wire.Unpack(doc); err != nil {
		return nil, nil, err
	}
	var results []*pb.Value
	for _, t := range write.GetUpdateTransforms() {
		path, err := query.SplitPath(t.GetFieldPath())
		if err != nil {
			return nil, nil, errs.Invalid("%w", err)
		}
		stored, _ := wire.Field(doc, path)
		value := transform.Apply(stored, t, now)
		doc.Fields, results = wire.WithField(doc.GetFields(), path, value), append(results, transform.Reported(value))
	}
	return doc, results, nil
}
