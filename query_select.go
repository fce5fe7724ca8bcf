package firestorex

import (
	"reflect"

	"github.com/firestorex/firestorex/internal/checked"
	"github.com/firestorex/firestorex/internal/errs"
)

// Select returns q with results of type P, and fetches only the stored fields of P:
//
//	type owed struct {
//		Cents int64 `firestore:"cents"`
//	}
//	docs, err := Select[owed](bills.Where("paid", "==", false)).List(ctx)
//
// P is a struct other than T. Each of its fields must be a field of T that is stored in the
// same way, and a nested struct may have fewer fields too. With struct{} only the IDs are
// fetched. The new query can still be filtered and ordered by any field of T.
//
// A result is not a T, so it cannot be saved in place of the whole document. To change the
// document, give its Version to [Repo.Patch] or [Repo.UpdateIf]. [Repo.Replace] refuses it.
func Select[P, T any](q Query[T]) Query[P] {
	selected := Query[P]{queryHandle: q.queryHandle, tx: q.tx}
	if q.repo == nil {
		return selected // q has an error
	}
	shape, err := q.repo.core.Codec().Shape(reflect.TypeFor[P]())
	// This repository only decodes, so P is not declared as a type of the collection.
	selected.repo = &Repo[P]{core: q.repo.core, coll: q.repo.coll, shape: shape}
	switch {
	case checked.Of(q).Err() != nil:
		return selected
	case err != nil:
		return selected.with(checked.Failed(errs.Invalid("Select: %w", err)))
	case withoutPointer(reflect.TypeFor[P]()) == withoutPointer(reflect.TypeFor[T]()):
		return selected.with(checked.Failed(errs.Invalid("Select: the query's results have this type already; leave Select out")))
	}
	return selected.with(checked.Of(q).Select(shape))
}

func withoutPointer(t reflect.Type) reflect.Type {
	if t.Kind() == reflect.Pointer {
		return t.Elem()
	}
	return t
}
