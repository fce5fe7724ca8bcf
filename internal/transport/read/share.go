package read

import (
	"bytes"
	"context"
	"errors"
	"iter"
	"math"
	"sync"
	"time"

	pb "cloud.google.com/go/firestore/apiv1/firestorepb"
	"github.com/hashicorp/golang-lru/v2/simplelru"
	"google.golang.org/protobuf/proto"

	"github.com/firestorex/firestorex/internal/coalesce"
	"github.com/firestorex/firestorex/internal/transport/rpc"
)

// A Sharer answers all reads of one document at one read time from one RPC, for
// callers who are the same to the server. A snapshot never changes, so the answer is
// exact. It is kept encoded, which gives its size and lets each caller have a copy
// that is safe to change.
type Sharer struct {
	next    rpc.Handler
	caller  func(context.Context) (string, bool)
	cache   *byteCache
	batcher *coalesce.Batcher[requestKey, rpc.Call, []byte]
}

// A shareKey identifies a read whose answer is the same each time.
type shareKey struct {
	method       *rpc.Method
	caller, name string
	at           int64
}

// A requestKey identifies the calls that can wait for one request. Those that the SDK
// makes again are given up sooner than the others.
type requestKey struct {
	shareKey
	sdkRetries bool
}

// NewSharer returns a Sharer that keeps up to cacheBytes of answers. At zero it shares
// nothing. caller tells who a caller is to the server, or reports false if it cannot.
func NewSharer(next rpc.Handler, cacheBytes int, timeout time.Duration, caller func(context.Context) (string, bool)) *Sharer {
	s := &Sharer{next: next, caller: caller}
	if cacheBytes > 0 {
		s.cache = newByteCache(cacheBytes)
		s.batcher = coalesce.New(coalesce.Options[requestKey, rpc.Call, []byte]{Serve: s.serve, Caller: caller, Timeout: timeout})
	}
	return s
}

// Handle is the [rpc.Handler].
func (s *Sharer) Handle(ctx context.Context, c rpc.Call) rpc.Stream {
	key, ok := s.keyOf(ctx, c)
	if !ok {
		return s.next(ctx, c)
	}
	encoded, ok := s.cache.get(key)
	if !ok {
		var err error
		if encoded, err = s.batcher.Submit(ctx, requestKey{key, c.SDKRetries}, c).Wait(); err != nil {
			return rpc.Result(nil, err)
		}
	}
	reply := c.Method.NewReply()
	if c.Packed {
		return rpc.Result(reply, rpc.UnmarshalPacked(bytes.Clone(encoded), reply))
	}
	return rpc.Result(reply, proto.Unmarshal(encoded, reply))
}

func (s *Sharer) keyOf(ctx context.Context, c rpc.Call) (shareKey, bool) {
	at := rpc.ReadTimeOf(c.Request)
	if at == nil || s.cache == nil || c.Customised() || ctx.Err() != nil {
		return shareKey{}, false
	}
	name, ok := rpc.PointRead(c.Request)
	masked, _ := c.Request.(interface{ GetMask() *pb.DocumentMask })
	if !ok || masked.GetMask() != nil {
		return shareKey{}, false
	}
	caller, ok := s.caller(ctx)
	return shareKey{c.Method, caller, name, at.AsTime().UnixNano()}, ok
}

// serve makes one read for the calls that wait for key.
func (s *Sharer) serve(key requestKey, batches iter.Seq[*coalesce.Batch[rpc.Call, []byte]]) {
	for batch := range batches {
		encoded, cached := s.cache.get(key.shareKey)
		var err error
		if !cached {
			err = batch.Request(batch.Calls, func(ctx context.Context) error {
				c := batch.Calls[0].In
				c.Packed = true // it is only encoded again
				reply, err := rpc.Only(s.next(ctx, c))
				if err == nil {
					encoded, err = proto.Marshal(reply)
				}
				return err
			})
		}
		if errors.Is(err, coalesce.ErrCallerLeft) {
			continue
		}
		// Calls that came meanwhile share an answer but not a failure, which may be no
		// more than the leaving of those before them.
		if err == nil {
			s.cache.put(key.shareKey, encoded)
			batch.Admit()
		}
		batch.Answer(batch.Calls, encoded, err)
	}
}

// entryOverhead is about what the cache spends on an entry beside its key and value.
const entryOverhead = 200

// A byteCache drops its least recently used entries to stay within a number of bytes.
type byteCache struct {
	mu      sync.Mutex
	entries *simplelru.LRU[shareKey, []byte]
	free    int
}

func newByteCache(capacity int) *byteCache {
	c := &byteCache{free: capacity}
	c.entries, _ = simplelru.NewLRU(math.MaxInt, func(key shareKey, value []byte) { c.free += entrySize(key, value) })
	return c
}

func entrySize(key shareKey, value []byte) int {
	return len(key.caller) + len(key.name) + cap(value) + entryOverhead
}

func (c *byteCache) get(key shareKey) ([]byte, bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.entries.Get(key)
}

func (c *byteCache) put(key shareKey, value []byte) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.entries.Remove(key)
	c.entries.Add(key, value)
	for c.free -= entrySize(key, value); c.free < 0; {
		c.entries.RemoveOldest()
	}
}
