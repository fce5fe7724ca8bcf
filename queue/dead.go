package queue

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"path"
	"slices"
	"strconv"
	"strings"
	"time"

	"cloud.google.com/go/firestore"
	pb "cloud.google.com/go/firestore/apiv1/firestorepb"
	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/proto"

	"github.com/firestorex/firestorex"
	"github.com/firestorex/firestorex/codec"
	"github.com/firestorex/firestorex/ids"
	"github.com/firestorex/firestorex/internal/companion"
	"github.com/firestorex/firestorex/internal/core"
	"github.com/firestorex/firestorex/internal/errs"
	"github.com/firestorex/firestorex/internal/wire"
	"github.com/firestorex/firestorex/stale"
)

const (
	// letterVersion is the version of the format of dead letters.
	letterVersion = 1
	maxErrorBytes = 4 << 10
	partBytes     = 900 << 10
)

// A DeadLetter is an item that was rejected, or failed too often.
type DeadLetter struct {
	// ID names the letter for [Queue.Requeue] and [Queue.Discard].
	ID string
	// Item holds the item's fields. Its Ref is where the item was.
	Item *firestore.DocumentSnapshot
	// Error is the text of the last failure, cut to 4 KiB.
	Error string
	// Attempts is the number of times that the item failed.
	Attempts int
	// Time is when the item became a dead letter.
	Time time.Time

	codec *codec.Codec
	doc   *pb.Document
}

// DataTo decodes the item into the struct or map that v points to, with the client's codec.
func (l *DeadLetter) DataTo(v any) error { return l.codec.Unmarshal(l.doc, v) }

// DeadLetter returns one dead letter. The error is [firestorex.ErrNotFound] if there
// is no such letter.
func (q *Queue) DeadLetter(ctx context.Context, id string) (*DeadLetter, error) {
	ctx = stale.Strong(ctx)
	doc, err := q.readLetter(ctx, id)
	if err != nil {
		return nil, q.wrap(fmt.Errorf("reading a dead letter: %w", err))
	}
	letter, err := q.decodeLetter(ctx, doc)
	return letter, q.wrap(err)
}

func (q *Queue) readLetter(ctx context.Context, id string) (*pb.Document, error) {
	if err := ids.Validate(id); err != nil {
		return nil, err
	}
	return q.getOne(ctx, q.name+companion.DeadSuffix+"/"+id)
}

// DeadLetters returns the queue's dead letters, in no particular order. An error
// ends the sequence.
func (q *Queue) DeadLetters(ctx context.Context) iter.Seq2[*DeadLetter, error] {
	return func(yield func(*DeadLetter, error) bool) {
		ctx := stale.Strong(ctx)
		for page, err := range q.own.Scan(ctx, path.Dir(q.name), selectAll(q.name+companion.DeadSuffix), &core.ScanOptions{PageSize: 100}) {
			if err != nil {
				yield(nil, q.wrap(err))
				return
			}
			for _, doc := range page.Docs {
				letter, err := q.decodeLetter(ctx, doc)
				if errors.Is(err, firestorex.ErrNotFound) {
					continue // removed while it was being read
				}
				if !yield(letter, q.wrap(err)) || err != nil {
					return
				}
			}
		}
	}
}

// Requeue puts a dead letter's item back as it was, with its attempts reset,
// and removes the letter. A running consumer starts the item within about a
// second. The error is [firestorex.ErrNotFound] if there is no such letter, and
// [firestorex.ErrConflict] if another item has taken its ID or its [Key].
func (q *Queue) Requeue(ctx context.Context, id string) error {
	return q.removeLetter(stale.Strong(ctx), id, true)
}

// Discard deletes a dead letter for good. The error is [firestorex.ErrNotFound]
// if there is no such letter.
func (q *Queue) Discard(ctx context.Context, id string) error {
	return q.removeLetter(stale.Strong(ctx), id, false)
}

var errTaken = errs.Errorf(codes.AlreadyExists, "another item has the ID or the key of the letter's")

