package source

import (
	"go/ast"
	"go/token"
	"go/types"
	"slices"

	"golang.org/x/tools/go/ast/edge"
	"golang.org/x/tools/go/ast/inspector"
)

// An Assignment is a place where a variable, field or element gets a value.
type Assignment struct {
	// Node is the statement or declaration, or the variable itself in a range clause.
	Node ast.Node
	// Value is the expression assigned. For the first of a call's several results
	// it is the call. It is nil if no one expression gives the value, as in x++.
	Value ast.Expr

	body *ast.BlockStmt // of the function that makes the assignment
}

// AssignmentTo returns the assignment of which the expression c is the target.
func AssignmentTo(c inspector.Cursor) (Assignment, bool) {
	kind, i := c.ParentEdge()
	parent := c.Parent().Node()
	var values []ast.Expr
	switch kind {
	case edge.AssignStmt_Lhs:
		if s := parent.(*ast.AssignStmt); s.Tok == token.ASSIGN || s.Tok == token.DEFINE {
			values = s.Rhs
		}
	case edge.ValueSpec_Names:
		values = parent.(*ast.ValueSpec).Values
	case edge.RangeStmt_Key, edge.RangeStmt_Value:
		parent = c.Node()
	case edge.IncDecStmt_X:
	case edge.UnaryExpr_X: // Whoever gets the address may assign through it.
		if parent.(*ast.UnaryExpr).Op != token.AND {
			return Assignment{}, false
		}
	default:
		return Assignment{}, false
	}
	if i >= 0 && i < len(values) {
		return Assignment{parent, values[i], Body(c)}, true
	}
	return Assignment{parent, nil, Body(c)}, true
}

// Targets returns what the results of the call c are assigned to. It returns nil
// if c is not the right-hand side of an assignment or declaration.
func Targets(c inspector.Cursor) []ast.Expr {
	var targets []ast.Expr
	var values int
	kind, i := c.ParentEdge()
	switch kind {
	case edge.AssignStmt_Rhs:
		s := c.Parent().Node().(*ast.AssignStmt)
		targets, values = s.Lhs, len(s.Rhs)
	case edge.ValueSpec_Values:
		s := c.Parent().Node().(*ast.ValueSpec)
		for _, name := range s.Names {
			targets = append(targets, name)
		}
		values = len(s.Values)
	}
	if values > 1 {
		return targets[i : i+1]
	}
	return targets
}

// WithQualifier returns x.name if the identifier c is the name in it, or else c.
func WithQualifier(c inspector.Cursor) inspector.Cursor {
	if c.ParentEdgeKind() == edge.SelectorExpr_Sel {
		return c.Parent()
	}
	return c
}

// Assignments returns all of the package's assignments to a variable or field.
func (p *Package) Assignments(v types.Object) []Assignment {
	var assignments []Assignment
	for _, c := range p.References(v) {
		if assignment, ok := AssignmentTo(WithQualifier(c)); ok {
			assignments = append(assignments, assignment)
		}
	}
	return assignments
}

// Origins returns the expressions that may have made the value of e. It follows
// variables to the assignments that reach them, parameters to the arguments of
// the package's own calls, and a variable's field to what was put there. Where
// the value may also come from somewhere unknown, the result includes the last
// expression that was followed.
func (p *Package) Origins(e ast.Expr) []ast.Expr {
	return p.origins(e, map[ast.Expr]bool{})
}

func (p *Package) origins(e ast.Expr, seen map[ast.Expr]bool) []ast.Expr {
	e = ast.Unparen(e)
	if seen[e] {
		return nil
	}
	seen[e] = true
	var values, origins []ast.Expr
	var complete bool
	if selector, ok := e.(*ast.SelectorExpr); ok {
		values = p.fieldValues(selector, seen)
	} else {
		values, complete = p.Values(e)
	}
	if !complete {
		origins = append(origins, e)
	}
	for _, value := range values {
		origins = append(origins, p.origins(value, seen)...)
	}
	return origins
}

