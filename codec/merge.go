package codec

import (
	"reflect"

	"cloud.google.com/go/firestore"
	pb "cloud.google.com/go/firestore/apiv1/firestorepb"

	"github.com/firestorex/firestorex/internal/query"
	"github.com/firestorex/firestorex/internal/sdk"
)

// merge returns the write for Set with a merge option, or nil if that selects no fields.
func (e *encoder) merge(name string, p *plan, v reflect.Value, option firestore.SetOption) (*pb.Write, error) {
	paths, all, ok := sdk.Merge(option)
	if !ok {
		return nil, invalidf("the option of Set is nil, or merges a field path with an empty name")
	}
	root := located{plan: p, value: v}
	var changes []change
	if p.form == mapForm {
		var err error
		if changes, err = e.appendLeaves(nil, root); err != nil {
			return nil, err
		}
	} else if all {
		return nil, invalidf("firestore.MergeAll needs a map, and not %v; name the fields with firestore.Merge", p.typ)
	}
	if !all {
		if err := checkDeletesAreMerged(changes, paths); err != nil {
			return nil, err
		}
		changes = nil
	}
	for _, path := range paths {
		at, found, err := e.locate(root, path)
		if err != nil {
			return nil, err
		}
		if !found {
			return nil, invalidf("the data has no field %s to merge", query.JoinPath(path...))
		}
		if at.field != nil { // the SDK merges a field that is named, even if its tag would omit it
			named := *at.field
			named.omitEmpty, named.omitZero, at.field = false, false, &named
		}
		changes = append(changes, e.changeTo(path, at))
	}
	if createsEmpty := all && v.Len() == 0; len(changes) == 0 && !createsEmpty {
		return nil, nil
	}
	return e.partialWrite(name, changes, nil)
}

// checkDeletesAreMerged refuses a firestore.Delete that would have no effect.
func checkDeletesAreMerged(leaves []change, paths []firestore.FieldPath) error {
	merged := map[string]bool{}
	for _, path := range paths {
		merged[query.JoinPath(path...)] = true
	}
	for _, leaf := range leaves {
		if leaf.write == nil && !merged[query.JoinPath(leaf.path...)] {
			return invalidf("field %s is firestore.Delete, but is not one of the merged paths", query.JoinPath(leaf.path...))
		}
	}
	return nil
}

// A located value is a part of a Go value.
type located struct {
	plan  *plan
	value reflect.Value
	field *field // if it is a field of a struct
}

// appendLeaves appends a change for each value under a map that is not itself a map.
func (e *encoder) appendLeaves(changes []change, at located) ([]change, error) {
	if at.plan.form == interfaceForm && !at.value.IsNil() {
		at = located{plan: e.plans.planFor(at.value.Elem().Type(), asField), value: at.value.Elem()}
	}
	const sizeOfChange = 16 // at the least, for the limit on size
	e.otherBytes += sizeOfChange
	if at.plan.form != mapForm {
		return append(changes, e.changeTo(e.names(), at)), nil
	}
	if err := e.checkLimits(); err != nil {
		return nil, err
	}
	for key, value := range at.value.Seq2() {
		name, err := at.plan.keys.format(key)
		if err != nil {
			return nil, e.methodFailed("MarshalText", key.Type(), err)
		}
		e.path = append(e.path, step{name: name, private: at.plan.hasPrivateKeys()})
		if changes, err = e.appendLeaves(changes, located{plan: at.plan.elem, value: value}); err != nil {
			return nil, err
		}
		e.path = e.path[:len(e.path)-1]
	}
	return changes, nil
}

// locate returns the part of a Go value that is stored at path, if there is one.
func (e *encoder) locate(at located, path []string) (_ located, found bool, err error) {
	for indirections := 0; len(path) > 0; {
		p, v := at.plan, at.value
		if isNil(v) && p.form != marshalerForm {
			return at, false, nil
		}
		switch p.form {
		case structForm:
			f := p.fields.byName[path[0]]
			if f == nil {
				return at, false, nil
			}
			if v, found = f.in(v); !found {
				return at, false, nil
			}
			at, path = located{f.plan, v, f}, path[1:]
		case mapForm:
			key := reflect.New(p.typ.Key()).Elem()
			if p.keys.parse(path[0], key) != nil || !v.MapIndex(key).IsValid() {
				return at, false, nil
			}
			at, path = located{plan: p.elem, value: v.MapIndex(key)}, path[1:]
		case pointerForm:
			at = located{plan: p.elem, value: v.Elem()}
		case interfaceForm:
			at = located{plan: e.plans.planFor(v.Elem().Type(), asField), value: v.Elem()}
		case marshalerForm, convertedForm:
			if p, v, err = e.substitute(p, v); err != nil {
				return at, false, err
			}
			at = located{plan: p, value: v}
		case refusedForm:
			return at, false, e.refusef("%s", p.refusal)
		default:
			return at, false, nil
		}
		if indirections++; indirections > maxIndirections {
			return at, false, e.refusef(leadsToItself)
		}
	}
	return at, true, nil
}
