package redact

import (
	"errors"
	"regexp"
	"strings"
)

// Many of the SDK's encoding and decoding errors quote a value. These are the
// ones known not to.
var valueFree = regexp.MustCompile(`^(firestore: )?(cannot set type |cannot convert (value of )?type |cannot use |must use |` +
	`map key type |nil document|no paths |empty |unknown tag |field |Array(Union|Remove) |unsupported type |".*" contains an invalid rune)`)

// Values returns what an encoding or decoding error of the SDK says,
// less anything that may be a field's value.
func Values(err error) string {
	cause := err
	for next := err; next != nil; next = errors.Unwrap(next) {
		cause = next
	}
	text := cause.Error()
	where := strings.TrimSuffix(err.Error(), text) // the struct fields that lead to the fault
	switch {
	case hasAtSign(where+text) || Personal(where+text) != "":
		return "a value or a field path is not valid; it is not shown because it looks personal"
	case valueFree.MatchString(text):
		return where + strings.TrimPrefix(text, "firestore: ")
	case strings.HasPrefix(text, "firestore: transforms cannot occur in an array"):
		return where + "server timestamps and other transforms cannot occur in an array"
	case strings.HasPrefix(text, "firestore: update "):
		return where + "an update needs exactly one of Path and FieldPath"
	default:
		return where + "a value does not fit its Go type"
	}
}
