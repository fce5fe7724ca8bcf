package conn

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"io"
	"net"

	apiv1 "cloud.google.com/go/firestore/apiv1"
	pb "cloud.google.com/go/firestore/apiv1/firestorepb"
	"github.com/googleapis/gax-go/v2"
	"google.golang.org/api/googleapi"
	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/firestorex/firestorex/internal/retry"
	"github.com/firestorex/firestorex/internal/transport/rpc"
)

// SendThrough makes one attempt at a call with a generated client that is not ours,
// gRPC or REST. It serves transactions and queries.
func SendThrough(ctx context.Context, client *apiv1.Client, c rpc.Call) rpc.Stream {
	if client == nil {
		return rpc.Result(nil, retry.ErrClosed)
	}
	md, _ := metadata.FromOutgoingContext(ctx)
	md.Delete(rpc.ParamsHeader) // the client adds its own
	ctx = metadata.NewOutgoingContext(ctx, md)
	once := gax.WithRetry(nil)
	var reply proto.Message
	var err error
	switch request := rpc.Unpacked(c.Request).(type) {
	case *pb.BatchGetDocumentsRequest:
		return streamOf(client.BatchGetDocuments(ctx, request, once))
	case *pb.RunQueryRequest:
		return streamOf(client.RunQuery(ctx, request, once))
	case *pb.RunAggregationQueryRequest:
		return streamOf(client.RunAggregationQuery(ctx, request, once))
	case *pb.PartitionQueryRequest:
		points := client.PartitionQuery(ctx, request, once)
		_, _, err = points.InternalFetch(int(request.GetPageSize()), request.GetPageToken())
		reply, _ = points.Response.(*pb.PartitionQueryResponse)
	case *pb.BeginTransactionRequest:
		reply, err = client.BeginTransaction(ctx, request, once)
	case *pb.RollbackRequest:
		reply, err = c.Method.NewReply(), client.Rollback(ctx, request, once)
	case *pb.CommitRequest:
		proof := sendProof{intercepted: true}
		reply, err = client.Commit(ctx, request, once, gax.WithGRPCOptions(proof.addTo(nil)...))
		if err = retry.Unencodable(err); err != nil && proof.unsent() {
			err = retry.Unsent(err)
		}
	default:
		err = status.Errorf(codes.Unimplemented, "firestorex: %s needs a firestorex client", c.Method.Name())
	}
	return rpc.Result(reply, asStatus(err))
}

func streamOf[R proto.Message](replies interface{ Recv() (R, error) }, err error) rpc.Stream {
	if err != nil {
		return rpc.Result(nil, asStatus(err))
	}
	return func() (proto.Message, error) {
		reply, err := replies.Recv()
		return reply, asStatus(err)
	}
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
