package indexes

import (
	"bytes"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/gofrs/flock"
	"github.com/tailscale/hujson"

	"github.com/firestorex/firestorex/internal/errs"
)

// MergeFile adds specs to the index file at path, as [Merge] does, and creates
// the file if there is none. The file is replaced in one step, and only if it
// changes. Calls for one file take turns, also between processes that share a
// user and a temporary directory.
func MergeFile(path string, specs ...Spec) error {
	lock, err := lockFor(path)
	if err != nil {
		return fmt.Errorf("indexes: locking %s: %w", path, err)
	}
	defer lock.Close()
	old, err := os.ReadFile(path)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("indexes: %w", err)
	}
	merged, err := merge(old, specs)
	if err != nil {
		return errs.Invalid("indexes: %s: %w", path, err)
	}
	if bytes.Equal(merged, old) {
		return nil
	}
	if err := replaceFile(path, merged); err != nil {
		return fmt.Errorf("indexes: %s: %w", path, err)
	}
	return nil
}

// lockFor waits for the lock of the file at path. The lock cannot be on that file, which
// is replaced, and must leave nothing beside it in the user's repository. It goes by the
// file's name alone, so that every way of writing the directory leads to the same lock.
func lockFor(path string) (*flock.Flock, error) {
	if target, err := filepath.EvalSymlinks(path); err == nil {
		path = target
	}
	name := fmt.Sprintf("firestorex-indexes-%d-%x.lock", os.Getuid(), sha256.Sum256([]byte(filepath.Base(path))))
	lock := flock.New(filepath.Join(os.TempDir(), name))
	return lock, lock.Lock()
}

// Merge returns the index file in data with what it lacks of specs added.
// Everything in the file stays: entries, unknown keys, comments, line ends and
// a byte-order mark. Where the file already overrides a field, that override
// gains the indexes and the TTL policy asked for, and loses none. Nil data starts
// a new file.
//
// The Firebase CLI can deploy the result. For that, UTF-16 becomes UTF-8,
// trailing commas are dropped, and a missing "indexes" key is added.
func Merge(data []byte, specs ...Spec) ([]byte, error) {
	merged, err := merge(data, specs)
	if err != nil {
		return nil, errs.Invalid("indexes: %w", err)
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
	if replacement := []byte("\uFFFD"); bytes.Count(doc.tree.Pack(), replacement) > bytes.Count(data, replacement) {
		return nil, errors.New("the file is not in UTF-8, so rewriting it would damage its text; save it as UTF-8")
	}
	doc.array(doc.root, "indexes", 1)
	have := Union(Spec{Indexes: doc.spec.Indexes})
	for _, x := range Union(have, add).Indexes[len(have.Indexes):] {
		doc.appendTo(doc.root, "indexes", 1, x)
	}
	doc.addOverrides(Union(doc.spec, add).Resolve().FieldOverrides)
	doc.dropTrailingCommas()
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

// addOverrides adds what the file lacks of each override.
func (d *document) addOverrides(overrides []FieldOverride) {
	positions := map[[2]string][]int{}
	for i, o := range d.spec.FieldOverrides {
		positions[o.field()] = append(positions[o.field()], i)
	}
	for _, o := range overrides {
		if positions[o.field()] == nil {
			d.appendTo(d.root, "fieldOverrides", 1, o)
		}
		for _, i := range positions[o.field()] {
			entry := d.array(d.root, "fieldOverrides", 1).Elements[i].Value.(*hujson.Object)
			for _, x := range o.Indexes {
				if !slices.Contains(d.spec.FieldOverrides[i].Indexes, x) {
					d.appendTo(entry, "indexes", 3, x)
				}
			}
			if o.TTL {
				d.ensure(entry, "ttl", 3).Value = hujson.Bool(true)
			}
		}
	}
}

// dropTrailingCommas removes the commas before closing brackets, which the
// Firebase CLI refuses. hujson writes one if the last value has an AfterExtra.
func (d *document) dropTrailingCommas() {
	drop := func(last *hujson.Value, closing *hujson.Extra) {
		*closing, last.AfterExtra = slices.Concat(last.AfterExtra, *closing), nil
	}
	for v := range d.tree.All() {
		switch v := v.Value.(type) {
		case *hujson.Object:
			if len(v.Members) > 0 {
				drop(&v.Members[len(v.Members)-1].Value, &v.AfterExtra)
			}
		case *hujson.Array:
			if len(v.Elements) > 0 {
				drop(&v.Elements[len(v.Elements)-1], &v.AfterExtra)
			}
		}
	}
}

// array returns the array under a key that is indented depth times. It adds an
// empty one if there is none.
func (d *document) array(object *hujson.Object, name string, depth int) *hujson.Array {
	value := d.ensure(object, name, depth)
	array, ok := value.Value.(*hujson.Array)
	if !ok {
		array = &hujson.Array{}
		value.Value = array
	}
	return array
}

// appendTo adds an element to the array under a key that is indented depth times.
func (d *document) appendTo(object *hujson.Object, name string, depth int, element any) {
	array := d.array(object, name, depth)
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

// replaceFile writes a temporary file and renames it, so that a failure cannot
// leave half of an existing file. Symbolic links and permissions are kept.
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
