package rpc

import (
	"sync/atomic"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

// ErrSilent is the failure of an attempt that has left a silent connection.
var ErrSilent = status.Error(codes.Unavailable, "firestorex: the connection went silent")

// A Link is what an attempt can learn about the connection that carries it.
type Link struct {
	// BytesIn and BytesOut stay at zero on a connection that we did not dial.
	BytesIn, BytesOut atomic.Int64
	// BytesOfWhole is the part of BytesIn that has made up whole messages and headers.
	BytesOfWhole atomic.Int64
	// Replies counts the whole messages and call endings that have come in.
	Replies atomic.Int64
	// Silent is set while the connection has left a probe unanswered and sent nothing since.
	Silent atomic.Bool
}

// Traffic is a link's counters at one moment.
type Traffic struct {
	Bytes, Replies int64
	partial        int64 // the bytes received that have not made up a whole message
}

// Traffic returns the counters now.
func (l *Link) Traffic() Traffic {
	in := l.BytesIn.Load()
	return Traffic{in + l.BytesOut.Load(), l.Replies.Load(), in - l.BytesOfWhole.Load()}
}

// Counted reports whether we can see the link's bytes.
func (l *Link) Counted() bool { return l.BytesOut.Load() > 0 }

const (
	// A request with its headers, a probe and pings together stay under this.
	noiseBytes = 4 << 10
	// Traffic with more bytes than this for each whole reply is a large message on its way.
	largeReplyBytes = 64 << 10
	// The pings and window updates that come in during one wait stay under this.
	controlBytes = 256
)

// Receiving reports whether more of some message has come in since an earlier moment,
// however many others have come in whole.
func (l *Link) Receiving(since Traffic) bool {
	return l.Traffic().partial-since.partial >= controlBytes
}

// Transferring reports whether a large message has been moving over the link since
// an earlier moment. A call that has no reply yet is then slow, and not stuck.
func (l *Link) Transferring(since Traffic) bool {
	now := l.Traffic()
	return l.Receiving(since) || now.Bytes-since.Bytes >= noiseBytes+(now.Replies-since.Replies)*largeReplyBytes
}
