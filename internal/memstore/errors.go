package memstore

import (
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/firestorex/firestorex/internal/errs"
)

var errClosed = status.Error(codes.Unavailable, "The server is shutting down.")

func unsupported(what string) error {
	return status.Errorf(codes.Unimplemented, "%s is not supported by the embedded server.", what)
}

// MaxRequestBytes is the size above which the store refuses a request.
const MaxRequestBytes = 10 << 20

func checkRequestSize(req proto.Message) error {
	if proto.Size(req) > MaxRequestBytes {
		return errs.Invalid("Request payload size exceeds the limit: %d bytes.", MaxRequestBytes)
	}
	return nil
}
