// Package printable escapes stored text, so that showing it cannot move a
// terminal's cursor, change its settings or reorder what is on the screen.
package printable

import (
	"bytes"
	"fmt"
	"strconv"
	"strings"
	"unicode"
)

// Text returns s with each control character, line breaks and tabs included,
// written as a Go escape such as \x1b. Bytes that are not UTF-8 become U+FFFD.
func Text(s string) string {
	var text strings.Builder
	for _, r := range s {
		if isControl(r) {
			text.WriteString(strings.Trim(strconv.QuoteRuneToASCII(r), "'"))
		} else {
			text.WriteRune(r)
		}
	}
	return text.String()
}

// JSON returns valid JSON with the same meaning, in which the control characters
// that JSON allows in a string are escaped too.
func JSON(text []byte) []byte {
	needsEscape := func(r rune) bool { return r >= ' ' && isControl(r) }
	if !bytes.ContainsFunc(text, needsEscape) {
		return text
	}
	var escaped bytes.Buffer
	for _, r := range string(text) {
		if needsEscape(r) {
			fmt.Fprintf(&escaped, `\u%04x`, r)
		} else {
			escaped.WriteRune(r)
		}
	}
	return escaped.Bytes()
}

func isControl(r rune) bool {
	return unicode.IsControl(r) || r > unicode.MaxLatin1 && unicode.In(r, unicode.Bidi_Control, unicode.Zl, unicode.Zp)
}
