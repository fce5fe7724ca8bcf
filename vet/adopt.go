package vet

import (
	"go/ast"
	"go/build/constraint"
	"go/token"
	"go/types"
	"slices"
	"strconv"

	"github.com/firestorex/firestorex/vet/internal/source"
	"golang.org/x/tools/go/analysis"
	"golang.org/x/tools/go/ast/edge"
	"golang.org/x/tools/go/ast/inspector"
)

// Adopt reports the SDK's constructors, with a fix that calls firestorex's. It is
// not among [Analyzers], since using the SDK's client is no mistake.
var Adopt = newRule("adopt", "replace firestore.NewClient with firestorex.NewClient (off unless -adopt is given)", func(p *pass) {
	constructors := slices.Collect(p.Calls("NewClient", "NewClientWithDatabase"))
	// The unwrapping function goes into the file of the first call that needs it. That
	// must be a file that is always compiled, if there is one.
	slices.SortStableFunc(constructors, func(a, b source.Call) int { return p.buildRestriction(a) - p.buildRestriction(b) })
	var unwrapFile *ast.File
	for _, call := range constructors {
		edits, ok := p.callFirestorex(call)
		if ok && !p.acceptsOurClient(p.At(call)) {
			if unwrapFile == nil {
				unwrapFile = p.fileOf(call)
			}
			var unwrapping []analysis.TextEdit
			unwrapping, ok = p.unwrap(call, unwrapFile, edits[0])
			edits = append(unwrapping, edits[1:]...)
		}
		var fix *analysis.SuggestedFix
		if ok {
			fix = newFix("Call firestorex."+call.Name, edits...)
		}
		p.reportWithFix(call.Method(), fix, "the SDK's own client can apply a write twice and does not resume reads; use firestorex.%s", call.Name)
	}
	for c := range p.Root.Preorder((*ast.Ident)(nil)) {
		name := source.Name(p.Uses[c.Node().(*ast.Ident)])
		if (name == "NewClient" || name == "NewClientWithDatabase") && source.WithQualifier(c).ParentEdgeKind() != edge.CallExpr_Fun {
			p.reportf(c.Node(), "this function value makes the SDK's own client; replace it with a function that calls firestorex.%s", name)
		}
	}
	for call := range p.Calls("firebase.google.com/go.App.Firestore", "firebase.google.com/go/v4.App.Firestore") {
		p.reportf(call.Method(), "App.Firestore makes the SDK's own client; call firestorex.NewClient with the app's project and options")
	}
})

const unwrapName = "unwrapFirestorex"

// buildRestriction is 0 for a call in a file that is always compiled. It is higher in
// a file with a build constraint, and higher still in a test file.
func (p *pass) buildRestriction(call source.Call) int {
	rank := 0
	if p.inTest(call) {
		rank += 2
	}
	if slices.ContainsFunc(p.fileOf(call).Comments, func(g *ast.CommentGroup) bool { return constraint.IsGoBuild(g.List[0].Text) }) {
		rank++
	}
	return rank
}

// callFirestorex returns the edit that changes the package of the call, followed
// by one that adds the import if it is needed. The driver removes an import of
// the SDK that is left unused.
func (p *pass) callFirestorex(call source.Call) ([]analysis.TextEdit, bool) {
	name, imports := p.importFirestorex(p.fileOf(call))
	_, visible := p.driver.Pkg.Scope().Innermost(call.Pos()).LookupParent(name, call.Pos())
	if imported, ok := visible.(*types.PkgName); visible != nil && (!ok || imported.Imported().Path() != source.FirestorexPath) {
		return nil, false
	}
	return append([]analysis.TextEdit{replace(call.Pos(), call.Method().Pos(), name+".")}, imports...), true
}

// importFirestorex returns the name of firestorex in the file, and the edit that
// imports it if the file does not yet.
func (p *pass) importFirestorex(file *ast.File) (string, []analysis.TextEdit) {
	if spec := p.importOf(file, source.FirestorexPath); spec != nil {
		return p.PkgNameOf(spec).Name(), nil
	}
	path := strconv.Quote(source.FirestorexPath)
	spec := p.importOf(file, source.SDKPath)
	decl := p.At(spec).Parent().Node().(*ast.GenDecl)
	if decl.Lparen == token.NoPos {
		return "firestorex", []analysis.TextEdit{insert(decl.Pos(), "import "+path+"\n")}
	}
	return "firestorex", []analysis.TextEdit{insert(spec.Pos(), path+"\n")}
}

func (p *pass) importOf(file *ast.File, path string) *ast.ImportSpec {
	for _, spec := range file.Imports {
		if imported := p.PkgNameOf(spec); imported != nil && imported.Imported().Path() == path && imported.Name() != "_" {
			return spec
		}
	}
	return nil
}

// acceptsOurClient reports whether the code compiles when the constructor c
// returns a *firestorex.Client: it declares a local variable with no stated type,
// and only calls its methods.
func (p *pass) acceptsOurClient(c inspector.Cursor) bool {
	targets := source.Targets(c)
	if spec, ok := c.Parent().Node().(*ast.ValueSpec); len(targets) == 0 || ok && spec.Type != nil {
		return false
	}
	if id, ok := targets[0].(*ast.Ident); ok && id.Name == "_" {
		return true
	}
	v := p.Variable(targets[0])
	return v != nil && v.Kind() == types.LocalVar && v.Pos() == targets[0].Pos() && all(p.References(v), func(use inspector.Cursor) bool {
		return use.Node() == targets[0] || use.ParentEdgeKind() == edge.SelectorExpr_X
	})
}

// unwrap extends the edit that renames the call, so that the result is still a
// *firestore.Client. The fixes of one package all declare the function that does
// this at the end of the given file, and the driver merges identical edits.
func (p *pass) unwrap(call source.Call, file *ast.File, rename analysis.TextEdit) ([]analysis.TextEdit, bool) {
	rename.NewText = append([]byte(unwrapName+"("), rename.NewText...)
	edits := []analysis.TextEdit{rename, insert(call.End(), ")")}
	if declared := p.driver.Pkg.Scope().Lookup(unwrapName); declared != nil {
		return edits, true
	}
	ours, imports := p.importFirestorex(file)
	sdk := p.PkgNameOf(p.importOf(file, source.SDKPath)).Name() + "."
	if sdk == ".." {
		sdk = ""
	}
	edits = append(edits, insert(file.FileEnd, `
// `+unwrapName+` returns the SDK client inside c, which sends its calls through firestorex.
func `+unwrapName+`(c *`+ours+`.Client, err error) (*`+sdk+`Client, error) {
	if err != nil {
		return nil, err
	}
	return c.Client, nil
}
`))
	if file != p.fileOf(call) {
		edits = append(edits, imports...)
	}
	return edits, !ast.IsGenerated(file)
}
