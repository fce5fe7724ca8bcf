package vet

import (
	"go/ast"
	"go/types"
	"slices"
	"strings"

	"github.com/firestorex/firestorex/vet/internal/encoding"
	"github.com/firestorex/firestorex/vet/internal/source"
	"golang.org/x/tools/go/ast/edge"
	"golang.org/x/tools/go/ast/inspector"
)

// LostValue reports a value given to the SDK that it would store as {}, panic on
// or refuse, a malformed firestore tag, and firestorex's tags and marshalers on a
// value that the SDK encodes or decodes.
var LostValue = newRule("lostvalue", "report values that the SDK would store as {}, panic on or refuse, and malformed tags", func(p *pass) {
	p.checkDeclaredTags()
	for _, call := range p.AllCalls() {
		values := valueChecker{p, map[ast.Expr]bool{}}
		switch {
		case call.Is(documentWrites...):
			values.checkDocument(call)
		case call.Is("DocumentRef.Update", "Transaction.Update", "WriteBatch.Update", "BulkWriter.Update"):
			values.check(call.Args[1], encoding.Use{})
		case call.Is("Query.Where", "Query.WherePath"):
			values.check(call.Args[2], encoding.Use{InArrayOrQuery: true})
		case call.Is("Query.WhereEntity"), call.Is(cursorMethods...):
			for _, arg := range call.Args {
				values.check(arg, encoding.Use{InArrayOrQuery: true})
			}
		case call.Is("DocumentSnapshot.DataTo"):
			values.check(call.Args[0], encoding.Use{Decoded: true})
		}
	}
})

// documentWrites are the SDK's methods whose second argument is a whole document.
var documentWrites = []string{
	"CollectionRef.Add", "DocumentRef.Create", "DocumentRef.Set", "Transaction.Create", "Transaction.Set",
	"WriteBatch.Create", "WriteBatch.Set", "BulkWriter.Create", "BulkWriter.Set",
}

// A valueChecker follows one argument of the SDK back to the expressions whose
// types are known. It starts from the SDK's call, and not from an Update or an
// ArrayUnion, because those may also go to firestorex, whose codec keeps more.
type valueChecker struct {
	*pass
	seen map[ast.Expr]bool
}

func (c valueChecker) checkDocument(call source.Call) {
	data, options := call.Args[1], call.Args[2:]
	mergeAll := len(options) == 1 && source.Name(c.Object(options[0])) == "MergeAll"
	if len(options) > 0 && !mergeAll {
		return // Merge encodes only the fields that it names.
	}
	for _, e := range c.concreteOrigins(data) {
		t := c.valueType(e)
		_, isMap := t.Underlying().(*types.Map)
		switch {
		case !encoding.IsDocument(t):
			c.reportf(e, "a value of type %s is refused by the SDK as a document; pass a struct or a map", encoding.Display(t))
		case source.TypeName(t) == "DocumentSnapshot":
			c.reportf(e, "the SDK stores a snapshot's name and times, and none of its fields; pass the result of its Data method")
		case mergeAll && !isMap && c.isAlsoWrittenWhole(data):
		case mergeAll && !isMap:
			c.reportf(e, "a value of type %s is refused by the SDK with MergeAll, which takes only a map; "+
				"name the fields with firestore.Merge, or use Repo.Patch", encoding.Display(t))
		default:
			c.check(e, encoding.Use{Merged: mergeAll})
		}
	}
}

// isAlsoWrittenWhole reports whether e is an interface variable that the code
// also writes with no merge option. A struct in it may be meant for that write.
func (c valueChecker) isAlsoWrittenWhole(e ast.Expr) bool {
	return types.IsInterface(c.valueType(e)) && slices.ContainsFunc(c.References(c.Variable(e)), func(use inspector.Cursor) bool {
		call, ok := c.AsCall(use.Parent().Node())
		return ok && call.Is(documentWrites...) && len(call.Args) == 2
	})
}

// concreteOrigins returns e if its type is known, or is error. For another
// interface or a type parameter it returns those of its origins whose types are.
func (c valueChecker) concreteOrigins(e ast.Expr) []ast.Expr {
	e = ast.Unparen(e)
	t := c.valueType(e)
	if t == nil || t == types.Typ[types.Invalid] || c.Types[e].IsNil() {
		return nil
	}
	if !types.IsInterface(source.Deref(t)) || c.IsError(e) {
		return []ast.Expr{e}
	}
	if c.seen[e] || c.isTypeTested(e) {
		return nil
	}
	c.seen[e] = true
	values, _ := c.Values(e)
	if conversion, ok := e.(*ast.CallExpr); ok && c.Types[conversion.Fun].IsType() {
		values = conversion.Args
	}
	var origins []ast.Expr
	for _, value := range values {
		origins = append(origins, c.concreteOrigins(value)...)
	}
	return origins
}

// valueType is the type of e, or of its first result if it has several.
func (p *pass) valueType(e ast.Expr) types.Type {
	if results, ok := p.TypeOf(e).(*types.Tuple); ok && results.Len() > 0 {
		return results.At(0).Type()
	}
	return p.TypeOf(e)
}

