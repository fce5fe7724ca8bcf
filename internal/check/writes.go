package check

import (
	"context"
	"strings"
	"time"

	pb "cloud.google.com/go/firestore/apiv1/firestorepb"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/firestorex/firestorex/internal/retry"
	"github.com/firestorex/firestorex/internal/wire"
)

func tryPermissions(ctx context.Context, s *scratch) (string, error) {
	var denied []string
	var failure error
	// allowed notes the outcome of a call that needs an IAM permission.
	allowed := func(permission string, err error) bool {
		if status.Code(err) == codes.PermissionDenied {
			denied = append(denied, permission)
		} else if err != nil {
			failure = err
		}
		return err == nil
	}
	if _, err := s.get(ctx, "a", time.Time{}); !allowed("datastore.entities.get", err) && failure != nil {
		return "", failure
	}
	_, _, err := s.query(ctx, s.parent(), s.selectAll(), nil)
	allowed("datastore.entities.list", err)
	transaction, err := s.begin(ctx)
	if allowed("datastore.databases.get", err) {
		allowed("datastore.databases.get", s.rollback(ctx, transaction))
	}
	// Nothing is created until it is known that it can be deleted again.
	if _, err := s.commit(ctx, wire.Delete(s.name("a"), nil)); allowed("datastore.entities.delete", err) {
		if _, err := s.commit(ctx, s.set("a", 1, wire.IfExists(false))); allowed("datastore.entities.create", err) {
			_, err := s.commit(ctx, s.set("a", 2, wire.IfExists(true)))
			allowed("datastore.entities.update", err)
		}
	}
	if len(denied) > 0 {
		return "", violationf("denied: %s", strings.Join(denied, ", "))
	}
	return "", failure
}

func tryCommitTimes(ctx context.Context, s *scratch) (string, error) {
	var previous time.Time
	for n := range 3 {
		committed, err := s.commit(ctx, s.set("a", n, nil))
		if err != nil {
			return "", err
		}
		read, err := s.get(ctx, "a", time.Time{})
		if err != nil {
			return "", err
		}
		at := committed.GetCommitTime().AsTime()
		switch {
		case !at.After(previous):
			return "", violation("a commit's time is not after that of the read before it")
		case !read.GetFound().GetUpdateTime().AsTime().Equal(at) || !resultOf(committed).GetUpdateTime().AsTime().Equal(at):
			return "", violation("the update time differs from the commit time")
		case read.GetReadTime().AsTime().Before(at):
			return "", violation("a read's time is before that of a commit which it sees")
		}
		previous = read.GetReadTime().AsTime()
	}
	return "", nil
}

// resultOf returns the result of a commit's first write, or nil.
func resultOf(reply *pb.CommitResponse) *pb.WriteResult {
	if len(reply.GetWriteResults()) == 0 {
		return nil
	}
	return reply.GetWriteResults()[0]
}

// A failingWrite has a precondition that does not hold.
type failingWrite struct {
	what  string
	write *pb.Write
}

// failingWrites stores 2 in the document "a", and returns its update time and a
// write that must fail for each kind of precondition.
func failingWrites(ctx context.Context, s *scratch) (*timestamppb.Timestamp, []failingWrite, error) {
	first, err := s.commit(ctx, s.set("a", 1, nil))
	if err != nil {
		return nil, nil, err
	}
	second, err := s.commit(ctx, s.set("a", 2, nil))
	outdated := wire.IfUnchanged(resultOf(first).GetUpdateTime())
	return resultOf(second).GetUpdateTime(), []failingWrite{
		{"a create of a document that exists", s.set("a", 3, wire.IfExists(false))},
		{"an update of a missing document", s.set("missing", 3, wire.IfExists(true))},
		{"an update of an old version", s.set("a", 3, outdated)},
		{"a delete of an old version", wire.Delete(s.name("a"), outdated)},
		{"a write that only checks for an old version", wire.Require(s.name("a"), outdated)},
		{"a write that only checks that a document is missing", wire.Require(s.name("a"), wire.IfExists(false))},
	}, err
}

