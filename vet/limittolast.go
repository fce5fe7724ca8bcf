package vet

import (
	"go/ast"
	"go/types"
	"slices"

	"github.com/firestorex/firestorex/vet/internal/source"
)

// orderMethods copy a query's list of orders. All other methods share the list
// with the query that they were called on.
var orderMethods = []string{"Query.OrderBy", "Query.OrderByPath"}

// checkLimitToLast reports a query that runs after a LimitToLast query with the
// same list of orders. The SDK reverses that list in place.
func (p *pass) checkLimitToLast() {
	if len(slices.Collect(p.Calls("Query.LimitToLast"))) == 0 {
		return
	}
	type run struct {
		source.Call
		queryHistory
		isLimitToLast bool
	}
	var runs []run
	for call := range p.Calls("Query.Documents", "Transaction.Documents") {
		query := call.Receiver
		if call.Is("Transaction.Documents") {
			query = call.Args[0]
		}
		// Limit undoes an earlier LimitToLast.
		runs = append(runs, run{call, p.history(query, orderMethods...), p.history(query, "Query.Limit").has("Query.LimitToLast")})
	}
	for _, first := range runs {
		if !first.isLimitToLast {
			continue
		}
		for _, second := range runs {
			for _, v := range first.variables {
				if slices.Contains(second.variables, v) && p.Reaches(first.CallExpr, second.CallExpr, p.rebuilds(v)...) {
					p.reportf(second.Method(), "this query runs in the opposite order, because running the LimitToLast query on line %d "+
						"reverses the orders that they share; call OrderBy anew for each run, or use Repo's Query.LimitToLast", p.line(first.Method().Pos()))
				}
			}
		}
	}
}

// rebuilds returns the assignments that give the query v a list of orders other
// than the one it had.
func (p *pass) rebuilds(v *types.Var) []ast.Node {
	var nodes []ast.Node
	for _, assignment := range p.Assignments(v) {
		if p.sharesOrdersWith(assignment.Value) != v {
			nodes = append(nodes, assignment.Node)
		}
	}
	return nodes
}

// sharesOrdersWith returns the variable that a chain of Query methods starts
// from, if none of them copies the list of orders, or else nil.
func (p *pass) sharesOrdersWith(query ast.Expr) *types.Var {
	call, ok := p.AsCall(query)
	if ok && call.InSDK() && !call.Is(orderMethods...) {
		return p.sharesOrdersWith(call.Receiver)
	}
	return p.Variable(query)
}
