// Package resource parses and checks the names of databases and documents.
package resource

import (
	"strconv"
	"strings"

	"github.com/firestorex/firestorex/internal/errs"
)

const (
	maxIDBytes   = 1500
	maxNameBytes = 6 << 10
	maxPathDepth = 100
)

// A Name is a document, or the root of a database's documents.
type Name struct {
	Database string // projects/P/databases/D
	Path     string // such as users/ada; empty for the root
}

// String returns the full name, as requests spell it.
func (r Name) String() string {
	return strings.TrimSuffix(r.Database+"/documents/"+r.Path, "/")
}

// Child returns the name of a document in one of r's collections.
func (r Name) Child(collectionID, id string) string {
	return r.String() + "/" + collectionID + "/" + id
}

// Split takes apart a name that is known to be valid.
func Split(name string) Name {
	end := 0
	for range 4 {
		end += strings.IndexByte(name[end:], '/') + 1
	}
	return Name{name[:end-1], strings.TrimPrefix(name[end+len("documents"):], "/")}
}

// CutLast splits a path before its last segment.
func CutLast(path string) (rest, last string) {
	i := strings.LastIndexByte(path, '/')
	return path[:max(i, 0)], path[i+1:]
}

// Locate returns the path of a document's parent and the ID of its collection.
func (r Name) Locate() (parent, collectionID string) {
	collection, _ := CutLast(r.Path)
	return CutLast(collection)
}

// CheckDatabase checks the name of a database.
func CheckDatabase(name string) error {
	if parts := strings.Split(name, "/"); len(parts) != 4 || !isDatabase(parts) {
		return errs.Invalid("Database name %q is not of the form projects/P/databases/D.", name)
	}
	return nil
}

func isDatabase(parts []string) bool {
	return parts[0] == "projects" && parts[1] != "" && parts[2] == "databases" && parts[3] != ""
}

// ParseParent parses the name of a root or a document.
func ParseParent(name string) (Name, error) {
	parts := strings.Split(name, "/")
	if len(parts) < 5 || !isDatabase(parts) || parts[4] != "documents" {
		return Name{}, errs.Invalid("Name %q does not begin with projects/P/databases/D/documents.", name)
	}
	ids := parts[5:]
	if len(ids)%2 != 0 {
		return Name{}, errs.Invalid("Name %q lacks a document ID.", name)
	}
	if len(ids) > 2*maxPathDepth {
		return Name{}, errs.Invalid("Key path is too long. Cannot exceed %d elements.", maxPathDepth)
	}
	for _, id := range ids {
		if err := CheckID(id); err != nil {
			return Name{}, err
		}
	}
	r := Split(name)
	if StorageSize(r.Path) > maxNameBytes {
		return Name{}, errs.Invalid("The document name is longer than %d bytes.", maxNameBytes)
	}
	return r, nil
}

// ParseDocument parses the name of a document.
func ParseDocument(name string) (Name, error) {
	r, err := ParseParent(name)
	if err == nil && r.Path == "" {
		err = errs.Invalid("Document name %q lacks a collection and an ID.", name)
	}
	return r, err
}

// CheckDocumentIn checks that name is a document of the given database.
func CheckDocumentIn(database, name string) error {
	r, err := ParseDocument(name)
	if err == nil && r.Database != database {
		err = errs.Invalid("The request was for database %q but was attempting to access database %q.", database, r.Database)
	}
	return err
}

// CheckID checks the ID of a collection or a document.
func CheckID(id string) error {
	switch _, numeric := NumericID(id); {
	case id == "" || id == "." || id == ".." || strings.Contains(id, "/"):
		return errs.Invalid("Resource id %q is invalid.", id)
	case len(id) > maxIDBytes:
		return errs.Invalid("The key path element name is longer than %d bytes.", maxIDBytes)
	case IsReserved(id) && !numeric:
		return errs.Invalid("Resource id %q is invalid because it is reserved.", id)
	}
	return nil
}

// IsReserved reports whether an ID or a field name has the form __x__.
func IsReserved(s string) bool {
	return len(s) >= 4 && strings.HasPrefix(s, "__") && strings.HasSuffix(s, "__")
}

// NumericID recognises __id123__, the form that Datastore's integer IDs take.
func NumericID(id string) (int64, bool) {
	if len(id) < 7 || !strings.HasPrefix(id, "__id") || !strings.HasSuffix(id, "__") {
		return 0, false
	}
	digits := id[4 : len(id)-2]
	n, err := strconv.ParseInt(digits, 10, 64)
	return n, err == nil && strconv.FormatInt(n, 10) == digits
}

// StorageSize is the storage size of a document's name.
func StorageSize(path string) int { return len(path) + 1 + 16 }

// DistinctDocuments checks names and returns them without repeats.
func DistinctDocuments(database string, names []string) ([]string, error) {
	var distinct []string
	seen := map[string]bool{}
	for _, name := range names {
		if err := CheckDocumentIn(database, name); err != nil {
			return nil, err
		}
		if !seen[name] {
			seen[name], distinct = true, append(distinct, name)
		}
	}
	return distinct, CheckDatabase(database)
}

// Depth returns the number of segments in a path.
func Depth(path string) int {
	if path == "" {
		return 0
	}
	return strings.Count(path, "/") + 1
}
