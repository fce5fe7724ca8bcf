package redact

import (
	"regexp"
	"slices"
	"strings"

	"google.golang.org/grpc/status"

	"github.com/firestorex/firestorex/internal/errs"
	"github.com/firestorex/firestorex/internal/wire"
)

// datastoreKey matches a document's key as the emulator prints it, over several lines. The
// group is the last collection ID. Its other form, on one line, has "path=/".
var datastoreKey = regexp.MustCompile(`(?s)app: ".*type: "([^"]*)".*\n>\n?`)

// WithoutIDs takes the full names of these documents out of the text of err, which may be
// nil. The server's errors quote them. The result still matches err, and has its status code.
func WithoutIDs(err error, names ...string) error {
	if err == nil {
		return nil
	}
	text := err.Error()
	for _, name := range slices.Backward(slices.Sorted(slices.Values(names))) { // so that a name comes before those that it begins with
		text = strings.ReplaceAll(text, name, wire.CollectionID(name)+"/...")
		text = strings.ReplaceAll(text, "path=/"+wire.Relative(name), "path="+wire.CollectionID(name)+"/...")
	}
	text = datastoreKey.ReplaceAllString(text, "$1/...")
	if text == err.Error() {
		return err
	}
	return errs.Also(errs.Errorf(status.Code(err), "%s", text), err)
}
