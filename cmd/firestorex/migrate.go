package main

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/firestorex/firestorex/migrate"
)

type migrateCommands struct {
	List     migrateListCommand     `cmd:"" help:"List migrations and backfills."`
	Status   migrateStatusCommand   `cmd:"" help:"Show one migration."`
	Rollback migrateRollbackCommand `cmd:"" help:"Send every read back to the old collection. It deletes nothing."`
}

type migration struct {
	State        string        `json:"state"`
	From         string        `json:"from"`
	To           string        `json:"to"`
	Phase        migrate.Phase `json:"phase"`
	Visited      int           `json:"visited"`
	Total        int           `json:"total"`
	ReadsPercent int           `json:"readsPercent"`
	Held         bool          `json:"held"`
	UpdateTime   time.Time     `json:"updateTime"`
	Error        string        `json:"error,omitempty"`
}

func describeMigration(m migrate.Info) migration {
	return migration{m.State, m.From, m.To, m.Phase, m.Visited, m.Total, m.Percent, m.Held, m.UpdateTime, errorText(m.Err)}
}

type backfill struct {
	Name       string        `json:"name"`
	Target     string        `json:"target"`
	Phase      migrate.Phase `json:"phase"`
	Left       int           `json:"left"`
	Total      int           `json:"total"`
	UpdateTime time.Time     `json:"updateTime"`
	Error      string        `json:"error,omitempty"`
}

type migrateListCommand struct{}

func (*migrateListCommand) Run(ctx context.Context, s *session) error {
	client, err := s.connect(ctx, rampFlags{})
	if err != nil {
		return err
	}
	migrations, err := migrate.List(ctx, client)
	if err != nil {
		return err
	}
	backfills, err := migrate.ListBackfills(ctx, client)
	if err != nil {
		return err
	}
	result := struct {
		Migrations []migration `json:"migrations"`
		Backfills  []backfill  `json:"backfills"`
	}{[]migration{}, []backfill{}}

	rows := []row{{"FROM", "TO", "PHASE", "DOCUMENTS", "READS MOVED", "UPDATED", "STATE"}}
	if len(migrations) == 0 {
		rows = []row{{fmt.Sprintf("There are no migrations in %s.", s.target())}}
	}
	for _, m := range migrations {
		result.Migrations = append(result.Migrations, describeMigration(m))
		rows = append(rows, row{m.From, m.To, phaseOrError(m.Phase, m.Err), documentsOf(m), readsMoved(m), m.UpdateTime, m.State})
	}
	if len(backfills) > 0 {
		rows = append(rows, row{}, row{"BACKFILL", "TARGET", "PHASE", "LEFT", "UPDATED"})
	}
	for _, b := range backfills {
		result.Backfills = append(result.Backfills, backfill{b.Name, b.Target, b.Phase, b.Left, b.Total, b.UpdateTime, errorText(b.Err)})
		rows = append(rows, row{b.Name, b.Target, phaseOrError(b.Phase, b.Err), outOf(b.Left, b.Total), b.UpdateTime})
	}
	return s.print(result, rows...)
}

func phaseOrError(phase migrate.Phase, err error) string {
	return cmp.Or(errorText(err), string(phase))
}
func outOf(part, total int) string { return fmt.Sprintf("%d of %d", part, total) }

// documentsOf gives progress only in the phases that go over the documents.
func documentsOf(m migrate.Info) string {
	if m.Phase == migrate.Copying || m.Phase == migrate.Verifying {
		return outOf(m.Visited, m.Total)
	}
	return strconv.Itoa(m.Total)
}

func readsMoved(m migrate.Info) string {
	if m.Held {
		return fmt.Sprintf("%d%%, held for a ramp", m.Percent)
	}
	return fmt.Sprintf("%d%%", m.Percent)
}

// migrationArgument names one migration.
type migrationArgument struct {
	Migration path `arg:"" help:"The collection that it moves from or to, or the path of its state document."`
}

func (a migrationArgument) find(ctx context.Context, s *session) (migrate.Info, error) {
	client, err := s.connect(ctx, rampFlags{})
	if err != nil {
		return migrate.Info{}, err
	}
	name := string(a.Migration)
	if !a.Migration.isCollection() {
		return migrate.Inspect(ctx, client, client.Doc(name))
	}
	all, err := migrate.List(ctx, client)
	if err != nil {
		return migrate.Info{}, err
	}
	var found migrate.Info
	var states []string
	for _, m := range all {
		if m.From == name || m.To == name {
			found, states = m, append(states, m.State)
		}
	}
	switch len(states) {
	case 0:
		return migrate.Info{}, fmt.Errorf("no migration from or to %s is listed in %s", name, s.target())
	case 1:
		return found, nil
	default:
		return migrate.Info{}, fmt.Errorf("several migrations involve %s; name one by its state: %s", name, strings.Join(states, ", "))
	}
}

type migrateStatusCommand struct{ migrationArgument }

func (c *migrateStatusCommand) Run(ctx context.Context, s *session) error {
	m, err := c.find(ctx, s)
	if err != nil {
		return err
	}
	return printMigration(s, m)
}

func printMigration(s *session, m migrate.Info) error {
	return s.print(describeMigration(m), row{"From", m.From}, row{"To", m.To}, row{"Phase", m.Phase},
		row{"Documents", documentsOf(m)}, row{"Reads moved", readsMoved(m)}, row{"Updated", m.UpdateTime}, row{"State", m.State})
}

type migrateRollbackCommand struct{ migrationArgument }

func (c *migrateRollbackCommand) Run(ctx context.Context, s *session) error {
	m, err := c.find(ctx, s)
	if err != nil {
		return err
	}
	state := s.client.Doc(m.State)
	if err := migrate.Rollback(ctx, s.client, state); err != nil {
		return err
	}
	s.notef("Rolled back the migration from %s to %s in %s.", m.From, m.To, s.target())
	if m, err = migrate.Inspect(ctx, s.client, state); err != nil {
		return err
	}
	return printMigration(s, m)
}

// noteMigrations tells of each migration that keeps a second copy of documents at
// these paths. That copy is a collection in its own right, so a command leaves it alone.
func noteMigrations(ctx context.Context, s *session, paths ...path) error {
	migrations, err := migrate.List(ctx, s.client)
	if err != nil {
		return err
	}
	for _, m := range migrations {
		overlaps := func(collection string) bool {
			return slices.ContainsFunc(paths, func(p path) bool { return p.holds(path(collection)) || path(collection).holds(p) })
		}
		if m.Err == nil && m.Phase != migrate.Retired && overlaps(m.From) != overlaps(m.To) {
			s.notef("A migration from %s to %s (%s) keeps documents in both, and this command covers only one of them.", m.From, m.To, m.Phase)
		}
	}
	return nil
}
