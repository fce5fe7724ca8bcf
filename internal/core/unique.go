package core

import (
	"cmp"
	"context"
	"slices"
	"time"

	pb "cloud.google.com/go/firestore/apiv1/firestorepb"
	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/proto"

	"github.com/firestorex/firestorex/indexes"
	"github.com/firestorex/firestorex/internal/errs"
	"github.com/firestorex/firestorex/internal/query"
	"github.com/firestorex/firestorex/internal/readtime"
	"github.com/firestorex/firestorex/internal/retry"
	"github.com/firestorex/firestorex/internal/unique"
	"github.com/firestorex/firestorex/internal/wire"
)

// This file enforces unique values, as package unique describes, on every write that
// goes through Commit, BatchWrite or RunTransaction.

// ErrDuplicate is exported and documented by the root package.
var ErrDuplicate = errs.Errorf(codes.AlreadyExists, "firestorex: another document holds the unique value")

var errLockTaken = errs.Errorf(codes.Aborted, "firestorex: other writes keep taking the lock of a unique value")

// maxUniqueCalls is how many checks, or checked writes of one BatchWrite, run at once.
const maxUniqueCalls = 32

func (c *Client) uniqueFields() *unique.Fields { return stateIn[unique.Fields](&c.state) }

// DeclareUnique makes the fields at paths unique, from now on, in the collection with
// this full name and in each that differs from it only in its parents' IDs.
func (c *Client) DeclareUnique(collection string, paths [][]string) {
	for _, path := range paths {
		if c.uniqueFields().Declare(collection, path) {
			index := indexes.RequireOrder(wire.CollectionID(collection+"/"), query.JoinPath(path...), indexes.Ascending)
			c.DeclareIndexes(func() indexes.Spec { return indexes.Spec{Required: []indexes.RequiredIndex{index}} })
		}
	}
}

// HasUnique reports whether the document with this full name has a unique field.
func (c *Client) HasUnique(name string) bool { return c.uniqueFields().Has(name) }

// ClaimsUnique reports whether w stores a value in a unique field.
func (c *Client) ClaimsUnique(w *pb.Write) bool {
	claims, err := c.uniqueFields().Claims(w)
	return len(claims) > 0 || err != nil
}

// ChecksUnique reports whether the attempt's writes will be checked for the unique
// fields that c knows of. They are if c itself runs the transaction.
func (t *Tx) ChecksUnique(c *Client) bool { return t.runner == c.shared }

// commitUnique commits writes along with the locks of their unique values.
func (c *Client) commitUnique(ctx context.Context, writes []*pb.Write, opts *CommitOptions) (*pb.CommitResponse, error) {
	var lastLocks []*pb.Write
	var lastErr error
	for loop := c.Backoff(); ; {
		locks, err := c.checkUnique(ctx, writes, nil)
		if err != nil {
			return nil, err
		}
		if len(locks) == 0 {
			return c.commitAsIs(ctx, writes, opts)
		}
		if slices.EqualFunc(locks, lastLocks, func(a, b *pb.Write) bool { return proto.Equal(a.GetCurrentDocument(), b.GetCurrentDocument()) }) {
			return nil, lastErr // no lock has moved, so it was the caller's own precondition that failed
		}
		reply, err := c.commitAsIs(ctx, slices.Concat(writes, locks), opts)
		if !PreconditionFailed(err) {
			if len(reply.GetWriteResults()) > len(writes) {
				reply.WriteResults = reply.GetWriteResults()[:len(writes)]
			}
			return reply, err
		}
		if lastErr != nil {
			if err := loop.Wait(ctx, errLockTaken); err != nil {
				return nil, err
			}
		}
		lastLocks, lastErr = locks, err
	}
}

// batchWriteUnique commits each write that stores a unique value by itself, since it
// needs its locks in the same commit, and sends the rest together.
func (c *Client) batchWriteUnique(ctx context.Context, writes []*pb.Write) []Outcome {
	if !slices.ContainsFunc(writes, c.ClaimsUnique) {
		return c.batchWriteAsIs(ctx, writes)
	}
	outcomes := make([]Outcome, len(writes))
	var rest []*pb.Write
	var restAt []int
	var commits errgroup.Group
	commits.SetLimit(maxUniqueCalls)
	for i, w := range writes {
		if !c.ClaimsUnique(w) {
			rest, restAt = append(rest, w), append(restAt, i)
			continue
		}
		commits.Go(func() error {
			if c.Ramp(wire.CollectionID(wire.Target(w))).Wait(ctx, 1) != nil && ctx.Err() != nil {
				outcomes[i].Err = retry.Ended(ctx, nil)
				return nil
			}
			reply, err := c.Commit(ctx, []*pb.Write{w}, nil)
			if outcomes[i].Err = err; len(reply.GetWriteResults()) > 0 {
				outcomes[i].Result = reply.GetWriteResults()[0]
			}
			return nil
		})
	}
	if len(rest) > 0 {
		for i, outcome := range c.batchWriteAsIs(ctx, rest) {
			outcomes[restAt[i]] = outcome
		}
	}
	_ = commits.Wait() // their errors are in outcomes
	return outcomes
}

