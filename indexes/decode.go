package indexes

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
)

// This file gives the JSON of an index file the meaning that the Firebase CLI
// gives it. It works on maps, because the CLI tells upper from lower case in
// keys and encoding/json's structs do not.

// An object is a JSON object. As in the CLI, a key whose value is null, false or
// "" counts as absent.
type object map[string]any

func (o object) has(key string) bool { return o[key] != nil && o[key] != false && o[key] != "" }

// text returns a string as it is. It returns any other value in a form that no
// check of a constant accepts.
func (o object) text(key string) string {
	if !o.has(key) {
		return ""
	}
	return fmt.Sprint(o[key])
}

// decodeList decodes each object of the array under key, which may be absent.
func decodeList[T any](o object, key string, decode func(object) (T, error)) ([]T, error) {
	elements, ok := o[key].([]any)
	if !ok {
		if o.has(key) {
			return nil, fmt.Errorf("%s must be an array", key)
		}
		return nil, nil
	}
	list := make([]T, len(elements))
	for i, element := range elements {
		members, _ := element.(map[string]any)
		var err error
		if list[i], err = decode(members); err != nil {
			return nil, fmt.Errorf("%s[%d] %w", key, i, err)
		}
	}
	return list, nil
}

func decodeSpec(file object) (spec Spec, err error) {
	if spec.Indexes, err = decodeList(file, "indexes", decodeIndex); err != nil {
		return Spec{}, err
	}
	if spec.FieldOverrides, err = decodeList(file, "fieldOverrides", decodeOverride); err != nil {
		return Spec{}, err
	}
	// The CLI deploys overrides of one field one after the other, and skips any
	// that matched the database beforehand. Which one wins depends on the database.
	first := map[[2]string]int{}
	for i, o := range spec.FieldOverrides {
		j, repeated := first[o.field()]
		if !repeated {
			first[o.field()] = i
		} else if other := spec.FieldOverrides[j]; o.TTL != other.TTL || !hasAll(o.Indexes, other.Indexes) || !hasAll(other.Indexes, o.Indexes) {
			return Spec{}, fmt.Errorf("fieldOverrides[%d] and fieldOverrides[%d] disagree about the same field; keep one of them", j, i)
		}
	}
	return spec, nil
}

func hasAll(list, wanted []FieldIndex) bool {
	return !slices.ContainsFunc(wanted, func(x FieldIndex) bool { return !slices.Contains(list, x) })
}

func decodeIndex(o object) (x Index, err error) {
	x = Index{
		CollectionGroup: cmp.Or(o.text("collectionGroup"), o.text("collectionId")),
		QueryScope:      cmp.Or(Scope(o.text("queryScope")), Collection),
		APIScope:        decodeAPIScope(o),
	}
	if _, found := o["unique"]; found {
		return x, errors.New(`has the key "unique", which the Firebase CLI refuses`)
	}
	if x.Fields, err = decodeList(o, "fields", decodeField); err != nil {
		return x, err
	}
	return x, x.checkHeader()
}

// decodeField uses the first of the keys that is present, in the CLI's order.
func decodeField(o object) (Field, error) {
	f := Field{FieldPath: o.text("fieldPath")}
	switch {
	case o.has("order"):
		f.Order = Order(o.text("order"))
	case o.has("arrayConfig"):
		f.ArrayConfig = ArrayConfig(o.text("arrayConfig"))
	case o.has("vectorConfig"):
		vector, _ := o["vectorConfig"].(map[string]any)
		dimension, _ := vector["dimension"].(float64)
		if !object(vector).has("flat") {
			return f, errors.New(`needs "flat": {} in its vectorConfig`)
		}
		f.VectorConfig.Dimension = int(dimension)
	case o.has("searchConfig"):
		return f, nil // serves text search, and none of the queries that this package knows
	case o.text("mode") == "ARRAY_CONTAINS":
		f.ArrayConfig = Contains
	default:
		f.Order = Order(o.text("mode"))
	}
	return f, f.checkMode()
}

func decodeOverride(o object) (FieldOverride, error) {
	override := FieldOverride{CollectionGroup: o.text("collectionGroup"), FieldPath: o.text("fieldPath"), TTL: o["ttl"] == true}
	if ttl, found := o["ttl"]; found && ttl != true && ttl != false {
		return override, errors.New("needs true or false for its ttl")
	}
	var err error
	override.Indexes, err = decodeList(o, "indexes", func(o object) (FieldIndex, error) {
		return FieldIndex{
			QueryScope:  cmp.Or(Scope(o.text("queryScope")), Collection),
			Order:       Order(o.text("order")),
			ArrayConfig: ArrayConfig(o.text("arrayConfig")),
			APIScope:    decodeAPIScope(o),
		}, nil
	})
	if err = cmp.Or(err, override.check()); err == nil && !o.has("indexes") {
		err = errors.New(`needs "indexes", which is [] for a field without any`)
	}
	return override, err
}

func decodeAPIScope(o object) APIScope {
	if scope := APIScope(o.text("apiScope")); scope != "ANY_API" {
		return scope
	}
	return ""
}
