// Package encoding predicts, from a type alone, what the official SDK's encoder
// does wrong with a value. It mirrors to_value.go and document.go of the SDK.
package encoding

import (
	"fmt"
	"go/types"
	"reflect"
	"slices"

	"github.com/firestorex/firestorex/vet/internal/source"
)

// A Use says where a value goes, since the SDK accepts different types in
// different places. The zero value is a field of a document that is written.
type Use struct {
	// InArrayOrQuery is set inside an array, and for the values of a query. There the
	// SDK does not look for transforms, so it accepts a map key of a named string
	// type, and refuses a serverTimestamp field.
	InArrayOrQuery bool
	// Merged is set for the maps of a Set with MergeAll, which the SDK takes apart
	// before it encodes their values.
	Merged bool
	// Decoded is set for the target of DataTo. A document may lack any field, so
	// only tags and unmarshalers are judged.
	Decoded bool
	// LeftNil reports whether the code leaves an embedded pointer nil. Without it, none counts as nil.
	LeftNil func(embedded *types.Var) bool
}

// A Problem is one thing that goes wrong.
type Problem struct {
	// Path leads from the value to the part at fault, as in ".Lines[].Price".
	Path string
	// Text continues a sentence whose subject is that part, and ends with the remedy.
	Text string
	// TagOf is the field, if its tag is at fault.
	TagOf *types.Var
}

const useRepo = "write it with firestorex.Repo"

// Problems returns what goes wrong with a value of type t. What an interface
// holds is unknown, and is taken to be fine.
func Problems(t types.Type, use Use) []Problem {
	c := checker{seen: map[visit]bool{}}
	if !types.IsInterface(t) {
		c.check(t, "", use)
	}
	return c.problems
}

// IsDocument reports whether a value of type t may be a whole document.
func IsDocument(t types.Type) bool {
	for range 2 { // &p, where p is itself a pointer, is a common slip that the SDK accepts.
		t = source.Deref(t)
	}
	switch u := t.Underlying().(type) {
	case *types.Basic:
		return u.Kind() == types.Invalid
	case *types.Slice, *types.Array:
		return false
	}
	return source.TypeName(t) != "time.Time"
}

type visit struct {
	t              types.Type
	inArrayOrQuery bool
}

type checker struct {
	seen     map[visit]bool // ends recursion, and keeps the work linear in the number of types
	problems []Problem
}

func (c *checker) add(path, format string, args ...any) {
	c.problems = append(c.problems, Problem{Path: path, Text: fmt.Sprintf(format, args...)})
}

func (c *checker) check(t types.Type, path string, use Use) {
	t = types.Unalias(t)
	if _, isParameter := t.(*types.TypeParam); isParameter || isStoredAsItIs(t) || isSDKType(t) {
		return
	}
	if _, isNamed := t.(*types.Named); isNamed {
		if c.seen[visit{t, use.InArrayOrQuery}] {
			return
		}
		c.seen[visit{t, use.InArrayOrQuery}] = true
		if use.Decoded && hasMethod(t, "UnmarshalFirestore") {
			c.add(path, "(%s) has an UnmarshalFirestore method that the SDK never calls; read it with firestorex.Repo", Display(t))
			return
		}
		if !use.Decoded && hasMethod(t, "MarshalFirestore") {
			c.add(path, "(%s) has a MarshalFirestore method that the SDK never calls; %s", Display(t), useRepo)
			return
		}
	}
	merged := use.Merged
	use.Merged = false
	switch u := t.Underlying().(type) {
	case *types.Pointer:
		c.check(u.Elem(), path, use)
	case *types.Slice:
		c.checkElements(u.Elem(), path, use)
	case *types.Array:
		c.checkElements(u.Elem(), path, use)
	case *types.Map:
		use.Merged = merged
		c.checkMap(u, path, use)
	case *types.Struct:
		c.checkStruct(t, u, path, use)
	default:
		if remedy := remedyIfRefused(u); remedy != "" && !use.Decoded && (!merged || !types.IsInterface(u)) {
			c.add(path, "(%s) is refused by the SDK; %s", Display(t), remedy)
		}
	}
}

func remedyIfRefused(t types.Type) string {
	const leaveOut = `leave it out with the tag firestore:"-"`
	switch t := t.(type) {
	case *types.Basic:
		switch t.Kind() {
		case types.Uint, types.Uint64, types.Uintptr:
			return "use int64, or " + useRepo
		case types.Complex64, types.Complex128, types.UnsafePointer:
			return leaveOut
		}
	case *types.Interface:
		if t.NumMethods() > 0 {
			return "declare it as any or as a concrete type, or " + leaveOut
		}
	case *types.Chan, *types.Signature:
		return leaveOut
	}
	return ""
}

func (c *checker) checkElements(element types.Type, path string, use Use) {
	use.InArrayOrQuery = true
	c.check(element, path+"[]", use)
}

func (c *checker) checkMap(m *types.Map, path string, use Use) {
	key := types.Unalias(m.Key())
	basic, _ := key.Underlying().(*types.Basic)
	_, isParameter := key.(*types.TypeParam)
	switch {
	case use.Decoded, isParameter, basic != nil && basic.Kind() == types.Invalid:
	case basic == nil || basic.Kind() != types.String:
		outcome := "are refused by the SDK"
		if use.Merged {
			outcome = "the SDK does not turn into field names"
		}
		c.add(path, "has keys of type %s, which %s; use string keys, or %s", Display(key), outcome, useRepo)
	case key != basic && !use.InArrayOrQuery && !use.Merged:
		c.add(path, "has keys of the named type %s, on which the SDK panics; use string keys, or %s", Display(key), useRepo)
	}
	c.check(m.Elem(), path+"[]", use)
}

