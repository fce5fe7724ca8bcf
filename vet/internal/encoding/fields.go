package encoding

import (
	"cmp"
	"fmt"
	"go/types"
	"reflect"
	"regexp"
	"slices"
	"strings"

	"github.com/firestorex/firestorex/vet/internal/source"
)

// Options are the options that the SDK accepts in a firestore tag.
var Options = []string{"omitempty", "omitzero", "serverTimestamp"}

// A Tag is a field's firestore tag, as the SDK reads it.
type Tag struct {
	Name    string
	Options []string
}

// ParseTag returns the firestore tag among a field's tags.
func ParseTag(tags string) Tag {
	parts := strings.Split(reflect.StructTag(tags).Get("firestore"), ",")
	return Tag{parts[0], parts[1:]}
}

// TagMistake says what is wrong with a field's firestore tag and what comes of
// it, or returns "" if nothing is.
func TagMistake(field *types.Var, tags string) string {
	text, readable := reflect.StructTag(tags).Lookup("firestore")
	tag := ParseTag(tags)
	switch {
	case !readable && hasFirestoreKey.MatchString(quotedValue.ReplaceAllString(tags, `:""`)):
		return `cannot be parsed, so the SDK ignores it; write firestore:"name", with spaces between keys`
	case text == "" || text == "-":
		return ""
	case !field.Exported() && !field.Embedded():
		return "is on an unexported field, which the SDK never stores or reads; export the field"
	case tag.Name == "-":
		return `has options after "-", so the SDK refuses the whole struct; write firestore:"-"`
	case slices.Contains(Options, text) && !strings.EqualFold(text, field.Name()):
		return fmt.Sprintf(`names the field %q; write firestore:",%s" for the option`, text, text)
	}
	for _, option := range tag.Options {
		if !slices.Contains(Options, option) {
			return fmt.Sprintf("has the unknown option %q, so the SDK refuses the whole struct; the options are %s",
				option, strings.Join(Options, ", "))
		}
	}
	return ""
}

var (
	hasFirestoreKey = regexp.MustCompile(`(^|[\s",;])firestore\s*:`)
	quotedValue     = regexp.MustCompile(`:"([^"\\]|\\.)*"`)
)

// A field is one field of a struct, or of a struct that it embeds.
type field struct {
	*types.Var
	tags string
	tag  Tag
	// via lists the embedded fields that lead to this one, outermost first.
	via []*types.Var
	// flattened is set for an embedded struct, whose own fields are stored in its place.
	flattened bool
}

// stored reports whether the SDK stores the field under a name of its own,
// unless another field of that name hides it.
func (f field) stored() bool { return f.Exported() && f.tag.Name != "-" && !f.flattened }

func (f field) storedName() string { return cmp.Or(f.tag.Name, f.Name()) }

// hides reports whether the SDK stores f in preference to other. The rules are
// those of encoding/json: the least deeply embedded wins, and then the tagged.
func (f field) hides(other field) bool {
	if !f.stored() || f.storedName() != other.storedName() {
		return false
	}
	return len(f.via) < len(other.via) || len(f.via) == len(other.via) && f.tag.Name != "" && other.tag.Name == ""
}

// fieldsOf lists all fields of s, and those of the structs that it embeds.
func fieldsOf(s *types.Struct, via []*types.Var) []field {
	var fields []field
	for i := range s.NumFields() {
		f := field{Var: s.Field(i), tags: s.Tag(i), tag: ParseTag(s.Tag(i)), via: via}
		embedded, isStruct := source.Deref(f.Type()).Underlying().(*types.Struct)
		// The SDK flattens an embedded *time.Time and *DocumentRef like any other struct.
		isLeaf := isStoredAsItIs(f.Type()) && !isPointerTo(f.Type(), "DocumentRef")
		f.flattened = f.Embedded() && isStruct && f.tag.Name == "" && !isLeaf
		fields = append(fields, f)
		if f.flattened && !slices.Contains(via, f.Var) {
			fields = append(fields, fieldsOf(embedded, append(slices.Clip(via), f.Var))...)
		}
	}
	return fields
}
