package query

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
