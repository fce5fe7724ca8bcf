package advisor

import (
	"cmp"
	_ "embed"
	"fmt"
	"html/template"
	"io"
	"maps"
	"net/http"
	"slices"
	"sync"

	"github.com/firestorex/firestorex"
)

const maxHeatMaps = 12

//go:embed report.html
var reportHTML string

var reportTemplate = sync.OnceValue(func() *template.Template {
	return template.Must(template.New("report").Parse(reportHTML))
})

// A page is all that the report shows.
type page struct {
	Findings []Finding
	Total    firestorex.Cost
	Costs    []costRow
	Heat     []heatMap
	Proposal Proposal
}

type costRow struct {
	Collection string
	firestorex.Cost
	Share float64 // of all billed operations, in percent
}

func billed(c firestorex.Cost) int64 { return c.Reads + c.Writes + c.Deletes }

// WriteHTML writes a report of the traffic so far: findings, heat maps of key
// range against time, cost by collection, and proposed indexes. It is one page
// that loads nothing and runs no script.
func (a *Advisor) WriteHTML(w io.Writer) error {
	p := page{Findings: a.Findings(), Proposal: a.Propose(a.file)}
	costs, accesses := a.snapshot()
	for _, cost := range costs {
		p.Total = sum(p.Total, cost)
	}
	for _, name := range slices.Sorted(maps.Keys(costs)) {
		p.Costs = append(p.Costs, costRow{name, costs[name], 100 * float64(billed(costs[name])) / float64(billed(p.Total))})
	}
	slices.SortStableFunc(p.Costs, func(x, y costRow) int { return cmp.Compare(billed(y.Cost), billed(x.Cost)) })
	busiest := slices.SortedFunc(maps.Keys(accesses), func(x, y string) int {
		return cmp.Or(cmp.Compare(len(accesses[y]), len(accesses[x])), cmp.Compare(x, y))
	})
	for _, name := range busiest {
		if name != "" && len(accesses[name]) > 1 && len(p.Heat) < maxHeatMaps {
			p.Heat = append(p.Heat, drawHeat(name, accesses[name]))
		}
	}
	if err := reportTemplate().Execute(w, p); err != nil {
		return fmt.Errorf("advisor: writing the report: %w", err)
	}
	return nil
}

// snapshot copies the costs and the sampled traffic, by the name that is shown.
func (a *Advisor) snapshot() (map[string]firestorex.Cost, map[string][]access) {
	a.mu.Lock()
	defer a.mu.Unlock()
	costs, names := map[string]firestorex.Cost{}, map[uint64]string{}
	add := func(name string, cost firestorex.Cost) {
		if name = cmp.Or(name, "(others)"); billed(cost) > 0 {
			costs[name] = sum(costs[name], cost)
		}
	}
	add("", a.evictedCost)
	for _, c := range a.collections.Values() {
		add(c.name, c.cost)
		names[c.key] = c.name
	}
	accesses := map[string][]access{}
	for _, t := range a.heat.accesses {
		accesses[names[t.collection]] = append(accesses[names[t.collection]], t)
	}
	return costs, accesses
}

// ServeHTTP serves the page of [Advisor.WriteHTML]. It names your collections and
// fields and checks no credentials, so mount it as you would net/http/pprof.
func (a *Advisor) ServeHTTP(w http.ResponseWriter, _ *http.Request) {
	w.Header().Set("Content-Type", "text/html; charset=utf-8")
	w.Header().Set("Cache-Control", "no-store")
	_ = a.WriteHTML(w) // fails only when the client has gone
}
