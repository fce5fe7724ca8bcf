package write

import (
	"slices"
	"time"

	pb "cloud.google.com/go/firestore/apiv1/firestorepb"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/firestorex/firestorex/internal/readtime"
	"github.com/firestorex/firestorex/internal/retry"
	"github.com/firestorex/firestorex/internal/transform"
	"github.com/firestorex/firestorex/internal/wire"
)

// A delivery is a set of writes that apply together, across the attempts to send
// them. It decides what each failure allows.
type delivery struct {
	writes []*pb.Write
	// hasID is set if the writes go under a transaction ID, which commits once.
	hasID bool
	// afterReads is set if they belong to a transaction that may have read.
	afterReads bool
	// returnsAborts is set if an abort is for the caller to retry.
	returnsAborts bool
	// receipt and fresh name documents that only these writes can create.
	receipt, fresh string
	// lock is as in rpc.WriteOptions.
	lock string

	// doubt is the failure of the latest attempt that may have applied, or nil.
	doubt error
	// firstSent is when the first such attempt left.
	firstSent readtime.Moment
	// unchecked is set if there has been such an attempt since the history was last
	// read. sent and lost are when those attempts began and ended.
	unchecked  bool
	sent, lost readtime.Moment
	// checkedUntil is the server time up to which the history does not hold the writes.
	checkedUntil time.Time
	// guarded, unless nil, is what the next attempt sends in place of writes. See [delivery.guard].
	guarded []*pb.Write
	// guardFailures counts the guarded attempts that the server refused for their preconditions.
	guardFailures int
	// needsGuard is set if a reply has been lost since the last of those.
	needsGuard bool
}

// maxGuardFailures lets writes through to a busy document even if replies keep being lost.
const maxGuardFailures = 3

// errChanged stands for the failure of a precondition that the caller did not ask for.
// It is no sign of trouble on the server, so the next attempt follows without a wait.
var errChanged = status.Error(codes.Aborted, "firestorex: a document changed while a write to it was being sent again")

// failed records that an attempt which left at sent has failed with err. It reports
// whether another may follow, and returns the failure as the caller should see it.
func (d *delivery) failed(err error, sent readtime.Moment, clock *readtime.Clock) (mayRetry bool, _ error) {
	if d.guarded != nil && refusesPrecondition(err) {
		d.guarded, d.needsGuard, d.unchecked = nil, false, true
		d.guardFailures++
		return true, errChanged
	}
	transactionOver := retry.TransactionLost(err) && (d.hasID || d.returnsAborts && d.doubt == nil)
	if retry.Ambiguous(err) && len(d.writes) > 0 {
		if d.doubt == nil {
			d.firstSent = sent
		}
		if !d.unchecked {
			d.sent = sent
		}
		d.doubt, d.lost, d.unchecked, d.needsGuard = err, clock.Mark(), true, true
		// An attempt that timed out here was not answered, and may yet be served.
		if !d.mayResend() || retry.TimedOut(err) && !d.appliesOnlyOnce() {
			return false, err
		}
	}
	return !transactionOver && retry.Transient(err), err
}

// guard makes the next attempt depend on the documents still being as they are in now,
// up to which the history does not hold the writes. An attempt whose connection broke
// may be waiting for a lock on the server. If it applies first, the next one then fails
// and the history is read again.
//
// The attempt after a failed guard has none, or it would never get through to a busy
// document. It needs none, since the guarded attempt waited for the same locks.
func (d *delivery) guard(now State) {
	if d.guarded = nil; !d.needsGuard || d.guardFailures >= maxGuardFailures || d.appliesOnlyOnce() || d.fresh != "" {
		return
	}
	seen := map[string]bool{}
	for i, w := range d.writes {
		name := wire.Target(w)
		doc, own := now.Docs[name], w.GetCurrentDocument()
		if !seen[name] && (!conditional(w) || own.GetExists() && doc != nil) {
			if d.guarded == nil {
				d.guarded = slices.Clone(d.writes)
			}
			d.guarded[i] = wire.Shallow(w)
			d.guarded[i].CurrentDocument = wire.IfUnchanged(doc.GetUpdateTime())
		}
		seen[name] = true
	}
}

// refusesPrecondition reports whether err has one of the codes that a failed precondition gives.
func refusesPrecondition(err error) bool {
	code := status.Code(err)
	return code == codes.AlreadyExists || code == codes.NotFound || code == codes.FailedPrecondition
}

