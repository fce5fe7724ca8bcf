package migrate_test

import (
	"errors"
	"strings"
	"testing"
	"time"

	"cloud.google.com/go/firestore"
	"google.golang.org/grpc/codes"

	"github.com/firestorex/firestorex"
	"github.com/firestorex/firestorex/migrate"
)

func TestNewRefuses(t *testing.T) {
	inWorld(t, func(t *testing.T, w world) {
		c, other := w.client, w.srv.ClientWithConfig(t, firestorex.Config{DatabaseID: "other"})
		a, b := c.Collection("a"), c.Collection("ab")
		for _, bad := range []struct {
			want     string
			from, to *firestore.CollectionRef
			opts     migrate.Options
		}{
			{"from: the collection reference is nil", nil, b, migrate.Options{}},
			{"to: the collection reference is nil", a, nil, migrate.Options{}},
			{"not in the client's database", a, other.Collection("b"), migrate.Options{}},
			{"overlap", a, a, migrate.Options{}},
			{"overlap", a, c.Collection("a/1/b"), migrate.Options{}},
			{"overlap", c.Collection("a/1/b"), a, migrate.Options{}},
			{"State", a, b, migrate.Options{State: b.Doc("state")}},
			{"State", a, b, migrate.Options{State: other.Doc("admin/state")}},
			{"OldID", a, b, migrate.Options{NewID: reshaping.NewID}},
			{"Restore", a, b, migrate.Options{Transform: reshaping.Transform}},
			{"Refresh", a, b, migrate.Options{Refresh: -1}},
			{"Step", a, b, migrate.Options{Step: -1}},
			{"MaxHold", a, b, migrate.Options{MaxHold: -1}},
		} {
			_, err := migrate.New(c, bad.from, bad.to, &bad.opts)
			w.refused(err, bad.want)
			w.must(expect(err, codes.InvalidArgument))
		}
		_, err := migrate.New(nil, a, b, nil)
		w.refused(err, "client is nil")
		_, err = migrate.New(c, a, b, nil)
		w.must(err)
	})
}

func TestBadIDsMakeNoRPC(t *testing.T) {
	inWorld(t, func(t *testing.T, w world) {
		ctx, m := t.Context(), w.process(migrate.Options{})
		for _, id := range []string{"", "a/b/c", "..", "__x__", strings.Repeat("x", 1501)} {
			_, err := m.Get(ctx, id)
			for _, err := range []error{err, m.Set(ctx, id, fields{}), m.Create(ctx, id, fields{}), m.Delete(ctx, id), m.Mutate(ctx, id, increment)} {
				w.refused(err, "ID")
			}
		}
		w.refused(m.Mutate(ctx, "a", nil), "nil")
		if used := w.srv.Usage(); used.RPCs != 0 {
			t.Errorf("refused calls made %d RPCs", used.RPCs)
		}
	})
}

func TestTargetMustStartEmpty(t *testing.T) {
	inWorld(t, func(t *testing.T, w world) {
		w.bypass("new/ghost/posts/p", fields{})
		m := w.process(migrate.Options{})
		w.refused(m.Run(t.Context()), "must start empty")
		w.refused(m.Set(t.Context(), "a", fields{}), "must start empty")
		w.holds("old", contents{})
	})
}

func TestQueueIsRefused(t *testing.T) {
	inWorld(t, func(t *testing.T, w world) {
		w.bypass("old_queue/0", fields{"version": 1, "leaseMillis": 1000})
		w.refused(w.process(migrate.Options{}).Run(t.Context()), "old is a queue")
		w.holds("admin", contents{})
	})
}

func TestIDsThatWouldCollide(t *testing.T) {
	inWorld(t, func(t *testing.T, w world) {
		m := w.process(migrate.Options{
			NewID: func(id string) (string, error) { return strings.ToUpper(id), nil },
			OldID: func(id string) (string, error) { return strings.ToLower(id), nil },
		})
		w.must(m.Set(t.Context(), "ada", fields{"n": "first"}))
		w.refused(m.Set(t.Context(), "Ada", fields{"n": "second"}), "must reverse each other")
		w.bypass("old/aDa", fields{"n": "third"})
		w.failedAt(m.Run(t.Context()), "old/aDa", "has no ID in new")
		w.holds("new", contents{"ADA": {"n": "first"}})
	})
}

func TestProcessesMustAgree(t *testing.T) {
	inWorld(t, func(t *testing.T, w world) {
		w.must(w.process(migrate.Options{}).Set(t.Context(), "a", fields{}))
		w.refused(w.process(reshaping).Set(t.Context(), "a", fields{}), "belongs to the migration")

		start := func(from string) error {
			m, err := migrate.New(w.client, w.client.Collection(from), w.client.Collection("shared"), nil)
			w.must(err)
			return m.Delete(t.Context(), "a")
		}
		w.must(start("first"))
		w.refused(start("second"), "belongs to the migration")
	})
}

func TestTransformsThatCannotBeVerified(t *testing.T) {
	inWorld(t, func(t *testing.T, w world) {
		w.seed(1)
		for want, transform := range map[string]func(string, fields) (fields, error){
			"Transform: broken":       func(string, fields) (fields, error) { return nil, errors.New("broken") },
			"nil map":                 func(string, fields) (fields, error) { return nil, nil },
			"the server would set at": func(string, fields) (fields, error) { return fields{"at": firestore.ServerTimestamp}, nil },
			"writing it":              func(string, fields) (fields, error) { return fields{"blob": make([]byte, 2<<20)}, nil },
		} {
			opts := reshaping
			opts.Transform = transform
			w.failedAt(w.process(opts).Run(t.Context()), "old/doc00000", want)
		}
		opts := reshaping
		opts.Transform = func(string, fields) (fields, error) { return fields{"at": time.Now()}, nil }
		w.differ(w.process(opts).Run(t.Context()), "old/doc00000")
	})
}
