// Package source answers the questions that the rules ask about one package's
// code: what a call calls, where a value comes from, and whether one piece of
// code can run after another.
package source

import (
	"go/ast"
	"go/constant"
	"go/types"
	"iter"
	"reflect"
	"slices"
	"strings"
	"sync"

	"golang.org/x/tools/go/analysis"
	"golang.org/x/tools/go/analysis/passes/inspect"
	"golang.org/x/tools/go/ast/inspector"
	"golang.org/x/tools/go/types/typeutil"
)

// The import paths of the official SDK and of firestorex.
const (
	SDKPath        = "cloud.google.com/go/firestore"
	FirestorexPath = "github.com/firestorex/firestorex"
)

// Analyzer indexes a package once for all rules. Its result is a [*Package].
var Analyzer = &analysis.Analyzer{
	Name:       "firestoresource",
	Doc:        "index a package's calls and variables",
	Requires:   []*analysis.Analyzer{inspect.Analyzer},
	ResultType: reflect.TypeFor[*Package](),
	Run:        index,

	RunDespiteErrors: true,
}

// A Package is the indexed code of one package. It is safe for concurrent use.
type Package struct {
	*types.Info
	Root inspector.Cursor

	calls      []Call
	references func() map[types.Object][]inspector.Cursor
	graphs     sync.Map // a function's body to its *graph
}

// A Call is a call of a named function or method.
type Call struct {
	*ast.CallExpr
	// Name is the callee's name, in the form that [Name] gives.
	Name string
	// Receiver is what stands before the dot. It is nil for a function.
	Receiver ast.Expr
	Func     *types.Func
}

func index(pass *analysis.Pass) (any, error) {
	p := &Package{Info: pass.TypesInfo, Root: pass.ResultOf[inspect.Analyzer].(*inspector.Inspector).Root()}
	for c := range p.Root.Preorder((*ast.CallExpr)(nil)) {
		if call, ok := p.AsCall(c.Node()); ok {
			p.calls = append(p.calls, call)
		}
	}
	p.references = sync.OnceValue(func() map[types.Object][]inspector.Cursor {
		references := map[types.Object][]inspector.Cursor{}
		for c := range p.Root.Preorder((*ast.Ident)(nil)) {
			object := p.ObjectOf(c.Node().(*ast.Ident))
			if fn, ok := object.(*types.Func); ok {
				object = fn.Origin()
			}
			if object != nil {
				references[object] = append(references[object], c)
			}
		}
		return references
	})
	return p, nil
}

// Name returns the name by which the rules know a function, method, type or
// variable. The SDK's have no prefix ("NewClient", "DocumentRef.Set"), those of
// firestorex have a short one ("firestorex.Repo.Set"), and all others have their
// import path ("time.Time.Format"). The methods of firestorex's Client are named
// as the SDK's methods that they replace.
func Name(object types.Object) string {
	if object == nil || object.Pkg() == nil {
		return ""
	}
	name := object.Name()
	if fn, ok := object.(*types.Func); ok && fn.Signature().Recv() != nil {
		if receiver, ok := Deref(fn.Signature().Recv().Type()).(*types.Named); ok {
			name = receiver.Obj().Name() + "." + name
		}
	}
	switch path := object.Pkg().Path(); {
	case path == SDKPath, path == FirestorexPath && strings.HasPrefix(name, "Client."):
		return name
	case path == FirestorexPath:
		return "firestorex." + name
	default:
		return path + "." + name
	}
}

// Deref returns the type that t points to, or t if it is not a pointer.
func Deref(t types.Type) types.Type {
	if pointer, ok := types.Unalias(t).(*types.Pointer); ok {
		t = pointer.Elem()
	}
	return types.Unalias(t)
}

// TypeName returns the [Name] of t or of the type that t points to. It is empty
// for a type with no name.
func TypeName(t types.Type) string {
	if named, ok := Deref(t).(*types.Named); ok {
		return Name(named.Obj())
	}
	return ""
}

// HasType reports whether e has the named type, or is a pointer to it.
func (p *Package) HasType(e ast.Expr, name string) bool { return TypeName(p.TypeOf(e)) == name }

// IsError reports whether e has the type error.
func (p *Package) IsError(e ast.Expr) bool {
	return p.TypeOf(e) == types.Universe.Lookup("error").Type()
}

// AsCall returns n as a call of a named function or method.
func (p *Package) AsCall(n ast.Node) (Call, bool) {
	e, _ := n.(ast.Expr)
	expr, ok := ast.Unparen(e).(*ast.CallExpr)
	if !ok {
		return Call{}, false
	}
	fn, ok := typeutil.Callee(p.Info, expr).(*types.Func)
	if !ok {
		return Call{}, false
	}
	call := Call{CallExpr: expr, Name: Name(fn), Func: fn.Origin()}
	if selector, ok := ast.Unparen(expr.Fun).(*ast.SelectorExpr); ok && p.Selections[selector] != nil {
		if p.Selections[selector].Kind() != types.MethodVal {
			return Call{}, false // In T.Method(x, ...) each argument is one place further on.
		}
		call.Receiver = selector.X
	}
	// In f(g()), one argument stands for several. Leaving such calls out lets the
	// rules index Args by the position of a parameter.
	if len(expr.Args) == 1 && fn.Signature().Params().Len() > 1 {
		if _, several := p.TypeOf(expr.Args[0]).(*types.Tuple); several {
			return Call{}, false
		}
	}
	return call, true
}

