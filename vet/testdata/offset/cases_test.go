package offset

import "cloud.google.com/go/firestore"

func inATest(q firestore.Query) { _ = q.Offset(10) }
