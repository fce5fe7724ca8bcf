package retry

import (
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

// Code returns the status code of err.
func Code(err error) codes.Code { return status.Code(err) }

// Unmask returns err.
func Unmask(err error) error { return err }
