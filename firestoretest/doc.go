// Package firestoretest is a Firestore for tests: a gRPC server in the test's
// own process, with real state, faults on demand and a count of what the
// service would bill.
//
// # Getting a client
//
//	srv := firestoretest.New(t)
//	client := srv.Client(t)
//
// Each [New] is an empty database of its own, so parallel tests do not meet.
// Where FIRESTORE_EMULATOR_HOST is set, the data lives in Google's emulator and
// the controls below work as before. [Server.ClientOptions] connects the
// official client, [Start] needs no test, and [Server.LoadFixtures] fills the
// database from a file.
//
// # As strict as production
//
// [Options.RequireIndexes] refuses a query that lacks its index, and says what to
// add. [Options.Enterprise] models the other edition's order and transactions.
//
// # Faults
//
// Make a [Fault], narrow it, and inject it:
//
//	srv.Inject(firestoretest.LoseReply().On(firestoretest.Commit).Times(1))
//
// Link faults act on the bytes of whole connections: [Server.Throttle],
// [Server.PauseOpenConnections], [Server.PauseAllConnections],
// [Server.ResetConnections], [Server.HalfCloseConnections] and [Server.Silence].
//
// # Costs
//
// [Server.Measure] returns the RPCs and billed operations of a function, and
// [Server.Calls] the latest requests.
//
// # Time
//
// A stale read cannot see what was written a moment ago. [Server.Advance] moves
// the server's clock, so that it can. That also expires transactions, and the
// documents under a TTL policy.
package firestoretest
