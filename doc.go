// Package firestorex is the official Firestore client with Google's best
// practices built in.
//
// # Start
//
// Change the constructor, and nothing else:
//
//	client, err := firestorex.NewClient(ctx, projectID)
//
// A [Client] embeds *firestore.Client, so references, queries, snapshots, struct
// tags and status codes are the SDK's own. Under them, reads are retried and
// resumed until they finish, transactions take a round trip less, and no
// increment or transaction is applied twice. [Config] has the settings.
//
// # Handle a write's error
//
// Every write, by any route, ends in one of three ways:
//
//   - nil: it took effect, and an increment or a transaction did so exactly once;
//   - [ErrOutcomeUnknown]: it took effect once or not at all;
//   - any other error: it did not take effect.
//
// The second is what remains of a lost reply when the client cannot find out the
// truth. Check for it first, and repeat the write only if that is harmless. With
// [Config.Receipts] it arises only while the server is out of reach, or when the
// context ends.
//
// # Store and load Go values
//
// A [Repo] is a collection of one type. It checks every ID before it is used,
// and reports [ErrNotFound] and [ErrConflict]. [Sub] gives each tenant its own.
//
//	users, err := firestorex.NewRepo[User](client, "users")
//	added, err := users.Add(ctx, User{Name: "Ada"})
//	user, err := users.Get(ctx, added.ID)
//
// Add draws a scattered ID. For a key of your own, such as an order number, use
// [github.com/firestorex/firestorex/ids.Scatter].
//
// # Change a document
//
// [Repo.Mutate] reads, changes and writes atomically, and callers that meet on
// one document share a commit:
//
//	user, err := users.Mutate(ctx, id, func(u *User) error {
//		u.Points += 10
//		return nil
//	})
//
// Where the read and the write lie in different requests, hand out the document's
// [Version] and use [Repo.Patch] or [Repo.Replace]. For several documents, use
// [Repo.In] inside [Client.RunTransaction].
//
// # List documents
//
// A [Query] is checked against the repository's type, so a misspelled field is an
// error and not an empty list:
//
//	top, err := users.Where("points", ">", 100).Limit(10).List(ctx)
//
// [Query.Page] serves it a page at a time, with tokens that are safe to give to
// clients. [Query.All] streams any number of results, [Query.Count] counts them, and
// [Query.Watch] follows their changes. Package [github.com/firestorex/firestorex/cursor]
// pages and streams the SDK's own queries.
//
// # Make reads faster
//
// A [Group] runs independent reads at once. Under a context from package
// [github.com/firestorex/firestorex/stale] they see one snapshot from 15 seconds
// ago, which the nearest replica can serve and callers can share:
//
//	g := firestorex.NewGroup(stale.Context(ctx))
//	likes := firestorex.Go(g, counter.Value)
//	...
//	err := g.Wait()
//
// # Write more than one place can take
//
//   - [github.com/firestorex/firestorex/sharded]: counters, and rising timestamps.
//   - [github.com/firestorex/firestorex/queue]: a collection as a work queue.
//   - [github.com/firestorex/firestorex/bulk]: loading and deleting at a safe pace.
//   - [github.com/firestorex/firestorex/migrate]: moving live traffic to another collection.
//
// # See what it costs
//
// [WithMeter] counts the billed operations of one request. In [Config.Observers],
// [github.com/firestorex/firestorex/telemetry] reports to OpenTelemetry, and
// [github.com/firestorex/firestorex/advisor] finds hot spots and missing indexes.
//
// # Test
//
// Package [github.com/firestorex/firestorex/firestoretest] is a Firestore in the
// test's own process, with faults on demand:
//
//	client := firestoretest.New(t).Client(t)
package firestorex
