package vet

import (
	"go/ast"
	"go/types"
	"strings"

	"github.com/firestorex/firestorex/vet/internal/encoding"
	"golang.org/x/tools/go/analysis"
)

// checkDeclaredTags reports the malformed firestore tags of the package's own
// structs, since the call that stores them is often in another package.
func (p *pass) checkDeclaredTags() {
	for c := range p.Root.Preorder((*ast.StructType)(nil)) {
		syntax := c.Node().(*ast.StructType)
		fields, ok := p.TypeOf(syntax).(*types.Struct)
		if !ok {
			continue
		}
		i := 0
		for _, declared := range syntax.Fields.List {
			if declared.Tag != nil && i < fields.NumFields() {
				if mistake := encoding.TagMistake(fields.Field(i), fields.Tag(i)); mistake != "" {
					p.reportWithFix(declared.Tag, respellOptions(declared.Tag, encoding.ParseTag(fields.Tag(i))),
						"the firestore tag of %s %s", fields.Field(i).Name(), mistake)
				}
			}
			i += max(1, len(declared.Names))
		}
	}
}

// respellOptions corrects options that are wrong only in case or spacing. It
// returns nil if there are none.
func respellOptions(literal *ast.BasicLit, tag encoding.Tag) *analysis.SuggestedFix {
	written := append([]string{tag.Name}, tag.Options...)
	corrected := []string{tag.Name}
	for _, option := range tag.Options {
		for _, known := range encoding.Options {
			if strings.EqualFold(strings.TrimSpace(option), known) {
				option = known
			}
		}
		corrected = append(corrected, option)
	}
	quoted := func(parts []string) string { return `firestore:"` + strings.Join(parts, ",") + `"` }
	text := strings.Replace(literal.Value, quoted(written), quoted(corrected), 1)
	if text == literal.Value {
		return nil
	}
	return newFix("Spell the option as the SDK does", replace(literal.Pos(), literal.End(), text))
}
