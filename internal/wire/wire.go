// Package wire spells out the protos that packages send through the generated
// client, and makes the calls that they all need.
package wire

import (
	"cmp"
	"context"
	"errors"
	"io"
	"iter"

	apiv1 "cloud.google.com/go/firestore/apiv1"
	pb "cloud.google.com/go/firestore/apiv1/firestorepb"
	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/firestorex/firestorex/internal/retry"
)

// Set returns the write that replaces a document, if only holds or is nil.
func Set(name string, fields map[string]*pb.Value, only *pb.Precondition) *pb.Write {
	return &pb.Write{Operation: &pb.Write_Update{Update: &pb.Document{Name: name, Fields: fields}}, CurrentDocument: only}
}

// Delete returns the write that deletes a document, if only holds or is nil.
func Delete(name string, only *pb.Precondition) *pb.Write {
	return &pb.Write{Operation: &pb.Write_Delete{Delete: name}, CurrentDocument: only}
}

// Target returns the full name of the document that w writes.
func Target(w *pb.Write) string {
	return cmp.Or(w.GetUpdate().GetName(), w.GetDelete(), w.GetTransform().GetDocument())
}

// IfExists requires that a document exists, or that it does not.
func IfExists(exists bool) *pb.Precondition {
	return &pb.Precondition{ConditionType: &pb.Precondition_Exists{Exists: exists}}
}

// IfUnchanged requires the version written at updateTime or, if that is nil, no document.
func IfUnchanged(updateTime *timestamppb.Timestamp) *pb.Precondition {
	if updateTime == nil {
		return IfExists(false)
	}
	return &pb.Precondition{ConditionType: &pb.Precondition_UpdateTime{UpdateTime: updateTime}}
}

// Holds reports whether doc, which is nil if there is none, meets a precondition.
func Holds(p *pb.Precondition, doc *pb.Document) bool {
	switch p := p.GetConditionType().(type) {
	case *pb.Precondition_Exists:
		return p.Exists == (doc != nil)
	case *pb.Precondition_UpdateTime:
		return doc != nil && doc.GetUpdateTime().AsTime().Equal(p.UpdateTime.AsTime())
	default:
		return true
	}
}

// A Client is a firestorex client, which this package cannot import.
type Client interface {
	Raw() *apiv1.Client
	Database() string
}

// Commit applies writes, all or nothing.
func Commit(ctx context.Context, c Client, writes ...*pb.Write) (*pb.CommitResponse, error) {
	res, err := c.Raw().Commit(ctx, &pb.CommitRequest{Database: c.Database(), Writes: writes})
	return res, retry.Unmask(err)
}

// Conflict reports whether a commit certainly failed, and on a precondition.
func Conflict(err error) bool {
	code := retry.Code(err)
	return !errors.Is(err, retry.ErrOutcomeUnknown) &&
		(code == codes.FailedPrecondition || code == codes.AlreadyExists || code == codes.NotFound)
}

// Responses takes the results of a streaming call, and returns its messages. An
// error ends the sequence. To leave it early, also cancel the call's context.
func Responses[R any](stream interface{ Recv() (*R, error) }, err error) iter.Seq2[*R, error] {
	return func(yield func(*R, error) bool) {
		for err == nil {
			var res *R
			if res, err = stream.Recv(); err == nil && !yield(res, nil) {
				return
			}
		}
		if err != io.EOF { //nolint:errorlint // only the bare value ends a stream; a wrapped one is a broken connection
			yield(nil, retry.Unmask(err))
		}
	}
}
