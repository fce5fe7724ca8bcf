package write

import (
	pb "cloud.google.com/go/firestore/apiv1/firestorepb"

	"github.com/firestorex/firestorex/internal/memstore/clock"
	"github.com/firestorex/firestorex/internal/memstore/schema"
	"github.com/firestorex/firestorex/internal/memstore/storage"
)

// A Batch is the effect that a commit would have now.
type Batch struct {
	Changes []*storage.Change  // one for each document
	Results []*pb.WriteResult  // one for each write
	written []*storage.Version // what each write left
}

// A stagedChange is what the writes of a commit have done to one document so far.
type stagedChange struct {
	storage.Change
	transforms int
	deleted    bool // by one of the writes, so that After gets a new create time
}

// Stage applies writes to copies of the current documents. Their server timestamps get
// requestTime.
func Stage(writes []*Write, documents *storage.Documents, sch *schema.Schema, requestTime clock.Instant) (*Batch, error) {
	b := &Batch{}
	byName := map[string]*stagedChange{}
	for _, w := range writes {
		c := byName[w.Name]
		if c == nil {
			v := documents.Current(w.Name)
			c = &stagedChange{Change: storage.Change{Name: w.Name, Before: v, After: v}}
			byName[w.Name], b.Changes = c, append(b.Changes, &c.Change)
		}
		values, err := w.apply(c, requestTime, sch)
		if err != nil {
			return nil, err
		}
		b.Results = append(b.Results, &pb.WriteResult{TransformResults: values})
		b.written = append(b.written, c.After)
	}
	return b, nil
}

// SetCommitTime gives the new versions their times, and completes the results.
func (b *Batch) SetCommitTime(t clock.Instant) {
	for i, v := range b.written {
		if v == nil {
			continue
		}
		if v.Updated == clock.Forever {
			v.Created, v.Updated = min(v.Created, t), t
		}
		b.Results[i].UpdateTime = v.Updated.Proto()
	}
}
