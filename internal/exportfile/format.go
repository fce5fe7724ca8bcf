// Package exportfile reads and writes the JSON Lines format of an export, which
// docs/reference/export-format.md describes. It needs no client.
//
// A file is a header line, a line for each document and an end line. A document
// is written as Firestore's REST API writes it, except that its name and its
// references are relative to the database.
package exportfile

import (
	"errors"
	"regexp"

	pb "cloud.google.com/go/firestore/apiv1/firestorepb"
)

const (
	formatName = "firestorex-export"
	version    = 1
)

// A marker is a header line or an end line.
type marker struct {
	Format  string `json:"format,omitempty"`
	Version int    `json:"version,omitempty"`
	End     bool   `json:"end,omitempty"`
}

// fullName matches the full name of a document in any database. That has an odd
// number of segments and a relative path an even one, so the two cannot be confused.
var fullName = regexp.MustCompile(`^projects/[^/]+/databases/[^/]+/documents(/[^/]+/[^/]+)+$`)

var errNoType = errors.New(`a value has no type; write it like {"stringValue": "text"}`)

// rewriteReferences replaces each reference in fields, at any depth, with what
// rewrite returns for it.
func rewriteReferences(fields map[string]*pb.Value, rewrite func(string) (string, error)) error {
	for _, v := range fields {
		if err := rewriteReferencesIn(v, rewrite); err != nil {
			return err
		}
	}
	return nil
}

func rewriteReferencesIn(v *pb.Value, rewrite func(string) (string, error)) (err error) {
	switch v := v.GetValueType().(type) {
	case nil:
		return errNoType
	case *pb.Value_ReferenceValue:
		v.ReferenceValue, err = rewrite(v.ReferenceValue)
	case *pb.Value_MapValue:
		return rewriteReferences(v.MapValue.GetFields(), rewrite)
	case *pb.Value_ArrayValue:
		for _, element := range v.ArrayValue.GetValues() {
			if err := rewriteReferencesIn(element, rewrite); err != nil {
				return err
			}
		}
	}
	return err
}
