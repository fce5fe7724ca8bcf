package core

import (
	"context"

	pb "cloud.google.com/go/firestore/apiv1/firestorepb"

	"github.com/firestorex/firestorex/indexes"
	"github.com/firestorex/firestorex/internal/query"
	"github.com/firestorex/firestorex/internal/readtime"
	"github.com/firestorex/firestorex/internal/transport/unique"
	"github.com/firestorex/firestorex/internal/wire"
)

// This file tells the transport which fields are unique. Package unique does the checking.

// ErrDuplicate is exported and documented by the root package.
var ErrDuplicate = unique.ErrDuplicate

// A UniqueField is a field whose values must be unique.
type UniqueField = unique.Field

// DeclareUnique makes fields unique, from now on, in the collection with
// this full name and in each that differs from it only in its parents' IDs.
func (c *Client) DeclareUnique(collection string, fields ...UniqueField) {
	for _, field := range fields {
		if c.transport.Unique.Declare(collection, field) {
			index := indexes.RequireOrder(wire.CollectionID(collection+"/"), query.JoinPath(field.Path...), indexes.Ascending)
			c.DeclareIndexes(func() indexes.Spec { return indexes.Spec{Required: []indexes.RequiredIndex{index}} })
		}
	}
}

// BorrowUnique makes every field that the database records as unique so, until release
// is called. It is for callers that write documents without having their Go types.
func (c *Client) BorrowUnique(ctx context.Context) (release func(), err error) {
	var releases []func()
	release = func() {
		for _, release := range releases {
			release()
		}
	}
	records := query.Collection(unique.Records)
	for row, err := range c.Own().Query(readtime.With(ctx, nil), c.database+"/documents", records, nil) {
		var releaseOne func()
		if err == nil && row.Doc != nil {
			releaseOne, err = c.transport.Unique.Borrow(row.Doc)
		}
		if err != nil {
			release()
			return nil, err
		}
		if releaseOne != nil {
			releases = append(releases, releaseOne)
		}
	}
	return release, nil
}

// HasUnique reports whether the document with this full name has a unique field.
func (c *Client) HasUnique(name string) bool { return c.transport.Unique.Has(name) }

// UniqueFields returns the unique fields of the document with this full name.
func (c *Client) UniqueFields(name string) []UniqueField { return c.transport.Unique.List(name) }

// ClaimsUnique reports whether w stores a value in a unique field.
func (c *Client) ClaimsUnique(w *pb.Write) bool { return c.transport.Unique.AnyClaim(w) }

// ChecksUnique reports whether the attempt's writes will be checked for the unique
// fields that c knows of. They are if its commit goes through c's transport.
func (t *Tx) ChecksUnique(c *Client) bool { return t.client.transport == c.transport }
