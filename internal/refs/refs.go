// Package refs binds the references that callers pass to a firestorex client,
// and converts between the SDK's view of a document and its proto. Its errors
// are about arguments, and leave the package's name to the caller.
package refs

import (
	"fmt"
	"regexp"
	"strings"

	"cloud.google.com/go/firestore"

	"github.com/firestorex/firestorex"
	"github.com/firestorex/firestorex/ids"
	"github.com/firestorex/firestorex/internal/coded"
	"github.com/firestorex/firestorex/internal/sdk"
)

// Relative returns a full name without "projects/P/databases/D/documents/".
func Relative(name string) string {
	const prefixSegments = 5
	for range prefixSegments {
		_, name, _ = strings.Cut(name, "/")
	}
	return name
}

// CheckClient returns an error unless the functions of this package can use c.
func CheckClient(c *firestorex.Client) error {
	if c == nil {
		return coded.Invalid("the client is nil")
	}
	return sdk.Check()
}

// CheckDatabase returns an error unless the full name is in c's database.
func CheckDatabase(c *firestorex.Client, name string) error {
	if err := CheckClient(c); err != nil {
		return err
	}
	if !strings.HasPrefix(name, c.Database()+"/") {
		return coded.Invalid("the reference is not in the client's database, %s", c.Database())
	}
	return nil
}

// numericID is how Firestore spells the numeric IDs that come from Datastore.
var numericID = regexp.MustCompile(`^__id-?\d+__$`)

// CheckIDs returns an error if no document or collection can have this full name.
func CheckIDs(name string) error {
	for id := range strings.SplitSeq(Relative(name), "/") {
		if err := ids.Validate(id); err != nil && !numericID.MatchString(id) {
			return fmt.Errorf("the reference's path: %w", err)
		}
	}
	return nil
}

// Doc returns c's reference to the document that ref names. A reference sends
// its calls through the client that made it, which may be another one.
func Doc(c *firestorex.Client, ref *firestore.DocumentRef) (*firestore.DocumentRef, error) {
	if ref == nil {
		return nil, coded.Invalid("the document reference is nil")
	}
	return bind(c, ref.Path, "document", (*firestorex.Client).Doc)
}

// Collection is [Doc] for a collection. It also checks the IDs in the path.
func Collection(c *firestorex.Client, coll *firestore.CollectionRef) (*firestore.CollectionRef, error) {
	if coll == nil {
		return nil, coded.Invalid("the collection reference is nil")
	}
	coll, err := bind(c, coll.Path, "collection", (*firestorex.Client).Collection)
	if err != nil {
		return nil, err
	}
	return coll, CheckIDs(coll.Path)
}

func bind[Ref any](c *firestorex.Client, name, kind string, lookUp func(*firestorex.Client, string) *Ref) (*Ref, error) {
	if err := CheckDatabase(c, name); err != nil {
		return nil, err
	}
	ref := lookUp(c, Relative(name))
	if ref == nil {
		return nil, coded.Invalid("the reference is not the path of a %s; is an ID empty, or does it hold a slash?", kind)
	}
	return ref, nil
}
