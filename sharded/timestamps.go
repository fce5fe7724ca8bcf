package sharded

import (
	"cmp"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"

	"cloud.google.com/go/firestore"
	pb "cloud.google.com/go/firestore/apiv1/firestorepb"

	"github.com/firestorex/firestorex/ids"
	"github.com/firestorex/firestorex/indexes"
	"github.com/firestorex/firestorex/internal/errs"
	"github.com/firestorex/firestorex/internal/query"
)

// TimestampOptions configures [Timestamps].
type TimestampOptions struct {
	// ShardField is the dotted path of the field that holds a document's shard.
	// The default is "shard".
	ShardField string
	// WriteShards limits [Timestamps.Shard] to the first so many shards. To add
	// shards, set it to the old number until every reader has the new one. To use
	// fewer, lower only this. The default is all of them.
	WriteShards int
	// Filters lists, for each kind of query, the dotted paths of the fields that
	// it tests with == or in. It affects only [Timestamps.Indexes].
	Filters [][]string
	// Group makes [Timestamps.Indexes] serve collection group queries as well.
	Group bool
}

// Timestamps spreads the index of a rising field, such as a creation time, over
// several ranges, each of which takes about 500 writes a second.
//
// Store [Timestamps.Shard] in every document, read through [Timestamps.Query],
// and deploy [Timestamps.Indexes]: the limit stays for as long as the field has
// an index that does not begin with the shard. It is safe for concurrent use.
type Timestamps struct {
	collection        string
	field, shardField firestore.FieldPath
	shards, written   int
	filters           [][]firestore.FieldPath
	scopes            []indexes.Scope
}

// NewTimestamps shards the field at a dotted path, in the collections with this
// ID, from 1 to 30 ways. More shards take more writes, and leave less room for
// a query's own "in" and OR filters. Lower the number only once
// [Timestamps.Verify] passes with the lower one.
func NewTimestamps(collectionID, field string, shards int, opts *TimestampOptions) (*Timestamps, error) {
	opts = cmp.Or(opts, &TimestampOptions{})
	if err := ids.Validate(collectionID); err != nil {
		return nil, errs.Invalid("sharded: the collection ID: %w", err)
	}
	if shards < 1 || shards > query.MaxDisjunctions {
		return nil, errs.Invalid("sharded: shards is %d, and must be from 1 to %d, the most that one query can merge", shards, query.MaxDisjunctions)
	}
	if opts.WriteShards < 0 || opts.WriteShards > shards {
		return nil, errs.Invalid("sharded: TimestampOptions.WriteShards is %d, and must be from 0 to %d", opts.WriteShards, shards)
	}
	t := &Timestamps{collection: collectionID, shards: shards, written: cmp.Or(opts.WriteShards, shards), scopes: []indexes.Scope{indexes.Collection}}
	if opts.Group {
		t.scopes = append(t.scopes, indexes.CollectionGroup)
	}
	var err error
	if t.field, err = parsePath(field); err != nil {
		return nil, errs.Invalid("sharded: the timestamp field: %w", err)
	}
	if t.shardField, err = parsePath(cmp.Or(opts.ShardField, "shard"), t.field); err != nil {
		return nil, errs.Invalid("sharded: TimestampOptions.ShardField: %w", err)
	}
	t.filters = [][]firestore.FieldPath{{t.shardField}}
	for _, filter := range opts.Filters {
		paths := []firestore.FieldPath{t.shardField}
		for _, dotted := range filter {
			path, err := parsePath(dotted, append(paths, t.field)...)
			if err != nil {
				return nil, errs.Invalid("sharded: TimestampOptions.Filters: %w", err)
			}
			paths = append(paths, path)
		}
		t.filters = append(t.filters, paths)
	}
	return t, nil
}

// parsePath splits a dotted path as the SDK's Where does. The path must differ
// from those taken.
func parsePath(dotted string, taken ...firestore.FieldPath) (firestore.FieldPath, error) {
	path := firestore.FieldPath(strings.Split(dotted, "."))
	if err := query.CheckNames(path...); err != nil {
		return nil, err
	}
	if slices.ContainsFunc(taken, func(other firestore.FieldPath) bool { return slices.Equal(path, other) }) {
		return nil, fmt.Errorf("the field %q is already in the index", dotted)
	}
	return path, nil
}

