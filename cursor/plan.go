package cursor

import (
	"path"
	"strings"

	"cloud.google.com/go/firestore"

	"github.com/firestorex/firestorex/internal/core"
	"github.com/firestorex/firestorex/internal/errs"
	"github.com/firestorex/firestorex/internal/plan"
	"github.com/firestorex/firestorex/internal/sdk"
	"github.com/firestorex/firestorex/internal/wire"
)

// newPlan returns the plan for q, unless q cannot be read from its start.
func newPlan(q firestore.Query) (*plan.Plan, error) {
	p, err := plan.FromSDK(q)
	if err == nil && p.ToLast {
		return nil, errs.Invalid("a query with LimitToLast cannot be read in order; remove it, and reverse the OrderBy to begin at the end")
	}
	return p, err
}

// A snapshotMaker turns rows into the SDK's snapshots. A reference to a collection
// is costly to make, so consecutive documents of one collection share theirs.
type snapshotMaker struct {
	client         *firestore.Client
	collection     *firestore.CollectionRef
	collectionName string
}

func (m *snapshotMaker) of(row core.Row) *firestore.DocumentSnapshot {
	name, id := path.Split(row.Name)
	if name != m.collectionName {
		m.collection, m.collectionName = m.client.Collection(wire.Relative(strings.TrimSuffix(name, "/"))), name
	}
	return sdk.Snapshot(m.client, m.collection.Doc(id), row.Doc, row.ReadTime)
}

// wrap marks an error as this package's, on its way out of an exported function.
func wrap(err error) error { return errs.Prefix("cursor", err) }
