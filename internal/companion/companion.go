// Package companion knows which documents belong to a collection although they
// lie beside it, and not under it. Whatever copies or deletes a collection as a
// whole must ask here.
//
// Only a queue keeps such documents: its other shards, its wait records, its state
// and its dead letters. A counter's shards lie under its document. Receipts and the
// locks of unique values say nothing about the data once their write has ended. The
// state of a backfill goes into a copy too, but is not deleted with its collection.
//
// An application may have a collection such as "mail_queue" or "mail_dead" of its own.
// So a name alone proves nothing, and each document is judged by its place and fields.
package companion

import (
	"context"
	"iter"
	"path"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	pb "cloud.google.com/go/firestore/apiv1/firestorepb"
	"golang.org/x/sync/errgroup"

	"github.com/firestorex/firestorex/ids"
	"github.com/firestorex/firestorex/internal/core"
	"github.com/firestorex/firestorex/internal/subtree"
	"github.com/firestorex/firestorex/internal/wire"
)

// The ID of each of a queue's own collections is that of its items plus a suffix.
// docs/reference/queue.md says where each lies and what it holds.
const (
	StateSuffix    = "_queue"
	WaitsSuffix    = "_queue_waits"
	DeadSuffix     = "_dead"
	ReceiptsSuffix = "_receipts"
	// OldWaitsSuffix is where version 1 of the format kept its wait records.
	OldWaitsSuffix = "_waiting"
)

const (
	// PauseID is the ID of the pause marker, which lies among the shards' states.
	PauseID = "paused"
	// MaxShards is the most shards that a queue can have.
	MaxShards = 256
)

// ShardNumber reads the ID of a shard's state.
func ShardNumber(id string) (int, bool) {
	n, err := strconv.Atoi(id)
	return n, err == nil && n >= 0 && n < MaxShards && strconv.Itoa(n) == id
}

// WaitRecord returns the name of the wait record of the item with this name.
func WaitRecord(item string) string { return path.Dir(item) + WaitsSuffix + "/" + path.Base(item) }

// ItemOf returns the name of the item whose wait record has this name, if it is such a name.
func ItemOf(record string) (string, bool) {
	items, ok := strings.CutSuffix(path.Dir(record), WaitsSuffix)
	return items + "/" + path.Base(record), ok && !strings.HasSuffix(items, "/")
}

// MayBeWaitRecord reports whether a document has the name of a wait record, of any version.
func MayBeWaitRecord(name string) bool {
	collection := wire.CollectionID(name)
	return strings.HasSuffix(collection, WaitsSuffix) ||
		strings.HasSuffix(collection, OldWaitsSuffix) && strings.Contains(name, StateSuffix+"/")
}

// IsWaitRecord reports whether a document, which may be nil, has the fields of a wait record.
func IsWaitRecord(doc *pb.Document) bool {
	fields := doc.GetFields()
	return fields["version"].GetIntegerValue() >= 1 && fields["due"] != nil && fields["failures"] != nil
}

// A Place is a collection, or a single document, where companions are kept.
type Place struct {
	// Name is its full name.
	Name string

	documents subtree.Range
	items     string // the full name of the queue's collection
}

// Find returns the places of the companions of the collection or document with this
// full name, in the order of their names. There are none unless it is a queue's
// collection, or an item that waits. at is the snapshot to read, or zero for now.
//
// It costs three reads for a collection, and one for a document. It costs more if the
// application has a collection of its own with the name of a queue's state or waits.
func Find(ctx context.Context, c *core.Client, name string, at time.Time) ([]Place, error) {
	places := possiblePlaces(name)
	found := make([]bool, len(places))
	var reads errgroup.Group
	for i, p := range places {
		reads.Go(func() (err error) {
			found[i], err = p.showsQueue(ctx, c, at)
			return err
		})
	}
	if err := reads.Wait(); err != nil || !slices.Contains(found, true) {
		return nil, err
	}
	return places, nil
}

