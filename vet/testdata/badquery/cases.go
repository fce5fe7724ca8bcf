package badquery

import (
	"context"

	"cloud.google.com/go/firestore"
)

func constants(q firestore.Query, snap *firestore.DocumentSnapshot, op string) {
	_ = q.Where("a", "like", 1)                             // want `the operator "like" is refused`
	_ = q.WherePath(firestore.FieldPath{"a", ""}, "==", 1)  // want `empty name`
	_ = q.Where("a/b", "==", 1)                             // want `the field path "a/b" is refused`
	_ = q.Where("a", "<", nil)                              // want `with nil`
	_ = q.Where("a", "in", "x")                             // want `needs a list`
	_ = q.OrderBy("a..b", firestore.Asc)                    // want `empty name`
	_ = q.Select("a", "tags[0]")                            // want `is refused`
	_ = q.NewAggregationQuery().WithSum("", "sum")          // want `empty name`
	_ = firestore.Update{Path: "a.*"}                       // want `is refused`
	_ = firestore.PropertyFilter{Path: "a", Operator: "eq"} // want `the operator "eq"`
	snap.DataAt("a.")                                       // want `empty name`

	_ = q.Where("a.b-c d", "!=", nil).Where(firestore.DocumentID, "not-in", []string{"x"}).Where("a", op, 1)
	_ = q.WherePath(firestore.FieldPath{"a/b"}, "array-contains", "x")
	_ = firestore.Update{Path: "", FieldPath: firestore.FieldPath{"a"}}
}

func Erased(q firestore.Query, field, op string, bound any, filter firestore.EntityFilter, paged bool) {
	_ = q.Where(field, "==", 1).OrderBy("a", firestore.Asc).StartAt(1) // want `StartAt erases the error of the Where`
	_ = q.Where("a", ">", bound).EndAt(1)                              // want `EndAt erases`
	_ = q.WhereEntity(filter).EndBefore(1)                             // want `error of the WhereEntity`

	_ = q.StartAt(1).Where(field, op, 1)
	_ = q.Where("a", "==", bound).Where("b", ">", field).StartAt(1)
	_ = q.WhereEntity(firestore.OrFilter{Filters: []firestore.EntityFilter{firestore.PropertyFilter{Path: "a", Operator: "==", Value: 1}}}).StartAt(1)
	direction := "<"
	if paged {
		direction = ">"
	}
	_ = q.Where("a", direction, 1).StartAt(1)
	onlyConstantCallers(q, "a")

	q = q.Where("a", op, 1)
	if paged {
		q = q.StartAfter(1) // want `StartAfter erases`
	}
}

func onlyConstantCallers(q firestore.Query, field string) { _ = q.Where(field, "==", 1).StartAt(1) }

func discarded(c *firestore.CollectionRef, a *firestore.AggregationQuery) {
	c.Where("a", "==", 1) // want `Where returns a new query`
	a.WithCount("n")
}

func runTwice(ctx context.Context, c *firestore.CollectionRef, tx *firestore.Transaction) {
	last := c.OrderBy("a", firestore.Asc).LimitToLast(3)
	last.Documents(ctx).GetAll()
	tx.Documents(last).GetAll() // want `opposite order`

	base := c.OrderBy("a", firestore.Asc)
	base.Documents(ctx).GetAll()
	base.LimitToLast(1).Documents(ctx).GetAll()
	base.Limit(1).Documents(ctx).GetAll() // want `opposite order`

	polled := c.OrderBy("a", firestore.Asc).LimitToLast(3)
	for {
		polled.Documents(ctx).GetAll() // want `opposite order`
	}
}

func runOnce(ctx context.Context, c *firestore.CollectionRef, either bool) {
	filtered := c.Where("b", "==", 1)
	for range 3 {
		q := filtered.OrderBy("a", firestore.Asc).LimitToLast(3)
		if either {
			q.Documents(ctx).GetAll()
		} else {
			q.Documents(ctx).GetAll()
		}
	}
	first := filtered.OrderBy("a", firestore.Asc).LimitToLast(3).Limit(3)
	first.Documents(ctx).GetAll()
	first.Documents(ctx).GetAll()
}
