package value

import (
	"regexp"
	"slices"
	"strings"

	pb "cloud.google.com/go/firestore/apiv1/firestorepb"

	"github.com/firestorex/firestorex/internal/errs"
	"github.com/firestorex/firestorex/internal/memstore/resource"
)

// MaxPathBytes is the longest that a field path may be.
const MaxPathBytes = 1500

// A Path names a field, possibly inside maps.
type Path []string

var (
	// NamePath stands for the name of a document, in a filter or an order.
	NamePath      = Path{"__name__"}
	quotedSegment = regexp.MustCompile("(?s)^`(?:[^`\\\\]|\\\\.)+`")
	fieldEscape   = regexp.MustCompile(`(?s)\\(.)`)
)

// ParsePath parses a field path as requests spell it, with dots and backticks.
func ParsePath(s string) (Path, error) {
	var p Path
	for rest, more := s, true; more; {
		segment := firstSegment(rest)
		rest, more = strings.CutPrefix(rest[len(segment):], ".")
		if segment == "" || !more && rest != "" {
			return nil, errs.Invalid("Invalid property path %q. Unquoted property paths must match ([a-zA-Z_][a-zA-Z_0-9]*), and quoted ones must be non-empty.", s)
		}
		if segment[0] == '`' {
			segment = fieldEscape.ReplaceAllString(segment[1:len(segment)-1], "$1")
		}
		p = append(p, segment)
	}
	if len(p.String()) > MaxPathBytes {
		return nil, errs.Invalid("The property path is longer than %d bytes.", MaxPathBytes)
	}
	if !p.IsName() && slices.ContainsFunc(p, resource.IsReserved) {
		return nil, errs.Invalid("Invalid reserved name in field path %s.", s)
	}
	return p, nil
}

// firstSegment returns the name, bare or in backticks, that s begins with, or "".
func firstSegment(s string) string {
	if strings.HasPrefix(s, "`") {
		return quotedSegment.FindString(s)
	}
	for i, c := range []byte(s) {
		isLetter, isDigit := c == '_' || 'a' <= c && c <= 'z' || 'A' <= c && c <= 'Z', '0' <= c && c <= '9'
		if !isLetter && (!isDigit || i == 0) {
			return s[:i]
		}
	}
	return s
}

// ParseDataPath parses the path of a field that can be written.
func ParseDataPath(s string) (Path, error) {
	p, err := ParsePath(s)
	if err == nil && p.IsName() {
		err = errs.Invalid("Invalid reserved name in field path %s.", s)
	}
	return p, err
}

// A Mask lists the fields to return or to write. A nil mask means all of them.
type Mask []Path

// ParseMask parses each path of m with parse.
func ParseMask(m *pb.DocumentMask, parse func(string) (Path, error)) (Mask, error) {
	if m == nil {
		return nil, nil
	}
	paths := make(Mask, len(m.FieldPaths))
	for i, s := range m.FieldPaths {
		var err error
		if paths[i], err = parse(s); err != nil {
			return nil, err
		}
	}
	return paths, nil
}

// String is for messages: it does not quote.
func (p Path) String() string { return strings.Join(p, ".") }

// IsName reports whether p is __name__.
func (p Path) IsName() bool { return slices.Equal(p, NamePath) }

// Within reports whether p is q or lies inside it.
func (p Path) Within(q Path) bool { return len(q) <= len(p) && slices.Equal(q, p[:len(q)]) }

// Get returns the value at p, or nil.
func (p Path) Get(f Fields) *pb.Value {
	for _, name := range p[:len(p)-1] {
		f = f[name].GetMapValue().GetFields()
	}
	return f[p[len(p)-1]]
}

// Set stores v at p, making maps of whatever is in the way. A nil v deletes.
func (p Path) Set(f Fields, v *pb.Value) {
	for _, name := range p[:len(p)-1] {
		if f[name].GetMapValue().GetFields() == nil || IsOpaque(f[name]) {
			if v == nil {
				return
			}
			f[name] = Map(Fields{})
		}
		f = f[name].GetMapValue().Fields
	}
	if v == nil {
		delete(f, p[len(p)-1])
	} else {
		f[p[len(p)-1]] = v
	}
}
