package query

import (
	"maps"
	"slices"
	"strings"

	pb "cloud.google.com/go/firestore/apiv1/firestorepb"

	"github.com/firestorex/firestorex/internal/wire"
)

// IndexedBytes is how much of a value an index of the Standard edition holds.
// Values that agree this far tie in a query's order.
const IndexedBytes = 1500

// Truncate returns the part of v that an index of the Standard edition holds, or v
// itself if that is all of it. The result is only for [Compare], since a string
// may be cut inside a character.
func Truncate(v *pb.Value) *pb.Value {
	room := IndexedBytes
	return truncate(v, &room)
}

// truncate takes the stored size of v from room.
func truncate(v *pb.Value, room *int) *pb.Value {
	fits := max(*room, 0)
	switch rank(v) {
	case stringRank:
		s := v.GetStringValue()
		if *room -= len(s) + 1; len(s) > fits {
			return wire.String(s[:fits])
		}
	case bytesRank:
		b := v.GetBytesValue()
		if *room -= len(b); len(b) > fits {
			return wire.Bytes(b[:fits])
		}
	case arrayRank:
		var kept []*pb.Value
		for _, element := range v.GetArrayValue().GetValues() {
			if *room > 0 {
				kept = append(kept, truncate(element, room))
			}
		}
		if !slices.Equal(kept, v.GetArrayValue().GetValues()) {
			return wire.Array(kept)
		}
	case mapRank:
		fields, kept := v.GetMapValue().GetFields(), map[string]*pb.Value{}
		for _, name := range slices.Sorted(maps.Keys(fields)) {
			if *room > 0 {
				*room -= len(name) + 1
				kept[name] = truncate(fields[name], room)
			}
		}
		if !maps.Equal(kept, fields) {
			return wire.Map(kept)
		}
	case nullRank, boolRank:
		*room--
	case referenceRank:
		_, path, _ := strings.Cut(v.GetReferenceValue(), "/documents/")
		*room -= len(path) + 17
	case geoPointRank:
		*room -= 16
	default:
		*room -= 8
	}
	return v
}
