package check

import "context"

// An Assumption is something that the library takes the service to do.
type Assumption struct {
	Name string `json:"name"`
	// Claim says what should hold.
	Claim string `json:"claim"`
	// NeededBy names the features that depend on it.
	NeededBy string `json:"neededBy"`
	// Optional is set if those features are still correct without it, and only cost more.
	Optional bool `json:"optional"`

	// try returns a [violation] if the claim is seen to be false, and another error
	// if it cannot tell. With neither, note may say more about how it held.
	try func(context.Context, *scratch) (note string, err error)
}

// assumptions are tried in this order. Without the first, the others cannot be.
var assumptions = []Assumption{
	{
		Name: "permissions", try: tryPermissions,
		Claim:    "The caller may get, list, create, update and delete documents, and begin transactions.",
		NeededBy: "everything; a writer also needs to get, to learn whether a write whose reply was lost applied",
	},
	{
		Name: "commit-times", try: tryCommitTimes,
		Claim:    "A document's update time is its commit's time, times only rise, and a read tells a time no earlier.",
		NeededBy: "versions, leases, the client's clock, checking a write after a lost reply",
	},
	{
		Name: "preconditions", try: tryPreconditions,
		Claim:    "A failed precondition fails its whole commit, and a write that only checks one changes nothing.",
		NeededBy: "Mutate, versions, unique values, receipts, queue, migrate, import",
	},
	{
		Name: "transforms", try: tryTransforms,
		Claim:    "A commit's reply holds the values that its increments and server timestamps stored.",
		NeededBy: "the documents that Repo's writes return",
	},
	{
		Name: "resent-commit", try: tryResentCommit,
		Claim:    "A transaction's commit that is sent twice applies once.",
		NeededBy: "RunTransaction after a lost reply",
	},
	{
		Name: "begin-with-read", try: tryBeginWithRead,
		Claim:    "A get, a query or an aggregation can begin a transaction, and gives its ID in the first reply.",
		NeededBy: "RunTransaction",
	},
	{
		Name: "isolation", try: tryIsolation,
		Claim:    "A transaction that began with a read never commits over a change to what it read.",
		NeededBy: "RunTransaction",
	},
	{
		Name: "history", try: tryHistory,
		Claim:    "A read at a past time sees the document as it was then, to the microsecond, deletions included.",
		NeededBy: "checking a write after a lost reply, stale reads, resumed gets",
	},
	{
		Name: "resume-order", try: tryResumeOrder,
		Claim:    "Values and names sort as documented, and a query goes on from a cursor, on the same snapshot, with no gap or repeat.",
		NeededBy: "resumed queries, pages, long `in` filters, queue, export",
	},
	{
		Name: "descendants", try: tryDescendants,
		Claim:    "A query for all descendants finds documents under missing parents, and keeps within its cursors.",
		NeededBy: "recursive deletes, migrate, export",
	},
	{
		Name: "aggregations", try: tryAggregations,
		Claim:    "Counts and sums are exact, and honour a read time.",
		NeededBy: "sharded counters, queue status, stale counts",
	},
	{
		Name: "batch-write", try: tryBatchWrite,
		Claim:    "Each write of a BatchWrite has a status of its own, and one that fails spares the others.",
		NeededBy: "bulk, migrate, import",
	},
	{
		Name: "listeners", try: tryListeners,
		Claim:    "A listener hears of changes, and one that resumes from its token learns of those that it missed.",
		NeededBy: "Watch, waking an idle queue",
	},
	{
		Name: "transaction-errors", try: tryTransactionErrors,
		Claim:    "A commit of a closed transaction is refused in words that the client knows.",
		NeededBy: "running an expired transaction again, ErrOutcomeUnknown",
	},
	{
		Name: "document-errors", try: tryDocumentErrors, Optional: true,
		Claim:    "A failed precondition is reported in words that the client knows.",
		NeededBy: "ErrNotFound and ErrConflict without one more read",
	},
	{
		Name: "edition", try: tryEdition, Optional: true,
		Claim:    "As in the Standard edition, a query with no OrderBy is sorted by its inequality field and then by name.",
		NeededBy: "resuming such a query of the SDK's after it is cut; without it, the call fails as the SDK's would",
	},
}
