package vet

import (
	"go/ast"
	"go/types"
	"path"
	"slices"
	"strings"

	"github.com/firestorex/firestorex/vet/internal/source"
	"golang.org/x/tools/go/analysis"
	"golang.org/x/tools/go/ast/edge"
	"golang.org/x/tools/go/ast/inspector"
)

// Transaction reports a function that is given a transaction and reads or writes
// without it, and a transaction's read that follows one of its writes.
var Transaction = newRule("transaction", "report reads and writes that bypass their transaction, and reads after writes", func(p *pass) {
	for function := range p.Root.Preorder((*ast.FuncDecl)(nil), (*ast.FuncLit)(nil)) {
		tx := p.transactionParameter(function)
		if tx == nil || source.Body(function) == nil {
			continue
		}
		p.checkReadAfterWrite(function, tx)
		// A test goes around a transaction on purpose, to make it conflict.
		if !p.isComparedWithNil(tx) && !p.inTest(function.Node()) {
			p.checkOutside(function, tx)
		}
	}
})

// An access is what a call does to the database.
type access int

const (
	noAccess access = iota
	read
	write
)

// An outsideCall is a call that takes no part in any transaction.
type outsideCall struct {
	access  access
	instead string // the call that does
}

var outsideCalls = map[string]outsideCall{
	"DocumentRef.Get":              {read, "Transaction.Get"},
	"Client.GetAll":                {read, "Transaction.GetAll"},
	"Query.Documents":              {read, "Transaction.Documents"},
	"VectorQuery.Documents":        {read, "Transaction.Documents"},
	"CollectionRef.DocumentRefs":   {read, "Transaction.DocumentRefs"},
	"AggregationQuery.Get":         {read, "AggregationQuery.Transaction"},
	"AggregationQuery.GetResponse": {read, "AggregationQuery.Transaction"},
	"firestorex.Repo.Get":          {read, "Repo.In"},
	"firestorex.Repo.GetMany":      {read, "Repo.In"},
	"firestorex.Repo.All":          {read, "Repo.In"},
	"firestorex.Repo.Count":        {read, "Repo.In"},
	"firestorex.Query.List":        {read, "Query.In"},
	"firestorex.Query.All":         {read, "Query.In"},
	"firestorex.Query.First":       {read, "Query.In"},
	"firestorex.Query.Count":       {read, "Query.In"},
	"firestorex.Query.Sum":         {read, "Query.In"},
	"firestorex.Query.SumInt":      {read, "Query.In"},
	"firestorex.Query.Avg":         {read, "Query.In"},
	"firestorex.Query.Nearest":     {read, "Query.In"},

	"DocumentRef.Create":       {write, "Transaction.Create"},
	"DocumentRef.Set":          {write, "Transaction.Set"},
	"DocumentRef.Update":       {write, "Transaction.Update"},
	"DocumentRef.Delete":       {write, "Transaction.Delete"},
	"CollectionRef.Add":        {write, "Transaction.Create with NewDoc"},
	"WriteBatch.Commit":        {write, "the transaction's own writes"},
	"BulkWriter.Create":        {write, "Transaction.Create"},
	"BulkWriter.Set":           {write, "Transaction.Set"},
	"BulkWriter.Update":        {write, "Transaction.Update"},
	"BulkWriter.Delete":        {write, "Transaction.Delete"},
	"firestorex.Repo.Add":      {write, "Repo.In"},
	"firestorex.Repo.Create":   {write, "Repo.In"},
	"firestorex.Repo.Set":      {write, "Repo.In"},
	"firestorex.Repo.Replace":  {write, "Repo.In"},
	"firestorex.Repo.Update":   {write, "Repo.In"},
	"firestorex.Repo.Patch":    {write, "Repo.In"},
	"firestorex.Repo.Upsert":   {write, "Repo.In"},
	"firestorex.Repo.Mutate":   {write, "Repo.In"},
	"firestorex.Repo.Delete":   {write, "Repo.In"},
	"firestorex.Repo.UpdateIf": {write, "Repo.In"},
	"firestorex.Repo.DeleteIf": {write, "Repo.In"},

	source.FirestorexPath + "/sharded.Counter.Add": {write, "Counter.AddTx"},
	source.FirestorexPath + "/queue.Queue.Enqueue": {write, "Queue.EnqueueTx"},
	source.FirestorexPath + "/queue.Typed.Enqueue": {write, "Typed.EnqueueTx"},
}

