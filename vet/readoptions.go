package vet

import (
	"go/ast"
	"slices"

	"github.com/firestorex/firestorex/vet/internal/source"
)

// ReadOptions reports WithReadOptions on a client or a collection, and on a
// query that shares its options with a collection that the code keeps.
var ReadOptions = newRule("readoptions", "report WithReadOptions on a client or a collection, which it changes in place", func(p *pass) {
	const remedy = "pass a context from stale.At or stale.By, or read in a transaction with TransactionReadTime"
	for call := range p.Calls("Client.WithReadOptions") {
		if len(call.Args) > 0 {
			p.reportf(call.Method(), "WithReadOptions changes the client itself, so every later read by any goroutine is made at that time; %s", remedy)
		}
	}
	for call := range p.Calls("CollectionRef.WithReadOptions") {
		if len(call.Args) > 0 && (p.isKeptCollection(call.Receiver) || !p.isRunAtOnce(call)) {
			p.reportf(call.Method(), "WithReadOptions changes the collection itself and every query made from it, "+
				"while aggregations and its documents' Get ignore it; %s", remedy)
		}
	}
	for call := range p.Calls("Query.WithReadOptions") {
		if len(call.Args) > 0 && slices.ContainsFunc(p.history(call.Receiver).starts, p.isKeptCollection) {
			p.reportf(call.Method(), "WithReadOptions also changes the collection that this query was made from, and its other queries; %s", remedy)
		}
	}
})

// isKeptCollection reports whether e is a collection that other code can use too.
func (p *pass) isKeptCollection(e ast.Expr) bool {
	if selector, ok := e.(*ast.SelectorExpr); ok && selector.Sel.Name == "Query" {
		e = selector.X
	}
	call, isCall := p.AsCall(e)
	return p.HasType(e, "CollectionRef") && (!isCall || !call.InSDK())
}

// isRunAtOnce reports whether a chain of Query methods leads from the call to a
// read that honours the read options.
func (p *pass) isRunAtOnce(call source.Call) bool {
	for c := p.At(call); source.SelectedFrom(c) != ""; {
		c = c.Parent().Parent()
		next, ok := p.AsCall(c.Node())
		if !ok || !p.HasType(next.CallExpr, "Query") {
			return ok && next.Is("Query.Documents", "CollectionRef.DocumentRefs")
		}
	}
	return false
}