// isTypeTested reports whether the code looks at the dynamic type of the
// variable e, so that some types may never reach the SDK.
func (c valueChecker) isTypeTested(e ast.Expr) bool {
	for _, use := range c.References(c.Variable(e)) {
		if conversion, ok := use.Parent().Node().(*ast.CallExpr); ok && c.Types[conversion.Fun].IsType() {
			use = use.Parent() // as in any(v).(T)
		}
		call, isCall := c.AsCall(use.Parent().Node())
		if use.ParentEdgeKind() == edge.TypeAssertExpr_X ||
			isCall && (call.Is("reflect.TypeOf", "reflect.ValueOf") || c.valueType(call.CallExpr) == types.Typ[types.Bool]) {
			return true
		}
	}
	return false
}

func (c valueChecker) check(e ast.Expr, use encoding.Use) {
	for _, e := range c.concreteOrigins(e) {
		if c.seen[e] {
			continue
		}
		c.checkType(e, use)
		if !use.Decoded {
			c.checkContents(e, use)
		}
	}
}

func (c valueChecker) checkType(e ast.Expr, use encoding.Use) {
	if c.IsError(e) && !use.Decoded {
		c.reportf(e, "the value is an error, and the SDK stores those of errors.New and fmt.Errorf as {}; store the result of its Error method")
	}
	use.LeftNil = func(embedded *types.Var) bool { return c.isLeftNil(e, embedded) }
	subject := "the value"
	if t, ok := source.Deref(c.valueType(e)).(*types.Named); ok {
		subject = t.Obj().Name()
	}
	for _, problem := range encoding.Problems(c.valueType(e), use) {
		switch {
		case problem.TagOf != nil && problem.TagOf.Pkg() == c.driver.Pkg: // reported where it is declared
		case problem.Path == "":
			c.reportf(e, "the value %s", problem.Text)
		default:
			c.reportf(e, "%s%s %s", subject, problem.Path, problem.Text)
		}
	}
}

// isLeftNil reports whether the code leaves an embedded pointer of the value e
// nil: in the literal that makes e, or everywhere in the package that declares
// the field. A constructor in another package may well set it.
func (c valueChecker) isLeftNil(e ast.Expr, embedded *types.Var) bool {
	if len(c.Assignments(embedded)) > 0 {
		return false
	}
	setsIt := func(literal *ast.CompositeLit) bool {
		value := c.Field(literal, embedded.Name())
		return value != nil && !c.Types[value].IsNil()
	}
	hasField := func(literal *ast.CompositeLit) bool {
		fields, ok := source.Deref(c.TypeOf(literal)).Underlying().(*types.Struct)
		return ok && slices.Contains(slices.Collect(fields.Fields()), embedded)
	}
	if address, ok := e.(*ast.UnaryExpr); ok {
		e = address.X
	}
	for _, origin := range c.Origins(e) {
		if literal := source.Literal(origin); literal != nil && hasField(literal) && !setsIt(literal) {
			return true
		}
	}
	for at := range c.Root.Preorder((*ast.CompositeLit)(nil)) {
		if literal := at.Node().(*ast.CompositeLit); hasField(literal) && setsIt(literal) {
			return false
		}
	}
	return embedded.Pkg() == c.driver.Pkg
}

// checkContents checks what the code has put in the interfaces inside e, such as
// the values of a map[string]any. The type of e says nothing about those.
func (c valueChecker) checkContents(e ast.Expr, use encoding.Use) {
	e = ast.Unparen(e)
	if c.seen[e] || c.valueType(e) == nil {
		return
	}
	c.seen[e] = true
	element := func(e ast.Expr, declared types.Type, use encoding.Use) {
		if declared != nil && types.IsInterface(declared) {
			c.check(e, use)
		} else {
			c.checkContents(e, use)
		}
	}
	container := source.Deref(c.valueType(e)).Underlying()
	elementType, elementUse := elementsOf(container, use)
	call, isCall := c.AsCall(e)
	literal := source.Literal(e)
	fields, isStruct := container.(*types.Struct)
	switch {
	case isCall && call.Is("ArrayUnion", "ArrayRemove"):
		for _, arg := range call.Args {
			c.check(arg, encoding.Use{InArrayOrQuery: true})
		}
	case isCall && call.Is("Increment", "FieldTransformIncrement", "FieldTransformMaximum", "FieldTransformMinimum"):
		c.checkOperand(call)
	case isCall:
		for _, result := range c.Returned(call) {
			c.checkContents(result, use)
		}
	case c.IsBuiltin(e, "append") && elementType != nil:
		appended := e.(*ast.CallExpr)
		for i, arg := range appended.Args {
			if i == 0 || appended.Ellipsis.IsValid() {
				c.checkContents(arg, use)
			} else {
				element(arg, elementType, elementUse)
			}
		}
	case literal != nil && isStruct:
		for i := range fields.NumFields() {
			field := fields.Field(i)
			if value := c.Field(literal, field.Name()); value != nil && field.Exported() && encoding.ParseTag(fields.Tag(i)).Name != "-" {
				element(value, field.Type(), encoding.Use{InArrayOrQuery: use.InArrayOrQuery})
			}
		}
	case literal != nil && elementType != nil:
		for _, value := range literal.Elts {
			if pair, ok := value.(*ast.KeyValueExpr); ok {
				value = pair.Value
			}
			element(value, elementType, elementUse)
		}
	case c.Variable(e) != nil:
		stored, known := c.storedElements(e)
		if !known {
			return
		}
		for _, value := range stored {
			element(value, elementType, elementUse)
		}
		values, _ := c.Values(e)
		for _, value := range values {
			c.checkContents(value, use)
		}
	}
}

