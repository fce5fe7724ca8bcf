// Package firestorex is the official Firestore client with Google's best
// practices built in.
//
// # Start
//
// Change the constructor. It takes the SDK's options, and [Config] has ours.
//
//	client, err := firestorex.NewClient(ctx, projectID)
//
// A [Client] embeds *firestore.Client, so references, queries, snapshots, struct
// tags and status codes are the SDK's own. Under them, reads are retried and
// resumed until they finish, and no increment or transaction is applied twice.
//
// A variable, field or parameter of type *firestore.Client must change its type, or
// be given client.Client. That client has the same retries, but keeps the SDK's
// versions of [Client.RunTransaction] and [Client.BulkWriter].
//
// # Handle a write's error
//
// Every write ends in one of three ways:
//
//   - nil: it took effect, and an increment or a transaction did so exactly once;
//   - [ErrOutcomeUnknown]: it took effect once or not at all;
//   - any other error: it did not take effect.
//
// The second means that no reply came, and the client could not find out what
// happened. Check for it first, and repeat the write only if that is harmless. With
// [Config.Receipts] it arises only while the server is out of reach, or when the
// context ends.
//
// # Store and load Go values
//
// A [Repo] is a collection of one type. It checks every ID before it is used,
// and reports [ErrNotFound], [ErrConflict] and [ErrDuplicate].
//
//	users, err := firestorex.NewRepo[User](client, "users")
//	added, err := users.Add(ctx, User{Name: "Ada"})
//	user, err := users.Get(ctx, added.ID)
//
// It also stores types that the SDK loses, such as decimals. Package
// [github.com/firestorex/firestorex/codec] has the rules and the struct tags. [Sub]
// gives the repository of a subcollection, such as one tenant's.
//
// Add picks a random ID. For a key of your own, such as an order number, use
// [github.com/firestorex/firestorex/ids.Scatter].
//
// # Change a document
//
// [Repo.Mutate] reads, changes and writes atomically, and [Repo.Upsert] also creates
// what is missing. Concurrent calls for one document share a commit.
//
//	user, err := users.Mutate(ctx, id, func(u *User) error {
//		u.Points += 10
//		return nil
//	})
//
// Where the read and the write lie in different requests, hand out the document's
// [Version], and give it back to [Repo.Patch] or [Repo.Replace]. For several
// documents, use [Repo.In] inside [Client.RunTransaction].
//
// # Query
//
// A [Query] is checked against the repository's type, so a misspelt field is an error
// and not an empty result.
//
//	top, err := users.Where("points", ">", 100).OrderBy("points", firestore.Desc).Limit(10).List(ctx)
//
// [Query.Page] gives a page at a time, with tokens that are safe to hand to callers.
// [Query.All] streams any number of results, [Query.Count] counts them, and
// [Query.Watch] follows their changes. Package
// [github.com/firestorex/firestorex/cursor] pages and streams the SDK's own queries.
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
// # Work at scale
//
//   - [github.com/firestorex/firestorex/sharded]: counters, and timestamps that are written often.
//   - [github.com/firestorex/firestorex/queue]: background jobs, with retries and schedules.
//   - [github.com/firestorex/firestorex/bulk]: loading and deleting at a safe pace.
//   - [github.com/firestorex/firestorex/migrate]: changing every document, or moving a live collection.
//   - [github.com/firestorex/firestorex/transfer]: export and import.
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
//
// The manual is in the repository's folder docs. Begin with getting-started.md.
package firestorex
