package rpc

import (
	"errors"
	"io"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
)

// A Stream yields the replies to a call, and then io.EOF or the call's error. A
// unary call is a stream of one. To abandon a stream, cancel its context.
type Stream func() (proto.Message, error)

// ErrCutShort is the failure of a call that ended well but lacks some of its replies.
var ErrCutShort = status.Error(codes.Unavailable, "firestorex: the reply ended early")

// Result returns the stream of a call that has already ended.
func Result(reply proto.Message, err error) Stream {
	return func() (proto.Message, error) {
		if err != nil {
			return nil, err
		}
		err = io.EOF
		return reply, nil
	}
}

// Prepend returns a stream of first and then the replies of rest.
func Prepend(first proto.Message, rest Stream) Stream {
	return func() (proto.Message, error) {
		if reply := first; reply != nil {
			first = nil
			return reply, nil
		}
		return rest()
	}
}

// Only returns the single reply of s. Once that has come, it does not matter how s ends.
func Only(s Stream) (proto.Message, error) {
	reply, err := s()
	if errors.Is(err, io.EOF) {
		return nil, ErrCutShort
	}
	if err == nil {
		_, _ = s() // read the end, which releases the stream
	}
	return reply, err
}

// OnlyAs is [Only] for a reply of a known type.
func OnlyAs[R proto.Message](s Stream) (R, error) {
	reply, err := Only(s)
	typed, _ := reply.(R)
	return typed, err
}

// Replies returns the replies of s as a sequence, which an error ends. To leave
// it early, also cancel the call's context.
func Replies[R proto.Message](s Stream) func(yield func(R, error) bool) {
	return func(yield func(R, error) bool) {
		for {
			reply, err := s()
			if err == io.EOF { //nolint:errorlint // only the bare value ends a stream; a wrapped one is a broken connection
				return
			}
			if typed, _ := reply.(R); !yield(typed, err) || err != nil {
				return
			}
		}
	}
}
