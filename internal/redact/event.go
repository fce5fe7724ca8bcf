package redact

import (
	"hash/maphash"
	"sync/atomic"

	pb "cloud.google.com/go/firestore/apiv1/firestorepb"
	"google.golang.org/protobuf/proto"

	"github.com/firestorex/firestorex/event"
	"github.com/firestorex/firestorex/internal/wire"
)

// Collections gives an observer the collection of each event, with the checks of
// [CollectionOf]. The zero value is ready, and safe for concurrent use.
type Collections struct {
	// hidden has hashes of the IDs that were replaced of late. The summary of a
	// transaction and a listener's snapshot come with no request to check, but
	// follow an event that had one.
	hidden [1024]atomic.Uint64
}

var seed = maphash.MakeSeed()

// Of returns e.Collection or a placeholder. The caller still has to pass the
// result through [Name].
func (c *Collections) Of(e *event.Event) string {
	hash := maphash.String(seed, e.Collection)
	slot := &c.hidden[hash%uint64(len(c.hidden))]
	if e.Request == nil && slot.Load() == hash {
		return placeholder("document ID")
	}
	if name := firstDocument(e.Request, e.Collection); name != "" {
		if id := CollectionOf(wire.Relative(name)); IsPlaceholder(id) {
			slot.Store(hash)
			return id
		}
	}
	return e.Collection
}

// firstDocument returns the full name of the first document in a request, or "". For
// a request about the collection as a whole, the name has an empty document ID.
func firstDocument(request proto.Message, collectionID string) string {
	var names []string
	switch r := request.(type) {
	case interface{ GetName() string }:
		return r.GetName()
	case *pb.UpdateDocumentRequest:
		return r.GetDocument().GetName()
	case interface{ GetWrites() []*pb.Write }:
		if writes := r.GetWrites(); len(writes) > 0 {
			return wire.Target(writes[0])
		}
	case *pb.ListCollectionIdsRequest:
		return r.GetParent()
	case interface{ GetParent() string }:
		return r.GetParent() + "/" + collectionID + "/"
	case *pb.BatchGetDocumentsRequest:
		names = r.GetDocuments()
	case *pb.ListenRequest:
		if q := r.GetAddTarget().GetQuery(); q != nil {
			return firstDocument(q, collectionID)
		}
		names = r.GetAddTarget().GetDocuments().GetDocuments()
	}
	if len(names) == 0 {
		return ""
	}
	return names[0]
}
