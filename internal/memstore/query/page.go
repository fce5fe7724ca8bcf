package query

import (
	"encoding/base64"
	"iter"
	"strings"

	"github.com/firestorex/firestorex/internal/errs"
	"github.com/firestorex/firestorex/internal/memstore/value"
)

// maxPageSize bounds a page of a listing, and is the size when none is asked for.
const maxPageSize = 300

// pageTokenPrefix starts every page token, so that most other strings are refused.
const pageTokenPrefix = "after:"

var errPageToken = errs.Invalid("Invalid page token.")

// A Page is the part of a listing that a request asks for.
type Page struct {
	size int
	from string // the least position on it
}

// ParsePage checks the page size and the page token of a request.
func ParsePage(size int32, token string) (Page, error) {
	if size < 0 {
		return Page{}, errs.Invalid("Page size must be nonnegative.")
	}
	pg := Page{size: min(int(size), maxPageSize)}
	if size == 0 {
		pg.size = maxPageSize
	}
	if token == "" {
		return pg, nil
	}
	raw, err := base64.RawURLEncoding.DecodeString(token)
	from, ok := strings.CutPrefix(string(raw), pageTokenPrefix)
	if err != nil || !ok {
		return Page{}, errPageToken
	}
	pg.from = from
	return pg, nil
}

// fillPage takes a page from items, which yields each with its position.
func fillPage[T any](pg Page, items iter.Seq2[string, T]) (taken []T, nextToken string) {
	last := ""
	for position, item := range items {
		if len(taken) == pg.size {
			return taken, base64.RawURLEncoding.EncodeToString([]byte(pageTokenPrefix + last + value.Above))
		}
		last, taken = position, append(taken, item)
	}
	return taken, ""
}
