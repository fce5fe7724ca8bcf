package firestoretest

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"

	pb "cloud.google.com/go/firestore/apiv1/firestorepb"
	lru "github.com/hashicorp/golang-lru/v2"
	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"
	"google.golang.org/protobuf/proto"
)

// proxy is the back end that forwards to an emulator or another server.
type proxy struct {
	addr         string
	conn         *grpc.ClientConn
	clock        *clock
	id           string // a project ID that no other server has
	isolate      bool   // whether to make other project IDs unique too
	transactions *lru.Cache[transactionKey, transactionTimes]
}

func newProxy(addr string, clock *clock, id string, isolate bool) (*proxy, error) {
	transactions, _ := lru.New[transactionKey, transactionTimes](maxTrackedTransactions) // it fails only for a size below 1
	conn, err := dial(addr)
	return &proxy{addr, conn, clock, id, isolate, transactions}, err
}

func (p *proxy) close() error { return p.conn.Close() }

// suffix returns what the proxy appends to a project ID, to keep its data apart
// from that of other servers in front of the same upstream.
func (p *proxy) suffix(project string) string {
	if p.isolate && project != "" && project != p.id {
		return "-" + p.id
	}
	return ""
}

// put commits the writes in requests that stay below the emulator's 4 MiB: each
// ends with the write that takes it past 2 MiB.
func (p *proxy) put(ctx context.Context, database string, writes []*pb.Write) error {
	for len(writes) > 0 {
		n := 0
		for size := 0; n < len(writes) && size < 2<<20; n++ {
			size += proto.Size(writes[n])
		}
		if err := call(ctx, p.forward, Commit, &pb.CommitRequest{Database: database, Writes: writes[:n]}); err != nil {
			return err
		}
		writes = writes[n:]
	}
	return nil
}

// clear passes the emulator's HTTP call on.
func (p *proxy) clear(ctx context.Context, project, database string) error {
	path := "/emulator/v1/" + databaseName(url.PathEscape(project+p.suffix(project)), url.PathEscape(database)) + "/documents"
	request, err := http.NewRequestWithContext(ctx, http.MethodDelete, "http://"+p.addr+path, nil)
	if err != nil {
		return err
	}
	// A transport of its own uses no HTTP proxy and leaves no connection open.
	response, err := (&http.Transport{DisableKeepAlives: true}).RoundTrip(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return fmt.Errorf("the upstream server answered %s", response.Status)
	}
	return nil
}

// forward sends c upstream, and its responses back.
func (p *proxy) forward(c rpc) error {
	project, database := databaseOf(c.request)
	t := translator{clock: p.clock, project: project, suffix: p.suffix(project)}
	ctx, cancel := context.WithCancel(c.ctx)
	defer cancel()
	if c.method.duplex {
		// The emulator learns a duplex stream's database from this header alone.
		ctx = metadata.AppendToOutgoingContext(ctx, "google-cloud-resource-prefix", databaseName(project+t.suffix, database))
	}
	desc := &grpc.StreamDesc{ServerStreams: c.method.streams, ClientStreams: c.method.duplex}
	upstream, err := p.conn.NewStream(ctx, desc, servicePrefix+string(c.method.name))
	if err != nil {
		return err
	}
	if err := upstream.SendMsg(t.request(c.request)); err != nil && !errors.Is(err, io.EOF) {
		return err
	}
	if c.method.duplex {
		go forwardRequests(c, upstream, t.request)
	}
	for {
		response := c.method.response.New().Interface()
		if err := upstream.RecvMsg(response); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return t.status(err)
		}
		t.response(response)
		if err := c.send(response); err != nil || !c.method.streams {
			return err
		}
	}
}

// forwardRequests runs until either side ends. Failures show on the receiving side.
func forwardRequests(c rpc, upstream grpc.ClientStream, translate func(proto.Message) proto.Message) {
	for {
		request, err := c.recv()
		if err != nil || upstream.SendMsg(translate(request)) != nil {
			_ = upstream.CloseSend()
			return
		}
	}
}
