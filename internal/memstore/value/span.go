package value

import "github.com/firestorex/firestorex/internal/memstore/clock"

// Above sorts after every key, inverted or not, so k+Above is the upper bound
// of everything that begins with the key k.
const Above = "\xff"

// A Span is the keys from Lo up to, but without, Hi.
type Span struct{ Lo, Hi string }

// Everything spans all keys.
var Everything = Span{"", Above}

// Contains reports whether key is in s.
func (s Span) Contains(key string) bool { return s.Lo <= key && key < s.Hi }

// Intersect returns the keys that are in both s and t.
func (s Span) Intersect(t Span) Span { return Span{max(s.Lo, t.Lo), min(s.Hi, t.Hi)} }

// Subtree spans the name keys of all that is at or under path.
func Subtree(path string) Span {
	prefix := string(appendSegments(nil, path))
	return Span{prefix, prefix + Above}
}

// TimestampsUpTo spans the keys of the timestamps that are no later than t.
func TimestampsUpTo(t clock.Instant) Span {
	return Span{string(tagTimestamp), Key(Timestamp(t)) + Above}
}
