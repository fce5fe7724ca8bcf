package vet

import (
	"go/ast"
	"go/constant"
	"go/token"
	"go/types"
	"regexp"
	"slices"
	"strings"

	"github.com/firestorex/firestorex/vet/internal/source"
	"golang.org/x/tools/go/ast/edge"
)

// SequentialID reports a document that is written, outside tests, under an ID
// that begins with the time, a counter or a time-ordered identifier.
var SequentialID = newRule("sequentialid", "report document IDs made from the time, a counter or a time-ordered UUID", func(p *pass) {
	for _, call := range p.AllCalls() {
		switch {
		case call.Is("DocumentRef.Create", "DocumentRef.Set"):
			p.checkWrittenRef(call.Receiver)
		case call.Is(documentWrites...) && !call.Is("CollectionRef.Add"),
			call.Is(source.FirestorexPath+"/bulk.Writer.Create", source.FirestorexPath+"/bulk.Writer.Set"):
			p.checkWrittenRef(call.Args[0])
		case call.Is("firestorex.Repo.Create", "firestorex.Repo.Set", "firestorex.Repo.Upsert") && !p.hasVaryingParent(call.Receiver):
			p.checkID(call.Args[1])
		case call.Is("firestorex.TxRepo.Create", "firestorex.TxRepo.Set", "firestorex.TxRepo.Upsert") && !p.hasVaryingParent(call.Receiver):
			p.checkID(call.Args[0])
		}
	}
})

// sustainedWriteRate is the number of writes a second that one range of IDs
// takes. A loop that makes no more documents than this cannot exceed it.
const sustainedWriteRate = 500

var (
	timeOrderedGenerator = regexp.MustCompile(`^(` + strings.Join([]string{
		`github\.com/(google|gofrs|satori)/(go\.)?uuid(/v\d+)?\.(NewUUID|NewV1|NewV6|NewV7)`,
		`github\.com/oklog/ulid(/v2)?\.(Make|New|MustNew)`,
		`github\.com/segmentio/ksuid\.(New|NewRandom)`,
		`github\.com/rs/xid\.New`,
		`github\.com/bwmarrin/snowflake\.Node\.Generate`,
	}, "|") + `)$`)
	atomicAdd = regexp.MustCompile(`^sync/atomic\.(Add(Int|Uint)\d+|(Int|Uint)\d+\.Add)$`)
	// leadingVerb matches a format whose first verb writes its argument as it is.
	leadingVerb = regexp.MustCompile(`^[^%]*%[0-9]*[dsvx]`)
)

func (p *pass) checkWrittenRef(ref ast.Expr) {
	for _, origin := range p.Origins(ref) {
		call, ok := p.AsCall(origin)
		if ok && (call.Is("Client.Doc") || call.Is("CollectionRef.Doc") && !p.hasVaryingParent(call.Receiver)) {
			p.checkID(call.Args[0])
		}
	}
}

// hasVaryingParent reports whether a collection or a Repo is seen to lie under a
// document whose ID varies, such as a user's. That ID comes first in the name, and
// so spreads the writes.
func (p *pass) hasVaryingParent(collection ast.Expr) bool {
	seen := map[ast.Expr]bool{}
	var varies func(ref ast.Expr) bool
	varies = func(ref ast.Expr) bool {
		return slices.ContainsFunc(p.Origins(ref), func(origin ast.Expr) bool {
			if seen[origin] {
				return false
			}
			seen[origin] = true
			call, ok := p.AsCall(origin)
			switch {
			case ok && call.Is("DocumentRef.Collection", "firestorex.Repo.In", "firestorex.Repo.Collection"):
				return varies(call.Receiver)
			case ok && call.Is("firestorex.Sub"):
				return !p.isFixed(call.Args[1]) || varies(call.Args[0])
			case ok && call.Is("firestorex.NewRepo") && len(call.Args) > 1:
				path := call.Args[1:]
				return !all(path, p.isFixed) && (len(path) > 1 || call.Ellipsis.IsValid() || slices.ContainsFunc(p.Origins(path[0]), p.holdsSlash))
			case ok && call.Is("CollectionRef.Doc"):
				return !p.isFixed(call.Args[0]) || varies(call.Receiver)
			case ok && call.Is("Client.Doc"):
				return !p.isFixed(call.Args[0])
			case ok && call.Is("Client.Collection"):
				return !p.isFixed(call.Args[0]) && slices.ContainsFunc(p.Origins(call.Args[0]), p.holdsSlash)
			case ok && len(p.Returned(call)) > 0:
				return slices.ContainsFunc(p.Returned(call), varies)
			}
			return p.HasType(origin, "DocumentRef")
		})
	}
	return varies(collection)
}

func (p *pass) holdsSlash(e ast.Expr) bool {
	return source.Contains(e, func(e ast.Expr) bool {
		text, _ := p.ConstantString(e)
		return strings.Contains(text, "/")
	})
}

func (p *pass) checkID(id ast.Expr) {
	if p.inTest(id) {
		return
	}
	if kind := (sequenceFinder{p, map[ast.Expr]bool{}}).find(id); kind != "" {
		p.reportf(id, "this document ID begins with %s, so new documents fall in one range of IDs, which limits the write rate; "+
			"use NewDoc or ids.New, or ids.Scatter to keep the key", kind)
	}
}

// A sequenceFinder looks at the first part of an ID that is not constant. Later
// parts do not matter, since a first part that varies freely spreads the IDs.
type sequenceFinder struct {
	*pass
	seen map[ast.Expr]bool
}

