package check

import (
	"context"
	"fmt"
	"time"

	pb "cloud.google.com/go/firestore/apiv1/firestorepb"
	"google.golang.org/grpc/status"

	"github.com/firestorex/firestorex/internal/retry"
)

func tryResentCommit(ctx context.Context, s *scratch) (string, error) {
	transaction, err := s.begin(ctx)
	if err != nil {
		return "", err
	}
	if _, err := s.commitIn(ctx, transaction, s.increment("a")); err != nil {
		return "", err
	}
	_, err = s.commitIn(ctx, transaction, s.increment("a"))
	if err != nil && !retry.TransactionLost(err) && !isRefusal(err) {
		return "", err
	}
	answer := status.Convert(err)
	return fmt.Sprintf("the second was answered with %v %q", answer.Code(), answer.Message()),
		s.expect(ctx, "a", 1, "an increment that was committed twice under one ID did not count once")
}

func tryTransactionErrors(ctx context.Context, s *scratch) (string, error) {
	for _, end := range []string{"commit", "rollback"} {
		transaction, err := s.begin(ctx)
		if err != nil {
			return "", err
		}
		if end == "commit" {
			_, err = s.commitIn(ctx, transaction, s.set(end, 1, nil))
		} else {
			err = s.rollback(ctx, transaction)
		}
		if err != nil {
			return "", err
		}
		switch _, err := s.commitIn(ctx, transaction, s.set(end, 2, nil)); {
		case retry.TransactionClosed(err):
		case err == nil || isRefusal(err) || retry.TransactionLost(err):
			return "", violationf("a commit after a %s was answered with: %v", end, err)
		default:
			return "", err
		}
	}
	return "", nil
}

var readWrite = &pb.TransactionOptions{Mode: &pb.TransactionOptions_ReadWrite_{ReadWrite: &pb.TransactionOptions_ReadWrite{}}}

// beginWithGet reads the document "a" in a new transaction, and returns its ID.
func beginWithGet(ctx context.Context, s *scratch) ([]byte, error) {
	replies, err := collect[pb.BatchGetDocumentsResponse](s.api.BatchGetDocuments(ctx, &pb.BatchGetDocumentsRequest{
		Database: s.database, Documents: []string{s.name("a")},
		ConsistencySelector: &pb.BatchGetDocumentsRequest_NewTransaction{NewTransaction: readWrite},
	}))
	return firstID(s, "a get", replies, err)
}

func beginWithQuery(ctx context.Context, s *scratch) ([]byte, error) {
	replies, err := collect[pb.RunQueryResponse](s.api.RunQuery(ctx, &pb.RunQueryRequest{
		Parent: s.parent(), QueryType: &pb.RunQueryRequest_StructuredQuery{StructuredQuery: s.selectAll()},
		ConsistencySelector: &pb.RunQueryRequest_NewTransaction{NewTransaction: readWrite},
	}))
	return firstID(s, "a query", replies, err)
}

func beginWithAggregation(ctx context.Context, s *scratch) ([]byte, error) {
	request := s.countAndSum()
	request.ConsistencySelector = &pb.RunAggregationQueryRequest_NewTransaction{NewTransaction: readWrite}
	replies, err := collect[pb.RunAggregationQueryResponse](s.api.RunAggregationQuery(ctx, request))
	return firstID(s, "an aggregation", replies, err)
}

// firstID returns the transaction ID in the first of a read's replies.
func firstID[R interface{ GetTransaction() []byte }](s *scratch, read string, replies []R, err error) ([]byte, error) {
	for _, reply := range replies {
		s.noteTransaction(reply.GetTransaction())
	}
	if err != nil {
		return nil, fmt.Errorf("beginning with %s: %w", read, err)
	}
	if len(replies[0].GetTransaction()) == 0 {
		return nil, violationf("the first reply to %s holds no transaction ID", read)
	}
	return replies[0].GetTransaction(), nil
}

func tryBeginWithRead(ctx context.Context, s *scratch) (string, error) {
	for n, begin := range []func(context.Context, *scratch) ([]byte, error){beginWithGet, beginWithQuery, beginWithAggregation} {
		transaction, err := begin(ctx, s)
		if err != nil {
			return "", err
		}
		if _, err := s.commitIn(ctx, transaction, s.set("a", n, nil)); err != nil {
			return "", fmt.Errorf("committing under the ID: %w", err)
		}
	}
	return "", nil
}

// rivalWait is how long a write is given to get past a transaction's lock. It is
// many round trips, and less than the 2 s after which the emulator aborts a waiter.
const rivalWait = time.Second

// tryIsolation lets a plain write race a transaction that has read its document.
// Either may be aborted, and the write may wait, but both must not commit with the
// write first.
func tryIsolation(ctx context.Context, s *scratch) (string, error) {
	if _, err := s.commit(ctx, s.set("a", 1, nil)); err != nil {
		return "", err
	}
	transaction, err := beginWithGet(ctx, s)
	if err != nil {
		return "", err
	}
	var rival *pb.CommitResponse
	var rivalErr error
	answered := make(chan struct{})
	go func() {
		defer close(answered)
		rival, rivalErr = s.commit(ctx, s.set("a", 2, nil))
	}()
	select {
	case <-answered:
	case <-time.After(rivalWait):
	}
	committed, err := s.commitIn(ctx, transaction, s.set("a", 3, nil))
	if err != nil {
		_ = s.rollback(ctx, transaction) // or else the rival might wait for it
	}
	<-answered
	switch {
	case rivalErr != nil && !retry.TransactionLost(rivalErr):
		return "", rivalErr
	case retry.TransactionLost(err):
		return "the transaction was aborted, as optimistic ones are", nil
	case err != nil:
		return "", err
	case rivalErr == nil && !rival.GetCommitTime().AsTime().After(committed.GetCommitTime().AsTime()):
		return "", violation("the transaction committed after another write had changed what it read")
	default:
		return "the other write was held back, as by a lock", nil
	}
}
