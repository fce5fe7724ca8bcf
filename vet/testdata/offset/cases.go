package offset

import "cloud.google.com/go/firestore"

type list struct{}

func (list) Offset(int) {}

func pages(c *firestore.CollectionRef, page int) {
	_ = c.Offset(page * 20)   // want `bills every document that it skips; .*StartAfter`
	_ = c.Limit(5).Offset(10) // want `Offset`

	_ = c.Offset(0)
	list{}.Offset(page)
}
