package badquery

import "cloud.google.com/go/firestore"

func fixes(q firestore.Query) firestore.Query {
	q = q.Where("a", "=", 1)              // want `the operator "="`
	q = q.Where("a", "ARRAY_CONTAINS", 1) // want `the operator`
	q.Where("a", "==", 1).Limit(1)        // want `Limit returns a new query`
	return q
}
