package migrate

import (
	"context"
	"crypto/sha256"
	"fmt"
	"math/rand/v2"

	pb "cloud.google.com/go/firestore/apiv1/firestorepb"

	"github.com/firestorex/firestorex/bulk"
	"github.com/firestorex/firestorex/internal/wire"
)

// A sync record is a small document under the state, one for each pair. Every
// commit that makes the two sides of a pair equal also writes its record, so the
// record's update time tells when they were last equal. A side that has not been
// written since then holds no change of its own.
//
// Firestore's history proves the same, but only for an hour. Deleting a record is
// always safe: without proof, a difference is reported.

const syncRecordCollection = "firestorex_synced"

// syncRecordName returns the full name of p's record. A hash spreads the records
// evenly, and keeps IDs out of them.
func (m *Migration) syncRecordName(p *pair) string {
	digest := sha256.Sum256([]byte(p.path() + "//" + wire.Relative(p.new.name)))
	return fmt.Sprintf("%s/%s/%x", m.store.name, syncRecordCollection, digest[:16])
}

// recordSync returns the write for a commit that makes the sides of p equal. If
// that commit leaves no document on either, the record goes too.
func (m *Migration) recordSync(p *pair, deleted bool) *pb.Write {
	if deleted {
		return wire.Delete(m.syncRecordName(p), nil)
	}
	// A write that changes nothing keeps the old update time, and a timestamp would
	// crowd one end of its index. So the value is random.
	return wire.Set(m.syncRecordName(p), fields{"nonce": wire.Int(rand.Int64())}, nil)
}

// unwrittenSinceSync reports whether s, a side of p that holds a document, has not
// been written since the migration last made the two sides equal.
func (m *Migration) unwrittenSinceSync(ctx context.Context, p *pair, s *side) (bool, error) {
	record := side{name: m.syncRecordName(p)}
	err := readSides(ctx, m.client.Own(), nil, &record)
	return err == nil && !record.updateTime().Before(s.updateTime()), err
}

// deleteSyncRecords deletes the records of a migration that needs them no more.
func (st stateStore) deleteSyncRecords(ctx context.Context) error {
	records := st.root.Doc(wire.Relative(st.name)).Collection(syncRecordCollection)
	if _, err := bulk.DeleteCollection(ctx, st.root, records, nil); err != nil {
		return fmt.Errorf("deleting the sync records: %w", err)
	}
	return nil
}
