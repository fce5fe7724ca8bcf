package advisor

import (
	pb "cloud.google.com/go/firestore/apiv1/firestorepb"

	"github.com/firestorex/firestorex"
	"github.com/firestorex/firestorex/internal/redact"
)

// A collection is what is known of all the collections with one ID.
type collection struct {
	key uint64
	// name is the ID as it may be shown. nameIsID is false if it is a placeholder
	// or was shortened, and then nothing can be proposed for the collection.
	name     string
	nameIsID bool
	cost     firestorex.Cost
	ramp     rampState

	offsetQueries, skipped int64
	// removed counts the deletes that are not the library's own.
	removed int

	fields     map[string]*field
	fieldCount int // including those inside maps
}

func sum(a, b firestorex.Cost) firestorex.Cost {
	return firestorex.Cost{Reads: a.Reads + b.Reads, Writes: a.Writes + b.Writes, Deletes: a.Deletes + b.Deletes}
}

func (a *Advisor) collection(id string) *collection {
	if c := a.lastCollection; c != nil && c.nameIsID && c.name == id {
		return c
	}
	key := hash(id)
	c := a.collections.at(key)
	a.lastCollection = c
	if c.key != key {
		c.key, c.name = key, redact.Name(id)
		c.nameIsID = c.name == id && !redact.IsPlaceholder(id)
	}
	return c
}

// A document records the recent use of one document.
type document struct {
	reads, writes    rateCounter
	written, deleted bool
}

// charge moves one billed operation, if any is left, from a call to a collection.
func charge(uncharged, billed *int64) {
	if *uncharged > 0 {
		*uncharged--
		*billed++
	}
}

func (a *Advisor) observeRead(c *call, name docName) {
	if c.RPCs == 0 { // shared with another caller, so the server never saw it
		return
	}
	coll := a.collection(name.collection)
	charge(&c.uncharged.Reads, &coll.cost.Reads)
	a.heat.add(coll.key, name.path, c.end)
	if c.Own {
		return
	}
	if sample, done := a.documents.at(hash(name.full)).reads.add(c.end, hotReads); done && sample.exceeded {
		a.report(RuleHotDocument, showDocument(name.path)+", reads",
			"Read it under stale.Context, which shares one read a second between callers, or listen to it.",
			"It was read %v.", sample)
	}
}

func (a *Advisor) observeWrite(c *call, name docName, w *pb.Write) {
	deletes := w.GetDelete() != ""
	coll := a.collection(name.collection)
	if deletes {
		charge(&c.uncharged.Deletes, &coll.cost.Deletes)
	} else {
		charge(&c.uncharged.Writes, &coll.cost.Writes)
	}
	a.heat.add(coll.key, name.path, c.end)
	if c.Own {
		return
	}
	// A bulk write is already held to the pace that the client was given.
	if c.RampRate == 0 {
		a.checkRamp(coll, c.end)
	}
	doc := a.documents.at(hash(name.full))
	if sample, done := doc.writes.add(c.end, hotWrites); done && sample.exceeded {
		a.report(RuleHotDocument, showDocument(name.path)+", writes",
			"Spread the data over several documents. To count, use a sharded.Counter, with more shards if this is one.",
			"It was written %v.", sample)
	}
	if deletes {
		coll.removed++
	} else {
		if !doc.written {
			a.checkSequence(name, w.GetCurrentDocument())
		}
		a.trackFields(c, coll, name, w)
	}
	doc.written, doc.deleted = true, deletes
}

// maxTransaction is the most documents that a transaction should lock.
const maxTransaction = 100

type transaction struct {
	reads    int
	readOnly bool // and so holds no locks
}

// checkTransaction adds up the reads of a transaction, and counts its writes.
func (a *Advisor) checkTransaction(c *call, reads, writes int) {
	if c.Own {
		return
	}
	if c.Method == "Commit" && writes > maxTransaction {
		a.report(RuleLargeTransaction, a.collection(c.collection).name+", writes",
			"Commit only what must change together, and send the rest through a bulk.Writer.",
			"One commit wrote %d documents, and locked them all at once.", writes)
	}
	if len(c.Transaction) == 0 {
		return
	}
	tx := a.transactions.at(hash(string(c.Transaction)))
	tx.readOnly = tx.readOnly || c.ReadOnly
	if tx.reads += reads; tx.reads > maxTransaction && reads > 0 && !tx.readOnly {
		a.report(RuleLargeTransaction, a.collection(c.collection).name+", reads",
			"Read outside the transaction what need not be locked; stale.Context gives a consistent snapshot without locks.",
			"One transaction read %d documents, and kept writers off them until it ended.", tx.reads)
	}
}