// runUnique runs f as one attempt of a transaction, and then adds the locks of the
// unique values that it wrote.
func (c *Client) runUnique(ctx context.Context, tx *Tx, f func(context.Context, *Tx) error) error {
	tx.runner = c.shared
	if err := f(ctx, tx); err != nil {
		return err
	}
	locks, err := c.checkUnique(ctx, tx.Writes(), tx)
	for _, lock := range locks {
		lock.CurrentDocument = nil // the transaction has read it
		err = cmp.Or(err, tx.Write(lock))
	}
	return err
}

// checkUnique fails with [ErrDuplicate] if writes would give a unique value to two
// documents. Otherwise it returns the writes to commit with them, which fail if that
// answer may have changed. tx, if not nil, is the transaction that will commit them.
func (c *Client) checkUnique(ctx context.Context, writes []*pb.Write, tx *Tx) ([]*pb.Write, error) {
	claims, err := c.uniqueFields().Claims(writes...)
	if err != nil {
		return nil, errs.Invalid("firestorex: %w", err)
	}
	if len(claims) == 0 {
		return nil, nil
	}
	c, ctx = &Client{shared: c.shared, own: true}, readtime.With(ctx, nil) // no route, since writes have been through it
	names := make([]string, len(claims))
	for i, claim := range claims {
		names[i] = c.Name(claim.Lock())
	}

	// The locks and the holders are read at once, to save a round trip.
	var locks []Row
	checked := make([]time.Time, len(claims))
	var reads errgroup.Group
	reads.SetLimit(maxUniqueCalls)
	reads.Go(func() (err error) {
		distinct := slices.Compact(slices.Sorted(slices.Values(names)))
		locks, err = c.Get(ctx, distinct, &ReadOptions{Tx: tx})
		return err
	})
	for i, claim := range claims {
		reads.Go(func() (err error) {
			checked[i], err = c.checkClaim(ctx, claim)
			return err
		})
	}
	if err := reads.Wait(); err != nil {
		return nil, err
	}

	taken := make(map[string]time.Time, len(locks))
	lockWrites := make([]*pb.Write, len(locks))
	for i, lock := range locks {
		if lockWrites[i], err = unique.Take(lock.Name, lock.Doc); err != nil {
			return nil, errs.Errorf(codes.FailedPrecondition, "firestorex: %w", err)
		}
		lockWrites[i].CurrentDocument = wire.IfUnchanged(lock.Doc.GetUpdateTime())
		taken[lock.Name] = lock.Doc.GetUpdateTime().AsTime()
	}
	for i, claim := range claims {
		if taken[names[i]].After(checked[i]) { // the query did not see the commit that last took the lock
			if _, err := c.checkClaim(ctx, claim); err != nil {
				return nil, err
			}
		}
	}
	return lockWrites, nil
}

// checkClaim looks for another holder of a value, and returns the time at which there
// was none. The query is part of no transaction, so that it locks no range of an index.
func (c *Client) checkClaim(ctx context.Context, claim unique.Claim) (readTime time.Time, err error) {
	duplicate := func() error {
		return errs.Also(errs.Errorf(codes.AlreadyExists, "firestorex: %s: another document has the same value in the unique field %s",
			wire.CollectionID(claim.Doc), claim.Field), ErrDuplicate)
	}
	if claim.Repeated {
		return readTime, duplicate()
	}
	parent, holders := claim.Holders()
	blocked := false
	for row, err := range c.Query(ctx, parent, holders, nil) {
		if err != nil {
			return readTime, err
		}
		readTime, blocked = row.ReadTime, blocked || row.Doc != nil && claim.BlockedBy(row.Name)
	}
	if blocked {
		return readTime, duplicate()
	}
	return readTime, nil
}