// showsQueue looks for a companion in p, past any of the application's own documents.
func (p Place) showsQueue(ctx context.Context, c *core.Client, at time.Time) (found bool, err error) {
	rest, opts := p.documents, &core.ScanOptions{PageSize: 1, ReadOptions: core.ReadOptions{At: at}}
	for {
		var page core.Page
		for page, err = range rest.Scan(ctx, c, opts) {
			break
		}
		found = slices.ContainsFunc(page.Docs, p.isCompanion)
		// There is no need to search for dead letters, since a queue that has any also has a state.
		if err != nil || found || len(page.Docs) == 0 || p.Name == p.items+DeadSuffix {
			return found, err
		}
		last := page.Docs[len(page.Docs)-1].GetName()
		rest, opts.PageSize = rest.After(last), 16
		if p.Name != p.items+StateSuffix {
			continue
		}
		// The application's collection may be large, so skip to the next ID that a queue uses.
		id, _, _ := strings.Cut(strings.TrimPrefix(last, p.Name+"/"), "/")
		switch next, isOurs := slices.BinarySearch(stateIDs(), id); {
		case ids.IsNumeric(id): // such an ID sorts before all others
			rest = rest.From(p.Name + "/0")
		case next == len(stateIDs()):
			return false, nil
		case !isOurs:
			rest = rest.From(p.Name + "/" + stateIDs()[next])
		}
	}
}

// stateIDs returns every ID that a queue may use in the collection of its state, in order.
var stateIDs = sync.OnceValue(func() []string {
	all := []string{PauseID}
	for n := range MaxShards {
		all = append(all, strconv.Itoa(n))
	}
	slices.Sort(all)
	return all
})

func possiblePlaces(name string) []Place {
	isDocument := strings.Count(wire.Relative(name), "/")%2 == 1
	items := name
	if isDocument {
		items = path.Dir(name)
	}
	if core.CheckIDs(items+OldWaitsSuffix) != nil {
		return nil // the ID is too long to be a queue's, in any release
	}
	var places []Place
	for _, suffix := range []string{DeadSuffix, StateSuffix, WaitsSuffix} {
		p := Place{Name: items + suffix, documents: subtree.Collection(items + suffix), items: items}
		if core.CheckIDs(p.Name) != nil || isDocument && suffix != WaitsSuffix {
			continue
		}
		if isDocument {
			p.Name = WaitRecord(name)
			p.documents = p.documents.From(p.Name).Through(p.Name)
		}
		places = append(places, p)
	}
	return places
}

// Scan yields the companions in p, as [core.Client.Scan] does. It leaves out whatever
// else is stored there, so a page can be empty although more follow.
func (p Place) Scan(ctx context.Context, c *core.Client, opts *core.ScanOptions) iter.Seq2[core.Page, error] {
	return func(yield func(core.Page, error) bool) {
		for page, err := range p.documents.Scan(ctx, c, opts) {
			page.Docs = slices.DeleteFunc(page.Docs, func(doc *pb.Document) bool { return !p.isCompanion(doc) })
			if !yield(page, err) {
				return
			}
		}
	}
}

// isCompanion reports whether a document in p is part of the queue. All that lies
// under an item is, as it would be in the queue's own collection.
func (p Place) isCompanion(doc *pb.Document) bool {
	// These are the collection's suffix, the document's ID, and then any subcollection's ID.
	segments := strings.Split(strings.TrimPrefix(doc.GetName(), p.items), "/")
	suffix, id := segments[0], segments[1]
	_, isShard := ShardNumber(id)
	if len(segments) > 2 {
		inner, ours := strings.CutPrefix(segments[2], path.Base(p.items))
		return ours && (suffix == DeadSuffix && inner == DeadSuffix || // the parts of a large dead letter
			suffix == StateSuffix && isShard && slices.Contains([]string{"", WaitsSuffix, ReceiptsSuffix, OldWaitsSuffix}, inner))
	}
	has := func(field string) bool { return doc.GetFields()[field] != nil }
	switch {
	case doc.GetFields()["version"].GetIntegerValue() < 1:
		return false
	case suffix == DeadSuffix:
		return has("path") && has("attempts") && (has("item") || has("parts"))
	case suffix == WaitsSuffix:
		return IsWaitRecord(doc)
	default:
		return isShard && has("leaseMillis") || id == PauseID
	}
}
