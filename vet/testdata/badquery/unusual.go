package badquery

import (
	"cloud.google.com/go/firestore"
	"github.com/firestorex/firestorex"
)

func ours(repo *firestorex.Repo[struct{}]) {
	_ = repo.Where("a", "like", 1)              // want `the operator "like" is refused`
	_ = repo.Find(firestorex.Where("a", "", 1)) // want `the operator "" is refused`
	_ = repo.Where("a", "==", 1).Where("b", "not-in", []int{1})
}

func FilledInLater(name string) {
	update := firestore.Update{Path: ""}
	update.Path = name
	path := firestore.FieldPath{"tags", ""}
	path[1] = name
}

var columns = map[string]string{"newest": "created", "cheapest": "price"}

func columnFor(newest bool) string {
	if newest {
		return "created"
	}
	return "price"
}

func ChosenFromConstants(q firestore.Query, key string, keys []string, newest bool) {
	for _, field := range keys {
		_ = q.Where(field, "==", 1).StartAt(1) // want `StartAt erases`
	}

	for _, field := range []string{"a", "b"} {
		_ = q.Where(field, "==", 1).StartAt(1)
	}
	if column, ok := columns[key]; ok {
		_ = q.Where(column, "==", 1).StartAt(1)
	}
	_ = q.Where(columnFor(newest), "==", 1).StartAt(1)

	checked := q.Where(key, "==", 1)
	if _, err := checked.Serialize(); err == nil {
		_ = checked.StartAt(1)
	}
}
