package redact

import (
	"slices"
	"strings"

	"github.com/firestorex/firestorex/internal/wire"
)

// Personal data that a program puts into a path is cut at its own dots or
// slashes, and the pieces no longer look personal one by one. The functions in
// this file judge a path as a whole.

// SplitField returns the kind of personal data that seems to have been cut at
// its dots into some of the names of a field path, or "". No name of such a path
// may be shown: nothing tells where the part before an @ began.
func SplitField(names []string) string {
	for _, name := range names {
		if hasAtSign(name) && !isWholeAddress(name) {
			return Email
		}
	}
	if len(phonePieces(names)) > 0 {
		return Phone
	}
	return ""
}

// isWholeAddress reports whether an address was certainly not cut at a dot: it still
// has a dot, or it has a comma in place of one before its @. A comma in the domain
// proves nothing, since some programs replace the dots only there.
func isWholeAddress(name string) bool {
	local, _, _ := strings.Cut(strings.ReplaceAll(name, "%40", "@"), "@")
	return strings.Contains(name, ".") || strings.Contains(local, ",")
}

// hasAtSign reports whether name has an @ that follows other text, unlike "@type".
func hasAtSign(name string) bool {
	return name != "" && (strings.Contains(name[1:], "@") || strings.Contains(name[1:], "%40"))
}

// phonePieces returns the positions of neighbouring names that together spell a
// phone number.
func phonePieces(names []string) (positions []int) {
	for start, end := 0, 1; end <= len(names); end++ {
		if end < len(names) && digitsMeet(names[end-1], names[end]) {
			continue
		}
		if run := names[start:end]; len(run) > 1 && holdsPhone(run) {
			for i := range run {
				positions = append(positions, start+i)
			}
		}
		start = end
	}
	return positions
}

func digitsMeet(left, right string) bool {
	left = strings.TrimSuffix(left, ")")
	return left != "" && right != "" && isDigit(left[len(left)-1]) && isDigit(right[0])
}

// holdsPhone tries each stretch of the run, because an array position or another
// number may stand next to the phone number.
func holdsPhone(run []string) bool {
	const mostPieces = 6
	for start := range run {
		for end := start + 2; end <= min(start+mostPieces, len(run)); end++ {
			if Personal(strings.Join(run[start:end], " ")) == Phone {
				return true
			}
		}
	}
	return false
}

// Path returns the segments of a relative path as they may be shown. It is
// [Name] for each segment, and also hides a phone number that spans several.
func Path(path string) []string {
	segments := strings.Split(path, "/")
	pieces := phonePieces(segments)
	for i, segment := range segments {
		if segments[i] = Name(segment); slices.Contains(pieces, i) {
			segments[i] = placeholder(Phone)
		}
	}
	return segments
}

// CollectionOf returns the ID of a document's collection, or a placeholder if
// the rest of the document's relative path shows that the ID is part of something
// that must be hidden. The caller still has to pass the result through [Name].
func CollectionOf(path string) string {
	slashes, id := strings.Count(path, "/"), wire.CollectionID(path)
	switch {
	case slashes == 0:
		return ""
	case slashes%2 == 0:
		// A document ID held a slash, and what looks like the collection is a piece of it.
		return placeholder("document ID")
	case slices.ContainsFunc([]byte(id), isDigit) && slices.Contains(phonePieces(strings.Split(path, "/")), slashes-1):
		return placeholder(Phone)
	default:
		return id
	}
}
