package firestoretest

import (
	"maps"
	"sync"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/firestorex/firestorex/internal/wire"
)

// The journal keeps the latest calls within both of these bounds, and always
// the last one.
const (
	maxCalls     = 10_000
	maxCallBytes = 4 << 20
)

// Usage counts calls, and the operations that the service would bill for them.
// A rejected call is an RPC and bills nothing; one whose reply was lost bills
// in full.
type Usage struct {
	RPCs    int
	Reads   int
	Writes  int
	Deletes int
}

func (u *Usage) add(v Usage, sign int) {
	u.RPCs += sign * v.RPCs
	u.Reads += sign * v.Reads
	u.Writes += sign * v.Writes
	u.Deletes += sign * v.Deletes
}

// A Call is one RPC that reached the server.
type Call struct {
	Method Method
	// Request is the firestorepb request, or a stream's first. Do not change it.
	Request proto.Message
	// Metadata holds the call's headers, so that [Fault.If] can tell callers apart.
	// [Server.Calls] does not keep it. Do not change it.
	Metadata metadata.MD
	// Done reports whether the call has ended, and Code is then its status.
	Done bool
	Code codes.Code
	// Usage is what the call has cost so far.
	Usage Usage
}

// Documents returns the paths, such as "users/ada", of the documents that the
// request reads or writes by name. A query names none.
func (c Call) Documents() []string {
	var paths []string
	for _, name := range documentsOf(c.Request) {
		paths = append(paths, wire.Relative(name))
	}
	return paths
}

// Usage returns the totals since the server started or [Server.ResetUsage] was
// called, for the given methods or else for all. Whatever a client has received
// is in them.
func (s *Server) Usage(methods ...Method) Usage {
	s.journal.mu.Lock()
	totals := maps.Clone(s.journal.totals)
	s.journal.mu.Unlock()
	var sum Usage
	for method, u := range totals {
		if selects(methods, method) {
			sum.add(u, 1)
		}
	}
	return sum
}

// Measure runs f and returns the usage of all clients meanwhile.
func (s *Server) Measure(f func()) Usage {
	before := s.Usage()
	f()
	used := s.Usage()
	used.add(before, -1)
	return used
}

// Calls returns the latest calls of the given methods, or else of all, oldest
// first. The server remembers 10,000 calls or 4 MiB of requests, whichever is
// less; [Server.Usage] has no such bound.
func (s *Server) Calls(methods ...Method) []Call {
	s.journal.mu.Lock()
	defer s.journal.mu.Unlock()
	var calls []Call
	for _, e := range s.journal.entries {
		if selects(methods, e.method.name) {
			request := e.method.request.New().Interface()
			_ = proto.Unmarshal(e.encoded, request) // it was decoded once already
			calls = append(calls, Call{Method: e.method.name, Request: request, Done: e.done, Code: e.code, Usage: e.usage})
		}
	}
	return calls
}

// ResetUsage zeroes [Server.Usage] and empties [Server.Calls].
func (s *Server) ResetUsage() {
	s.journal.mu.Lock()
	defer s.journal.mu.Unlock()
	s.journal.totals, s.journal.entries, s.journal.bytes = nil, nil, 0
}

type journal struct {
	mu      sync.Mutex
	totals  map[Method]Usage
	entries []*entry
	bytes   int
}

// An entry keeps its request encoded, which is several times smaller.
type entry struct {
	journal *journal
	method  *method
	encoded []byte
	usage   Usage
	code    codes.Code
	done    bool
}

func (j *journal) begin(m *method, encoded []byte) *entry {
	e := &entry{journal: j, method: m, encoded: encoded}
	e.charge(Usage{RPCs: 1})
	j.mu.Lock()
	defer j.mu.Unlock()
	j.bytes += len(encoded)
	for len(j.entries) >= maxCalls || j.bytes > maxCallBytes && len(j.entries) > 0 {
		j.bytes -= len(j.entries[0].encoded)
		j.entries[0] = nil
		j.entries = j.entries[1:]
	}
	j.entries = append(j.entries, e)
	return e
}

func (e *entry) charge(u Usage) {
	j := e.journal
	j.mu.Lock()
	defer j.mu.Unlock()
	if j.totals == nil {
		j.totals = map[Method]Usage{}
	}
	total := j.totals[e.method.name]
	total.add(u, 1)
	j.totals[e.method.name] = total
	e.usage.add(u, 1)
}

func (e *entry) end(err error) {
	s, ok := status.FromError(err)
	if !ok {
		s = status.FromContextError(err)
	}
	e.journal.mu.Lock()
	defer e.journal.mu.Unlock()
	e.done, e.code = true, s.Code()
}
