package sdk

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"strings"
	"time"

	"cloud.google.com/go/firestore"
	apiv1 "cloud.google.com/go/firestore/apiv1"
	pb "cloud.google.com/go/firestore/apiv1/firestorepb"
)

// The unexported fields that we read or set. Each is found by name and checked
// by type, so an SDK that moves one gives an error and not a wrong result.
var (
	queryClient     = find[firestore.Query, *firestore.Client]("c")
	queryToLast     = find[firestore.Query, bool]("limitToLast")
	queryReadTime   = find[firestore.Query, time.Time]("readSettings", "readTime")
	clientReadTime  = find[firestore.Client, time.Time]("readSettings", "readTime")
	clientGenerated = find[firestore.Client, *apiv1.Client]("c")
	snapshotProto   = find[firestore.DocumentSnapshot, *pb.Document]("proto")
	snapshotClient  = find[firestore.DocumentSnapshot, *firestore.Client]("c")
	txClient        = find[firestore.Transaction, *firestore.Client]("c")
	txContext       = find[firestore.Transaction, context.Context]("ctx")
	txID            = find[firestore.Transaction, []byte]("id")
	txWrites        = find[firestore.Transaction, []*pb.Write]("writes")
)

func checkFields() error {
	return errors.Join(queryClient.err, queryToLast.err, queryReadTime.err, clientReadTime.err, clientGenerated.err,
		snapshotProto.err, snapshotClient.err, txClient.err, txContext.err, txID.err, txWrites.err)
}

// A field is the way from a struct S to an unexported field of type F.
type field[S, F any] struct {
	index []int
	err   error
}

func find[S, F any](path ...string) (f field[S, F]) {
	t := reflect.TypeFor[S]()
	for _, name := range path {
		if t.Kind() == reflect.Pointer {
			t = t.Elem()
		}
		if t.Kind() != reflect.Struct {
			break
		}
		if next, ok := t.FieldByName(name); ok {
			f.index, t = append(f.index, next.Index...), next.Type
		}
	}
	if len(f.index) != len(path) || t != reflect.TypeFor[F]() {
		f.err = fmt.Errorf("%v has no field %s", reflect.TypeFor[S](), strings.Join(path, "."))
	}
	return f
}

// in returns the field of s, or a zero value if the way leads through nil.
func (f field[S, F]) in(s *S) *F {
	v, err := reflect.ValueOf(s).Elem().FieldByIndexErr(f.index)
	if err != nil {
		return new(F)
	}
	return (*F)(v.Addr().UnsafePointer())
}

// ClientOf returns the client that made q, or nil for a zero Query.
func ClientOf(q firestore.Query) *firestore.Client { return *queryClient.in(&q) }

// LimitsToLast reports whether q's limit comes from LimitToLast.
func LimitsToLast(q firestore.Query) bool { return *queryToLast.in(&q) }

// ReadTime returns the time from WithReadOptions on q or else on its client, or zero.
func ReadTime(q firestore.Query) time.Time {
	if at := *queryReadTime.in(&q); !at.IsZero() {
		return at
	}
	return ClientReadTime(ClientOf(q))
}

// ClientReadTime returns the time from WithReadOptions on c, or zero.
func ClientReadTime(c *firestore.Client) time.Time { return *clientReadTime.in(c) }

// Generated returns the generated client through which c sends its calls.
func Generated(c *firestore.Client) *apiv1.Client { return *clientGenerated.in(c) }

// Document returns the proto inside snap, which is nil if the document does not exist.
func Document(snap *firestore.DocumentSnapshot) *pb.Document { return *snapshotProto.in(snap) }

// Snapshot returns the snapshot that client would make of doc, which is nil if
// the document at ref does not exist.
func Snapshot(client *firestore.Client, ref *firestore.DocumentRef, doc *pb.Document, readTime time.Time) *firestore.DocumentSnapshot {
	snap := &firestore.DocumentSnapshot{Ref: ref, ReadTime: readTime}
	if doc != nil {
		snap.CreateTime, snap.UpdateTime = doc.GetCreateTime().AsTime(), doc.GetUpdateTime().AsTime()
	}
	*snapshotClient.in(snap), *snapshotProto.in(snap) = client, doc
	return snap
}

// TxClient returns the client that runs tx.
func TxClient(tx *firestore.Transaction) *firestore.Client { return *txClient.in(tx) }

// TxContext returns the context on which the SDK sends the calls of tx.
func TxContext(tx *firestore.Transaction) context.Context { return *txContext.in(tx) }

// TxID returns the ID under which the running attempt of tx reads and commits.
func TxID(tx *firestore.Transaction) []byte { return *txID.in(tx) }

// TxWrites returns the writes that the running attempt of tx has made so far.
func TxWrites(tx *firestore.Transaction) []*pb.Write { return *txWrites.in(tx) }

// AddWrite adds write, which is to the document at ref, to tx.
func AddWrite(tx *firestore.Transaction, ref *firestore.DocumentRef, write *pb.Write) error {
	if err := tx.Delete(ref); err != nil { // a stand-in that goes through the SDK's checks
		return err
	}
	writes := TxWrites(tx)
	writes[len(writes)-1] = write
	return nil
}
