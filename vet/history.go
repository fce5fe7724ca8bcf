package vet

import (
	"go/ast"
	"go/types"
	"slices"
	"strings"

	"github.com/firestorex/firestorex/vet/internal/source"
)

// queryTypes are the SDK's two kinds of query, and that of firestorex.
var queryTypes = []string{"Query", "AggregationQuery", "firestorex.Query"}

// A queryHistory is how a query may have been built within one function.
type queryHistory struct {
	// calls are the methods of the query, latest first.
	calls []source.Call
	// variables are those that held the query on the way.
	variables []*types.Var
	// starts are the expressions that the query was built from, such as a collection.
	starts []ast.Expr
}

func (h queryHistory) has(names ...string) bool {
	return slices.ContainsFunc(h.calls, func(call source.Call) bool { return call.Is(names...) })
}

// history follows a query back through its methods and local variables. It goes
// no further back than a call to one of the methods in stopAt.
func (p *pass) history(query ast.Expr, stopAt ...string) queryHistory {
	var h queryHistory
	body := source.Body(p.At(query))
	seen := map[ast.Expr]bool{}
	var follow func(e ast.Expr)
	follow = func(e ast.Expr) {
		e = ast.Unparen(e)
		if seen[e] {
			return
		}
		seen[e] = true
		if call, ok := p.AsCall(e); ok && slices.ContainsFunc(queryTypes, func(name string) bool { return strings.HasPrefix(call.Name, name+".") }) {
			h.calls = append(h.calls, call)
			if !call.Is(stopAt...) {
				follow(call.Receiver)
			}
			return
		}
		if call, ok := p.AsCall(e); ok && call.Is("firestorex.Select") {
			follow(call.Args[0])
			return
		}
		v := p.Variable(e)
		if v == nil || !slices.Contains(queryTypes, source.TypeName(p.TypeOf(e))) {
			h.starts = append(h.starts, e)
			return
		}
		if !slices.Contains(h.variables, v) {
			h.variables = append(h.variables, v)
		}
		values, complete := p.Values(e)
		for _, value := range values {
			if v.Kind() == types.ParamVar && source.Body(p.At(value)) != body {
				complete = false
			} else {
				follow(value)
			}
		}
		if !complete {
			h.starts = append(h.starts, e)
		}
	}
	follow(query)
	return h
}
