package main

import (
	"time"

	"github.com/firestorex/firestorex/bench/harness"
)

func init() {
	harness.Register(harness.Table{Name: "cpu", Title: "Client CPU", Run: clientCPU,
		Note: "User and system time of the client's process on a healthy link, with one caller. " +
			"`Repo` is set against `DataTo` on the same firestorex client."})
}

func clientCPU(b *harness.B) {
	const rows = 1000
	env := b.Remote()
	env.Seed("items", rows, small)
	row := func(name string, metric harness.Metric) harness.Row {
		return harness.Row{Name: name, Env: env, Metric: metric, Budget: time.Second, Rounds: 15, Target: harness.Within(10)}
	}
	perRow := harness.CPU.Per(rows, "row")
	versus(b, row("Get", harness.CPU), get("items"))
	versus(b, row("Set", harness.CPU), set(small))
	versus(b, row("Query of 1,000", perRow), queryAll("items", rows, skip))

	items, client := openRepo(b, env, "items"), env.Client.Client
	b.Compare(row("Repo.Get", harness.CPU), harness.Ours(repoGet(items)), harness.Rival("Get, DataTo", getTyped(client)))
	b.Compare(row("Repo.Set", harness.CPU), harness.Ours(repoSet(openRepo(b, env, "written"), small)), harness.Rival("Set", set(small)(client)))
	b.Compare(row("Repo.All of 1,000", perRow), harness.Ours(repoAll(items, rows, idle)),
		harness.Rival("query, DataTo", queryAll("items", rows, decode)(client)))
}
