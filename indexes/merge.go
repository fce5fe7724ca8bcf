package indexes

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/tailscale/hujson"

	"github.com/firestorex/firestorex/internal/coded"
)

// MergeFile adds specs to the index file at path, as [Merge] does, and creates
// the file if there is none. The file is replaced in one step, and only if it
// changes.
func MergeFile(path string, specs ...Spec) error {
	old, err := os.ReadFile(path)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("indexes: %w", err)
	}
	merged, err := merge(old, specs)
	if err != nil {
		return coded.Invalid("indexes: %s: %w", path, err)
	}
	if bytes.Equal(merged, old) {
		return nil
	}
	if err := replaceFile(path, merged); err != nil {
		return fmt.Errorf("indexes: %s: %w", path, err)
	}
	return nil
}

// Merge returns the index file in data with what it lacks of specs added.
// Everything in the file stays: entries, unknown keys, comments, line ends and
// a byte-order mark, though UTF-16 becomes UTF-8, which the Firebase CLI needs.
// Where the file already overrides a field, that override gains the indexes and
// the TTL policy asked for, and loses none. Nil data starts a new file.
func Merge(data []byte, specs ...Spec) ([]byte, error) {
	merged, err := merge(data, specs)
	if err != nil {
		return nil, coded.Invalid("indexes: %w", err)
	}
	return merged, nil
}

func merge(data []byte, specs []Spec) ([]byte, error) {
	add := Union(specs...)
	if err := add.Resolve().check(); err != nil {
		return nil, err
	}
	if data == nil {
		data = []byte("{\n  \"indexes\": [],\n  \"fieldOverrides\": []\n}\n")
	}
	doc, err := parse(data)
	if err != nil {
		return nil, err
	}
	if err := checkTTL(doc.spec, add); err != nil {
		return nil, err
	}
	have := Union(Spec{Indexes: doc.spec.Indexes})
	for _, x := range Union(have, add).Indexes[len(have.Indexes):] {
		doc.appendTo(doc.root, "indexes", 1, x)
	}
	for _, o := range Union(doc.spec, add).Resolve().FieldOverrides {
		doc.override(o)
	}
	merged := bytes.TrimSuffix(doc.tree.Pack(), []byte("\n")) // added by parse
	if bom := []byte("\uFEFF"); bytes.HasPrefix(data, bom) {
		merged = append(bom, merged...)
	}
	return merged, nil
}

// checkTTL refuses to give a collection group a second TTL field.
func checkTTL(have, add Spec) error {
	all := Union(have, add).FieldOverrides
	for _, o := range add.FieldOverrides {
		rival := func(r FieldOverride) bool {
			return r.TTL && r.CollectionGroup == o.CollectionGroup && r.FieldPath != o.FieldPath
		}
		if o.TTL && slices.ContainsFunc(all, rival) {
			return fmt.Errorf("%s cannot be the TTL field of %s, which has another", o.FieldPath, o.CollectionGroup)
		}
	}
	return nil
}

func (d *document) override(o FieldOverride) {
	i := slices.IndexFunc(d.spec.FieldOverrides, func(old FieldOverride) bool { return old.field() == o.field() })
	if i < 0 {
		d.appendTo(d.root, "fieldOverrides", 1, o)
		return
	}
	entry := member(d.root, "fieldOverrides").Value.(*hujson.Array).Elements[i].Value.(*hujson.Object)
	for _, x := range o.Indexes {
		if !slices.Contains(d.spec.FieldOverrides[i].Indexes, x) {
			d.appendTo(entry, "indexes", 3, x)
		}
	}
	if o.TTL {
		d.ensure(entry, "ttl", 3).Value = hujson.Bool(true)
	}
}

// appendTo adds an element to the array under a key that is indented depth times.
func (d *document) appendTo(object *hujson.Object, name string, depth int, element any) {
	value := d.ensure(object, name, depth)
	array, ok := value.Value.(*hujson.Array)
	if !ok {
		array = &hujson.Array{}
		value.Value = array
	}
	text, _ := json.MarshalIndent(element, strings.Repeat(d.indent, depth+1), d.indent) // plain structs cannot fail
	array.Elements = append(array.Elements, hujson.Value{
		BeforeExtra: d.openLine(&array.AfterExtra, depth+1),
		Value:       hujson.Literal(bytes.ReplaceAll(text, []byte("\n"), []byte(d.newline))),
	})
}

// ensure returns the value under a key, which it adds as null if it is missing.
func (d *document) ensure(object *hujson.Object, name string, depth int) *hujson.Value {
	if member(object, name) == nil {
		object.Members = append(object.Members, hujson.ObjectMember{
			Name:  hujson.Value{BeforeExtra: d.openLine(&object.AfterExtra, depth), Value: hujson.String(name)},
			Value: hujson.Value{BeforeExtra: hujson.Extra(" "), Value: hujson.Literal("null")},
		})
	}
	return member(object, name)
}

// openLine makes room for a line ahead of a closing bracket, and returns what
// goes before the new text. Comments in closing stay with what they followed.
func (d *document) openLine(closing *hujson.Extra, depth int) hujson.Extra {
	comments := bytes.TrimRight(*closing, " \t\r\n")
	*closing = hujson.Extra(d.newline + strings.Repeat(d.indent, depth-1))
	return hujson.Extra(string(comments) + d.newline + strings.Repeat(d.indent, depth))
}

// replaceFile never leaves half a file, and keeps links and permissions.
func replaceFile(path string, data []byte) error {
	info, err := os.Stat(path)
	if err != nil {
		return os.WriteFile(path, data, 0o644)
	}
	if path, err = filepath.EvalSymlinks(path); err != nil {
		return err
	}
	temp, err := os.CreateTemp(filepath.Dir(path), ".indexes-*")
	if err != nil {
		return err
	}
	defer os.Remove(temp.Name())
	_, err = temp.Write(data)
	if err := errors.Join(err, temp.Chmod(info.Mode().Perm()), temp.Sync(), temp.Close()); err != nil {
		return err
	}
	return os.Rename(temp.Name(), path)
}
