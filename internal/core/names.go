package core

import (
	"fmt"
	"strings"
	"time"

	"cloud.google.com/go/firestore"
	pb "cloud.google.com/go/firestore/apiv1/firestorepb"
	"google.golang.org/protobuf/proto"

	"github.com/firestorex/firestorex/ids"
	"github.com/firestorex/firestorex/internal/errs"
	"github.com/firestorex/firestorex/internal/sdk"
	"github.com/firestorex/firestorex/internal/wire"
)

// The errors of this file are about arguments, and leave the package's name to the caller.

// Name returns the full name of the document or collection at a relative path.
func (c *Client) Name(path string) string { return c.database + "/documents/" + path }

// CheckDatabase returns an error unless the full name is in c's database.
func (c *Client) CheckDatabase(name string) error {
	if rest, ok := strings.CutPrefix(name, c.database); !ok || !strings.HasPrefix(rest, "/") {
		return errs.Invalid("the reference is not in the client's database, %s", c.database)
	}
	return nil
}

// CheckIDs returns an error if no document or collection can have this full name.
func CheckIDs(name string) error {
	for id := range strings.SplitSeq(wire.Relative(name), "/") {
		if err := ids.Validate(id); err != nil {
			return fmt.Errorf("the reference's path: %w", err)
		}
	}
	return nil
}

// Doc returns c's reference to the document that ref names. A reference sends
// its calls through the client that made it, which may be another one.
func (c *Client) Doc(ref *firestore.DocumentRef) (*firestore.DocumentRef, error) {
	if ref == nil {
		return nil, errs.Invalid("the document reference is nil")
	}
	return rebind(c, ref.Path, "document", c.sdk.Doc)
}

// Collection is [Client.Doc] for a collection. It also checks the IDs in the path.
func (c *Client) Collection(coll *firestore.CollectionRef) (*firestore.CollectionRef, error) {
	if coll == nil {
		return nil, errs.Invalid("the collection reference is nil")
	}
	coll, err := rebind(c, coll.Path, "collection", c.sdk.Collection)
	if err != nil {
		return nil, err
	}
	return coll, CheckIDs(coll.Path)
}

func rebind[Ref any](c *Client, name, kind string, lookUp func(string) *Ref) (*Ref, error) {
	if err := c.CheckDatabase(name); err != nil {
		return nil, err
	}
	ref := lookUp(wire.Relative(name))
	if ref == nil {
		return nil, errs.Invalid("the reference is not the path of a %s; is an ID empty, or does it hold a slash?", kind)
	}
	return ref, nil
}

// Snapshot returns what reading doc through the SDK at readTime would. It shares
// no memory with doc, since whoever gets it may change its byte slices. doc must
// not be packed.
func (c *Client) Snapshot(doc *pb.Document, readTime time.Time) *firestore.DocumentSnapshot {
	return sdk.Snapshot(c.sdk, c.sdk.Doc(wire.Relative(doc.GetName())), proto.CloneOf(doc), readTime)
}
