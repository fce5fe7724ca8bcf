package advisor

import (
	"slices"
	"strings"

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
		harmless = isHarmlessID(segments[i])
	}
	if !harmless {
		return showPath(path, len(segments))
	}
	return strings.Clone(path)
}

// An ID is not shown if it has as many digits as a phone or account number, or is as
// long as a secret. Session tokens and API keys are often IDs, and often hot.
const (
	minPersonalDigits = 7
	minSecretLength   = 16
)

// isHarmlessID is stricter than redact.Name, because a document ID is users'
// data more often than the name of a collection or a field is. An ID from
// ids.Scatter is judged by the key that it holds.
func isHarmlessID(id string) bool {
	if key, err := ids.Unscatter(id); err == nil {
		id = key
	}
	digits := 0
	for _, c := range []byte(id) {
		if isDigit(c) {
			digits++
		}
	}
	return digits < minPersonalDigits && len(id) < minSecretLength && redact.Name(id) == id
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
