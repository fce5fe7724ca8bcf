package companion

import (
	"path"

	pb "cloud.google.com/go/firestore/apiv1/firestorepb"

	"github.com/firestorex/firestorex/internal/wire"
)

// Backfills is the top-level collection that holds the state of each backfill.
// docs/reference/migration.md gives its fields.
const Backfills = "firestorex_backfills"

// IsBackfillState reports whether a document has the full name of a backfill's state.
func IsBackfillState(name string) bool { return path.Dir(wire.Relative(name)) == Backfills }

// BackfillTarget returns the path of a backfill's collection, with "**" before the ID of a
// collection group. It also reports whether the backfill may have changed any document yet.
func BackfillTarget(state *pb.Document) (target string, begun bool) {
	target = state.GetFields()["target"].GetStringValue()
	return target, target != "" && state.GetFields()["phase"].GetStringValue() != "surveying"
}
