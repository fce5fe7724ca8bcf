package firestorex

import (
	"strings"
	"time"

	pb "cloud.google.com/go/firestore/apiv1/firestorepb"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/firestorex/firestorex/internal/wire"
)

// A Version names one state of a document. It is opaque text that is safe in a
// URL, in JSON and between the quotes of an ETag, so it can travel to a client
// and come back to [Repo.Replace] or [Repo.Patch] in another process. It is not a
// secret, and is not signed.
type Version string

func versionAt(updated time.Time) Version { return Version(wire.Version(updated)) }

// wholeCondition is [Version.condition] for a write of the whole document.
func (v Version) wholeCondition() (*pb.Precondition, error) {
	if strings.HasSuffix(string(v), wire.PartMark) {
		return nil, invalidf("Replace: the version comes from a query with Select, or from a snapshot that lacks fields of the type, " +
			"so those fields could be erased; use Patch, or read the document with Get")
	}
	return v.condition()
}

// condition returns the precondition that a document is at v.
func (v Version) condition() (*pb.Precondition, error) {
	updated, err := wire.ParseVersion(strings.TrimSuffix(string(v), wire.PartMark))
	if err != nil {
		return nil, invalidf("%w", err)
	}
	return wire.IfUnchanged(timestamppb.New(updated)), nil
}
