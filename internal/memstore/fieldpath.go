package memstore

import (
	"regexp"
	"slices"
	"strings"

	pb "cloud.google.com/go/firestore/apiv1/firestorepb"
)

const maxFieldPathBytes = 1500

// A fieldPath names a field, possibly inside maps.
type fieldPath []string

// fields are the contents of a document or a map.
type fields = map[string]*pb.Value

var (
	namePath     = fieldPath{"__name__"}
	fieldSegment = regexp.MustCompile("(?s)^(?:[A-Za-z_][A-Za-z0-9_]*|`(?:[^`\\\\]|\\\\.)+`)")
	fieldEscape  = regexp.MustCompile(`(?s)\\(.)`)
)

func parseFieldPath(s string) (fieldPath, error) {
	var p fieldPath
	for rest, more := s, true; more; {
		segment := fieldSegment.FindString(rest)
		rest, more = strings.CutPrefix(rest[len(segment):], ".")
		if segment == "" || !more && rest != "" {
			return nil, invalid("Invalid property path %q. Unquoted property paths must match ([a-zA-Z_][a-zA-Z_0-9]*), and quoted ones must be non-empty.", s)
		}
		if segment[0] == '`' {
			segment = fieldEscape.ReplaceAllString(segment[1:len(segment)-1], "$1")
		}
		p = append(p, segment)
	}
	if len(p.String()) > maxFieldPathBytes {
		return nil, invalid("The property path is longer than %d bytes.", maxFieldPathBytes)
	}
	if !p.isName() && slices.ContainsFunc(p, reserved) {
		return nil, invalid("Invalid reserved name in field path %s.", s)
	}
	return p, nil
}

// parseDataPath parses the path of a field that can be written.
func parseDataPath(s string) (fieldPath, error) {
	p, err := parseFieldPath(s)
	if err == nil && p.isName() {
		err = invalid("Invalid reserved name in field path %s.", s)
	}
	return p, err
}

// A mask lists the fields to return or to write. A nil mask means all of them.
type mask []fieldPath

func parseMask(m *pb.DocumentMask, parse func(string) (fieldPath, error)) (mask, error) {
	if m == nil {
		return nil, nil
	}
	paths := make(mask, len(m.FieldPaths))
	for i, s := range m.FieldPaths {
		var err error
		if paths[i], err = parse(s); err != nil {
			return nil, err
		}
	}
	return paths, nil
}

// String is for messages: it does not quote.
func (p fieldPath) String() string { return strings.Join(p, ".") }

func (p fieldPath) isName() bool { return slices.Equal(p, namePath) }

// within reports whether p is q or lies inside it.
func (p fieldPath) within(q fieldPath) bool { return len(q) <= len(p) && slices.Equal(q, p[:len(q)]) }

// get returns the value at p, or nil.
func (p fieldPath) get(f fields) *pb.Value {
	for _, name := range p[:len(p)-1] {
		f = f[name].GetMapValue().GetFields()
	}
	return f[p[len(p)-1]]
}

// set stores v at p, making maps of whatever is in the way. A nil v deletes.
func (p fieldPath) set(f fields, v *pb.Value) {
	for _, name := range p[:len(p)-1] {
		if f[name].GetMapValue().GetFields() == nil || isOpaque(f[name]) {
			if v == nil {
				return
			}
			f[name] = mapValue(fields{})
		}
		f = f[name].GetMapValue().Fields
	}
	if v == nil {
		delete(f, p[len(p)-1])
	} else {
		f[p[len(p)-1]] = v
	}
}
