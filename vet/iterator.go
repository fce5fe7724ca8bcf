package vet

import (
	"go/ast"
	"go/types"
	"slices"
	"strings"

	"github.com/firestorex/firestorex/vet/internal/source"
	"golang.org/x/tools/go/analysis"
	"golang.org/x/tools/go/ast/edge"
	"golang.org/x/tools/go/ast/inspector"
)

// Iterator reports an iterator, outside tests, that is neither stopped, read to
// its end nor handed to other code.
var Iterator = newRule("iterator", "report iterators that are neither stopped, drained nor handed on", func(p *pass) {
	for call := range p.Calls("Query.Documents", "VectorQuery.Documents", "Transaction.Documents",
		"Query.Snapshots", "DocumentRef.Snapshots", "PipelineSnapshot.Results") {
		if p.inTest(call) || len(call.Args) > 0 && p.endsSoon(call.Args[0]) {
			continue
		}
		const leak = "this iterator is neither stopped nor read to its end, so its stream stays open until the context ends; "
		c := p.At(call)
		targets := source.Targets(c)
		switch {
		case c.ParentEdgeKind() == edge.ExprStmt_X:
			p.reportf(call.Method(), "this iterator is discarded, so the query never runs; call GetAll, or Next and Stop")
		case source.SelectedFrom(c) == "Next":
			p.reportf(call.Method(), leak+"keep it in a variable and defer its Stop")
		case len(targets) == 1 && p.isLeftOpen(p.Variable(targets[0]), c):
			name := p.Variable(targets[0]).Name()
			p.reportWithFix(call.Method(), p.deferStop(name, c.Parent()), leak+"call %s.Stop", name)
		}
	}
})

// endsSoon reports whether ctx is a context that the code cancels, or that of an
// HTTP request. Its end closes the stream.
func (p *pass) endsSoon(ctx ast.Expr) bool {
	seen := map[ast.Expr]bool{}
	var ends func(ctx ast.Expr) bool
	ends = func(ctx ast.Expr) bool {
		return slices.ContainsFunc(p.Origins(ctx), func(origin ast.Expr) bool {
			call, ok := p.AsCall(origin)
			if !ok || seen[origin] || call.Is("context.WithoutCancel") {
				return false
			}
			seen[origin] = true
			if results := call.Func.Signature().Results(); results.Len() == 2 && strings.HasPrefix(source.TypeName(results.At(1).Type()), "context.Cancel") {
				return true
			}
			// A context that is derived from another ends with it.
			return call.Is("net/http.Request.Context") || slices.ContainsFunc(call.Args, func(arg ast.Expr) bool {
				return p.HasType(arg, "context.Context") && ends(arg)
			})
		})
	}
	return ends(ctx)
}

// isLeftOpen reports whether all that the code does with the iterator in v is to
// call Next, and it may stop doing so before the end.
func (p *pass) isLeftOpen(v *types.Var, made inspector.Cursor) bool {
	if v == nil || v.Kind() != types.LocalVar {
		return false
	}
	var nexts []inspector.Cursor
	for _, use := range p.References(v) {
		if _, isAssigned := source.AssignmentTo(use); isAssigned && use.ParentEdgeKind() != edge.UnaryExpr_X {
			continue
		}
		if source.SelectedFrom(use) != "Next" || use.Parent().ParentEdgeKind() != edge.CallExpr_Fun || source.Body(use) != source.Body(made) {
			return false
		}
		if values, _ := p.Values(use.Node().(ast.Expr)); slices.Contains(values, made.Node().(ast.Expr)) {
			nexts = append(nexts, use)
		}
	}
	if len(nexts) != 1 {
		return false // A second Next may be there to see the end.
	}
	loop, inLoop := source.Loop(nexts[0])
	if !inLoop || source.Within(made.Node(), loop.Node()) {
		return true
	}
	return p.endsEarly(loop)
}

// endsEarly reports whether a loop over an iterator can end, with no failure,
// before the iterator does. Leaving on a failure also leaves the stream open,
// but nearly every loop does so and it is rare, so it is not reported.
func (p *pass) endsEarly(loop inspector.Cursor) bool {
	isAboutFailure := func(condition ast.Node) bool {
		return source.Contains(condition, func(e ast.Expr) bool {
			// A flag such as done := err == iterator.Done stands for its condition.
			return p.IsError(e) || p.TypeOf(e) == types.Typ[types.Bool] &&
				slices.ContainsFunc(p.Origins(e), func(origin ast.Expr) bool { return source.Contains(origin, p.IsError) })
		})
	}
	if s, ok := loop.Node().(*ast.ForStmt); ok && s.Cond != nil && !isAboutFailure(s.Cond) {
		if _, isComparison := s.Cond.(*ast.BinaryExpr); isComparison {
			return true
		}
	}
	for exit := range loop.Preorder((*ast.ReturnStmt)(nil), (*ast.BranchStmt)(nil)) {
		if s, isReturn := exit.Node().(*ast.ReturnStmt); !source.LeavesLoop(exit, loop) || isReturn && p.returnsError(s) {
			continue
		}
		onFailure := false
		for c := exit; c != loop; c = c.Parent() {
			switch s := c.Node().(type) {
			case *ast.IfStmt:
				onFailure = onFailure || isAboutFailure(s.Cond) || source.Contains(s.Cond, p.isSanityCheck)
			case *ast.SwitchStmt:
				onFailure = onFailure || isAboutFailure(s)
			case *ast.SelectStmt: // It most often waits for the context to end.
				onFailure = true
			}
		}
		if !onFailure {
			return true
		}
	}
	return false
}

// isSanityCheck reports whether e is part of a test for a nil or missing result,
// which a query does not return.
func (p *pass) isSanityCheck(e ast.Expr) bool {
	call, ok := p.AsCall(e)
	return p.Types[e].IsNil() || ok && call.Is("DocumentSnapshot.Exists")
}

// deferStop adds a deferred Stop after the statement that makes an iterator. It
// returns nil in a loop, where the iterators would pile up until the function returns.
func (p *pass) deferStop(name string, statement inspector.Cursor) *analysis.SuggestedFix {
	if _, inLoop := source.Loop(statement); inLoop || statement.ParentEdgeKind() != edge.BlockStmt_List {
		return nil
	}
	next, ok := statement.NextSibling()
	if !ok {
		return nil
	}
	// Insert at the start of the next line, so that comments stay with their statements.
	at := next.Node().Pos()
	if line := p.line(statement.Node().End()); line < p.line(at) {
		at = p.driver.Fset.File(at).LineStart(line + 1)
	}
	return newFix("Stop the iterator when the function returns", insert(at, "defer "+name+".Stop()\n"))
}
