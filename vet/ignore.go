package vet

import (
	"go/ast"
	"go/token"
	"math"
	"slices"
	"strings"
)

// Ignore reports a //firestorevet:ignore comment that silences nothing, because
// it lacks a known rule or a reason.
var Ignore = newRule("ignore", "report firestorevet:ignore comments that lack a rule or a reason", func(p *pass) {
	var names []string
	for _, rule := range append(rules(), Adopt) {
		names = append(names, rule.Name)
	}
	for _, file := range p.driver.Files {
		for _, d := range ignoreComments(file) {
			if !slices.Contains(names, d.rule) {
				p.reportf(d.comment, "this comment silences nothing: its first word must be one of the rules %s", strings.Join(names, ", "))
			} else if !d.hasReason {
				p.reportf(d.comment, "this comment silences nothing: give a reason after the rule's name")
			}
		}
	}
})

type ignoreComment struct {
	comment   *ast.Comment
	rule      string
	hasReason bool
}

func ignoreComments(file *ast.File) []ignoreComment {
	var found []ignoreComment
	for _, group := range file.Comments {
		for _, comment := range group.List {
			words := strings.Fields(strings.TrimPrefix(comment.Text, "//"))
			if len(words) == 0 || words[0] != "firestorevet:ignore" {
				continue
			}
			d := ignoreComment{comment: comment, hasReason: len(words) > 2}
			if len(words) > 1 {
				d.rule = words[1]
			}
			found = append(found, d)
		}
	}
	return found
}

// silenced reports whether a comment silences the pass's rule on the line of pos.
func (p *pass) silenced(file *ast.File, pos token.Pos) bool {
	return slices.ContainsFunc(ignoreComments(file), func(d ignoreComment) bool {
		return d.rule == p.rule && d.hasReason && p.firstLineOfCode(file, p.line(d.comment.Pos())) == p.line(pos)
	})
}

// firstLineOfCode returns the first line, from the given one on, that holds more than comments.
func (p *pass) firstLineOfCode(file *ast.File, from int) int {
	first := math.MaxInt
	for n := range ast.Preorder(file) {
		switch n.(type) {
		case *ast.Comment, *ast.CommentGroup:
			continue
		}
		for _, line := range []int{p.line(n.Pos()), p.line(n.End())} {
			if line >= from {
				first = min(first, line)
			}
		}
	}
	return first
}