func (p *pass) transactionParameter(function inspector.Cursor) *types.Var {
	var signature *types.Signature
	switch f := function.Node().(type) {
	case *ast.FuncDecl:
		signature, _ = p.TypeOf(f.Name).(*types.Signature)
	case *ast.FuncLit:
		signature, _ = p.TypeOf(f).(*types.Signature)
	}
	if signature != nil {
		for parameter := range signature.Params().Variables() {
			if source.TypeName(parameter.Type()) == "Transaction" {
				return parameter
			}
		}
	}
	return nil
}

// isComparedWithNil reports whether a function works both with and without tx.
func (p *pass) isComparedWithNil(tx *types.Var) bool {
	return slices.ContainsFunc(p.References(tx), func(use inspector.Cursor) bool {
		_, isCompared := use.Parent().Node().(*ast.BinaryExpr)
		return isCompared
	})
}

// ownCalls returns the calls that a function makes itself. It leaves out those
// of its function literals, which may run after the transaction has ended.
func (p *pass) ownCalls(function inspector.Cursor) []source.Call {
	var calls []source.Call
	for c := range function.Preorder((*ast.CallExpr)(nil)) {
		if call, ok := p.AsCall(c.Node()); ok && source.Body(c) == source.Body(function) {
			calls = append(calls, call)
		}
	}
	return calls
}

func (p *pass) checkOutside(function inspector.Cursor, tx *types.Var) {
	for _, call := range p.ownCalls(function) {
		bypass, found := p.findOutsideCall(call, map[*types.Func]bool{})
		isIndirect := bypass.CallExpr != call.CallExpr
		// A function that joins its caller's transaction cannot know whether that has
		// written yet, so it may have to look things up outside it.
		if !found || isIndirect && outsideCalls[bypass.Name].access == read && !p.isWholeTransaction(function) {
			continue
		}
		subject := strings.TrimPrefix(path.Base(bypass.Name), "firestorex.")
		if isIndirect {
			subject = call.Func.Name() + " calls " + subject + ", which"
		}
		if outside := outsideCalls[bypass.Name]; outside.access == read {
			p.reportWithFix(call.Method(), p.readThrough(tx, call, function),
				"%s reads outside the transaction, which can then commit on data that has changed; use %s", subject, outside.instead)
		} else if !p.isReadOnly(function) {
			p.reportf(call.Method(), "%s writes outside the transaction, so the write is repeated on each attempt and is not rolled back; use %s",
				subject, outside.instead)
		}
	}
}

// findOutsideCall returns the call that bypasses the transaction: the given one,
// or one that it leads to within the package. It does not look into a function
// that deals with transactions, which may find this one in its context.
func (p *pass) findOutsideCall(call source.Call, seen map[*types.Func]bool) (source.Call, bool) {
	if call.Is("AggregationQuery.Get", "AggregationQuery.GetResponse") {
		h := p.history(call.Receiver, "Query.NewAggregationQuery")
		return call, len(h.starts) == 0 && !h.has("AggregationQuery.Transaction")
	}
	if _, ok := outsideCalls[call.Name]; ok {
		return call, !strings.HasPrefix(call.Name, "firestorex.Query.") || p.isOutsideAnyTransaction(call.Receiver)
	}
	helper, ok := p.Declaration(call.Func)
	if !ok || seen[call.Func] || source.Contains(helper.Node(), func(e ast.Expr) bool { return p.HasType(e, "Transaction") }) {
		return call, false
	}
	seen[call.Func] = true
	for _, inner := range p.ownCalls(helper) {
		if bypass, found := p.findOutsideCall(inner, seen); found {
			return bypass, true
		}
	}
	return call, false
}