// elementsOf returns the element type of a map, slice or array, and how the SDK
// uses the elements. For any other type the element type is nil.
func elementsOf(container types.Type, use encoding.Use) (types.Type, encoding.Use) {
	list, ok := container.(interface{ Elem() types.Type })
	if !ok {
		return nil, use
	}
	if _, isMap := container.(*types.Map); isMap || source.TypeName(list.Elem()) == "Update" {
		return list.Elem(), use
	}
	return list.Elem(), encoding.Use{InArrayOrQuery: true}
}

// storedElements returns the values of the statements v[key] = value that may run
// before the use e of the variable v. If the contents may have been converted,
// replaced or removed on the way, known is false.
func (c valueChecker) storedElements(e ast.Expr) (values []ast.Expr, known bool) {
	var stores []*ast.IndexExpr
	for _, use := range c.References(c.Variable(e)) {
		// The order of two functions' statements is unknown.
		inOneFunction := source.Body(use) == source.Body(c.At(e))
		if use.Node() == e || inOneFunction && !c.Reaches(use.Node(), e) {
			continue
		}
		index, isIndexed := use.Parent().Node().(*ast.IndexExpr)
		assignment, _ := source.AssignmentTo(use.Parent())
		switch {
		case isIndexed && index.X == use.Node() && assignment.Value != nil:
			if c.replacesElement(index, stores) {
				return nil, false
			}
			stores, values = append(stores, index), append(values, assignment.Value)
		case !c.keepsContents(use):
			return nil, false
		}
	}
	return values, true
}

// replacesElement reports whether storing at v[key] replaces what a literal, or
// one of the earlier stores, has put there.
func (c valueChecker) replacesElement(store *ast.IndexExpr, earlier []*ast.IndexExpr) bool {
	key, isConstant := c.ConstantString(store.Index)
	isSameKey := func(e ast.Expr) bool {
		other, ok := c.ConstantString(e)
		return isConstant && ok && other == key
	}
	_, isMap := c.TypeOf(store.X).Underlying().(*types.Map)
	return slices.ContainsFunc(earlier, func(other *ast.IndexExpr) bool { return isSameKey(other.Index) && c.Reaches(other, store) }) ||
		slices.ContainsFunc(c.Origins(store.X), func(origin ast.Expr) bool {
			literal := source.Literal(origin)
			return literal != nil && slices.ContainsFunc(literal.Elts, func(element ast.Expr) bool {
				pair, hasKey := element.(*ast.KeyValueExpr)
				return !isMap || hasKey && isSameKey(pair.Key)
			})
		})
}

// keepsContents reports whether a use of a variable is known to leave what its
// interfaces hold as it is. A use that hands it to other code may not.
func (c valueChecker) keepsContents(use inspector.Cursor) bool {
	if _, isAssigned := source.AssignmentTo(use); isAssigned {
		return use.ParentEdgeKind() != edge.UnaryExpr_X || c.keepsContents(use.Parent())
	}
	switch parent := use.Parent(); use.ParentEdgeKind() {
	case edge.Field_Names, edge.BinaryExpr_X, edge.ReturnStmt_Results, edge.KeyValueExpr_Value:
		return true
	case edge.CallExpr_Args:
		call, isCall := c.AsCall(parent.Node())
		return isCall && (call.InSDK() || isPrinting(call)) || c.IsBuiltin(parent.Node(), "len", "append")
	case edge.IndexExpr_X, edge.SelectorExpr_X:
		if t := c.valueType(parent.Node().(ast.Expr)); t != nil {
			_, isAssigned := source.AssignmentTo(parent)
			_, isBasic := t.Underlying().(*types.Basic)
			return isBasic || !isAssigned && c.keepsContents(parent)
		}
	}
	return false
}

func isPrinting(call source.Call) bool {
	return strings.HasPrefix(call.Name, "fmt.") || strings.HasPrefix(call.Name, "log.") || strings.HasPrefix(call.Name, "log/slog.")
}

// checkOperand checks the number given to Increment, Maximum or Minimum. They accept
// only some of the built-in number types, and no named one.
func (c valueChecker) checkOperand(call source.Call) {
	for _, e := range c.concreteOrigins(call.Args[0]) {
		t := types.Unalias(c.valueType(e))
		if basic, ok := t.(*types.Basic); !ok || basic.Info()&types.IsNumeric == 0 || len(encoding.Problems(t, encoding.Use{})) > 0 {
			c.reportf(e, "a value of type %s is refused by the SDK's %s; convert it to int64 or float64", encoding.Display(t), call.Name)
		}
	}
}
