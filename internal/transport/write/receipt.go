package write

import (
	"cmp"
	"context"
	"time"

	pb "cloud.google.com/go/firestore/apiv1/firestorepb"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/firestorex/firestorex/ids"
	"github.com/firestorex/firestorex/internal/transport/rpc"
	"github.com/firestorex/firestorex/internal/wire"
)

// A receipt is a document with a random ID that is created in the same commit as
// the caller's writes, so it exists exactly if they applied. To settle a commit
// that has no receipt yet, we create a void one, on which a late attempt then fails.
const (
	receiptVersion = 1
	// ReceiptExpiry is the field that a TTL policy should be set on.
	ReceiptExpiry = "expires"
	receiptVoid   = "void"
	receiptLife   = 24 * time.Hour

	// receiptGrace is how long settling may go on after the caller's context has ended.
	receiptGrace = time.Second
)

func (w *Writer) receiptCollection(c rpc.Call) string { return cmp.Or(w.Receipts, c.Write.Receipts) }

func newReceiptName(database, collection string) string {
	return database + "/documents/" + collection + "/" + ids.New()
}

func (w *Writer) receiptWrite(name string, void bool) *pb.Write {
	expires := w.Clock.NowOrLocal().Add(receiptLife).Truncate(time.Second)
	fields := map[string]*pb.Value{"v": wire.Int(receiptVersion), ReceiptExpiry: wire.Time(expires)}
	if void {
		fields[receiptVoid] = wire.Bool(true)
	}
	return wire.Set(name, fields, wire.IfExists(false))
}

// readReceipt finds that the commit with this receipt applied, or that it did not and
// now never can. It is unclear only if the server cannot be reached.
func (w *Writer) readReceipt(ctx context.Context, c rpc.Call, name string) finding {
	ctx, cancel := rpc.Outlive(ctx, func() time.Duration { return receiptGrace })
	defer cancel()
	for loop := w.Policy.Loop(); ; {
		docs, _, err := w.helper(c).GetAt(ctx, []string{name}, nil, time.Time{})
		switch receipt := docs[name]; {
		case err != nil:
			return finding{unclear: err}
		case receipt.GetFields()[receiptVoid] != nil:
			return finding{}
		case receipt != nil:
			return finding{applied: &applied{at: receipt.GetCreateTime().AsTime()}}
		}
		// A single attempt will do, since the next read settles this write too.
		c.Timeout = loop.AttemptTimeout(ctx)
		if _, err = (rpc.Helper{Next: w.Next, For: c}).Commit(ctx, w.receiptWrite(name, true)); err == nil {
			return finding{}
		}
		if status.Code(err) != codes.AlreadyExists && loop.Wait(ctx, err) != nil {
			return finding{unclear: err}
		}
	}
}
