package migrate_test

import (
	"encoding/base64"
	"encoding/json"
	"errors"
	"os"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"github.com/firestorex/firestorex/migrate"
)

// golden returns a sample as Firestore holds it.
func (w world) golden(name string) fields {
	text, err := os.ReadFile("testdata/" + name)
	w.must(err)
	var sample fields
	w.must(json.Unmarshal(text, &sample))
	w.toStoredTypes(sample)
	return sample
}

// toStoredTypes gives the values of a sample the types that JSON lacks.
func (w world) toStoredTypes(sample fields) {
	for name, value := range sample {
		var err error
		switch value := value.(type) {
		case fields:
			w.toStoredTypes(value)
		case float64:
			sample[name] = int64(value)
		case string:
			switch name {
			case "query":
				sample[name], err = base64.StdEncoding.DecodeString(value)
			case "listed":
				sample[name], err = time.Parse(time.RFC3339, value)
			}
		}
		w.must(err)
	}
}

func (w world) goldenState() fields { return w.golden("state-v1.json") }

func TestBackfillWritesAndResumesFromTheGoldenSample(t *testing.T) {
	const statePath, listPath = "firestorex_backfills/add", "firestorex_backfills/add/firestorex_todo/00000000"
	inWorld(t, func(t *testing.T, w world) {
		w.seed(3)
		ctx, repo, sample := t.Context(), repoOf[counter](w, "old"), w.golden("backfill-v1.json")
		_, err := migrate.Backfill(ctx, repo, "add", func(c *counter) error {
			if c.N == 1 {
				return errors.New("not yet")
			}
			return nil
		}, nil)
		w.refused(err, "not yet")
		written := fields{"state": w.contents("firestorex_backfills")["add"], "list": w.contents(statePath + "/firestorex_todo")["00000000"]}
		if diff := cmp.Diff(sample, written, cmpopts.IgnoreTypes(time.Time{})); diff != "" {
			t.Error(diff)
		}

		w.bypass(statePath, sample["state"].(fields))
		w.bypass(listPath, sample["list"].(fields))
		w.counted(migrate.Backfill(ctx, repo, "add", addMillion, nil))(migrate.BackfillStats{Total: 3, Earlier: 2, Changed: 1})
		w.bypass(statePath, fields{"version": 2})
		_, err = migrate.Backfill(ctx, repo, "add", addMillion, nil)
		w.refused(err, "upgrade firestorex")
	})
}

func TestStateIsWrittenAsTheGoldenSample(t *testing.T) {
	inWorld(t, func(t *testing.T, w world) {
		w.seed(300)
		w.runUntil(migrate.Options{}, in(migrate.Copying))
		w.runUntil(migrate.Options{}, func(s migrate.Status) bool { return s.Visited > 0 })
		want := w.goldenState()
		want["redirects"] = true // which the sample, from release 0.1.0, lacks
		if diff := cmp.Diff(want, w.contents("admin")["move"]); diff != "" {
			t.Error(diff)
		}
	})
}

func TestRunResumesFromTheGoldenSample(t *testing.T) {
	inWorld(t, func(t *testing.T, w world) {
		w.seed(300)
		m, err := migrate.New(w.client, w.client.Collection("old"), w.client.Collection("new"), nil)
		w.must(err)
		w.bypass("firestorex_migrations/11507a0e2f5e69d5dfa4", w.goldenState())
		if got, want := w.status(m), (migrate.Status{Phase: migrate.Copying, Visited: 214, Total: 300}); got != want {
			t.Errorf("status = %+v, want %+v", got, want)
		}

		w.bypass(statePath, w.goldenState())
		w.runUntil(migrate.Options{}, in(migrate.Shifting))
		if copied := w.contents("new"); len(copied) != 300-214 || copied[docID(85)] == nil || copied[docID(255)] == nil {
			t.Errorf("%d documents were copied, want those of the two ranges", len(copied))
		}
	})
}

func TestUnreadableStateIsRefused(t *testing.T) {
	inWorld(t, func(t *testing.T, w world) {
		for field, c := range map[string]struct {
			value any
			want  string
		}{
			"version": {2, "upgrade firestorex"},
			"phase":   {"dancing", "not a migration's state"},
			"lanes":   {"none", "not a migration's state"},
			"stride":  {0, "not a migration's state"},
		} {
			state := w.goldenState()
			state[field] = c.value
			w.bypass(statePath, state)
			w.refused(w.process(migrate.Options{}).Run(t.Context()), c.want)
		}
	})
}
