package query

import (
	"errors"
	"fmt"
	"strings"
	"unicode/utf8"

	pb "cloud.google.com/go/firestore/apiv1/firestorepb"
)

// Lookup returns the value at fieldPath, and whether there is one.
func Lookup(fields map[string]*pb.Value, fieldPath string) (*pb.Value, bool) {
	path, err := SplitPath(fieldPath)
	if err != nil {
		return nil, false
	}
	var value *pb.Value
	for _, name := range path {
		if value = fields[name]; value == nil {
			return nil, false
		}
		fields = value.GetMapValue().GetFields()
	}
	return value, true
}

// SplitPath returns the field names in a path as the service spells it: joined
// by dots, each either bare or in backticks with backslash escapes.
func SplitPath(fieldPath string) ([]string, error) {
	var names []string
	for rest := fieldPath; ; rest = rest[1:] {
		var name string
		name, rest = cutName(rest)
		if name == "" || rest != "" && rest[0] != '.' {
			return nil, fmt.Errorf("malformed field path %q", fieldPath)
		}
		if names = append(names, name); rest == "" {
			return names, nil
		}
	}
}

// Segments is [SplitPath] that takes a malformed path for a single name. The server
// refuses such a path, so no stored document has that field.
func Segments(fieldPath string) []string {
	if names, err := SplitPath(fieldPath); err == nil {
		return names
	}
	return []string{fieldPath}
}

// CanonicalPath returns the same text for every spelling of a field path, such
// as a.b and `a`.b. It leaves alone a malformed path, and the "*" that stands for
// all fields in an index file.
func CanonicalPath(path string) string {
	names, err := SplitPath(path)
	if err != nil || path == "*" {
		return path
	}
	return JoinPath(names...)
}

// CheckNames applies the service's rules to the names of fields.
func CheckNames(names ...string) error {
	for _, name := range names {
		reserved := len(name) >= 4 && strings.HasPrefix(name, "__") && strings.HasSuffix(name, "__")
		if name == "" || len(name) > 1500 || !utf8.ValidString(name) || reserved {
			return errors.New("a field name must be 1 to 1500 bytes of UTF-8, and must not match __.*__")
		}
	}
	return nil
}

// cutName splits the first field name off path. It is empty if it is malformed.
func cutName(path string) (name, rest string) {
	if !strings.HasPrefix(path, "`") {
		if i := strings.IndexAny(path, ".`"); i >= 0 {
			return path[:i], path[i:]
		}
		return path, ""
	}
	var unquoted []byte
	for i := 1; i < len(path); i++ {
		if path[i] == '`' {
			return string(unquoted), path[i+1:]
		}
		if path[i] == '\\' && i+1 < len(path) {
			i++
		}
		unquoted = append(unquoted, path[i])
	}
	return "", ""
}

var escaper = strings.NewReplacer("`", "\\`", `\`, `\\`)

// JoinPath reverses [SplitPath], and quotes only the names that need it.
func JoinPath(segments ...string) string {
	quoted := make([]string, len(segments))
	for i, name := range segments {
		if quoted[i] = name; !bare(name) {
			quoted[i] = "`" + escaper.Replace(name) + "`"
		}
	}
	return strings.Join(quoted, ".")
}

// bare reports whether name matches [A-Za-z_][A-Za-z0-9_]*.
func bare(name string) bool {
	for i, c := range []byte(name) {
		letter := c == '_' || 'a' <= c && c <= 'z' || 'A' <= c && c <= 'Z'
		if !letter && (i == 0 || c < '0' || c > '9') {
			return false
		}
	}
	return name != ""
}
