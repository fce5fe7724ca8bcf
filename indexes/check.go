package indexes

import (
	"errors"
	"fmt"
	"slices"
)

// The service's limits on a composite index.
const (
	maxIndexFields = 100
	maxDimension   = 2048
)

// The errors in this file continue a sentence that begins with the entry at fault.

// check reports the first entry that the Firebase CLI or the service would refuse.
func (s Spec) check() error {
	for _, x := range s.Indexes {
		if err := x.check(); err != nil {
			return fmt.Errorf("the index %v %w", x, err)
		}
	}
	for _, o := range s.FieldOverrides {
		if err := o.check(); err != nil {
			return fmt.Errorf("the override of %q in %q %w", o.FieldPath, o.CollectionGroup, err)
		}
	}
	return nil
}

func (x Index) check() error {
	arrays := 0
	for _, f := range x.Fields {
		if err := f.checkMode(); err != nil {
			return fmt.Errorf("has a field that %w", err)
		}
		if f.ArrayConfig != "" {
			arrays++
		}
	}
	if arrays > 1 || len(x.Fields) > maxIndexFields {
		return fmt.Errorf("may have at most %d fields, and one array among them", maxIndexFields)
	}
	return x.checkHeader()
}

// checkHeader checks all of an index except the modes and number of its fields.
func (x Index) checkHeader() error {
	unnamed := func(f Field) bool { return f.FieldPath == "" }
	if x.CollectionGroup == "" || len(x.Fields) == 0 || slices.ContainsFunc(x.Fields, unnamed) {
		return errors.New("needs a collectionGroup, and fields that each have a fieldPath")
	}
	return checkScopes(x.QueryScope, x.APIScope)
}

func (o FieldOverride) check() error {
	if o.CollectionGroup == "" || o.FieldPath == "" {
		return errors.New("needs a collectionGroup and a fieldPath")
	}
	for _, x := range o.Indexes {
		if (Field{Order: x.Order, ArrayConfig: x.ArrayConfig}).checkMode() != nil {
			return errors.New("needs exactly one valid order or arrayConfig in each of its indexes")
		}
		if err := checkScopes(x.QueryScope, x.APIScope); err != nil {
			return err
		}
	}
	return nil
}

func checkScopes(scope Scope, api APIScope) error {
	if scope != Collection && scope != CollectionGroup {
		return fmt.Errorf("has the queryScope %q, and needs %s or %s", scope, Collection, CollectionGroup)
	}
	if api != "" && api != DatastoreMode && api != MongoDBCompatible {
		return fmt.Errorf("has the unknown apiScope %q", api)
	}
	return nil
}

// checkMode checks how a field is indexed: in an order, as an array or as a vector.
func (f Field) checkMode() error {
	f.FieldPath = ""
	validVector := VectorConfig{Dimension: min(max(f.VectorConfig.Dimension, 1), maxDimension)}
	switch f {
	case Field{Order: Ascending}, Field{Order: Descending}, Field{ArrayConfig: Contains}, Field{VectorConfig: validVector}:
		return nil
	default:
		return fmt.Errorf("needs exactly one valid order, arrayConfig or vectorConfig (of 1 to %d dimensions)", maxDimension)
	}
}
