package indexes

import (
	"slices"
	"strings"

	"github.com/firestorex/firestorex/internal/query"
)

// A RequiredIndex is a single-field index that some query cannot do without.
// Unlike a [FieldOverride], it says nothing about the field's other indexes.
type RequiredIndex struct {
	CollectionGroup string
	// FieldPath may be "*", for every field of the collection.
	FieldPath string
	Index     FieldIndex
}

// RequireOrder returns the index that a query of one collection reads when it
// filters or sorts by the field. A sum or an average reads the ascending one.
func RequireOrder(collectionID, fieldPath string, order Order) RequiredIndex {
	return RequiredIndex{collectionID, fieldPath, FieldIndex{QueryScope: Collection, Order: order}}
}

// An Observer learns which indexes a client's features rely on. If one of the
// observers in firestorex.Config has this method, as the advisor does, it is
// called whenever a queue, a counter or another feature is opened on the client.
type Observer interface {
	// ObserveIndexes is given the result of the feature's Indexes method. It may
	// be called concurrently, and many times with the same spec.
	ObserveIndexes(Spec)
}

// Resolve returns s as an index file has to state it: each entry of Required
// becomes an override that lists the required index beside those that the field
// already has.
func (s Spec) Resolve() Spec {
	var required Spec
	for _, r := range s.Required {
		required.FieldOverrides = append(required.FieldOverrides, FieldOverride{
			CollectionGroup: r.CollectionGroup,
			FieldPath:       r.FieldPath,
			Indexes:         append(s.FieldIndexes(r.CollectionGroup, r.FieldPath), r.Index),
		})
	}
	s.Required = nil
	return Union(s, required)
}

// FieldIndexes returns the single-field indexes that s.FieldOverrides leave a
// field with. The nearest override decides: the field's own, an enclosing map's,
// or that of "*". A field that none reaches has the automatic indexes.
func (s Spec) FieldIndexes(collectionID, fieldPath string) []FieldIndex {
	fieldPath = query.CanonicalPath(fieldPath)
	list := []FieldIndex{
		{QueryScope: Collection, Order: Ascending},
		{QueryScope: Collection, Order: Descending},
		{QueryScope: Collection, ArrayConfig: Contains},
	}
	nearest := -1 // the length of the path that decides so far, or 0 for "*"
	for _, o := range s.FieldOverrides {
		if o.CollectionGroup != collectionID {
			continue
		}
		path := query.CanonicalPath(o.FieldPath)
		length := len(path)
		if path == allFields {
			length = 0
		} else if rest, ok := strings.CutPrefix(fieldPath, path); !ok || rest != "" && rest[0] != '.' {
			continue
		}
		if length > nearest {
			nearest, list = length, nil
		}
		if length == nearest {
			list = slices.Concat(list, o.Indexes)
		}
	}
	return list
}

// allFields is the field path of an override for a whole collection group.
const allFields = "*"