// Values is one step of [Package.Origins]: the expressions whose value the
// variable e may hold where it stands, and whether those are all of them.
func (p *Package) Values(e ast.Expr) (values []ast.Expr, complete bool) {
	v := p.Variable(e)
	if v == nil {
		return nil, false
	}
	assignments := p.Assignments(v)
	last, fromStart := p.lastBefore(e, nodesOf(assignments))
	body := Body(p.At(e))
	// The order of events is known only if one function holds the use and all the assignments.
	ordered := v.Kind() != types.PackageVar && Body(p.References(v)[0]) == body &&
		!slices.ContainsFunc(assignments, func(a Assignment) bool { return a.body != body })
	isParameter := v.Kind() == types.ParamVar
	complete = len(assignments) > 0 && v.Kind() != types.RecvVar
	if isParameter {
		complete = true
		if len(assignments) == 0 || ordered && fromStart {
			values, complete = p.arguments(v)
		} else if !ordered {
			complete = false
		}
	}
	if !ordered && len(assignments) > 1 {
		return nil, false
	}
	for _, assignment := range assignments {
		if ordered && !last[assignment.Node] {
			continue
		}
		if assignment.Value == nil {
			complete = false
		} else {
			values = append(values, assignment.Value)
		}
	}
	return values, complete && len(values) > 0
}

// arguments returns what the package's calls pass for a parameter, and whether
// those are all the calls that there can be.
func (p *Package) arguments(parameter *types.Var) (arguments []ast.Expr, complete bool) {
	decl, ok := p.References(parameter)[0].Parent().Parent().Parent().Parent().Node().(*ast.FuncDecl)
	if !ok {
		return nil, false
	}
	fn := p.Defs[decl.Name].(*types.Func)
	parameters := slices.Collect(fn.Signature().Params().Variables())
	i := slices.Index(parameters, parameter)
	if i < 0 || fn.Signature().Variadic() && i == len(parameters)-1 {
		return nil, false
	}
	for _, call := range p.calls {
		if call.Func == fn {
			arguments = append(arguments, call.Args[i])
		}
	}
	return arguments, !fn.Exported() && len(arguments) == len(p.References(fn))-1
}

// fieldValues returns what the function around x.f has put in that field, by
// assignment or in the literal that made x.
func (p *Package) fieldValues(selector *ast.SelectorExpr, seen map[ast.Expr]bool) []ast.Expr {
	owner := p.Variable(selector.X)
	if owner == nil {
		return nil
	}
	var assignments []Assignment
	for _, c := range p.References(owner) {
		if SelectedFrom(c) == selector.Sel.Name {
			if assignment, ok := AssignmentTo(c.Parent()); ok {
				assignments = append(assignments, assignment)
			}
		}
	}
	last, _ := p.lastBefore(selector, nodesOf(assignments))
	var values []ast.Expr
	for _, assignment := range assignments {
		if assignment.Value != nil && last[assignment.Node] {
			values = append(values, assignment.Value)
		}
	}
	if len(assignments) > 0 {
		return values
	}
	for _, origin := range p.origins(selector.X, seen) {
		if literal := Literal(origin); literal != nil {
			if value := p.Field(literal, selector.Sel.Name); value != nil {
				values = append(values, value)
			}
		}
	}
	return values
}

func nodesOf(assignments []Assignment) []ast.Node {
	nodes := make([]ast.Node, len(assignments))
	for i, assignment := range assignments {
		nodes[i] = assignment.Node
	}
	return nodes
}

// Returned returns the first result of each return statement of the callee, if
// the package declares it.
func (p *Package) Returned(call Call) []ast.Expr {
	decl, ok := p.Declaration(call.Func)
	if !ok {
		return nil
	}
	var results []ast.Expr
	for c := range decl.Preorder((*ast.ReturnStmt)(nil)) {
		if s := c.Node().(*ast.ReturnStmt); len(s.Results) > 0 && Body(c) == Body(decl) {
			results = append(results, s.Results[0])
		}
	}
	return results
}
