// Package redact recognises personal data in the names of collections,
// documents and fields, and keeps it out of what the library reports.
package redact

import (
	"regexp"
	"strings"
)

// The kinds of personal data that [Personal] knows.
const (
	Email = "e-mail address"
	Phone = "phone number"
)

// maxName is the most bytes of a name that are shown.
const maxName = 100

var (
	// The domain may lack its dots: people replace them, and field paths split at them.
	email = regexp.MustCompile(`[^\s@](@|%40)(\pL|[\d-]+([.,_]\pL|\pL{2}))`)
	// An address such as name@163.com, after it was cut at its dot.
	numericDomain = regexp.MustCompile(`(@|%40)[\d-]+$`)
	// Bare digits are left out, since they are more often a time or a serial number.
	phone = regexp.MustCompile(`^(` +
		`\+[1-9]([ .()-]{0,2}\d){7,14}` + // +44 20 7946 0958
		`|(1[ .-]?)?(\(\d{3}\) ?|[2-9]\d\d[ .-])\d{3}[ .-]\d{4}` + // (202) 555-0143
		`|0[1-9]\d{0,3}[ -]\d{3,4}[ -]\d{4}|0[1-9]\d{1,3} \d{6,8}|0[1-9]([ .]\d\d){4}` + // 020 7946 0958
		`)$`)
)

// Personal returns the kind of personal data that name seems to hold, or "".
func Personal(name string) string {
	if (strings.Contains(name, "@") || strings.Contains(name, "%40")) && email.MatchString(name) {
		return Email
	}
	// A slash may separate the parts of a phone number, or a phone number from other digits.
	if hasPhone(name) || strings.Contains(name, "/") && hasPhone(strings.ReplaceAll(name, "/", " ")) {
		return Phone
	}
	return ""
}

func hasPhone(name string) bool {
	for i := 0; i < len(name); i++ {
		if c := name[i]; !isDigit(c) && c != '+' && c != '(' {
			continue
		}
		start, end, digits := i, i, 0
		for ; i < len(name) && (isDigit(name[i]) || i == start || strings.IndexByte(" .()-", name[i]) >= 0); i++ {
			if isDigit(name[i]) {
				end, digits = i+1, digits+1
			}
		}
		i--
		// Counting digits first spares almost every ID the slow regular expression.
		if digits >= 8 && digits < end-start && (name[start] == '+' || digits >= 10 && digits <= 11 && standsAlone(name, start, end)) &&
			phone.MatchString(name[start:end]) {
			return true
		}
	}
	return false
}

// standsAlone reports whether name[start:end] has no letter directly before or after it.
func standsAlone(name string, start, end int) bool {
	return (start == 0 || !isLetter(name[start-1])) && (end == len(name) || !isLetter(name[end]))
}

func isDigit(c byte) bool  { return '0' <= c && c <= '9' }
func isLetter(c byte) bool { return 'a' <= c|0x20 && c|0x20 <= 'z' }

// Name returns name as it may be shown: a placeholder if it is or may be
// personal, and otherwise valid UTF-8 of bounded length. The result shares no
// memory with name.
func Name(name string) string {
	if kind := Personal(name); kind != "" {
		return placeholder(kind)
	}
	if hasAtSign(name) && numericDomain.MatchString(name) {
		return placeholder(Email)
	}
	if len(name) >= 7 && strings.Trim(name, "0123456789") == "" {
		return placeholder("number")
	}
	if len(name) > maxName {
		name = name[:maxName] + "…"
	}
	return strings.Clone(strings.ToValidUTF8(name, "?"))
}

func placeholder(kind string) string { return "<" + kind + ">" }

// IsPlaceholder reports whether name has the form in which this package hides one.
func IsPlaceholder(name string) bool {
	return strings.HasPrefix(name, "<") && strings.HasSuffix(name, ">")
}
