package advisor

import (
	"bytes"
	"cmp"

	pb "cloud.google.com/go/firestore/apiv1/firestorepb"
)

// A sequence is recognised by counting the keys that are higher, or lower, than
// all before them. In a window of 200 random keys about 6 are, and the count
// reaches 20 only once in 100 million windows. A sequence reaches 20 even when concurrent
// writers shuffle it, or when it is only a part of the traffic.
const (
	sequenceWindow  = 200
	minSequenceKeys = 50
	minNewExtremes  = 20
	maxKeyLen       = 128
)

// A sequenceDetector finds out whether keys keep rising or falling.
type sequenceDetector struct {
	highest, lowest   []byte
	keys, highs, lows int
}

// add returns "rise" or "fall" once it is sure, and then starts over. A new
// highest or lowest key counts only if compare finds it related to the previous one.
func (d *sequenceDetector) add(key []byte, compare func(a, b []byte) (order int, related bool)) (direction string) {
	if d.keys == 0 {
		d.highest, d.lowest = append(d.highest[:0], key...), append(d.lowest[:0], key...)
		d.highs, d.lows = 0, 0
	} else if bytes.Equal(key, d.highest) || bytes.Equal(key, d.lowest) {
		return "" // the writes of one batch often share a time, and would fill the window
	}
	if order, related := compare(key, d.highest); order > 0 {
		if d.highest = append(d.highest[:0], key...); related {
			d.highs++
		}
	} else if order, related := compare(key, d.lowest); order < 0 {
		if d.lowest = append(d.lowest[:0], key...); related {
			d.lows++
		}
	}
	d.keys = (d.keys + 1) % sequenceWindow
	if d.keys < minSequenceKeys || max(d.highs, d.lows) < minNewExtremes {
		return ""
	}
	if d.keys = 0; d.highs >= d.lows {
		return "rise"
	}
	return "fall"
}

// checkSequence looks at the ID of a document that may be new.
func (a *Advisor) checkSequence(name docName, precondition *pb.Precondition) {
	if precondition.GetExists() || precondition.GetUpdateTime() != nil {
		return
	}
	series := a.series.at(hash(name.full[:len(name.full)-len(name.id)+len(seriesPrefix(name.id))]))
	a.buffer = append(a.buffer[:0], name.id[:min(len(name.id), maxKeyLen)]...)
	compare := compareIDs
	if precondition != nil { // the document is new for certain, so any order is a sequence
		compare = func(a, b []byte) (int, bool) {
			order, _ := compareIDs(a, b)
			return order, true
		}
	}
	if direction := series.add(a.buffer, compare); direction != "" {
		a.report(RuleSequentialIDs, showParent(name),
			"Draw IDs with ids.New, or derive them from your keys with ids.Scatter. Package migrate moves existing documents.",
			"The IDs of new documents %s one after another, so the writes all land on one end of the key range.", direction)
	}
}

// autoIDLength is the length of the IDs that NewDoc and ids.New draw.
const autoIDLength = 20

// seriesPrefix returns the letters, up to three, that tell the series of id from others
// in its collection. IDs that look drawn at random all count as one series, since each
// would otherwise start its own and evict another.
func seriesPrefix(id string) string {
	if len(id) == autoIDLength && isAlphanumericPath(id) {
		return ""
	}
	n := 0
	for n < min(len(id), 3) && !isDigit(id[n]) {
		n++
	}
	return id[:n]
}

// compareIDs orders IDs with their numbers by value, so that 10 follows 9. Two
// IDs are related if they begin alike or differ in a serial number. That keeps
// random IDs that are rewritten in order from passing for a sequence.
func compareIDs(a, b []byte) (order int, related bool) {
	same := 0
	for same < min(len(a), len(b)) && a[same] == b[same] {
		same++
	}
	start := same
	for start > 0 && isDigit(a[start-1]) {
		start--
	}
	endA, endB := numberEnd(a, same), numberEnd(b, same)
	serial := endA > start && endB > start && endsWord(a, endA) && endsWord(b, endB)
	if serial {
		order = cmp.Compare(endA, endB)
	}
	uuidV1 := len(a) == 36 && string(a[13:15]) == "-1" // begins with the fastest digits of a clock
	return cmp.Or(order, bytes.Compare(a, b)), same >= 5 || uuidV1 || serial && !bytes.ContainsAny(a[:start], "0123456789")
}

func numberEnd(s []byte, i int) int {
	for i < len(s) && isDigit(s[i]) {
		i++
	}
	return i
}

func isDigit(c byte) bool { return '0' <= c && c <= '9' }

func isLetter(c byte) bool { return 'a' <= c|0x20 && c|0x20 <= 'z' }

func endsWord(s []byte, i int) bool { return i == len(s) || !isLetter(s[i]) }