func (q *Queue) removeLetter(ctx context.Context, id string, requeue bool) (err error) {
	defer func() {
		if err != nil {
			err = q.wrap(fmt.Errorf("removing a dead letter: %w", err))
		}
	}()
	letter, err := q.readLetter(ctx, id)
	if err != nil {
		return err
	}
	item, err := q.unpack(ctx, letter)
	if err != nil {
		return err
	}
	writes := []*pb.Write{wire.Delete(letter.GetName(), wire.IfExists(true))}
	for n := range partCount(letter) {
		writes = append(writes, wire.Delete(partName(letter.GetName(), n), nil))
	}
	if requeue {
		now, err := q.own.Now(ctx)
		if err != nil {
			return err
		}
		// The item goes back behind the checkpoint. A wait record that is due leads a
		// busy consumer straight to it.
		writes = append(writes,
			wire.Set(item.GetName(), item.GetFields(), wire.IfExists(false)),
			wire.Set(companion.WaitRecord(item.GetName()), wait{due: now}.encode(q.opts.OrderBy, nil), nil))
	}
	if err = commitOnce(ctx, q.own, q.shard(0), writes...); !core.PreconditionFailed(err) {
		return err
	}
	if _, err := q.getOne(ctx, letter.GetName()); err != nil {
		return err
	}
	return errs.Also(errTaken, firestorex.ErrConflict)
}

// letterWrites returns the writes that store an item as a dead letter.
//
// The letter holds the item as a map, where people can read it. If that breaks
// a limit of size, depth or index entries, the item is packed into parts instead.
func (q *Queue) letterWrites(r *result, now time.Time) []*pb.Write {
	name := q.name + companion.DeadSuffix + "/" + ids.New() // an item's ID can be used, and die, again
	text := r.cause.Error()
	fields := map[string]*pb.Value{
		"version":  wire.Int(letterVersion),
		"path":     wire.String(wire.Relative(r.name)),
		"error":    wire.String(strings.ToValidUTF8(text[:min(len(text), maxErrorBytes)], "?")),
		"attempts": wire.Int(r.failures),
		"time":     wire.Time(now),
	}
	writes := []*pb.Write{wire.Set(name, fields, nil)}
	item := &pb.MapValue{Fields: q.content(r.entry).GetFields()}
	if !r.packed {
		fields["item"] = wire.Map(item.Fields)
		return writes
	}
	packed, _ := proto.Marshal(item) // cannot fail: it was received as a proto
	for part := range slices.Chunk(packed, partBytes) {
		writes = append(writes, wire.Set(partName(name, len(writes)-1), map[string]*pb.Value{"bytes": wire.Bytes(part)}, nil))
	}
	fields["parts"] = wire.Int(len(writes) - 1)
	return writes
}

// partName puts parts in a subcollection with the ID of the letters' own, so
// that one exemption covers both.
func partName(letter string, n int) string {
	return letter + "/" + path.Base(path.Dir(letter)) + "/" + strconv.Itoa(n)
}

func partCount(letter *pb.Document) int { return int(letter.GetFields()["parts"].GetIntegerValue()) }

// unpack returns the item that a letter holds.
func (q *Queue) unpack(ctx context.Context, letter *pb.Document) (*pb.Document, error) {
	if err := checkFormat(letter, letterVersion); err != nil {
		return nil, err
	}
	ref := q.client.SDK().Doc(letter.GetFields()["path"].GetStringValue())
	if ref == nil {
		return nil, fmt.Errorf("%w: a dead letter has no path", errFormat)
	}
	if partCount(letter) == 0 {
		return &pb.Document{Name: ref.Path, Fields: letter.GetFields()["item"].GetMapValue().GetFields()}, nil
	}
	var packed []byte
	for n := range partCount(letter) {
		part, err := q.getOne(ctx, partName(letter.GetName(), n))
		if err != nil {
			return nil, err
		}
		packed = append(packed, part.GetFields()["bytes"].GetBytesValue()...)
	}
	var item pb.MapValue
	if err := proto.Unmarshal(packed, &item); err != nil {
		return nil, err
	}
	return &pb.Document{Name: ref.Path, Fields: item.GetFields()}, nil
}

func (q *Queue) decodeLetter(ctx context.Context, letter *pb.Document) (*DeadLetter, error) {
	item, err := q.unpack(ctx, letter)
	if err != nil {
		return nil, err
	}
	fields := letter.GetFields()
	return &DeadLetter{
		ID:       path.Base(letter.GetName()),
		Item:     q.client.Snapshot(item, time.Time{}),
		Error:    fields["error"].GetStringValue(),
		Attempts: int(fields["attempts"].GetIntegerValue()),
		Time:     fields["time"].GetTimestampValue().AsTime(),
		codec:    q.client.Codec(),
		doc:      item,
	}, nil
}

func (q *Queue) getOne(ctx context.Context, name string) (*pb.Document, error) {
	row, err := q.own.GetOne(ctx, name, nil)
	if err == nil && row.Doc == nil {
		err = firestorex.ErrNotFound
	}
	return row.Doc, err
}
