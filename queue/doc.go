// Package queue works through a Firestore collection as a queue of jobs.
// Each job is one document, which is called its item.
//
// Nothing is lost: an item is deleted only after its handler returned nil for
// the version that is stored, or in the commit that copies it to the dead
// letters. Writes that the handler attaches to the item commit with that
// deletion, exactly once. The handler itself runs once for each item, however
// many consumers there are and whatever replies get lost. It runs again only if
// it failed, the item was changed, or its consumer died or lost its lease.
//
// No single item can stop the queue. One that fails, hangs or kills its process
// uses up its own attempts, and becomes a dead letter.
//
// An item costs one read and one delete. An item that waits costs nothing until
// it is due. An idle consumer holds no lease and writes nothing: it waits on a
// listener.
//
// # Start
//
// Any collection whose documents have a "created" field is a queue already:
//
//	q, err := queue.Open(client, client.Collection("jobs"), nil)
//	...
//	stats, err := q.Run(ctx, func(ctx context.Context, item *queue.Item) error {
//		return send(ctx, item.Data())
//	})
//
// [Queue.Run] returns when it is cancelled, and [Queue.Drain] when the queue is
// empty. Add items with [Queue.Enqueue], or with any client in any language.
// [At] schedules a job, [Key] keeps out duplicates, and [OpenTyped] gives jobs
// and handlers a Go type.
//
// A queue keeps its state and its dead letters in collections beside its own. [Delete]
// deletes all of it, and package transfer copies all of it.
//
// # Order
//
// Handlers start in the order of the field, and run concurrently. With one
// worker and one shard, each finishes before the next starts. An item that
// fails or is snoozed does not hold up the rest, and one that arrives behind
// those already read is handled when it is found.
//
// # Scale
//
// Firestore takes about 500 writes a second to a collection with a rising
// indexed field. [Options.Shards] spreads a queue over several collections. One
// consumer at a time holds the lease of a busy shard, and consumers even out the
// shards among themselves; the others stand by to take over.
package queue
