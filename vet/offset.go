package vet

import "go/constant"

// Offset reports a query with an offset, outside tests.
var Offset = newRule("offset", "report offsets, which are billed for every document that they skip", func(p *pass) {
	for call := range p.Calls("Query.Offset") {
		if n := p.Types[call.Args[0]].Value; n != nil && constant.Sign(n) == 0 || p.inTest(call) {
			continue
		}
		p.reportf(call.Method(), "Offset reads and bills every document that it skips; continue from a cursor with StartAfter, or use Pager.Page")
	}
})
