package sharded

import (
	"fmt"
	"path"
	"time"

	pb "cloud.google.com/go/firestore/apiv1/firestorepb"
	"google.golang.org/grpc/codes"

	"github.com/firestorex/firestorex/internal/errs"
	"github.com/firestorex/firestorex/internal/wire"
)

// The stored layout of a counter at the document D:
//
//	D/shards/7                {Count: 42, firestorex: {format: 1, marks: {m19: "<attempt ID>"}}}
//	D/firestorex_fences/<ID>  {format: 1, expires: <time>}
//
// In every format the total is the sum of the count fields, so any release may
// increment or sum them. Whatever reads marks, or rewrites or deletes shards,
// refuses a newer format.
const (
	format = 1

	ownField    = "firestorex"
	formatField = "format"
	marksField  = "marks"
	// markSlots is how many marks a shard holds. More of them make it rarer that
	// one is overwritten before its writer has looked for it.
	markSlots = 32

	fenceCollection = "firestorex_fences"
	expiresField    = "expires"
	// fenceLife is far longer than a request can linger on its way.
	fenceLife = time.Hour
)

func slotName(i int) string { return fmt.Sprintf("m%02d", i) }

// valueIn returns the value at a path in a document, or nil if either is missing.
func valueIn(doc *pb.Document, path ...string) *pb.Value {
	value, _ := wire.Field(doc, path)
	return value
}

func (c *Counter) countIn(shard *pb.Document) *pb.Value { return valueIn(shard, c.field) }

// checkFormat refuses a shard that a newer release has written to.
func checkFormat(shard *pb.Document) error {
	if stored := valueIn(shard, ownField, formatField).GetIntegerValue(); stored > format {
		return errs.Errorf(codes.FailedPrecondition, "sharded: shard %s has format %d, and this release knows only %d; upgrade firestorex", path.Base(shard.GetName()), stored, format)
	}
	return nil
}
