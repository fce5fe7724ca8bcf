package firestoretest

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"

	pb "cloud.google.com/go/firestore/apiv1/firestorepb"
	"github.com/tailscale/hujson"
	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
	"google.golang.org/protobuf/encoding/protojson"

	"github.com/firestorex/firestorex/internal/exportfile"
	"github.com/firestorex/firestorex/internal/wire"
)

// A jsonFixtures turns a plain JSON file into documents. Its errors give a line
// number, and quote no name or value.
type jsonFixtures struct {
	text      []byte
	root      string // what precedes a path in a document's full name
	documents []exportfile.Entry
	seen      map[string]bool // the paths of documents

	offset, line int // where in text the latest document begins
}

// parseJSONFixtures returns the documents of a JSON object whose keys are paths.
// The path of a document has its fields, and that of a collection has an object
// of documents by ID.
func parseJSONFixtures(data []byte, root string) ([]exportfile.Entry, error) {
	text, decoded, err := transform.Bytes(unicode.BOMOverride(encoding.UTF8Validator), data)
	if err != nil {
		return nil, errorAt(data, decoded, "the file is not UTF-8")
	}
	// encoding/json bounds the nesting, and hujson keeps the position of each value.
	if !json.Valid(text) {
		syntax, _ := errors.AsType[*json.SyntaxError](json.Unmarshal(text, new(json.RawMessage)))
		return nil, errorAt(text, int(syntax.Offset), syntax.Error())
	}
	top, err := hujson.Parse(text)
	if err != nil {
		return nil, err
	}
	f := &jsonFixtures{text: text, root: root, seen: map[string]bool{}, line: 1}
	err = f.eachMember(top, "an object whose keys are paths", func(path string, v hujson.Value) error {
		if path = strings.Trim(path, "/"); strings.Count(path, "/")%2 == 1 {
			return f.addDocument(path, v)
		}
		return f.eachMember(v, "a collection: an object of documents by ID", func(id string, v hujson.Value) error {
			if strings.Contains(id, "/") {
				return f.errorAt(v, "a document ID cannot hold a slash")
			}
			return f.addDocument(path+"/"+id, v)
		})
	})
	return f.documents, err
}

func (f *jsonFixtures) errorAt(v hujson.Value, problem string) error {
	return errorAt(f.text, v.StartOffset, problem)
}

func errorAt(text []byte, offset int, problem string) error {
	return fmt.Errorf("line %d: %s", 1+bytes.Count(text[:offset], []byte("\n")), problem)
}

// eachMember calls do for each member of v, which must be an object.
func (f *jsonFixtures) eachMember(v hujson.Value, expected string, do func(key string, v hujson.Value) error) error {
	object, ok := v.Value.(*hujson.Object)
	if !ok {
		return f.errorAt(v, "expected "+expected)
	}
	for _, m := range object.Members {
		if err := do(m.Name.Value.(hujson.Literal).String(), m.Value); err != nil {
			return err
		}
	}
	return nil
}

func (f *jsonFixtures) addDocument(path string, v hujson.Value) error {
	if f.seen[path] {
		return f.errorAt(v, "this document is given twice")
	}
	fields, err := f.fields(v)
	f.offset, f.line = v.StartOffset, f.line+bytes.Count(f.text[f.offset:v.StartOffset], []byte("\n"))
	f.documents = append(f.documents, exportfile.Entry{Doc: &pb.Document{Name: f.root + path, Fields: fields}, Line: f.line})
	f.seen[path] = true
	return err
}

func (f *jsonFixtures) fields(v hujson.Value) (map[string]*pb.Value, error) {
	fields := map[string]*pb.Value{}
	return fields, f.eachMember(v, "a document: an object of fields", func(name string, v hujson.Value) (err error) {
		if fields[name] != nil {
			return f.errorAt(v, "this field is given twice")
		}
		fields[name], err = f.value(v)
		return err
	})
}

func (f *jsonFixtures) value(v hujson.Value) (*pb.Value, error) {
	switch x := v.Value.(type) {
	case *hujson.Array:
		elements := make([]*pb.Value, len(x.Elements))
		for i, e := range x.Elements {
			var err error
			if elements[i], err = f.value(e); err != nil {
				return nil, err
			}
		}
		return wire.Array(elements), nil
	case *hujson.Object:
		if len(x.Members) == 1 && typedValueKeys[x.Members[0].Name.Value.(hujson.Literal).String()] {
			return f.typedValue(v)
		}
		fields, err := f.fields(v)
		return wire.Map(fields), err
	}
	switch literal := v.Value.(hujson.Literal); literal.Kind() {
	case 'n':
		return wire.Null(), nil
	case 't', 'f':
		return wire.Bool(literal.Bool()), nil
	case '"':
		return wire.String(literal.String()), nil
	default:
		return f.number(v, string(literal))
	}
}

// number reads a double if the text has a point or an exponent, and else an integer.
func (f *jsonFixtures) number(v hujson.Value, text string) (*pb.Value, error) {
	if !strings.ContainsAny(text, ".eE") {
		n, err := strconv.ParseInt(text, 10, 64)
		if err != nil {
			return nil, f.errorAt(v, "this integer does not fit in 64 bits; end it with .0 to store a double")
		}
		return wire.Int(n), nil
	}
	x, err := strconv.ParseFloat(text, 64)
	if err != nil {
		return nil, f.errorAt(v, "this number is too large for a double")
	}
	return wire.Double(x), nil
}

// typedValueKeys mark the values that JSON cannot spell. They are written as in
// Firestore's REST API: an object with just one of these keys.
var typedValueKeys = map[string]bool{"timestampValue": true, "bytesValue": true, "referenceValue": true, "geoPointValue": true, "doubleValue": true}

func (f *jsonFixtures) typedValue(v hujson.Value) (*pb.Value, error) {
	value := &pb.Value{}
	if err := protojson.Unmarshal(v.Pack(), value); err != nil || value.ValueType == nil {
		return nil, f.errorAt(v, "this is not a value as Firestore's REST API writes it; a timestamp is in RFC 3339 form, and bytes in base64")
	}
	if r, ok := value.ValueType.(*pb.Value_ReferenceValue); ok && !fullName.MatchString(r.ReferenceValue) {
		r.ReferenceValue = f.root + strings.Trim(r.ReferenceValue, "/")
	}
	return value, nil
}

var fullName = regexp.MustCompile(`^projects/[^/]+/databases/[^/]+/documents/`)
