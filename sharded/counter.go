package sharded

import (
	"cmp"
	"context"
	"fmt"
	"math/rand/v2"
	"path"
	"strconv"
	"strings"
	"sync/atomic"

	"cloud.google.com/go/firestore"
	"google.golang.org/grpc/codes"

	"github.com/firestorex/firestorex"
	"github.com/firestorex/firestorex/ids"
	"github.com/firestorex/firestorex/indexes"
	"github.com/firestorex/firestorex/internal/core"
	"github.com/firestorex/firestorex/internal/errs"
	"github.com/firestorex/firestorex/internal/query"
)

const (
	defaultShards = 16
	// maxShards keeps a SUM within the 1,000 index entries that one read pays for.
	maxShards = 999
)

var (
	// ErrOverflow says that a total does not fit an int64, or would not. Its status
	// code is OUT_OF_RANGE.
	ErrOverflow = errs.Errorf(codes.OutOfRange, "sharded: the total overflows int64")
	// ErrInexact says that another program left a number in a shard that is not
	// whole, or that Firestore may have rounded or saturated. Its status code is
	// FAILED_PRECONDITION.
	ErrInexact = errs.Errorf(codes.FailedPrecondition, "sharded: a shard holds no exact whole number")
)

// CounterOptions configures a [Counter]. The defaults match the layout of
// Google's distributed counter for Go.
type CounterOptions struct {
	// Shards is how many documents the writes are spread over, from 1 to 999.
	// Processes may disagree on it, since every shard that exists is counted.
	// The default is 16.
	Shards int
	// Collection is the ID of the subcollection that holds the shards.
	// The default is "shards".
	Collection string
	// Field is the name of the top-level field that holds a shard's count. The
	// default is "Count". Google's samples for most other languages use "count".
	Field string
}

// A Counter is an int64 that many goroutines and processes can add to at once.
// One that was never added to is zero.
//
// A Counter is safe for concurrent use and cheap to make. All Counters of one
// client for the same document share their commits, so a new one for each
// request is fine. Calls share only if the server takes their callers to be the
// same, which [firestorex.Config.SameCredentials] explains.
type Counter struct {
	client *core.Client
	shards *firestore.CollectionRef
	fences *firestore.CollectionRef
	field  string
	width  atomic.Int64 // the number of shards that writes go to
}

// NewCounter returns the counter whose shards lie under ref. It makes no call,
// and the document at ref itself is never read or written. Shards that are
// already there are adopted, and programs that run Google's recipe can go on
// using them.
func NewCounter(c *firestorex.Client, ref *firestore.DocumentRef, opts *CounterOptions) (*Counter, error) {
	client, err := core.Of(c)
	if err != nil {
		return nil, errs.Prefix("sharded", err)
	}
	doc, err := client.Doc(ref)
	if err == nil {
		err = core.CheckIDs(doc.Path)
	}
	if err != nil {
		return nil, errs.Prefix("sharded", err)
	}
	opts = cmp.Or(opts, &CounterOptions{})
	collection, field := cmp.Or(opts.Collection, "shards"), cmp.Or(opts.Field, "Count")
	if err := ids.Validate(collection); err != nil {
		return nil, errs.Invalid("sharded: CounterOptions.Collection: %w", err)
	}
	if collection == fenceCollection {
		return nil, errs.Invalid("sharded: CounterOptions.Collection: %q is reserved", collection)
	}
	if err := query.CheckNames(field); err != nil {
		return nil, errs.Invalid("sharded: CounterOptions.Field: %w", err)
	}
	if field == ownField {
		return nil, errs.Invalid("sharded: CounterOptions.Field: %q is reserved", field)
	}
	counter := &Counter{client: client.Own(), shards: doc.Collection(collection), fences: doc.Collection(fenceCollection), field: field}
	if err := counter.SetShards(cmp.Or(opts.Shards, defaultShards)); err != nil {
		return nil, err
	}
	client.DeclareIndexes(counter.Indexes)
	return counter, nil
}

// SetShards changes how many shards later writes are spread over, from 1 to
// 999. It is safe at any time: shards that fall out of use are still counted.
func (c *Counter) SetShards(n int) error {
	if n < 1 || n > maxShards {
		return errs.Invalid("sharded: Shards is %d, and must be from 1 to %d", n, maxShards)
	}
	c.width.Store(int64(n))
	return nil
}

// Add adds n, which may be negative, and returns once that is durable.
//
// If a reply is lost, Add finds out what happened. It returns
// [firestorex.ErrOutcomeUnknown] only if ctx ends, or the server stays out of
// reach, after n was sent. After any other error n was not added. The end of
// ctx never fails the other calls that share the commit.
//
// An n beyond ±10^13 is added in a transaction over all shards, and refused
// with [ErrOverflow] if the total would not fit. A smaller one is added without
// a look at the total. If that overflows, nothing is lost: [Counter.Value]
// fails until the total is back in range.
func (c *Counter) Add(ctx context.Context, n int64) error {
	if err := c.addInBatch(ctx, n); err != nil {
		return wrap("add", err)
	}
	return nil
}

// AddTx adds n, which must be within ±10^13, if and when tx commits. It counts
// as a write of tx, so call it after the reads. It reads nothing.
func (c *Counter) AddTx(tx *firestore.Transaction, n int64) error {
	if tx == nil {
		return errs.Invalid("sharded: the transaction is nil")
	}
	if !small(n) {
		return errs.Invalid("sharded: AddTx takes amounts within ±10^13; use Add for a larger one")
	}
	if err := tx.Set(c.shards.Doc(path.Base(c.anyShard())), map[string]any{c.field: firestore.Increment(n)}, firestore.MergeAll); err != nil {
		return wrap("add", err)
	}
	return nil
}

// Indexes returns the automatic indexes that the counter relies on: that of the count
// field, which SUM reads, and that of its fences' expiry. It also has two settings that
// only save storage: an exemption for the marks, and a TTL policy for the fences.
func (c *Counter) Indexes() indexes.Spec {
	ascending := []indexes.FieldIndex{{QueryScope: indexes.Collection, Order: indexes.Ascending}}
	return indexes.Spec{
		Required: []indexes.RequiredIndex{
			indexes.RequireOrder(c.shards.ID, query.JoinPath(c.field), indexes.Ascending),
			indexes.RequireOrder(fenceCollection, expiresField, indexes.Ascending),
		},
		FieldOverrides: []indexes.FieldOverride{
			{CollectionGroup: c.shards.ID, FieldPath: ownField, Indexes: []indexes.FieldIndex{}},
			{CollectionGroup: fenceCollection, FieldPath: expiresField, TTL: true, Indexes: ascending},
		},
	}
}

// shard returns the full name of a shard.
func (c *Counter) shard(i int64) string { return c.shards.Path + "/" + strconv.FormatInt(i, 10) }

func (c *Counter) anyShard() string { return c.shard(rand.Int64N(c.width.Load())) }

// wrap names the package and the operation, unless err already does.
func wrap(op string, err error) error {
	if strings.HasPrefix(err.Error(), "sharded: ") {
		return err
	}
	return fmt.Errorf("sharded: %s: %w", op, err)
}
