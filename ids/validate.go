package ids

import (
	"errors"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/firestorex/firestorex/internal/errs"
)

// MaxLen is the length in bytes of the longest ID that Firestore accepts.
const MaxLen = 1500

// ErrInvalid matches every error of this package. Their status code is
// INVALID_ARGUMENT, as the service's would be.
var ErrInvalid = errors.New("ids: invalid ID or key")

// Validate returns an error that names the rule which id breaks, or nil if it
// is a valid ID for a document or a collection. IDs of the form __x__ are
// reserved, except for those that [IsNumeric] accepts.
//
// Check every ID that comes from outside the program. The SDK reads a slash as
// a step into a subcollection, so Doc("a/b/c") reaches another document.
func Validate(id string) error {
	switch {
	case id == "":
		return invalid("an ID must not be empty")
	case len(id) > MaxLen:
		return invalid("an ID must be at most %d bytes long, and this one has %d", MaxLen, len(id))
	case !utf8.ValidString(id):
		return invalid("an ID must be valid UTF-8")
	case strings.Contains(id, "/"):
		return invalid("an ID must not contain a slash (/)")
	case id == "." || id == "..":
		return invalid("an ID must not be a single or a double period")
	case len(id) >= 4 && strings.HasPrefix(id, "__") && strings.HasSuffix(id, "__") && !IsNumeric(id):
		return invalid("an ID must not match __.*__, which is reserved")
	default:
		return nil
	}
}

// IsNumeric reports whether id is a 64-bit integer ID as Firestore writes it,
// such as __id123__. Documents that were imported from Datastore have such IDs.
// They sort by value, and before every other ID.
func IsNumeric(id string) bool {
	digits := strings.TrimSuffix(strings.TrimPrefix(id, "__id"), "__")
	if len(digits) != len(id)-len("__id__") {
		return false
	}
	n, err := strconv.ParseInt(digits, 10, 64)
	return err == nil && strconv.FormatInt(n, 10) == digits
}

// invalid returns an error that matches [ErrInvalid] and has the code INVALID_ARGUMENT.
func invalid(format string, args ...any) error {
	return errs.Also(errs.Invalid("ids: "+format, args...), ErrInvalid)
}
