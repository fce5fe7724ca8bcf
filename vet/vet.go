// Package vet holds the analyzers of the command firestorevet, which finds
// mistakes in code that uses the official Firestore SDK, with or without
// firestorex. Import it to add them to a checker of your own.
//
// A rule reports only what the source of one package shows, and is silent where
// it would have to guess. Generated files are not reported. A comment silences
// one rule on its own line or, if it stands alone, on the next:
//
//	//firestorevet:ignore offset the list never has more than 50 rows
package vet

import (
	"fmt"
	"go/ast"
	"go/token"
	"strings"

	"github.com/firestorex/firestorex/vet/internal/source"
	"golang.org/x/tools/go/analysis"
)

// Analyzers returns the rules that are on by default, which are all but [Adopt].
func Analyzers() []*analysis.Analyzer { return append(rules(), Ignore) }

func rules() []*analysis.Analyzer {
	return []*analysis.Analyzer{LostValue, BadQuery, Offset, SequentialID, Transaction, Iterator, ReadOptions, UnseenFailure}
}

// A pass is one rule's run on one package.
type pass struct {
	*source.Package
	driver   *analysis.Pass
	rule     string
	reported map[reportKey]bool
}

// A reportKey identifies a report, so that a value which reaches the SDK along
// several paths is reported once.
type reportKey struct {
	pos     token.Pos
	message string
}

func newRule(name, doc string, run func(*pass)) *analysis.Analyzer {
	return &analysis.Analyzer{
		Name:     name,
		Doc:      doc,
		Requires: []*analysis.Analyzer{source.Analyzer},
		// A package that does not compile is skipped here and not by the driver, which
		// would bury the compiler's error under a line for each rule.
		RunDespiteErrors: true,
		Run: func(driver *analysis.Pass) (any, error) {
			if len(driver.TypeErrors) == 0 {
				run(&pass{driver.ResultOf[source.Analyzer].(*source.Package), driver, name, map[reportKey]bool{}})
			}
			return nil, nil
		},
	}
}

func (p *pass) reportf(at ast.Node, format string, args ...any) {
	p.reportWithFix(at, nil, format, args...)
}

// reportWithFix reports at a node, unless the line is silenced or generated. The fix may be nil.
func (p *pass) reportWithFix(at ast.Node, fix *analysis.SuggestedFix, format string, args ...any) {
	key := reportKey{at.Pos(), fmt.Sprintf(format, args...) + " (" + p.rule + ")"}
	if file := p.fileOf(at); p.reported[key] || ast.IsGenerated(file) || p.silenced(file, at.Pos()) {
		return
	}
	p.reported[key] = true
	diagnostic := analysis.Diagnostic{Pos: at.Pos(), End: at.End(), Category: p.rule, Message: key.message}
	if fix != nil {
		diagnostic.SuggestedFixes = []analysis.SuggestedFix{*fix}
	}
	p.driver.Report(diagnostic)
}

func (p *pass) fileOf(n ast.Node) *ast.File {
	for _, file := range p.driver.Files {
		if file.FileStart <= n.Pos() && n.Pos() <= file.FileEnd {
			return file
		}
	}
	panic("firestorevet: a node is in none of the package's files")
}

// inTest reports whether n is in a test file. The rules about cost and load
// leave tests alone.
func (p *pass) inTest(n ast.Node) bool {
	return strings.HasSuffix(p.driver.Fset.File(n.Pos()).Name(), "_test.go")
}

func (p *pass) line(pos token.Pos) int { return p.driver.Fset.PositionFor(pos, false).Line }

func newFix(message string, edits ...analysis.TextEdit) *analysis.SuggestedFix {
	return &analysis.SuggestedFix{Message: message, TextEdits: edits}
}

func replace(from, to token.Pos, text string) analysis.TextEdit {
	return analysis.TextEdit{Pos: from, End: to, NewText: []byte(text)}
}

func insert(at token.Pos, text string) analysis.TextEdit { return replace(at, at, text) }
