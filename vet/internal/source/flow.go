package source

import (
	"cmp"
	"go/ast"
	"go/token"
	"slices"
	"sort"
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
	if from == nil {
		_, fromStart := p.lastBefore(to, avoided)
		return fromStart
	}
	if Body(p.At(from)) != Body(p.At(to)) {
		return false
	}
	if g := p.graphAround(to); g != nil && from.End() < to.End() && g.stepOf(from) == g.stepOf(to) {
		return true
	}
	last, _ := p.lastBefore(to, append(slices.Clip(avoided), from))
	return last[from]
}

// lastBefore returns those of the nodes that can be the last of them to run
// before to, and whether a path from the function's start meets none of them.
func (p *Package) lastBefore(to ast.Node, nodes []ast.Node) (last map[ast.Node]bool, fromStart bool) {
	g := p.graphAround(to)
	if g == nil || g.stepOf(to) == nil {
		return nil, false
	}
	nodesAt := map[*step][]ast.Node{}
	for _, n := range nodes {
		s := g.stepOf(n)
		nodesAt[s] = append(nodesAt[s], n)
	}
	last = map[ast.Node]bool{}
	visited := map[*step]bool{}
	for pending := slices.Clone(g.stepOf(to).previous); len(pending) > 0; pending = pending[1:] {
		s := pending[0]
		if visited[s] {
			continue
		}
		visited[s] = true
		for _, n := range nodesAt[s] {
			last[n] = true
		}
		if len(nodesAt[s]) == 0 {
			pending = append(pending, s.previous...)
		}
	}
	return last, visited[g.start]
}

// A graph is a function's control flow, arranged to be walked backwards.
type graph struct {
	start *step
	steps []*step // those that have a node, in source order
}

// A step is a simple statement or a condition, or the empty start of a block.
type step struct {
	node     ast.Node
	previous []*step
}

// stepOf returns the step that n is part of, or nil if n never runs.
func (g *graph) stepOf(n ast.Node) *step {
	i := sort.Search(len(g.steps), func(i int) bool { return g.steps[i].node.Pos() > n.Pos() }) - 1
	if i < 0 || !Within(n, g.steps[i].node) {
		return nil
	}
	return g.steps[i]
}

// graphAround returns the graph of the innermost function around n, or nil.
func (p *Package) graphAround(n ast.Node) *graph {
	body := Body(p.At(n))
	if body == nil {
		return nil
	}
	g, ok := p.graphs.Load(body)
	if !ok {
		g, _ = p.graphs.LoadOrStore(body, newGraph(cfg.New(body, p.mayReturn).Blocks))
	}
	return g.(*graph)
}

func newGraph(blocks []*cfg.Block) *graph {
	starts := make([]step, len(blocks))
	g := &graph{start: &starts[0]}
	for _, block := range blocks {
		if !block.Live {
			continue
		}
		end := &starts[block.Index]
		for _, n := range block.Nodes {
			end = &step{node: n, previous: []*step{end}}
			g.steps = append(g.steps, end)
		}
		for _, next := range block.Succs {
			starts[next.Index].previous = append(starts[next.Index].previous, end)
		}
	}
	slices.SortFunc(g.steps, func(a, b *step) int { return cmp.Compare(a.node.Pos(), b.node.Pos()) })
	return g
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
