package transfer_test

import (
	"errors"
	"strings"
	"testing"

	"github.com/firestorex/firestorex"
	"github.com/firestorex/firestorex/migrate"
)

func TestABackfillChangesEachDocumentOfACopyOnce(t *testing.T) {
	t.Parallel()
	type price struct {
		N int `firestore:"n"`
	}
	// backfills doubles each price, and fails for those that are refused.
	backfills := func(c *firestorex.Client, refused int) error {
		double := func(p *price) error {
			if p.N == refused {
				return errors.New("not yet")
			}
			p.N *= 2
			return nil
		}
		_, items := migrate.Backfill(t.Context(), must(firestorex.NewRepo[price](c, "items")), "items", double, nil)
		_, parts := migrate.BackfillQuery(t.Context(), firestorex.CollectionGroup[price](c, "parts"), "parts", double, nil)
		return errors.Join(items, parts)
	}
	_, source := start(t)
	load(t, source, file(1, "items/a", "items/a/parts/a", "items/b/parts/a"), nil)
	load(t, source, file(3, "items/b"), nil)
	if backfills(source, 3) == nil {
		t.Fatal("the backfill of the items is meant to be unfinished")
	}

	_, target := start(t)
	text := export(t, source, "items")
	load(t, target, text, nil)
	must(0, backfills(target, 0))
	for path, want := range map[string]int64{"items/a": 2, "items/b": 6, "items/a/parts/a": 2, "items/b/parts/a": 2} {
		if got := must(target.Doc(path).Get(t.Context())).Data()["n"]; got != want {
			t.Errorf("%s holds %v, want %d", path, got, want)
		}
	}

	// An import into the source does not bring back a list that has been dealt with since.
	for _, list := range must(source.Collection("firestorex_backfills/items/firestorex_todo").Documents(t.Context()).GetAll()) {
		must(list.Ref.Delete(t.Context()))
	}
	if stats := load(t, source, text, nil); stats.Written != 0 || stats.Existing != 7 {
		t.Errorf("importing into the source gave %+v", stats)
	}

	if strings.Contains(export(t, source, "items/a", "others"), "backfills") {
		t.Error("the export of some of a backfill's documents holds its state")
	}
	if n := strings.Count(export(t, source, "items", "firestorex_backfills/items"), `"firestorex_backfills/`); n != 2 {
		t.Errorf("overlapping paths give %d documents of backfills, want the two states", n)
	}
}