// InSDK reports whether the callee belongs to the official SDK.
func (c Call) InSDK() bool { return c.Func.Pkg() != nil && c.Func.Pkg().Path() == SDKPath }

// Is reports whether the callee has one of the names.
func (c Call) Is(names ...string) bool { return slices.Contains(names, c.Name) }

// Method returns the callee's name in the call, which is where a report on one
// link of a chain of calls belongs.
func (c Call) Method() ast.Node {
	if selector, ok := ast.Unparen(c.Fun).(*ast.SelectorExpr); ok {
		return selector.Sel
	}
	return c.Fun
}

// AllCalls returns the package's calls of named functions and methods.
func (p *Package) AllCalls() []Call { return p.calls }

// Calls returns the package's calls to any of the names.
func (p *Package) Calls(names ...string) iter.Seq[Call] {
	return func(yield func(Call) bool) {
		for _, call := range p.calls {
			if call.Is(names...) && !yield(call) {
				return
			}
		}
	}
}

// IsBuiltin reports whether e is a call of one of the named built-in functions.
func (p *Package) IsBuiltin(e ast.Node, names ...string) bool {
	call, ok := e.(*ast.CallExpr)
	if !ok {
		return false
	}
	builtin, ok := typeutil.Callee(p.Info, call).(*types.Builtin)
	return ok && slices.Contains(names, builtin.Name())
}

// At returns the cursor of a node of the package.
func (p *Package) At(n ast.Node) inspector.Cursor {
	if call, ok := n.(Call); ok {
		n = call.CallExpr
	}
	c, _ := p.Root.FindNode(n)
	return c
}

// References returns every identifier that names the object, its declaration included.
func (p *Package) References(object types.Object) []inspector.Cursor { return p.references()[object] }

// Object returns what the identifier or selector e names, or nil.
func (p *Package) Object(e ast.Expr) types.Object {
	switch e := ast.Unparen(e).(type) {
	case *ast.Ident:
		return p.ObjectOf(e)
	case *ast.SelectorExpr:
		return p.ObjectOf(e.Sel)
	}
	return nil
}

// Variable returns the variable that e names, if e is an identifier, or else nil.
func (p *Package) Variable(e ast.Expr) *types.Var {
	id, ok := ast.Unparen(e).(*ast.Ident)
	if !ok || id.Name == "_" {
		return nil
	}
	v, _ := p.ObjectOf(id).(*types.Var)
	return v
}

// ConstantString returns the value of e if it is a constant string.
func (p *Package) ConstantString(e ast.Expr) (string, bool) {
	if value := p.Types[e].Value; value != nil && value.Kind() == constant.String {
		return constant.StringVal(value), true
	}
	return "", false
}

// Declaration returns the declaration of fn, if the package has it with a body.
func (p *Package) Declaration(fn *types.Func) (inspector.Cursor, bool) {
	for _, reference := range p.References(fn) {
		if decl, ok := reference.Parent().Node().(*ast.FuncDecl); ok && decl.Body != nil {
			return reference.Parent(), true
		}
	}
	return inspector.Cursor{}, false
}

// Field returns the value that a struct literal gives to the named field, or nil.
func (p *Package) Field(literal *ast.CompositeLit, name string) ast.Expr {
	t := Deref(p.TypeOf(literal))
	if t == nil {
		return nil
	}
	fields, ok := t.Underlying().(*types.Struct)
	if !ok {
		return nil
	}
	for i, element := range literal.Elts {
		if pair, ok := element.(*ast.KeyValueExpr); ok {
			if pair.Key.(*ast.Ident).Name == name {
				return pair.Value
			}
		} else if fields.Field(i).Name() == name {
			return element
		}
	}
	return nil
}

// Literal returns the composite literal that e is, or is the address of, or nil.
func Literal(e ast.Expr) *ast.CompositeLit {
	if address, ok := ast.Unparen(e).(*ast.UnaryExpr); ok {
		e = address.X
	}
	literal, _ := ast.Unparen(e).(*ast.CompositeLit)
	return literal
}

// Contains reports whether match holds for an expression at or below n.
func Contains(n ast.Node, match func(ast.Expr) bool) bool {
	for n := range ast.Preorder(n) {
		if e, ok := n.(ast.Expr); ok && match(e) {
			return true
		}
	}
	return false
}

// SelectedFrom returns the name that follows c and a dot, as in c.Name, or "".
func SelectedFrom(c inspector.Cursor) string {
	if selector, ok := c.Parent().Node().(*ast.SelectorExpr); ok && selector.X == c.Node() {
		return selector.Sel.Name
	}
	return ""
}
