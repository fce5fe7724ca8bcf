package vet

import (
	"go/ast"
	"go/token"
	"go/types"
	"slices"
	"strings"

	"github.com/firestorex/firestorex/vet/internal/source"
	"golang.org/x/tools/go/ast/edge"
	"golang.org/x/tools/go/ast/inspector"
)

// UnseenFailure reports, outside tests, a BulkWriter job whose result nobody
// reads, and a loop that repeats a failed write which may have taken effect.
var UnseenFailure = newRule("unseenfailure", "report unread BulkWriter results, and writes that are repeated though they may have applied", func(p *pass) {
	for _, call := range p.AllCalls() {
		isWrite := outsideCalls[call.Name].access == write || call.Is("Client.RunTransaction") && !p.hasReadOnlyOption(call)
		switch {
		case !isWrite || p.inTest(call) || p.mayApplyOnlyOnce(call):
		case strings.HasPrefix(call.Name, "BulkWriter."):
			if p.isDropped(p.At(call), map[*types.Var]bool{}) {
				p.reportf(call.Method(), "nothing reads this BulkWriter job's result, so a failed write goes unnoticed; "+
					"call the job's Results after End, or use bulk.Writer, whose Close returns the failures")
			}
		case p.isRepeatedBlindly(call):
			p.reportf(call.Method(), "this loop repeats a failed write that may have taken effect, so it can apply twice or undo a later write; "+
				"use firestorex's client, and leave the loop if errors.Is(err, firestorex.ErrOutcomeUnknown)")
		}
	}
})

// mayApplyOnlyOnce reports whether a write has an argument that can keep a second
// attempt from applying: a version, or an option such as queue.Key.
func (p *pass) mayApplyOnlyOnce(call source.Call) bool {
	switch call.Name {
	case "firestorex.Repo.Replace", "firestorex.Repo.UpdateIf", "firestorex.Repo.DeleteIf":
		return true
	case "firestorex.Repo.Patch":
		version, isConstant := p.ConstantString(call.Args[3])
		return !isConstant || version != "" // "" stands for any version
	case source.FirestorexPath + "/queue.Queue.Enqueue", source.FirestorexPath + "/queue.Typed.Enqueue":
		return len(call.Args) > 2
	}
	return false
}

// isDropped reports whether the value of the expression c (or its first value)
// is discarded, or only ever collected in local variables and counted.
func (p *pass) isDropped(c inspector.Cursor, seen map[*types.Var]bool) bool {
	switch parent := c.Parent(); c.ParentEdgeKind() {
	case edge.ExprStmt_X, edge.DeferStmt_Call, edge.GoStmt_Call, edge.BinaryExpr_X:
		return true
	case edge.CallExpr_Args:
		return p.IsBuiltin(parent.Node(), "len") || p.IsBuiltin(parent.Node(), "append") && p.isDropped(parent, seen)
	}
	targets := source.Targets(c)
	if len(targets) == 0 {
		return false
	}
	if id, ok := targets[0].(*ast.Ident); ok && id.Name == "_" {
		return true
	}
	v := p.Variable(targets[0])
	if v == nil || v.Kind() != types.LocalVar {
		return false
	}
	if seen[v] {
		return true
	}
	seen[v] = true
	return all(p.References(v), func(use inspector.Cursor) bool {
		_, isAssigned := source.AssignmentTo(use)
		return isAssigned && use.ParentEdgeKind() != edge.UnaryExpr_X || p.isDropped(use, seen)
	})
}

// isRepeatedBlindly reports whether the write stands in a loop that goes on until
// it succeeds, and that does not ask whether a failed attempt may have applied.
func (p *pass) isRepeatedBlindly(call source.Call) bool {
	c := p.At(call)
	loop, inLoop := source.Loop(c)
	targets := source.Targets(c)
	if !inLoop || len(targets) == 0 {
		return false
	}
	err := p.Variable(targets[len(targets)-1])
	return err != nil && p.endsOnSuccess(loop, call, err) && !p.changesBetweenAttempts(loop, call, err) && !p.distinguishesErrors(loop, err)
}

