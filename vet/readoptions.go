package vet

import (
	"go/ast"
	"go/types"
	"slices"

	"github.com/firestorex/firestorex/vet/internal/source"
	"golang.org/x/tools/go/ast/inspector"
)

// ReadOptions reports WithReadOptions on a client or a collection, and on a
// query that shares its options with a collection that other code can use.
var ReadOptions = newRule("readoptions", "report WithReadOptions on a client or a collection, which it changes in place", func(p *pass) {
	const remedy = "pass a context from stale.At or stale.By, or read in a transaction with TransactionReadTime"
	for call := range p.Calls("Client.WithReadOptions") {
		if len(call.Args) > 0 {
			p.reportf(call.Method(), "WithReadOptions changes the client itself, so every later read by any goroutine is made at that time; %s", remedy)
		}
	}
	for call := range p.Calls("CollectionRef.WithReadOptions") {
		if len(call.Args) > 0 && (p.isSharedCollection(call.Receiver) || !p.isOnlyQueried(p.At(call))) {
			p.reportf(call.Method(), "WithReadOptions changes the collection itself and every query made from it, "+
				"while aggregations and its documents' Get ignore it; %s", remedy)
		}
	}
	for call := range p.Calls("Query.WithReadOptions") {
		if len(call.Args) > 0 && slices.ContainsFunc(p.history(call.Receiver).starts, p.isSharedCollection) {
			p.reportf(call.Method(), "WithReadOptions also changes the collection that this query was made from, and its other queries; %s", remedy)
		}
	}
})

// isSharedCollection reports whether e is a collection or a collection group, or the
// query of one, that other code can use too.
func (p *pass) isSharedCollection(e ast.Expr) bool {
	if selector, ok := e.(*ast.SelectorExpr); ok && selector.Sel.Name == "Query" {
		e = selector.X
	}
	call, _ := p.AsCall(e)
	if v := p.Variable(e); call.Is("firestorex.Repo.Query") || v != nil && v.Kind() == types.PackageVar {
		return true
	}
	return (p.HasType(e, "CollectionRef") || p.HasType(e, "CollectionGroupRef")) && !p.isNew(e, map[ast.Expr]bool{})
}

// isNew reports whether the SDK has made the value of e for this one use. It
// looks into the package's functions, and through a local variable that has no
// other use.
func (p *pass) isNew(e ast.Expr, seen map[ast.Expr]bool) bool {
	if seen[e] {
		return false
	}
	seen[e] = true
	var values []ast.Expr
	if call, ok := p.AsCall(e); ok {
		if call.InSDK() {
			return true
		}
		values = p.Returned(call)
	} else if v := p.Variable(e); v != nil && v.Kind() == types.LocalVar && len(p.References(v)) == 2 {
		values, _ = p.Values(e)
	}
	return len(values) > 0 && all(values, func(value ast.Expr) bool { return p.isNew(value, seen) })
}

// isOnlyQueried reports whether every use of the collection or query c leads,
// through Query methods and local variables, to a read that honours read options.
func (p *pass) isOnlyQueried(c inspector.Cursor) bool {
	seen := map[*types.Var]bool{}
	queried := false
	var follow func(c inspector.Cursor) bool
	follow = func(c inspector.Cursor) bool {
		if source.SelectedFrom(c) != "" {
			next, ok := p.AsCall(c.Parent().Parent().Node())
			if ok && next.Is("Query.Documents", "CollectionRef.DocumentRefs") {
				queried = true
				return true
			}
			return ok && p.HasType(next.CallExpr, "Query") && follow(c.Parent().Parent())
		}
		targets := source.Targets(c)
		if len(targets) != 1 {
			return false
		}
		v := p.Variable(targets[0])
		if v == nil || v.Kind() != types.LocalVar || seen[v] {
			return seen[v]
		}
		seen[v] = true
		return all(p.References(v), func(use inspector.Cursor) bool {
			assignment, _ := source.AssignmentTo(use)
			return assignment.Value != nil || follow(use)
		})
	}
	return follow(c) && queried
}
