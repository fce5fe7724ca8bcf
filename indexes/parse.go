package indexes

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/tailscale/hujson"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/firestorex/firestorex/internal/errs"
)

// Limits of an index file. One with the 2,000 entries that a database can have
// is about 1 MiB long and has 12,000 objects and arrays.
const (
	maxFileSize = 16 << 20
	maxBrackets = 200_000 // bounds the parser's recursion
)

// ReadFile reads the index file at path, as [Parse] does.
func ReadFile(path string) (Spec, error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return Spec{}, fmt.Errorf("indexes: %w", err)
	}
	spec, err := parseSpec(data)
	if err != nil {
		return Spec{}, errs.Invalid("indexes: %s: %w", path, err)
	}
	return spec, nil
}

// Parse reads the content of a firestore.indexes.json of up to 16 MiB as the
// Firebase CLI does, with its comments, unknown keys and older spellings
// ("collectionId" and "mode"). It also reads trailing commas and UTF-16.
//
// It refuses an entry that the CLI refuses, and a file whose effect is in doubt:
// one that is empty, repeats a key, overrides a field in two ways, or has
// overrides but no "indexes" key, without which the CLI deploys nothing.
func Parse(data []byte) (Spec, error) {
	spec, err := parseSpec(data)
	if err != nil {
		return Spec{}, errs.Invalid("indexes: %w", err)
	}
	return spec, nil
}

func parseSpec(data []byte) (Spec, error) {
	doc, err := parse(data)
	if err != nil {
		return Spec{}, err
	}
	if doc.spec.Indexes == nil && len(doc.spec.FieldOverrides) > 0 {
		return Spec{}, errors.New(`the Firebase CLI deploys nothing from a file without "indexes"; add "indexes": [] to it`)
	}
	return doc.spec, nil
}

// A document is a parsed index file. Its tree keeps the comments and the layout,
// and its spec has the same entries in the same order.
type document struct {
	tree hujson.Value
	root *hujson.Object
	spec Spec
	// newline and indent are the file's own.
	newline, indent string
}

func parse(data []byte) (*document, error) {
	text, _, err := transform.Bytes(unicode.BOMOverride(unicode.UTF8.NewDecoder()), data)
	if err != nil {
		return nil, err
	}
	if len(text) > maxFileSize || bytes.Count(text, []byte("["))+bytes.Count(text, []byte("{")) > maxBrackets {
		return nil, fmt.Errorf("an index file may have %d MiB and %d objects and arrays at most", maxFileSize>>20, maxBrackets)
	}
	if len(bytes.TrimSpace(text)) == 0 {
		// Taking it for a database without indexes could get them all deleted.
		return nil, errors.New("the file is empty, as after a failed export; if there are no indexes, put {} in it")
	}
	doc := &document{newline: "\n", indent: "  "}
	// The added line end closes a comment on the last line.
	if doc.tree, err = hujson.Parse(append(text, '\n')); err != nil {
		return nil, err
	}
	doc.root, _ = doc.tree.Value.(*hujson.Object)
	if doc.root == nil || len(doc.root.Members) > 0 && member(doc.root, "indexes") == nil && member(doc.root, "fieldOverrides") == nil {
		return nil, errors.New(`not an index file: want an object with "indexes" or "fieldOverrides"`)
	}
	if bytes.Contains(text, []byte("\r\n")) {
		doc.newline = "\r\n"
	}
	if len(doc.root.Members) > 0 {
		before := string(doc.root.Members[0].Name.BeforeExtra)
		if i := strings.LastIndexByte(before, '\n'); i >= 0 && strings.Trim(before[i+1:], " \t") == "" {
			doc.indent = before[i+1:]
		}
	}
	return doc, doc.decode()
}

func (d *document) decode() error {
	if err := checkKeys(&d.tree); err != nil {
		return err
	}
	plain := d.tree.Clone()
	plain.Standardize()
	var file object
	err := json.Unmarshal(plain.Pack(), &file)
	if err == nil {
		d.spec, err = decodeSpec(file)
	}
	return err
}

// meaningfulKeys are the keys that decide what is deployed. Any other key, such
// as one that holds a remark, may be repeated.
var meaningfulKeys = strings.Fields(`indexes fieldOverrides collectionGroup collectionId queryScope apiScope
	fields fieldPath order mode arrayConfig vectorConfig dimension ttl`)

// checkKeys refuses a repeated key, which a bad merge of two branches leaves
// behind. Deploying such a file would drop what the first one holds.
func checkKeys(tree *hujson.Value) error {
	for v := range tree.All() {
		object, ok := v.Value.(*hujson.Object)
		if !ok {
			continue
		}
		seen := map[string]bool{}
		for _, m := range object.Members {
			name := key(m)
			if seen[name] && slices.Contains(meaningfulKeys, name) {
				line := 1 + bytes.Count(tree.Pack()[:m.Name.StartOffset], []byte("\n"))
				return fmt.Errorf("line %d: the key %q is repeated", line, key(m))
			}
			seen[name] = true
		}
	}
	return nil
}

func key(m hujson.ObjectMember) string { return m.Name.Value.(hujson.Literal).String() }

// member returns the value under a key, or nil.
func member(object *hujson.Object, name string) *hujson.Value {
	for i, m := range object.Members {
		if key(m) == name {
			return &object.Members[i].Value
		}
	}
	return nil
}