// isOutsideAnyTransaction reports whether a firestorex query is seen to begin at a
// Repo or a collection group, and never to be put in a transaction.
func (p *pass) isOutsideAnyTransaction(query ast.Expr) bool {
	h := p.history(query)
	return !h.has("firestorex.Query.In") && all(h.starts, func(start ast.Expr) bool {
		call, _ := p.AsCall(start)
		return strings.HasPrefix(call.Name, "firestorex.Repo.") || call.Is("firestorex.CollectionGroup")
	})
}

// isWholeTransaction reports whether the function is written or named as an
// argument of a call, as it is for RunTransaction, rather than called itself.
func (p *pass) isWholeTransaction(function inspector.Cursor) bool {
	decl, ok := function.Node().(*ast.FuncDecl)
	if !ok {
		return function.ParentEdgeKind() == edge.CallExpr_Args
	}
	return slices.ContainsFunc(p.References(p.Defs[decl.Name]), func(use inspector.Cursor) bool {
		return source.WithQualifier(use).ParentEdgeKind() == edge.CallExpr_Args
	})
}

// isReadOnly reports whether the function is run as a read-only transaction,
// which is never repeated and cannot write.
func (p *pass) isReadOnly(function inspector.Cursor) bool {
	call, ok := p.AsCall(function.Parent().Node())
	return ok && p.hasReadOnlyOption(call)
}

func (p *pass) hasReadOnlyOption(call source.Call) bool {
	return slices.ContainsFunc(call.Args, func(arg ast.Expr) bool {
		option, isCall := p.AsCall(arg)
		return source.Name(p.Object(arg)) == "ReadOnly" || isCall && option.Is("TransactionReadTime")
	})
}

// readThrough rewrites x.Get(ctx) as tx.Get(x), and likewise the other reads. It
// returns nil if the transaction may have written by then, since the read would fail.
func (p *pass) readThrough(tx *types.Var, call source.Call, function inspector.Cursor) *analysis.SuggestedFix {
	runner, _ := p.AsCall(function.Parent().Node())
	if !runner.Is("Client.RunTransaction") || !call.Is("DocumentRef.Get", "Query.Documents", "VectorQuery.Documents", "CollectionRef.DocumentRefs") {
		return nil
	}
	_, visible := p.driver.Pkg.Scope().Innermost(call.Pos()).LookupParent(tx.Name(), call.Pos())
	ctx := p.Variable(call.Args[0]) // A local variable could be left unused, which does not compile.
	if visible != tx || ctx == nil || ctx.Kind() != types.ParamVar || call.Is("DocumentRef.Get") && !p.HasType(call.Receiver, "DocumentRef") {
		return nil
	}
	for _, use := range p.References(tx) {
		earlier, _ := p.AsCall(use.Parent().Parent().Node())
		if use.ParentEdgeKind() != edge.Field_Names && !earlier.Is(transactionReads...) &&
			(source.Body(use) != source.Body(function) || p.Reaches(use.Node(), call.CallExpr)) {
			return nil
		}
	}
	return newFix("Read through "+tx.Name(),
		insert(call.Pos(), tx.Name()+"."+call.Func.Name()+"("), replace(call.Receiver.End(), call.End(), ")"))
}

var (
	transactionReads  = []string{"Transaction.Get", "Transaction.GetAll", "Transaction.Documents", "Transaction.DocumentRefs", "Transaction.Execute"}
	transactionWrites = []string{"Transaction.Create", "Transaction.Set", "Transaction.Update", "Transaction.Delete"}
)

