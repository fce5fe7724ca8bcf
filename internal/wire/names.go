package wire

import "strings"

// Relative returns a full name without "projects/P/databases/D/documents/".
func Relative(name string) string {
	const prefixSegments = 5
	for range prefixSegments {
		_, name, _ = strings.Cut(name, "/")
	}
	return name
}

// CollectionID returns the ID of the collection that holds the named document.
func CollectionID(name string) string {
	name = name[:max(strings.LastIndexByte(name, '/'), 0)]
	return name[strings.LastIndexByte(name, '/')+1:]
}