// appliesOnlyOnce reports whether the server itself lets no more than one attempt apply.
func (d *delivery) appliesOnlyOnce() bool { return d.hasID || d.receipt != "" || d.lock != "" }

// mayResend reports whether the writes may be sent again after a lost reply at all.
func (d *delivery) mayResend() bool { return d.appliesOnlyOnce() || !countsTwice(d.writes) }

// mustLook reports whether the history has to be read before the next attempt.
func (d *delivery) mustLook() bool { return d.unchecked && !d.appliesOnlyOnce() }

// alsoRefusesEarlierAttempts reports whether cause, the answer to the latest attempt,
// would also be the answer to an earlier one that is still on its way.
func (d *delivery) alsoRefusesEarlierAttempts(cause error) bool {
	if retry.TransactionClosed(cause) {
		return false // it may be closed because the earlier attempt is being served
	}
	return refusesPrecondition(cause) || status.Code(cause) == codes.InvalidArgument || d.hasID && retry.TransactionLost(cause)
}

// provenByContent reports whether finding the writes' content stored is as good as
// knowing that they applied. It is for plain sets, updates and deletes: had a rival
// stored the same, ours would have followed it and changed nothing. It is not for a
// write that only one caller can win, or that adds to what is there.
func (d *delivery) provenByContent() bool {
	deleted := deletedBy(d.writes) // an update's need for its document leaves no trace in those
	return !d.afterReads && !slices.ContainsFunc(d.writes, func(w *pb.Write) bool {
		plainUpdate := w.GetDelete() == "" && w.GetCurrentDocument().GetExists() && !deleted[wire.Target(w)]
		return increments(w) || conditional(w) && !plainUpdate
	})
}

// deletedBy returns the names of the documents that writes delete.
func deletedBy(writes []*pb.Write) map[string]bool {
	deleted := map[string]bool{}
	for _, w := range writes {
		if name := w.GetDelete(); name != "" {
			deleted[name] = true
		}
	}
	return deleted
}

// reordersArray reports whether writes remove an element from an array and then add it
// again. Applying them a second time can give the array another order.
func reordersArray(writes []*pb.Write) bool {
	removed := map[[2]string][]*pb.Value{} // by document and field
	for _, w := range writes {
		for _, t := range transformsOf(w) {
			field := [2]string{wire.Target(w), t.GetFieldPath()}
			if slices.ContainsFunc(t.GetAppendMissingElements().GetValues(), func(v *pb.Value) bool { return transform.Among(removed[field], v) }) {
				return true
			}
			if values := t.GetRemoveAllFromArray().GetValues(); len(values) > 0 {
				removed[field] = append(removed[field], values...)
			}
		}
	}
	return false
}

// countsTwice reports whether applying writes twice could differ from applying them once.
// An update_time precondition guards an increment only if the first commit is
// sure to void it: a write that changes nothing keeps its update time. That a
// document must not exist is no guard, since someone may delete it in between.
func countsTwice(writes []*pb.Write) bool {
	unguarded := false
	for _, w := range writes {
		versioned := w.GetCurrentDocument().GetUpdateTime() != nil
		if versioned && w.GetDelete() != "" {
			return false
		}
		unguarded = unguarded || !versioned && increments(w)
	}
	return unguarded || reordersArray(writes)
}

// needsReceipt reports whether a client with receipts writes one for these writes.
func needsReceipt(writes ...*pb.Write) bool {
	return slices.ContainsFunc(writes, func(w *pb.Write) bool { return conditional(w) || increments(w) }) || reordersArray(writes)
}

func conditional(w *pb.Write) bool { return w.GetCurrentDocument().GetConditionType() != nil }

func increments(w *pb.Write) bool {
	return slices.ContainsFunc(transformsOf(w), func(f *pb.DocumentTransform_FieldTransform) bool { return f.GetIncrement() != nil })
}

func creates(w *pb.Write) bool {
	exists, ok := w.GetCurrentDocument().GetConditionType().(*pb.Precondition_Exists)
	return ok && !exists.Exists && w.GetDelete() == ""
}

func transformsOf(w *pb.Write) []*pb.DocumentTransform_FieldTransform {
	if w.GetTransform() != nil {
		return w.GetTransform().GetFieldTransforms()
	}
	return w.GetUpdateTransforms()
}
