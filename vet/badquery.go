package vet

import (
	"go/ast"
	"go/types"
	"slices"
	"strconv"
	"strings"

	"github.com/firestorex/firestorex/vet/internal/encoding"
	"github.com/firestorex/firestorex/vet/internal/source"
	"golang.org/x/tools/go/analysis"
	"golang.org/x/tools/go/ast/edge"
	"golang.org/x/tools/go/ast/inspector"
)

// BadQuery reports an invalid constant operator or field path, a cursor that
// would erase the error of a filter, a query that is built and discarded, and a
// query that is run after LimitToLast has reversed it.
var BadQuery = newRule("badquery", "report invalid operators and paths, erased errors, discarded queries and reused LimitToLast queries", func(p *pass) {
	for _, call := range p.AllCalls() {
		switch {
		case call.Is("Query.Where"):
			p.checkPath(call.Args[0])
			p.checkOperator(call.Args[1], call.Args[2])
		case call.Is("Query.WherePath"):
			p.checkOperator(call.Args[1], call.Args[2])
		case call.Is("firestorex.Where", "firestorex.WherePath", "firestorex.Repo.Where", "firestorex.TxRepo.Where", "firestorex.Query.Where"):
			p.checkOperator(call.Args[1], nil)
		case call.Is("Query.OrderBy", "Query.FindNearest", "AggregationQuery.WithSum", "AggregationQuery.WithAvg", "DocumentSnapshot.DataAt"):
			p.checkPath(call.Args[0])
		case call.Is("Query.Select"):
			for _, arg := range call.Args {
				p.checkPath(arg)
			}
		case call.Is(cursorMethods...):
			p.checkErasedError(call)
		}
		p.checkDiscarded(call)
	}
	for c := range p.Root.Preorder((*ast.CompositeLit)(nil)) {
		p.checkQueryLiteral(c)
	}
	p.checkLimitToLast()
})

var (
	cursorMethods = []string{"Query.StartAt", "Query.StartAfter", "Query.EndAt", "Query.EndBefore"}
	listOperators = []string{"in", "not-in", "array-contains-any"}
	operators     = append([]string{"==", "!=", "<", "<=", ">", ">=", "array-contains"}, listOperators...)

	// respellOperator turns other languages' spellings of an operator into the SDK's.
	respellOperator = strings.NewReplacer("===", "==", "!==", "!=", "<>", "!=", "_", "-", " ", "-")
)

func (p *pass) checkQueryLiteral(c inspector.Cursor) {
	if p.isFilledInLater(c) {
		return
	}
	switch literal := c.Node().(*ast.CompositeLit); source.TypeName(p.TypeOf(literal)) {
	case "PropertyFilter", "PropertyPathFilter":
		p.checkPath(p.Field(literal, "Path"))
		p.checkOperator(p.Field(literal, "Operator"), p.Field(literal, "Value"))
	case "Update":
		if p.Field(literal, "FieldPath") == nil {
			p.checkPath(p.Field(literal, "Path"))
		}
	case "FieldPath":
		for _, element := range literal.Elts {
			if name, ok := p.ConstantString(element); ok && name == "" {
				p.reportf(element, "a FieldPath with an empty name is refused by the SDK; remove the name")
			}
		}
	}
}

// isFilledInLater reports whether the literal c goes into a variable whose fields
// or elements the code then sets, so that what it holds may be placeholders.
func (p *pass) isFilledInLater(c inspector.Cursor) bool {
	targets := source.Targets(c)
	return len(targets) == 1 && slices.ContainsFunc(p.References(p.Variable(targets[0])), func(use inspector.Cursor) bool {
		_, isAssigned := source.AssignmentTo(use.Parent())
		return isAssigned
	})
}

func (p *pass) checkPath(e ast.Expr) {
	path, ok := p.ConstantString(e)
	switch {
	case !ok:
	case strings.ContainsAny(path, "~*/[]"):
		p.reportf(e, "the field path %q is refused by the SDK, which allows none of ~*/[] in a dotted path; "+
			"give such a name as a firestore.FieldPath, as WherePath takes", path)
	case slices.Contains(strings.Split(path, "."), ""):
		p.reportf(e, "the field path %q has an empty name and is refused by the SDK; "+
			"give a name that holds a dot as a firestore.FieldPath, as WherePath takes", path)
	}
}

func (p *pass) checkOperator(e, value ast.Expr) {
	operator, ok := p.ConstantString(e)
	switch {
	case !ok:
	case !slices.Contains(operators, operator):
		meant := respellOperator.Replace(strings.ToLower(strings.TrimSpace(operator)))
		if meant == "=" {
			meant = "=="
		}
		var fix *analysis.SuggestedFix
		if _, isLiteral := e.(*ast.BasicLit); isLiteral && slices.Contains(operators, meant) {
			fix = newFix("Use "+meant, replace(e.Pos(), e.End(), strconv.Quote(meant)))
		}
		p.reportWithFix(e, fix, "the operator %q is refused; use one of %s", operator, strings.Join(operators, " "))
	case value == nil || p.TypeOf(value) == nil:
	case p.Types[value].IsNil():
		if operator != "==" && operator != "!=" {
			p.reportf(e, "the operator %q is refused by the SDK with nil; use == or !=", operator)
		}
	case slices.Contains(listOperators, operator):
		if basic, ok := p.TypeOf(value).Underlying().(*types.Basic); ok && basic.Kind() != types.Invalid {
			p.reportf(value, "the operator %q needs a list, so a value of type %s fails the query; pass a slice", operator, encoding.Display(p.TypeOf(value)))
		}
	}
}