// find names the sequence that e begins with, or returns "".
func (f sequenceFinder) find(e ast.Expr) string {
	if f.seen[e] || f.inTest(e) {
		return ""
	}
	f.seen[e] = true
	for _, origin := range f.Origins(e) {
		if kind := f.findInOrigin(origin); kind != "" && !f.inTest(origin) {
			return kind
		}
	}
	return ""
}

// findInFirst is find for the first of the parts that is not constant.
func (f sequenceFinder) findInFirst(parts ...ast.Expr) string {
	for _, part := range parts {
		if f.Types[part].Value == nil {
			return f.find(part)
		}
	}
	return ""
}

func (f sequenceFinder) findInOrigin(e ast.Expr) string {
	if call, ok := f.AsCall(e); ok {
		return f.findInCall(call)
	}
	switch e := e.(type) {
	case *ast.BinaryExpr:
		if e.Op == token.ADD {
			return f.findInFirst(e.X, e.Y)
		}
	case *ast.CallExpr:
		fn := f.Object(e.Fun) // uuid.Must(uuid.NewV7()) passes its value on, as a conversion does
		if f.Types[e.Fun].IsType() || fn != nil && fn.Name() == "Must" && len(e.Args) == 1 {
			return f.find(e.Args[0])
		}
	case *ast.Ident, *ast.SelectorExpr:
		if f.isCounter(f.Object(e)) {
			return "a counter"
		}
	}
	return ""
}

func (f sequenceFinder) findInCall(call source.Call) string {
	switch {
	case call.Is("time.Now"):
		return "the time"
	case timeOrderedGenerator.MatchString(call.Name):
		return "a time-ordered identifier"
	case atomicAdd.MatchString(call.Name):
		return "a counter"
	case call.Is("time.Time.Format"):
		// A layout without seconds names a period, such as a day, and so few documents.
		if layout, _ := f.ConstantString(call.Args[0]); strings.Contains(layout, "05") {
			return f.find(call.Receiver)
		}
	case call.Is("time.Time.Unix", "time.Time.UnixMilli", "time.Time.UnixMicro", "time.Time.UnixNano", "time.Time.UTC", "time.Time.In", "time.Time.Local"),
		call.Receiver != nil && call.Func.Name() == "String" && len(f.Returned(call)) == 0:
		return f.find(call.Receiver)
	case call.Is("strconv.Itoa", "strconv.FormatInt", "strconv.FormatUint", "strings.ToLower", "strings.ToUpper", "strings.ReplaceAll"):
		return f.find(call.Args[0])
	case call.Is("fmt.Sprint"):
		return f.findInFirst(call.Args...)
	case call.Is("fmt.Sprintf"):
		if format, _ := f.ConstantString(call.Args[0]); leadingVerb.MatchString(format) {
			return f.findInFirst(call.Args[1:]...)
		}
	}
	for _, result := range f.Returned(call) {
		if kind := f.find(result); kind != "" {
			return kind
		}
	}
	return ""
}

// isCounter reports whether v counts up without a small bound.
func (f sequenceFinder) isCounter(v types.Object) bool {
	if v == nil {
		return false
	}
	if basic, ok := v.Type().Underlying().(*types.Basic); !ok || basic.Info()&types.IsInteger == 0 {
		return false
	}
	return slices.ContainsFunc(f.Assignments(v), func(assignment source.Assignment) bool {
		c := f.At(assignment.Node)
		switch loop := c.Parent().Node().(type) {
		case *ast.RangeStmt:
			if t := f.TypeOf(loop.X); t != nil && c.ParentEdgeKind() == edge.RangeStmt_Key {
				switch t.Underlying().(type) {
				case *types.Basic, *types.Slice:
					return !f.isSmallBound(loop.X, 0)
				}
			}
		case *ast.ForStmt:
			if condition, ok := loop.Cond.(*ast.BinaryExpr); ok && f.isSmallBound(condition.Y, f.firstValue(loop)) {
				return false
			}
		}
		switch s := assignment.Node.(type) {
		case *ast.IncDecStmt:
			return s.Tok == token.INC
		case *ast.AssignStmt:
			return s.Tok == token.ADD_ASSIGN && f.Types[s.Rhs[0]].Value != nil
		}
		return false
	})
}

// firstValue returns the constant that a loop counts from, or 0 if it has none.
func (f sequenceFinder) firstValue(loop *ast.ForStmt) (first int64) {
	if init, ok := loop.Init.(*ast.AssignStmt); ok {
		if n := f.Types[init.Rhs[0]].Value; n != nil && n.Kind() == constant.Int {
			first, _ = constant.Int64Val(n)
		}
	}
	return first
}

// isSmallBound reports whether a loop from first up to e, or over e, makes a small
// fixed set of documents. The shards of a counter are such a set, and are numbered
// on purpose.
func (f sequenceFinder) isSmallBound(e ast.Expr, first int64) bool {
	if call, ok := e.(*ast.CallExpr); ok && f.IsBuiltin(call, "len") && f.Types[e].Value == nil {
		e = call.Args[0]
	}
	return strings.Contains(strings.ToLower(types.ExprString(e)), "shard") || all(f.Origins(e), func(origin ast.Expr) bool {
		if literal := source.Literal(origin); literal != nil {
			return len(literal.Elts) <= sustainedWriteRate
		}
		n := f.Types[origin].Value
		return n != nil && n.Kind() == constant.Int && constant.Compare(n, token.LEQ, constant.MakeInt64(first+sustainedWriteRate))
	})
}
