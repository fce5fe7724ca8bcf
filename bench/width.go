package main

import (
	"fmt"
	"time"

	"github.com/firestorex/firestorex/bench/harness"
)

func init() {
	harness.Register(harness.Table{Name: "width", Title: "Sizes, callers and links", Run: width,
		Note: "A read and a write by each route, as one thing at a time changes from the tables above: " +
			"the round trip, the size of a document, the number of callers. " +
			"For 256 callers firestorex opens three connections. That costs a few percent on a server that takes any number of streams on one, " +
			"and gains on one that allows 100, as Google's front end does."})
}

func width(b *harness.B) {
	for _, shape := range []struct {
		size, callers int
		delay         time.Duration
		streams       int
	}{
		{small, 1, 0, 0}, {small, 1, link, 0},
		{10_000, 1, shortLink, 0}, {900_000, 1, shortLink, 0},
		{small, 16, shortLink, 0}, {small, 256, 0, 0}, {small, 256, link, 0}, {small, 256, link, 100},
	} {
		env := b.CappedEmulator(shape.delay, shape.streams)
		env.Seed("items", few, shape.size)
		row := func(call string) harness.Row {
			r := callRow(env, call+", "+harness.Bytes(float64(shape.size)))
			if r.Callers = shape.callers; r.Callers > 1 {
				r.Name, r.Metric, r.Budget = fmt.Sprintf("%s, %d callers", r.Name, r.Callers), harness.Rate, 2*time.Second
			}
			return r
		}
		versus(b, row("Get"), get("items"))
		b.Compare(row("Repo.Get"), harness.Ours(repoGet(openRepo(b, env, "items"))), harness.Rival(official, getTyped(env.Official)))
		versusRaw(b, row("Raw GetDocument"), rawGet(env, "items"))
		versus(b, row("Set"), set(shape.size))
		b.Compare(row("Repo.Set"), harness.Ours(repoSet(openRepo(b, env, "written"), shape.size)), harness.Rival(official, set(shape.size)(env.Official)))
		versusRaw(b, row("Raw Commit"), rawCommit(env, "written", shape.size))
	}
}
