package ignore

import "cloud.google.com/go/firestore"

func silenced(q firestore.Query, skip int) {
	//firestorevet:ignore offset the list never has more than 50 rows
	q = q.Offset(skip)

	q = q.Offset(skip) //firestorevet:ignore offset the list is short
	q = q.Offset(skip) // want `Offset reads`

	q = q.Limit(1).
		//firestorevet:ignore offset the list is short,
		// and stays so.
		Offset(skip)

	q = q.Offset(skip) /* want `Offset reads` */                    //firestorevet:ignore iterator another rule
	q = q.Offset(skip) /* want `Offset reads` `give a reason` */    //firestorevet:ignore offset
	q = q.Offset(skip) /* want `Offset reads` `one of the rules` */ //firestorevet:ignore ofset the list is short
}