// endsOnSuccess recognises the three ways to write a retry loop:
//
//	for ...; err != nil; ... { err = write() }
//	for ... { err = write(); if err == nil { break } }
//	for ... { err = write(); if err != nil { continue }; break }
func (p *pass) endsOnSuccess(loop inspector.Cursor, call source.Call, err *types.Var) bool {
	compares := func(condition ast.Expr, op token.Token) bool {
		return condition != nil && source.Contains(condition, func(e ast.Expr) bool {
			comparison, ok := e.(*ast.BinaryExpr)
			return ok && comparison.Op == op && p.Variable(comparison.X) == err && p.Types[comparison.Y].IsNil()
		})
	}
	leaves := func(block inspector.Cursor) bool {
		last, ok := block.LastChild()
		return ok && source.LeavesLoop(last, loop)
	}
	if !p.Reaches(call.CallExpr, call.CallExpr) {
		return false
	}
	if s, ok := loop.Node().(*ast.ForStmt); ok && compares(s.Cond, token.NEQ) {
		return true
	}
	var otherAssignments []ast.Node
	for _, assignment := range p.Assignments(err) {
		if !source.Within(call, assignment.Node) {
			otherAssignments = append(otherAssignments, assignment.Node)
		}
	}
	body, _ := loop.LastChild()
	for c := range body.Preorder((*ast.IfStmt)(nil)) {
		s := c.Node().(*ast.IfStmt)
		if !p.Reaches(call.CallExpr, s.Cond, otherAssignments...) {
			continue
		}
		then := c.Child(s.Body)
		if compares(s.Cond, token.EQL) && leaves(then) {
			return true
		}
		if compares(s.Cond, token.NEQ) && len(s.Body.List) > 0 && !leaves(then) {
			branch, ok := s.Body.List[len(s.Body.List)-1].(*ast.BranchStmt)
			if ok && branch.Tok == token.CONTINUE && leaves(body) || s.Else != nil && leaves(c.Child(s.Else)) {
				return true
			}
		}
	}
	return false
}

// changesBetweenAttempts reports whether the write uses a variable that the loop
// sets, so that each attempt may be another write. A context does not count.
func (p *pass) changesBetweenAttempts(loop inspector.Cursor, call source.Call, err *types.Var) bool {
	return source.Contains(call.CallExpr, func(e ast.Expr) bool {
		v := p.Variable(e)
		if v == nil || v == err || v.IsField() || p.HasType(e, "context.Context") {
			return false
		}
		return slices.ContainsFunc(p.Assignments(v), func(assignment source.Assignment) bool {
			return source.Within(assignment.Node, loop.Node()) && !source.Within(assignment.Node, call)
		})
	})
}

// distinguishesErrors reports whether the loop looks at which error it got. A loop
// that names a status code of an unknown outcome, and not ErrOutcomeUnknown, is
// taken to retry on that code.
func (p *pass) distinguishesErrors(loop inspector.Cursor, err *types.Var) bool {
	mentions := func(names ...string) bool {
		return source.Contains(loop.Node(), func(e ast.Expr) bool { return slices.Contains(names, source.Name(p.Object(e))) })
	}
	if mentions("firestorex.ErrOutcomeUnknown", source.FirestorexPath+"/txretry.ErrOutcomeUnknown") {
		return true
	}
	if mentions("google.golang.org/grpc/codes.DeadlineExceeded", "google.golang.org/grpc/codes.Unknown") {
		return false
	}
	return slices.ContainsFunc(p.References(err), func(use inspector.Cursor) bool {
		if !source.Within(use.Node(), loop.Node()) {
			return false
		}
		switch parent := use.Parent().Node().(type) {
		case *ast.BinaryExpr:
			return !p.Types[parent.Y].IsNil()
		case *ast.TypeAssertExpr, *ast.SwitchStmt:
			return true
		case *ast.SelectorExpr: // err.Error(), which is either printed or searched
			outer, ok := p.AsCall(use.Parent().Parent().Parent().Node())
			return ok && strings.HasPrefix(outer.Name, "strings.")
		case *ast.CallExpr:
			result := p.valueType(parent)
			return result == types.Typ[types.Bool] || strings.HasPrefix(source.TypeName(result), "google.golang.org/grpc/")
		}
		return false
	})
}
