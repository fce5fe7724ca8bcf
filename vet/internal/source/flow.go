package source

import (
	"go/ast"
	"go/token"
	"slices"
	"strings"

	"golang.org/x/tools/go/ast/inspector"
	"golang.org/x/tools/go/cfg"
)

// Body returns the body of the innermost function around c. Outside any
// function it returns nil.
func Body(c inspector.Cursor) *ast.BlockStmt {
	for function := range c.Enclosing((*ast.FuncDecl)(nil), (*ast.FuncLit)(nil)) {
		if decl, ok := function.Node().(*ast.FuncDecl); ok {
			return decl.Body
		}
		return function.Node().(*ast.FuncLit).Body
	}
	return nil
}

// Loop returns the innermost loop that repeats c, within c's own function.
func Loop(c inspector.Cursor) (inspector.Cursor, bool) {
	for outer := range c.Enclosing((*ast.ForStmt)(nil), (*ast.RangeStmt)(nil), (*ast.FuncLit)(nil)) {
		switch loop := outer.Node().(type) {
		case *ast.FuncLit:
			return inspector.Cursor{}, false
		case *ast.ForStmt:
			if loop.Init == nil || !Within(c.Node(), loop.Init) {
				return outer, true
			}
		case *ast.RangeStmt:
			if Within(c.Node(), loop.Body) {
				return outer, true
			}
		}
	}
	return inspector.Cursor{}, false
}

// LeavesLoop reports whether the statement is a return, or a break that ends the
// given loop.
func LeavesLoop(statement, loop inspector.Cursor) bool {
	switch s := statement.Node().(type) {
	case *ast.ReturnStmt:
		return Body(statement) == Body(loop)
	case *ast.BranchStmt:
		if s.Tok != token.BREAK {
			return false
		}
		if s.Label != nil {
			labeled, ok := loop.Parent().Node().(*ast.LabeledStmt)
			return ok && labeled.Label.Name == s.Label.Name
		}
		for target := range statement.Enclosing((*ast.ForStmt)(nil), (*ast.RangeStmt)(nil),
			(*ast.SwitchStmt)(nil), (*ast.TypeSwitchStmt)(nil), (*ast.SelectStmt)(nil)) {
			return target == loop
		}
	}
	return false
}

// Within reports whether inner is outer or a part of it.
func Within(inner, outer ast.Node) bool {
	return outer.Pos() <= inner.Pos() && inner.End() <= outer.End()
}

// Reaches reports whether some path through one function runs from and later
// to, with none of the avoided nodes between them. A nil from stands for the
// start of the function. Conditions are not evaluated: both branches count.
func (p *Package) Reaches(from, to ast.Node, avoided ...ast.Node) bool {
	body := Body(p.At(to))
	if body == nil || from != nil && Body(p.At(from)) != body {
		return false
	}
	visited := map[*cfg.Block]bool{}
	var search func(block *cfg.Block, start int) bool
	search = func(block *cfg.Block, start int) bool {
		for _, n := range block.Nodes[start:] {
			if Within(to, n) {
				return true
			}
			if slices.ContainsFunc(avoided, func(a ast.Node) bool { return Within(a, n) }) {
				return false
			}
		}
		for _, next := range block.Succs {
			if !visited[next] {
				visited[next] = true
				if search(next, 0) {
					return true
				}
			}
		}
		return false
	}
	blocks := p.graph(body).Blocks
	if from == nil {
		return search(blocks[0], 0)
	}
	for _, block := range blocks {
		for i, n := range block.Nodes {
			if Within(from, n) {
				return Within(to, n) && from.End() < to.End() || search(block, i+1)
			}
		}
	}
	return false
}

func (p *Package) graph(body *ast.BlockStmt) *cfg.CFG {
	graph, ok := p.graphs.Load(body)
	if !ok {
		graph, _ = p.graphs.LoadOrStore(body, cfg.New(body, p.mayReturn))
	}
	return graph.(*cfg.CFG)
}

// mayReturn knows the usual calls that end a goroutine or the program by their
// names. Proving it, as the ctrlflow analyzer does, would mean analysing the
// source of every dependency.
func (p *Package) mayReturn(e *ast.CallExpr) bool {
	if call, ok := p.AsCall(e); ok {
		name := call.Func.Name()
		return !call.Is("os.Exit", "runtime.Goexit") && !strings.HasPrefix(name, "Fatal") && !strings.HasPrefix(name, "Panic")
	}
	return !p.IsBuiltin(e, "panic")
}