func (c *checker) checkStruct(t types.Type, s *types.Struct, path string, use Use) {
	fields := fieldsOf(s, nil)
	if !use.Decoded && !slices.ContainsFunc(fields, field.stored) && slices.ContainsFunc(fields, holdsHiddenData) && !holdsNoData(t) {
		c.add(path, "(%s) has no exported fields, so the SDK stores it as {}; %s", Display(t), remedyForHiddenData(t))
		return
	}
	for i, f := range fields {
		path := path + "." + f.Name()
		if mistake := TagMistake(f.Var, f.tags); mistake != "" {
			c.problems = append(c.problems, Problem{path, "has a firestore tag that " + mistake, f.Var})
			continue
		}
		if f.flattened && !use.Decoded {
			c.checkEmbedded(f, fields, path, use)
		}
		if !f.stored() || slices.ContainsFunc(fields, func(other field) bool { return other.hides(f) }) {
			continue
		}
		if j := slices.IndexFunc(fields[:i], func(other field) bool {
			return other.stored() && other.storedName() == f.storedName() && !f.hides(other)
		}); j >= 0 {
			c.add(path, "has the stored name %q, as %s does, so the SDK drops both; rename one in its firestore tag", f.storedName(), fields[j].Name())
		} else if ours, ok := reflect.StructTag(f.tags).Lookup("firestorex"); ok {
			c.add(path, "has the tag firestorex:%q, which the SDK ignores; read and write it with firestorex.Repo", ours)
		} else if slices.Contains(f.tag.Options, "serverTimestamp") {
			c.checkServerTimestamp(f, path, use)
		} else {
			c.check(f.Type(), path, use)
		}
	}
}

func (c *checker) checkEmbedded(embedded field, fields []field, path string, use Use) {
	t := embedded.Type()
	_, isPointer := types.Unalias(t).(*types.Pointer)
	storesFields := slices.ContainsFunc(fields, func(f field) bool { return f.stored() && slices.Contains(f.via, embedded.Var) })
	switch {
	case storesFields && isPointer && use.LeftNil != nil && use.LeftNil(embedded.Var):
		c.add(path, "is an embedded pointer, on which the SDK panics when it is nil; embed the struct itself, or %s", useRepo)
	// An embedded struct with private fields is often private on purpose. One that
	// marshals itself is a value that was meant to be stored.
	case !storesFields && (hasMethod(t, "MarshalText") || hasMethod(t, "MarshalJSON")):
		c.add(path, "(%s) is embedded and has no exported fields, so the SDK stores nothing of it; give the field a name, and %s", Display(t), useRepo)
	}
}

func (c *checker) checkServerTimestamp(f field, path string, use Use) {
	switch {
	case use.Decoded:
	case use.InArrayOrQuery:
		c.add(path, "is a serverTimestamp field in an array or a query, which is refused by the SDK; remove the option and set the time yourself")
	case source.TypeName(f.Type()) != "time.Time" && f.Type() != types.Typ[types.Invalid]:
		c.add(path, "(%s) is refused by the SDK as a serverTimestamp field; make it a time.Time", Display(f.Type()))
	}
}

func remedyForHiddenData(t types.Type) string {
	if hasMethod(t, "MarshalText") || isDefinedOnTime(t) {
		return "convert it first, or " + useRepo + ", which keeps it"
	}
	return "export its fields, or " + useRepo + " after giving it a MarshalFirestore method or a codec.Register conversion"
}

func isDefinedOnTime(t types.Type) bool {
	s := t.Underlying().(*types.Struct)
	return s.NumFields() > 0 && s.Field(0).Pkg() != nil && s.Field(0).Pkg().Path() == "time" && s.Field(0).Name() == "wall"
}

func holdsHiddenData(f field) bool {
	if f.Exported() || f.flattened || f.Name() == "_" || f.tag.Name == "-" || holdsNoData(f.Type()) {
		return false
	}
	return !slices.ContainsFunc(f.via, func(embedded *types.Var) bool { return holdsNoData(embedded.Type()) })
}

// holdsNoData reports whether t's private fields are only bookkeeping, as those
// of a lock or of an empty protocol buffer message are.
func holdsNoData(t types.Type) bool {
	return slices.Contains([]string{"sync.Mutex", "sync.RWMutex", "sync.Once", "sync.WaitGroup"}, source.TypeName(t)) || hasMethod(t, "ProtoReflect")
}

// isStoredAsItIs reports whether Firestore has a kind of value for t.
func isStoredAsItIs(t types.Type) bool {
	_, isNamed := types.Unalias(t).(*types.Named)
	return isNamed && source.TypeName(t) == "time.Time" ||
		isPointerTo(t, "DocumentRef") ||
		isPointerTo(t, "google.golang.org/protobuf/types/known/timestamppb.Timestamp") ||
		isPointerTo(t, "google.golang.org/genproto/googleapis/type/latlng.LatLng")
}

// isSDKType covers the SDK's sentinels, transforms, vectors and expressions.
func isSDKType(t types.Type) bool {
	named, ok := t.(*types.Named)
	return ok && named.Obj().Pkg() != nil && named.Obj().Pkg().Path() == source.SDKPath
}

func isPointerTo(t types.Type, name string) bool {
	_, isPointer := types.Unalias(t).(*types.Pointer)
	return isPointer && source.TypeName(t) == name
}

func hasMethod(t types.Type, name string) bool {
	object, _, _ := types.LookupFieldOrMethod(t, true, nil, name)
	_, isMethod := object.(*types.Func)
	return isMethod
}

// Display writes t as a report shows it, with package names in place of paths.
func Display(t types.Type) string { return types.TypeString(t, (*types.Package).Name) }
