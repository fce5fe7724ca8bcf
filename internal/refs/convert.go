package refs

import (
	"time"

	"cloud.google.com/go/firestore"
	pb "cloud.google.com/go/firestore/apiv1/firestorepb"
	"google.golang.org/protobuf/proto"

	"github.com/firestorex/firestorex"
	"github.com/firestorex/firestorex/internal/coded"
	"github.com/firestorex/firestorex/internal/redact"
	"github.com/firestorex/firestorex/internal/sdk"
)

// Encode is [sdk.Encode] with an error that is fit to report.
func Encode(add func(*firestore.Transaction) error) (*pb.Write, error) {
	write, err := sdk.Encode(add)
	if err != nil {
		return nil, coded.Invalid("cannot encode a document: %s", redact.Values(err))
	}
	return write, nil
}

// Snapshot returns what reading doc through c at readTime would. It shares no
// memory with doc, since whoever gets it may change its byte slices.
func Snapshot(c *firestorex.Client, doc *pb.Document, readTime time.Time) *firestore.DocumentSnapshot {
	return sdk.Snapshot(c.Client, c.Doc(Relative(doc.GetName())), proto.CloneOf(doc), readTime)
}