func tryPreconditions(ctx context.Context, s *scratch) (string, error) {
	version, failing, err := failingWrites(ctx, s)
	if err != nil {
		return "", err
	}
	for _, f := range failing {
		switch _, err := s.commit(ctx, s.set("companion", 1, nil), f.write); status.Code(err) {
		case codes.OK:
			return "", violationf("%s was accepted", f.what)
		case codes.AlreadyExists, codes.NotFound, codes.FailedPrecondition:
		default:
			return "", err
		}
	}
	if err := s.expect(ctx, "companion", absent, "part of a failed commit was applied"); err != nil {
		return "", err
	}
	if _, err := s.commit(ctx, wire.Require(s.name("a"), wire.IfUnchanged(version))); err != nil {
		return "", err
	}
	read, err := s.get(ctx, "a", time.Time{})
	if err == nil && (number(read.GetFound()) != 2 || !proto.Equal(read.GetFound().GetUpdateTime(), version)) {
		return "", violation("a write that only checks changed the document or its update time")
	}
	return "", err
}

func tryDocumentErrors(ctx context.Context, s *scratch) (string, error) {
	_, failing, err := failingWrites(ctx, s)
	if err != nil {
		return "", err
	}
	for _, f := range failing {
		switch _, err := s.commit(ctx, f.write); {
		case err != nil && !isRefusal(err):
			return "", err
		case !retry.AboutDocument(err):
			return "", violationf("%s was answered with: %v", f.what, err)
		}
	}
	return "", nil
}

// increment returns the write that adds 1 to a document of the trial's collection.
func (s *scratch) increment(id string) *pb.Write {
	w := wire.Set(s.name(id), nil, nil)
	w.UpdateMask = &pb.DocumentMask{}
	w.UpdateTransforms = []*pb.DocumentTransform_FieldTransform{
		{FieldPath: field, TransformType: &pb.DocumentTransform_FieldTransform_Increment{Increment: wire.Int(1)}},
	}
	return w
}

func tryTransforms(ctx context.Context, s *scratch) (string, error) {
	if _, err := s.commit(ctx, s.set("a", 41, nil)); err != nil {
		return "", err
	}
	w := s.increment("a")
	w.UpdateTransforms = append(w.UpdateTransforms, &pb.DocumentTransform_FieldTransform{
		FieldPath:     "at",
		TransformType: &pb.DocumentTransform_FieldTransform_SetToServerValue{SetToServerValue: pb.DocumentTransform_FieldTransform_REQUEST_TIME},
	})
	committed, err := s.commit(ctx, w)
	if err != nil {
		return "", err
	}
	read, err := s.get(ctx, "a", time.Time{})
	if err != nil {
		return "", err
	}
	told, stored := resultOf(committed).GetTransformResults(), read.GetFound().GetFields()
	if len(told) != 2 || number(read.GetFound()) != 42 || !proto.Equal(told[0], stored[field]) || !proto.Equal(told[1], stored["at"]) {
		return "", violationf("the reply holds %v, and the document %v", told, stored)
	}
	return "", nil
}

func tryBatchWrite(ctx context.Context, s *scratch) (string, error) {
	if _, err := s.commit(ctx, s.set("taken", 1, nil)); err != nil {
		return "", err
	}
	create := wire.IfExists(false)
	writes := []*pb.Write{s.set("before", 2, create), s.set("taken", 2, create), s.set("after", 2, create)}
	s.noteWrites(writes)
	reply, err := s.api.BatchWrite(ctx, &pb.BatchWriteRequest{Database: s.database, Writes: writes})
	if err != nil {
		return "", err
	}
	if len(reply.GetStatus()) != len(writes) || len(reply.GetWriteResults()) != len(writes) {
		return "", violation("the reply does not have a status and a result for each write")
	}
	for i, want := range []codes.Code{codes.OK, codes.AlreadyExists, codes.OK} {
		switch err := status.ErrorProto(reply.GetStatus()[i]); {
		case err != nil && !isRefusal(err):
			return "", err
		case status.Code(err) != want:
			return "", violationf("write %d of 3 has the status %v, not %v", i+1, status.Code(err), want)
		}
	}
	for id, want := range map[string]int{"before": 2, "taken": 1, "after": 2} {
		if err := s.expect(ctx, id, want, "what is stored does not match the statuses"); err != nil {
			return "", err
		}
	}
	return "", nil
}