func (p *pass) checkReadAfterWrite(function inspector.Cursor, tx *types.Var) {
	reads := p.callsOn(tx, function, read, map[*types.Func]bool{})
	writes := p.callsOn(tx, function, write, map[*types.Func]bool{})
	for _, r := range reads {
		comesFirst := func(w source.Call) bool {
			return p.At(w).ParentEdgeKind() != edge.DeferStmt_Call && p.Reaches(w.CallExpr, r.CallExpr) && !p.mayExcludeEachOther(w, r)
		}
		if i := slices.IndexFunc(writes, comesFirst); i >= 0 {
			p.reportf(r.Method(), "%s reads after the write on line %d, which fails the transaction; "+
				"make every read first, with Transaction.GetAll for a list of documents", r.Func.Name(), p.line(writes[i].Pos()))
		}
	}
}

// mayExcludeEachOther reports whether two calls stand under separate if statements
// that test one variable, as in "if found { a }; if !found { b }".
func (p *pass) mayExcludeEachOther(a, b source.Call) bool {
	tested := func(call, other source.Call) (variables []*types.Var) {
		for c := range p.At(call).Enclosing((*ast.IfStmt)(nil)) {
			s := c.Node().(*ast.IfStmt)
			if call.Pos() < s.Body.Pos() || source.Within(other, s) {
				continue
			}
			for n := range ast.Preorder(s.Cond) {
				if id, ok := n.(*ast.Ident); ok && p.Variable(id) != nil {
					variables = append(variables, p.Variable(id))
				}
			}
		}
		return variables
	}
	forB := tested(b, a)
	return slices.ContainsFunc(tested(a, b), func(v *types.Var) bool { return slices.Contains(forB, v) })
}

// callsOn returns a function's reads, or its writes, through tx. They include its
// calls of the package's functions that read or write whenever they succeed;
// known remembers which those are.
func (p *pass) callsOn(tx *types.Var, function inspector.Cursor, kind access, known map[*types.Func]bool) []source.Call {
	isTx := func(e ast.Expr) bool { return p.Variable(e) == tx }
	return slices.DeleteFunc(p.ownCalls(function), func(call source.Call) bool {
		if isTx(call.Receiver) {
			return kind == read && !call.Is(transactionReads...) || kind == write && !call.Is(transactionWrites...)
		}
		if !slices.ContainsFunc(call.Args, isTx) {
			return true
		}
		if _, ok := known[call.Func]; !ok {
			known[call.Func] = false // what a recursive call finds
			known[call.Func] = p.alwaysAccesses(call.Func, kind, known)
		}
		return !known[call.Func]
	})
}

// alwaysAccesses reports whether no path through fn ends without the access,
// other than by returning an error.
func (p *pass) alwaysAccesses(fn *types.Func, kind access, known map[*types.Func]bool) bool {
	helper, ok := p.Declaration(fn)
	if !ok || p.transactionParameter(helper) == nil {
		return false
	}
	var accesses []ast.Node
	for _, call := range p.callsOn(p.transactionParameter(helper), helper, kind, known) {
		accesses = append(accesses, call.CallExpr)
	}
	returns := false
	for c := range helper.Preorder((*ast.ReturnStmt)(nil)) {
		s := c.Node().(*ast.ReturnStmt)
		returns = true
		isAccess := slices.ContainsFunc(accesses, func(call ast.Node) bool { return source.Within(call, s) })
		if source.Body(c) == source.Body(helper) && !isAccess && !p.returnsError(s) && p.Reaches(nil, s, accesses...) {
			return false
		}
	}
	return returns && len(accesses) > 0
}

// returnsError reports whether the last result of s is an error other than nil.
func (p *pass) returnsError(s *ast.ReturnStmt) bool {
	if len(s.Results) == 0 {
		return false
	}
	last := s.Results[len(s.Results)-1]
	return !p.Types[last].IsNil() && p.TypeOf(last) != nil &&
		types.Implements(p.TypeOf(last), types.Universe.Lookup("error").Type().Underlying().(*types.Interface))
}
