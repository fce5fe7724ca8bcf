package checked

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/firestorex/firestorex/codec"
	"github.com/firestorex/firestorex/internal/query"
)

// Select makes results hold only the fields of part, which is the shape of a struct.
// The source's type must have each of them, stored in the same way.
func (q Query) Select(part *codec.Shape) Query {
	return q.change("Select", func(q *Query) error {
		if part.Kind() != codec.Struct {
			return errors.New("the type of the results must be a struct, whose fields say what to fetch")
		}
		if err := checkPart(part, q.source.Shape, nil, map[[2]*codec.Shape]bool{}); err != nil {
			return err
		}
		if q.selection = query.Select(selectedPaths(part, nil)...); len(q.selection.GetFields()) == 0 {
			q.selection = query.NamesOnly()
		}
		return nil
	})
}

// selectedPaths returns the paths to fetch for the fields of a struct. A nested struct is
// fetched field by field, unless it can be nil, which only the whole of it shows.
func selectedPaths(part *codec.Shape, prefix []string) (paths []string) {
	for _, name := range part.FieldNames() {
		path := slices.Concat(prefix, []string{name})
		if inner, _ := part.Field(name); inner.Kind() == codec.Struct && !inner.Nullable() && !inner.IsCustom() {
			paths = append(paths, selectedPaths(inner, path)...)
		} else {
			paths = append(paths, query.JoinPath(path...))
		}
	}
	return paths
}

// checkPart returns an error if part cannot read what whole stores, or has a field that
// whole lacks. Both are the shapes at path, in which * stands for any element or key.
func checkPart(part, whole *codec.Shape, path []string, seen map[[2]*codec.Shape]bool) error {
	kind, stored := part.Kind(), whole.Kind()
	if kind == codec.Any || stored == codec.Any || seen[[2]*codec.Shape{part, whole}] {
		return nil
	}
	seen[[2]*codec.Shape{part, whole}] = true
	if kind != stored && (kind != codec.Struct || stored != codec.Map) {
		return fmt.Errorf("field %s is not stored in the same way as in the collection's type; give it the same type and tags", strings.Join(path, "."))
	}
	for _, name := range part.FieldNames() {
		innerPart, _ := part.Field(name)
		innerWhole, ok := whole.Field(name)
		if !ok {
			return fmt.Errorf("the collection's type has no stored field %s", strings.Join(append(path, name), "."))
		}
		if err := checkPart(innerPart, innerWhole, append(path, name), seen); err != nil {
			return err
		}
	}
	if part.Elem() == nil {
		return nil
	}
	return checkPart(part.Elem(), whole.Elem(), append(path, "*"), seen)
}