// Shard returns a random value to store in a new document's shard field.
// No index can find a document that has none; [Timestamps.Verify] lists those.
func (t *Timestamps) Shard() int { return rand.IntN(t.written) }

// Query returns q over all shards, ordered by the timestamp. The server merges
// the shards, so the result is an ordinary query: it takes cursors and limits,
// bills only the documents returned, and works with a Pager or a Repo.
//
// q may have filters but no order. It is refused if the shards would take it
// past Firestore's limit of 30 disjunctions.
func (t *Timestamps) Query(q firestore.Query, dir firestore.Direction) (firestore.Query, error) {
	if dir != firestore.Asc && dir != firestore.Desc {
		return firestore.Query{}, errs.Invalid("sharded: the direction must be firestore.Asc or firestore.Desc")
	}
	req, err := t.request(q)
	if err == nil {
		err = t.checkFilters(req.GetStructuredQuery().GetWhere())
	}
	if err != nil {
		return firestore.Query{}, errs.Invalid("sharded: %w", err)
	}
	all := make([]int, t.shards)
	for i := range all {
		all[i] = i
	}
	return q.WherePath(t.shardField, "in", all).OrderByPath(t.field, dir), nil
}

// request returns q as the server gets it. q must be on t's collection, with no order.
func (t *Timestamps) request(q firestore.Query) (*pb.RunQueryRequest, error) {
	req, err := query.Proto(q)
	if err != nil {
		return nil, err
	}
	sq := req.GetStructuredQuery()
	if from := sq.GetFrom(); len(from) != 1 || from[0].GetCollectionId() != t.collection {
		return nil, fmt.Errorf("the query is not on the collection %q", t.collection)
	}
	if len(sq.GetOrderBy()) > 0 || sq.GetStartAt() != nil || sq.GetEndAt() != nil {
		return nil, errors.New("the query already has an order or a cursor; Timestamps.Query sets the order, and cursors go on its result")
	}
	return req, nil
}

// checkFilters returns an error unless the filter of the shards can be added to f.
func (t *Timestamps) checkFilters(f *pb.StructuredQuery_Filter) error {
	if hasNotIn(f) {
		return errors.New(`a "not-in" filter cannot be combined with the "in" filter that merges the shards`)
	}
	if query.Disjunctions(f)*float64(t.shards) > query.MaxDisjunctions {
		return fmt.Errorf("with %d shards a query's own filters may have %d disjunctions, as Firestore allows %d in all; split its in, array-contains-any or OR filters over several queries",
			t.shards, query.MaxDisjunctions/t.shards, query.MaxDisjunctions)
	}
	return nil
}

func hasNotIn(f *pb.StructuredQuery_Filter) bool {
	return f.GetFieldFilter().GetOp() == pb.StructuredQuery_FieldFilter_NOT_IN || slices.ContainsFunc(f.GetCompositeFilter().GetFilters(), hasNotIn)
}

// Indexes returns what sharding needs: exemptions for the timestamp and the
// shard field, and composite indexes with the shard first and the timestamp
// last. Those come in both directions, which paging back requires.
func (t *Timestamps) Indexes() indexes.Spec {
	var spec indexes.Spec
	for _, path := range []firestore.FieldPath{t.field, t.shardField} {
		spec.FieldOverrides = append(spec.FieldOverrides,
			indexes.FieldOverride{CollectionGroup: t.collection, FieldPath: query.JoinPath(path...), Indexes: []indexes.FieldIndex{}})
	}
	for _, scope := range t.scopes {
		for _, filter := range t.filters {
			spec.Indexes = append(spec.Indexes, t.index(scope, filter, indexes.Ascending), t.index(scope, filter, indexes.Descending))
		}
	}
	return spec
}

func (t *Timestamps) index(scope indexes.Scope, filter []firestore.FieldPath, order indexes.Order) indexes.Index {
	var fields []indexes.Field
	for _, path := range filter {
		fields = append(fields, indexes.Field{FieldPath: query.JoinPath(path...), Order: indexes.Ascending})
	}
	fields = append(fields, indexes.Field{FieldPath: query.JoinPath(t.field...), Order: order})
	return indexes.Index{CollectionGroup: t.collection, QueryScope: scope, Fields: fields}
}
