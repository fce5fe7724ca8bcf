package transport

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"io"
	"net"
	"runtime"
	"sync"
	"weak"

	apiv1 "cloud.google.com/go/firestore/apiv1"
	pb "cloud.google.com/go/firestore/apiv1/firestorepb"
	"github.com/firestorex/firestorex/internal/retry"
	"github.com/googleapis/gax-go/v2"
	"google.golang.org/api/googleapi"
	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"
)

// adopted holds the transports over generated clients that are not ours, for as
// long as those clients live, so that their transactions share what they learn.
var adopted sync.Map // weak.Pointer[apiv1.Client] to *Transport

// Of returns the transport under c if c comes from [Transport.Raw]. For any other
// generated client, gRPC or REST, it returns a transport on top of c that can run
// transactions and nothing else. The caller keeps c alive while it does.
func Of(c *apiv1.Client) *Transport {
	for _, option := range c.CallOptions.Commit {
		if owner, ok := option.(owner); ok {
			return owner.t
		}
	}
	if t, ok := underSDK.Load(c); ok {
		return t.(*Transport)
	}
	key := weak.Make(c)
	found, ok := adopted.Load(key)
	if !ok {
		t := newTransport(Config{})
		t.overREST = isREST(c)
		t.build(func(ctx context.Context, call call) stream { return sendThrough(ctx, key.Value(), call) })
		if found, ok = adopted.LoadOrStore(key, t); !ok {
			runtime.AddCleanup(c, func(key weak.Pointer[apiv1.Client]) { adopted.Delete(key) }, key)
		}
	}
	t, _ := found.(*Transport)
	return t
}

func isREST(c *apiv1.Client) bool {
	return c.Connection() == nil //nolint:staticcheck // the only way to tell
}

// Get reads documents, and returns those that exist by name.
func (a *Attempt) Get(ctx context.Context, names []string) (map[string]*pb.Document, error) {
	request := &pb.BatchGetDocumentsRequest{
		Database:            a.options.Database,
		Documents:           names,
		ConsistencySelector: &pb.BatchGetDocumentsRequest_Transaction{Transaction: a.ID()},
	}
	return fetch(transactionHeaders(ctx, a.options.Database), a.t.handle, call{request: request}, request)
}

// Commit ends the attempt with these writes.
func (a *Attempt) Commit(ctx context.Context, writes []*pb.Write) (*pb.CommitResponse, error) {
	request := &pb.CommitRequest{Database: a.options.Database, Writes: writes, Transaction: a.ID()}
	return onlyAs[*pb.CommitResponse](aside(transactionHeaders(ctx, a.options.Database), a.t.handle, call{}, commit, request))
}

// sendThrough makes one attempt at a call with a generated client.
func sendThrough(ctx context.Context, client *apiv1.Client, c call) stream {
	if client == nil {
		return result(nil, retry.ErrClosed)
	}
	md, _ := metadata.FromOutgoingContext(ctx)
	md.Delete(paramsHeader) // the client adds its own
	ctx = metadata.NewOutgoingContext(ctx, md)
	once := gax.WithRetry(func() gax.Retryer { return nil })
	var reached peer.Peer
	var reply proto.Message
	var err error
	switch request := c.request.(type) {
	case *pb.BatchGetDocumentsRequest:
		var replies pb.Firestore_BatchGetDocumentsClient
		if replies, err = client.BatchGetDocuments(ctx, request, once); err == nil {
			return func() (proto.Message, error) {
				reply, err := replies.Recv()
				return reply, asStatus(err)
			}
		}
	case *pb.BeginTransactionRequest:
		reply, err = client.BeginTransaction(ctx, request, once)
	case *pb.RollbackRequest:
		reply, err = c.method.newReply(), client.Rollback(ctx, request, once)
	case *pb.CommitRequest:
		reply, err = client.Commit(ctx, request, once, gax.WithGRPCOptions(grpc.Peer(&reached)))
		if err = retry.Unencodable(err); err != nil && reached.Addr == nil && !isREST(client) {
			err = retry.Unsent(err)
		}
	default:
		err = status.Errorf(codes.Unimplemented, "firestorex: %s is not part of a transaction", c.method.name())
	}
	return result(reply, asStatus(err))
}

// asStatus gives a REST client's error the status that gRPC would have. The
// generated client goes by the HTTP code, which is 409 for both ABORTED and
// ALREADY_EXISTS.
func asStatus(err error) error {
	if err == nil || err == io.EOF { //nolint:errorlint // a wrapped EOF is a broken connection
		return err
	}
	if httpErr, ok := errors.AsType[*googleapi.Error](err); ok {
		var body struct {
			Error struct {
				Status  *codes.Code
				Message string
			}
		}
		// A stream's error comes as the only element of an array.
		if json.Unmarshal(bytes.Trim([]byte(httpErr.Body), "[] \r\n"), &body) != nil || body.Error.Status == nil {
			return err
		}
		exact := status.New(*body.Error.Status, body.Error.Message)
		if delay := retry.ServerDelay(httpErr); delay > 0 {
			exact, _ = exact.WithDetails(&errdetails.RetryInfo{RetryDelay: durationpb.New(delay)})
		}
		return cmp.Or(exact.Err(), err)
	}
	if _, ok := status.FromError(err); ok {
		return err
	}
	broken := status.Error(codes.Unavailable, err.Error())
	if op, ok := errors.AsType[*net.OpError](err); ok && op.Op == "dial" {
		return retry.Unsent(broken)
	}
	return broken
}