// checkErasedError reports a cursor after a filter that may fail. The cursor
// methods overwrite the query's error, so the query runs without that filter.
func (p *pass) checkErasedError(cursor source.Call) {
	h := p.history(cursor.Receiver, cursorMethods...)
	for _, v := range h.variables {
		if slices.ContainsFunc(p.References(v), func(use inspector.Cursor) bool { return source.SelectedFrom(use) == "Serialize" }) {
			return // Serialize returns the error, so the code has a way to see it.
		}
	}
	for _, step := range h.calls {
		if p.filterMayFail(step) {
			p.reportf(cursor.Method(), "%s erases the error of the %s on line %d, whose arguments cannot be checked here, so a bad filter "+
				"would vanish and the query run without it; call %[1]s before %[2]s, or use Pager.Page or Repo.Where",
				cursor.Func.Name(), step.Func.Name(), p.line(step.Method().Pos()))
			return
		}
	}
}

func (p *pass) filterMayFail(call source.Call) bool {
	switch call.Name {
	case "Query.Where", "Query.WherePath":
		return p.comparisonMayFail(call.Args[0], call.Args[1], call.Args[2])
	case "Query.WhereEntity":
		return p.entityMayFail(call.Args[0], map[ast.Expr]bool{})
	}
	return false
}

func (p *pass) entityMayFail(filter ast.Expr, seen map[ast.Expr]bool) bool {
	return filter != nil && slices.ContainsFunc(p.Origins(filter), func(origin ast.Expr) bool {
		literal := source.Literal(origin)
		if literal == nil || seen[origin] {
			return literal == nil
		}
		seen[origin] = true
		switch source.TypeName(p.TypeOf(literal)) {
		case "PropertyFilter", "PropertyPathFilter":
			return p.comparisonMayFail(p.Field(literal, "Path"), p.Field(literal, "Operator"), p.Field(literal, "Value"))
		case "AndFilter", "OrFilter":
			return p.entityMayFail(p.Field(literal, "Filters"), seen)
		}
		return slices.ContainsFunc(literal.Elts, func(e ast.Expr) bool { return p.entityMayFail(e, seen) })
	})
}

func (p *pass) comparisonMayFail(path, operator, value ast.Expr) bool {
	if path == nil || operator == nil || value == nil {
		return false
	}
	if !p.isFixed(path) || !p.isFixed(operator) {
		return true
	}
	// An interface may hold nil, which only == and != accept.
	op, isConstant := p.ConstantString(operator)
	return isConstant && op != "==" && op != "!=" && slices.ContainsFunc(p.Origins(value), func(origin ast.Expr) bool {
		_, isInterface := types.Unalias(p.valueType(origin)).(*types.Interface)
		return isInterface
	})
}

// isFixed reports whether e can only be one of some constants, or a list or map
// of them. An element of such a list or map is fixed too.
func (p *pass) isFixed(e ast.Expr) bool {
	seen := map[ast.Expr]bool{}
	var isFixed func(e ast.Expr) bool
	isFixed = func(e ast.Expr) bool {
		if pair, ok := e.(*ast.KeyValueExpr); ok {
			e = pair.Value
		}
		return all(p.Origins(e), func(origin ast.Expr) bool {
			if seen[origin] || p.Types[origin].Value != nil {
				return true
			}
			seen[origin] = true
			parts := p.chosenFrom(origin)
			return len(parts) > 0 && all(parts, isFixed)
		})
	}
	return isFixed(e)
}

// chosenFrom returns the expressions that the value of e is made of or picked
// from, or nil if it is neither.
func (p *pass) chosenFrom(e ast.Expr) []ast.Expr {
	if call, ok := p.AsCall(e); ok {
		return p.Returned(call)
	}
	if literal := source.Literal(e); literal != nil {
		return literal.Elts
	}
	switch e := e.(type) {
	case *ast.IndexExpr:
		return []ast.Expr{e.X}
	case *ast.CallExpr:
		if p.Types[e.Fun].IsType() {
			return e.Args
		}
	case *ast.Ident:
		if assignments := p.Assignments(p.Variable(e)); len(assignments) == 1 {
			if c := p.At(assignments[0].Node); c.ParentEdgeKind() == edge.RangeStmt_Value {
				return []ast.Expr{c.Parent().Node().(*ast.RangeStmt).X}
			}
		}
	}
	return nil
}

func all[T any](values []T, holds func(T) bool) bool {
	return !slices.ContainsFunc(values, func(v T) bool { return !holds(v) })
}

// checkDiscarded reports a statement such as q.Where(...), which does nothing
// because a query is immutable.
func (p *pass) checkDiscarded(call source.Call) {
	_, isValue := types.Unalias(p.TypeOf(call.CallExpr)).(*types.Named)
	result := source.TypeName(p.TypeOf(call.CallExpr))
	returnsCopy := isValue && (call.InSDK() && (result == "Query" || result == "VectorQuery") ||
		result == "firestorex.Query" && strings.HasPrefix(call.Name, "firestorex."))
	if !returnsCopy && !call.Is("AggregationQuery.Transaction") || p.At(call).ParentEdgeKind() != edge.ExprStmt_X {
		return
	}
	first := call
	for link, ok := call, true; ok; link, ok = p.AsCall(link.Receiver) {
		first = link
	}
	var fix *analysis.SuggestedFix
	if v := p.Variable(first.Receiver); v != nil && v.Kind() != types.PackageVar && types.Identical(v.Type(), p.TypeOf(call.CallExpr)) {
		fix = newFix("Assign the result to "+v.Name(), insert(call.Pos(), v.Name()+" = "))
	}
	p.reportWithFix(call.Method(), fix, "%s returns a new query and leaves the old one as it was, so this call does nothing; assign its result", call.Func.Name())
}
