package main

import (
	"bytes"
	"cmp"
	"encoding/json"
	"io"
	"maps"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/shopspring/decimal"

	"github.com/firestorex/firestorex"
)

const (
	defaultPageSize = 20
	maxPageSize     = 100
	maxText         = 200 // bytes in a name, a category or a key
	maxAmount       = 1_000_000_000
)

// productRules has the fields that a caller may set, which have the same names in JSON
// and in the database.
var productRules = map[string]struct {
	want  string
	holds func(Product) bool
}{
	"name":     {"text of 1 to 200 bytes", func(p Product) bool { return isText(p.Name) }},
	"category": {"text of 1 to 200 bytes", func(p Product) bool { return isText(p.Category) }},
	"price":    {"from 0 to a billion, with at most two decimals", func(p Product) bool { return isMoney(p.Price) }},
	"stock":    {"from 0 to a billion", func(p Product) bool { return p.Stock >= 0 && p.Stock <= maxAmount }},
}

func isText(s string) bool { return s != "" && len(s) <= maxText && utf8.ValidString(s) }

// isMoney looks at the exponent first, since comparing 1e999999999 would write it out in full.
func isMoney(d decimal.Decimal) bool {
	return d.Exponent() >= -2 && d.Exponent() <= 9 && !d.IsNegative() && d.LessThanOrEqual(decimal.NewFromInt(maxAmount))
}

// readProduct returns the product in a request's body, and the fields that the body has.
func readProduct(r *http.Request) (product Product, fields []string, err error) {
	if fields, err = readBody(r, &product); err != nil {
		return product, nil, err
	}
	for _, field := range fields {
		if rule, ok := productRules[field]; !ok {
			return product, nil, badRequest("only name, category, price and stock can be set")
		} else if !rule.holds(product) {
			return product, nil, badRequest("%s must be %s", field, rule.want)
		}
	}
	return product, fields, nil
}

// readBody decodes a JSON object, and returns its keys.
func readBody[T any](r *http.Request, into *T) ([]string, error) {
	var keys map[string]*json.RawMessage
	body, err := io.ReadAll(r.Body)
	decoder := json.NewDecoder(bytes.NewReader(body))
	decoder.DisallowUnknownFields()
	if err := cmp.Or(err, json.Unmarshal(body, &keys), decoder.Decode(into)); err != nil {
		return nil, badRequest("cannot read the body: %v", err)
	}
	if len(keys) == 0 || slices.Contains(slices.Collect(maps.Values(keys)), nil) {
		return nil, badRequest("the body must have at least one field, and none that is null")
	}
	return slices.Sorted(maps.Keys(keys)), nil
}

// readIfMatch returns the version that the caller last saw, or "" if any will do.
func readIfMatch(r *http.Request) (firestorex.Version, error) {
	header := r.Header.Get("If-Match")
	switch version := strings.Trim(header, `"`); {
	case header == "*":
		return "", nil
	case version == "":
		return "", &problem{http.StatusPreconditionRequired, "if_match_required", "send the product's ETag in If-Match, or * to change it whatever it holds"}
	default:
		return firestorex.Version(version), nil
	}
}

func readListParams(r *http.Request) (category string, size int, err error) {
	params := r.URL.Query()
	if size, err = strconv.Atoi(cmp.Or(params.Get("page_size"), "0")); err != nil || size < 0 {
		return "", 0, badRequest("page_size must be a whole number")
	}
	if category = params.Get("category"); category != "" && !isText(category) {
		return "", 0, badRequest("category must be text of at most %d bytes", maxText)
	}
	return category, min(cmp.Or(size, defaultPageSize), maxPageSize), nil
}
