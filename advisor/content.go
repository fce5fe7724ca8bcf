package advisor

import (
	"cmp"
	"strings"

	pb "cloud.google.com/go/firestore/apiv1/firestorepb"
	"google.golang.org/protobuf/proto"

	"github.com/firestorex/firestorex/internal/query"
	"github.com/firestorex/firestorex/internal/redact"
	"github.com/firestorex/firestorex/internal/wire"
)

// The service's limits. A document is near one at three quarters of it.
const (
	maxIndexEntries = 40_000
	maxDocumentSize = 1 << 20
	maxIndexedValue = 1500
	maxNesting      = 20
)

const fixPersonal = "Names show up in logs, URLs and index files. Derive IDs with ids.Keyed, and keep the data itself in field values."

// checkContent applies the rules that need no memory of other calls.
func (a *Advisor) checkContent(c *call, names []docName, writes []*pb.Write) {
	for i, name := range names {
		switch {
		case writes == nil:
			a.checkPath(name.path)
		case writes[i].GetDelete() == "": // deleting such a document is the fix, so it is no finding
			a.checkPath(name.path)
			a.checkDocument(c, name, writes[i])
		}
	}
}

// checkPath looks for personal data in the IDs of a relative path.
func (a *Advisor) checkPath(path string) {
	if isAlphanumericPath(path) {
		return // an address has an @, and a phone number a + or a separator
	}
	segments, what, next := 0, "collection", "document"
	for segment := range strings.SplitSeq(path, "/") {
		segments++
		if kind := redact.Personal(segment); kind != "" {
			a.report(RulePersonalData, showPath(path, segments), fixPersonal, "A %s ID looks like someone's %s.", what, kind)
		}
		what, next = next, what
	}
}

// isAlphanumericPath reports whether each ID in path has only ASCII letters and digits.
func isAlphanumericPath(path string) bool {
	for _, c := range []byte(path) {
		if !isLetter(c) && !isDigit(c) && c != '/' {
			return false
		}
	}
	return true
}

// A contentCheck walks over the fields of one write.
type contentCheck struct {
	*Advisor
	call       *call
	collection string
	// precise makes it leave exempt fields and repeated array elements out of the
	// count of index entries. That is slower, so it is done only near the limit.
	precise bool
}

func (a *Advisor) checkDocument(c *call, name docName, w *pb.Write) {
	in := contentCheck{Advisor: a, call: c, collection: name.collection}
	var path [4]string
	size, entries := in.fields(path[:0], w.GetUpdate().GetFields(), true)
	for _, t := range w.GetUpdateTransforms() {
		names := query.Segments(t.GetFieldPath())
		for i := range names {
			in.checkName(names[:i+1])
		}
	}
	if size += len(name.path) + 1 + 16 + 32; size >= maxDocumentSize*3/4 {
		a.report(RuleIndexEntries, redact.Name(name.collection)+", document size",
			"Move what grows into a subcollection, and large blobs into object storage.",
			"A document had %d bytes, and the limit is %d.", size, maxDocumentSize)
	}
	if entries >= maxIndexEntries*3/4 {
		in.precise = true
		_, entries = in.fields(path[:0], w.GetUpdate().GetFields(), true)
	}
	if entries >= maxIndexEntries*3/4 {
		a.report(RuleIndexEntries, redact.Name(name.collection)+", index entries",
			"Exempt its large arrays and maps from indexing, as Advisor.Propose suggests, or move them into a subcollection.",
			"A document had about %d index entries, and the limit is %d.", entries, maxIndexEntries)
	}
}

// fields returns the stored size of a map and the number of its index entries,
// which may be too high unless in.precise is set. Fields inside an array are
// not indexable.
func (in contentCheck) fields(path []string, fields map[string]*pb.Value, indexable bool) (size, entries int) {
	if len(path) > maxNesting {
		return 0, 0
	}
	path = append(path, "")
	for name, value := range fields {
		path[len(path)-1] = name
		in.checkName(path)
		s, e := in.value(path, value, indexable)
		size, entries = size+len(name)+1+s, entries+e
	}
	return size, entries
}

