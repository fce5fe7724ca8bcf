package firestorex

import (
	"slices"
	"sync"
	"time"

	pb "cloud.google.com/go/firestore/apiv1/firestorepb"
	"google.golang.org/grpc/codes"

	"github.com/firestorex/firestorex/internal/core"
	"github.com/firestorex/firestorex/internal/errs"
	"github.com/firestorex/firestorex/internal/mutate"
	"github.com/firestorex/firestorex/internal/wire"
)

var errTransformPending = errs.Errorf(codes.FailedPrecondition,
	"firestorex: the transaction has written a server timestamp or another transform to this document, "+
		"so its content is not known until the commit; read it before that write, or use Mutate for both changes")

// txDocs is what one attempt of a transaction knows of its documents. It belongs to the
// attempt, so every TxRepo sees the same, and it follows the writes that are made
// through the SDK's Transaction as well.
type txDocs struct {
	mu       sync.Mutex
	byName   map[string]*txDoc
	followed int       // how many of the attempt's writes are accounted for
	readTime time.Time // of the latest get, or zero
	byRepo   bool      // a TxRepo has made one of the writes
}

// A txDoc is one document of a transaction.
type txDoc struct {
	known   bool         // whether doc has been read, or replaced as a whole
	doc     *pb.Document // nil if there is none
	pending []*pb.Write  // the attempt's writes that doc does not show yet
	results []int        // where the results of all its writes will be in the commit's reply
	deleted bool         // by the last of those writes
}

// withTxDocs runs f on the up-to-date documents of tx, under their lock.
func withTxDocs(tx *core.Tx, f func(*txDocs)) {
	docs := core.TxState[txDocs](tx)
	docs.mu.Lock()
	defer docs.mu.Unlock()
	docs.follow(tx)
	f(docs)
}

// rememberRead records a whole document that was read in tx, so that it need not be
// read again. A query's result must not come here if it has only some of the fields.
func rememberRead(tx *core.Tx, doc *pb.Document) {
	withTxDocs(tx, func(docs *txDocs) { docs.get(doc.GetName()).read(doc) })
}

// hasWritten reports whether tx has a write to the document with this full name.
func hasWritten(tx *core.Tx, name string) (written bool) {
	withTxDocs(tx, func(docs *txDocs) { written = docs.byName[name] != nil && len(docs.byName[name].results) > 0 })
	return written
}

func (s *txDocs) get(name string) *txDoc {
	if s.byName == nil {
		s.byName = map[string]*txDoc{}
	}
	if s.byName[name] == nil {
		s.byName[name] = &txDoc{}
	}
	return s.byName[name]
}

// follow takes note of the writes that tx has gained.
func (s *txDocs) follow(tx *core.Tx) {
	for writes := tx.Writes(); s.followed < len(writes); s.followed++ {
		s.get(wire.Target(writes[s.followed])).wrote(writes[s.followed], s.followed)
	}
}

// read records the document as it was before the transaction, unless more is known.
func (d *txDoc) read(doc *pb.Document) {
	if !d.known {
		d.known, d.doc = true, doc
	}
}

func (d *txDoc) wrote(write *pb.Write, result int) {
	if write.GetUpdateMask() == nil && write.GetTransform() == nil { // what came before no longer matters
		d.known, d.pending = true, nil
	}
	d.pending, d.results, d.deleted = append(d.pending, write), append(d.results, result), write.GetDelete() != ""
}

// current returns the document as the transaction's writes so far leave it, or nil if
// there is none. It must be known.
func (d *txDoc) current() (*pb.Document, error) {
	for ; len(d.pending) > 0; d.pending = slices.Clip(d.pending[1:]) {
		write := d.pending[0]
		if len(write.GetUpdateTransforms()) > 0 || write.GetTransform() != nil {
			return nil, errTransformPending
		}
		if write.GetDelete() != "" {
			d.doc = nil
			continue
		}
		next, err := mutate.Apply(d.doc, write, time.Time{})
		if err != nil {
			return nil, err
		}
		next.UpdateTime = mutate.Unsaved(next.GetUpdateTime())
		d.doc = next
	}
	return d.doc, nil
}

// fails reports whether the document is known not to meet a precondition, which may be
// nil. No version names a document that the transaction has written.
func (d *txDoc) fails(condition *pb.Precondition) bool {
	switch {
	case len(d.results) == 0:
		return d.known && !wire.Holds(condition, d.doc)
	case condition.GetUpdateTime() != nil:
		return true
	default:
		return condition != nil && condition.GetExists() == d.deleted
	}
}
