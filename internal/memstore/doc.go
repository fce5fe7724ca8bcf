// Package memstore is an in-memory Firestore, to be served over gRPC.
//
// This package has the RPCs, and the one mutex that guards all state. Each of its
// sub-packages has one job, and imports only from the rows below its own:
//
//	listen    tells listeners what has changed
//	load      models production's limits on the rate of writes
//	query     checks queries, and runs them on snapshots of indexes
//	write     checks writes, and works out what they would change
//	txn       keeps transactions and their locks
//	schema    knows which indexes and TTL policies are deployed
//	storage   holds documents, their past versions and ordered indexes
//	value     checks, measures and orders values
//	resource  parses the names of databases and documents
//	clock     gives out read and commit times
//
// The tests of all of them are in this package, and go through the RPCs.
//
// None of this shares ordering or validation code with the client library, so that a
// mistake in one cannot be confirmed by the other. It does share the rules on which
// indexes a query requires, in package indexplan.
package memstore