func (in contentCheck) value(path []string, value *pb.Value, indexable bool) (size, entries int) {
	if indexable && (!in.precise || in.indexed(path)) {
		entries = 2 // ascending and descending
	}
	switch v := value.GetValueType().(type) {
	case *pb.Value_StringValue:
		in.checkLength(path, len(v.StringValue), indexable)
		return len(v.StringValue) + 1, entries
	case *pb.Value_BytesValue:
		in.checkLength(path, len(v.BytesValue), indexable)
		return len(v.BytesValue), entries
	case *pb.Value_ArrayValue:
		elements := v.ArrayValue.GetValues()
		for _, element := range elements {
			s, _ := in.value(path, element, false)
			size += s
		}
		if in.precise && entries > 0 {
			return size, entries * (1 + distinct(elements))
		}
		return size, entries * (1 + len(elements))
	case *pb.Value_MapValue:
		s, e := in.fields(path, v.MapValue.GetFields(), indexable && !wire.IsVector(v.MapValue))
		return s, entries + e
	case *pb.Value_ReferenceValue:
		return len(wire.Relative(v.ReferenceValue)) + 1 + 16, entries
	case *pb.Value_GeoPointValue:
		return 16, entries
	case *pb.Value_NullValue, *pb.Value_BooleanValue:
		return 1, entries
	default:
		return 8, entries
	}
}

func (in contentCheck) indexed(path []string) bool {
	return !in.hasFile || len(in.catalog.FieldIndexes(in.collection, query.JoinPath(path...))) > 0
}

func (in contentCheck) checkLength(path []string, length int, indexable bool) {
	if length > maxIndexedValue && indexable && in.indexed(path) {
		in.report(RuleIndexEntries, fieldPlace(in.collection, path),
			"Exempt the field from indexing, as Advisor.Propose suggests.",
			"A value of %d bytes was indexed. Each index stores its first %d, and compares no more than those.", length, maxIndexedValue)
	}
}

// checkName looks at the last name of a field path. It has been called for each
// of the names before it.
func (in contentCheck) checkName(path []string) {
	name := path[len(path)-1]
	if in.call.personalFields == nil && isWord(name) {
		return // nothing below can apply, and most names are like this
	}
	kind := redact.Personal(name)
	if redact.SplitField(path) != "" {
		if in.call.personalFields == nil {
			in.call.personalFields = map[string]bool{}
		}
		in.call.personalFields[path[0]] = true
		kind = cmp.Or(kind, redact.Personal(strings.Join(path, ".")))
	}
	if kind != "" {
		in.report(RulePersonalData, fieldPlace(in.collection, path), fixPersonal, "A field name looks like someone's %s.", kind)
	}
	if i := strings.IndexAny(name, ".[]*`"); i >= 0 {
		in.report(RuleFieldName, fieldPlace(in.collection, path),
			"Rename the field. Until then, address it with firestore.FieldPath and never with a dotted string.",
			"The name holds %q, which has to be escaped in every field path.", name[i])
	}
}

// isWord reports whether name has only ASCII letters and underscores.
func isWord(name string) bool {
	for _, c := range []byte(name) {
		if !isLetter(c) && c != '_' {
			return false
		}
	}
	return true
}

func distinct(values []*pb.Value) int {
	seen := map[string]bool{}
	for _, v := range values {
		seen[string(appendValue(nil, v))] = true
	}
	return len(seen)
}

// appendValue appends bytes that are the same for equal values.
func appendValue(b []byte, v *pb.Value) []byte {
	b, _ = proto.MarshalOptions{Deterministic: true}.MarshalAppend(b, v) // an invalid value only has to differ
	return b
}
