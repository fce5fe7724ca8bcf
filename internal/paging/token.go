package paging

import (
	"bytes"
	"crypto/cipher"
	"crypto/rand"
	"encoding/base64"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"time"

	pb "cloud.google.com/go/firestore/apiv1/firestorepb"
	"golang.org/x/crypto/chacha20poly1305"
	"google.golang.org/protobuf/proto"

	"github.com/firestorex/firestorex/internal/errs"
	"github.com/firestorex/firestorex/internal/plan"
)

// MaxTokenLen is the length of the longest token that a [Pager] makes or opens.
const MaxTokenLen = 12 << 10

// A token is the base64url of version | nonce | sealed(header | cursor).
const (
	version   = 1
	nonceSize = chacha20poly1305.NonceSizeX

	// maxCursorSize fits in a token, and holds a document's name or an index
	// entry of the largest size.
	maxCursorSize = 8 << 10
)

var encoding = base64.RawURLEncoding.Strict()

// ErrBadToken is exported, and documented, by package cursor.
var ErrBadToken = errors.New("bad page token")

func badToken(why string) error { return errs.Invalid("%w: %s", ErrBadToken, why) }

// A pageStart is what a token holds. The zero value stands for the first page.
type pageStart struct {
	back     bool       // the page is read in the reverse of the query's order
	cursor   *pb.Cursor // where the page starts, in the order in which it is read
	snapshot time.Time  // zero if each page reads the latest data
	// If lookup is set, the position's values were too long for a token. cursor
	// then holds only a document's name, and the values are that document's at this time.
	lookup time.Time
}

// header holds the fields of a pageStart other than its cursor, with times in Unix microseconds.
type header struct {
	Back             bool
	Snapshot, Lookup int64
}

// A sealer makes and opens the tokens of one query.
type sealer struct {
	keys []cipher.AEAD
	// scope is authenticated with each token but not stored in it, so the token
	// opens for no other version, database or query.
	scope []byte
}

func newSealer(keys []cipher.AEAD, p *plan.Plan) (sealer, error) {
	q := proto.CloneOf(p.Query)
	sortFilters(q.GetWhere())
	req := &pb.RunQueryRequest{Parent: p.Parent, QueryType: &pb.RunQueryRequest_StructuredQuery{StructuredQuery: q}}
	scope, err := canonical.MarshalAppend([]byte{version}, req)
	if err != nil {
		return sealer{}, errs.Invalid("invalid query: %w", err)
	}
	return sealer{keys, scope}, nil
}

var canonical = proto.MarshalOptions{Deterministic: true}

// sortFilters makes the order of Where calls immaterial, since a handler may
// make them while it ranges over a map of parameters.
func sortFilters(f *pb.StructuredQuery_Filter) {
	children := f.GetCompositeFilter().GetFilters()
	wire := map[*pb.StructuredQuery_Filter][]byte{}
	for _, child := range children {
		sortFilters(child)
		wire[child], _ = canonical.Marshal(child) // an error shows again when the whole is marshalled
	}
	slices.SortFunc(children, func(a, b *pb.StructuredQuery_Filter) int { return bytes.Compare(wire[a], wire[b]) })
}

func (s sealer) seal(m pageStart) (string, error) {
	plain, err := binary.Append(nil, binary.BigEndian, header{m.back, m.snapshot.UnixMicro(), m.lookup.UnixMicro()})
	if err == nil {
		plain, err = canonical.MarshalAppend(plain, m.cursor)
	}
	if err != nil {
		return "", fmt.Errorf("making a token: %w", err)
	}
	head := make([]byte, 1+nonceSize)
	head[0] = version
	rand.Read(head[1:])
	return encoding.EncodeToString(s.keys[0].Seal(head, head[1:], plain, s.scope)), nil
}

func (s sealer) open(token string) (pageStart, error) {
	if len(token) > MaxTokenLen {
		return pageStart{}, badToken(fmt.Sprintf("it is longer than %d characters", MaxTokenLen))
	}
	raw, err := encoding.DecodeString(token)
	// The lengths differ if the decoder skipped line breaks.
	if err != nil || len(raw) < 1+nonceSize || encoding.EncodedLen(len(raw)) != len(token) {
		return pageStart{}, badToken("it is malformed")
	}
	if raw[0] != version {
		return pageStart{}, badToken(fmt.Sprintf("it is damaged or from a newer release (format version %d)", raw[0]))
	}
	for _, key := range s.keys {
		if plain, err := key.Open(nil, raw[1:1+nonceSize], raw[1+nonceSize:], s.scope); err == nil {
			return decodeStart(plain)
		}
	}
	return pageStart{}, badToken("it is damaged, or was made for another query, database or key")
}

func decodeStart(plain []byte) (pageStart, error) {
	var h header
	cursor := &pb.Cursor{}
	n, err := binary.Decode(plain, binary.BigEndian, &h)
	if err != nil || proto.Unmarshal(plain[n:], cursor) != nil || len(cursor.GetValues()) == 0 {
		return pageStart{}, badToken("it is malformed")
	}
	return pageStart{h.Back, cursor, time.UnixMicro(h.Snapshot), time.UnixMicro(h.Lookup)}, nil
}
