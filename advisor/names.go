package advisor

import (
	"slices"
	"strings"

	pb "cloud.google.com/go/firestore/apiv1/firestorepb"

	"github.com/firestorex/firestorex/ids"
	"github.com/firestorex/firestorex/internal/query"
	"github.com/firestorex/firestorex/internal/redact"
	"github.com/firestorex/firestorex/internal/wire"
)

// A docName is a document's name, taken apart.
type docName struct {
	full       string // projects/P/databases/D/documents/users/u/orders/o
	path       string // users/u/orders/o
	parent     string // users/u/orders
	collection string // orders, or a placeholder from redact.CollectionOf
	id         string // o
}

func parseName(full string) docName {
	n := docName{full: full, path: wire.Relative(full)}
	if i := strings.LastIndexByte(n.path, '/'); i >= 0 {
		n.parent, n.id, n.collection = n.path[:i], n.path[i+1:], redact.CollectionOf(n.path)
	}
	return n
}

func nameOf(w *pb.Write) docName {
	return parseName(wire.Target(w))
}

// showPath returns the first n segments of a path, with a star for each document
// ID, as in users/*/orders.
func showPath(path string, n int) string {
	segments := redact.Path(path)[:n]
	for i := 1; i < n; i += 2 {
		segments[i] = "*"
	}
	return strings.Join(segments, "/")
}

// showParent is showPath for the collection that holds a document.
func showParent(name docName) string { return showPath(name.path, strings.Count(name.path, "/")) }

// showDocument returns a document's path with its IDs, if all of them seem
// harmless. Otherwise it hides every ID, since the others may be pieces of the
// one that looks personal.
func showDocument(path string) string {
	segments := strings.Split(path, "/")
	harmless := len(segments)%2 == 0 && slices.Equal(segments, redact.Path(path))
	for i := 1; i < len(segments) && harmless; i += 2 {
		key, err := ids.Unscatter(segments[i])
		harmless = isHarmlessID(segments[i]) && (err != nil || isHarmlessID(key))
	}
	if !harmless {
		return showPath(path, len(segments))
	}
	return strings.Clone(path)
}

// isHarmlessID is stricter than redact.Name, because a document ID is users'
// data more often than the name of a collection or a field is.
func isHarmlessID(id string) bool {
	digits := 0
	for _, c := range id {
		if '0' <= c && c <= '9' {
			digits++
		}
	}
	return digits < 7 && redact.Name(id) == id
}

// showField returns the field path with these names as it may be shown. Personal
// data that was cut at its dots hides the whole path. A name that is personal as
// a whole hides all but the first name.
func showField(names []string) string {
	if kind := redact.SplitField(names); kind != "" {
		return "<" + kind + ">"
	}
	shown := make([]string, len(names))
	for i, name := range names {
		shown[i] = redact.Name(name)
		if redact.Personal(name) != "" {
			return strings.Join(append(shown[:min(i, 1)], shown[i]), ".")
		}
		if shown[i] == name {
			shown[i] = query.JoinPath(name)
		}
	}
	return strings.Join(shown, ".")
}

// fieldPlace is the Place of a finding about a field.
func fieldPlace(collectionID string, names []string) string {
	return redact.Name(collectionID) + ", field " + showField(names)
}
