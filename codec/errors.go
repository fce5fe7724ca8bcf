package codec

import (
	"fmt"
	"strconv"
	"strings"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/firestorex/firestorex/internal/query"
	"github.com/firestorex/firestorex/internal/redact"
)

// A DecodeError says that a stored value does not fit its Go type, or that a
// document's bytes are malformed. Its status code is FAILED_PRECONDITION.
//
// Its text never quotes a value. So it leaves out the text of an error from the
// type's own method, which errors.Unwrap returns.
type DecodeError struct {
	// Path is the field at fault, such as lines[2].price, or empty for the whole
	// document. A key of a map with typed values may be data, so it is shown as *.
	// So is any name that looks like an e-mail address or a phone number.
	Path string

	reason string
	cause  error
}

func (e *DecodeError) Error() string {
	return "codec: cannot decode " + subject(e.Path) + ": " + e.reason
}

// Unwrap returns the error from the type's own method, or nil.
func (e *DecodeError) Unwrap() error { return e.cause }

// GRPCStatus gives the error its status code.
func (e *DecodeError) GRPCStatus() *status.Status {
	return status.New(codes.FailedPrecondition, e.Error())
}

// misfitf returns an error without a path. The decoder adds that as it returns.
func misfitf(format string, args ...any) *DecodeError {
	return &DecodeError{reason: fmt.Sprintf(format, args...)}
}

func malformed() *DecodeError { return misfitf("the bytes are malformed") }

// inside puts s at the start of the error's path.
func (e *DecodeError) inside(s step) *DecodeError {
	e.Path = joinShown(s.String(), e.Path)
	return e
}

// An invalidError is a refused argument, with the error from a type's own method if there is one.
type invalidError struct {
	text  string
	cause error
}

func (e *invalidError) Error() string              { return e.text }
func (e *invalidError) Unwrap() error              { return e.cause }
func (e *invalidError) GRPCStatus() *status.Status { return status.New(codes.InvalidArgument, e.text) }

func invalidf(format string, args ...any) error {
	return &invalidError{text: "codec: " + fmt.Sprintf(format, args...)}
}

// A step leads from a map or an array to one of its values.
type step struct {
	name    string
	index   int
	inArray bool
	private bool // the name is a key that may be personal data
}

// String returns the step as errors show it.
func (s step) String() string {
	const longest = 100
	switch {
	case s.inArray:
		return "[" + strconv.Itoa(s.index) + "]"
	case s.private || redact.Personal(s.name) != "":
		return "*"
	case len(s.name) > longest || strings.ContainsFunc(s.name, func(r rune) bool { return !strconv.IsPrint(r) || r == '\uFFFD' }):
		return fmt.Sprintf("%.*q", longest, s.name)
	}
	return query.JoinPath(s.name)
}

func showSteps(steps []step) (shown string) {
	for _, s := range steps {
		shown = joinShown(shown, s.String())
	}
	return shown
}

func joinShown(outer, inner string) string {
	if outer == "" || inner == "" || inner[0] == '[' {
		return outer + inner
	}
	return outer + "." + inner
}

func subject(path string) string {
	if path == "" {
		return "the value"
	}
	return "field " + path
}
