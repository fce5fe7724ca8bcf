package transport_test

import (
	"context"
	"crypto/rand"
	"crypto/rsa"
	"crypto/x509"
	"encoding/json"
	"encoding/pem"
	"errors"
	"net"
	"os"
	"path"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"cloud.google.com/go/auth"
	pb "cloud.google.com/go/firestore/apiv1/firestorepb"
	"cloud.google.com/go/longrunning/autogen/longrunningpb"
	"github.com/firestorex/firestorex"
	ft "github.com/firestorex/firestorex/firestoretest"
	"github.com/firestorex/firestorex/internal/core"
	"github.com/googleapis/gax-go/v2"
	"github.com/googleapis/gax-go/v2/callctx"
	"google.golang.org/api/option"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/emptypb"
)

// A seenCall is what a caller's interceptor saw of one RPC.
type seenCall struct {
	name    string
	stream  bool
	md      metadata.MD
	request any // of a unary call
}

// intercept gives r a client whose calls pass interceptors, and returns what they have seen.
func (r *rig) intercept() func() []seenCall {
	var mu sync.Mutex
	var seen []seenCall
	note := func(ctx context.Context, method string, stream bool, request any) {
		mu.Lock()
		defer mu.Unlock()
		md, _ := metadata.FromOutgoingContext(ctx)
		seen = append(seen, seenCall{path.Base(method), stream, md, request})
	}
	c, err := firestorex.NewClient(r.ctx, r.srv.ProjectID(), append(r.srv.ClientOptions(),
		option.WithGRPCDialOption(grpc.WithChainUnaryInterceptor(
			func(ctx context.Context, method string, req, reply any, cc *grpc.ClientConn, next grpc.UnaryInvoker, opts ...grpc.CallOption) error {
				note(ctx, method, false, req)
				return next(ctx, method, req, reply, cc, opts...)
			})),
		option.WithGRPCDialOption(grpc.WithChainStreamInterceptor(
			func(ctx context.Context, desc *grpc.StreamDesc, cc *grpc.ClientConn, method string, next grpc.Streamer, opts ...grpc.CallOption) (grpc.ClientStream, error) {
				note(ctx, method, true, nil)
				return next(ctx, desc, cc, method, opts...)
			})))...)
	r.ok(err)
	r.Cleanup(func() { _ = c.Close() })
	r.c = c
	return func() []seenCall {
		mu.Lock()
		defer mu.Unlock()
		return seen
	}
}

func TestEveryCallHasTheSDKsFormAndHeaders(t *testing.T) {
	r := newRig(t, firestorex.Config{})
	seen := r.intercept()
	r.ctx = callctx.SetHeaders(r.ctx, "x-user", "ada")
	repo, err := firestorex.NewRepo[record](r.c, "c")
	r.ok(err)
	_, err = repo.Set(r.ctx, "d", record{1})
	r.ok(err)
	_, err = repo.Get(r.ctx, "d")
	r.ok(err)
	r.stored(r.c.Doc("c/d"))
	r.srv.Inject(loseCommit)
	r.set("c/d", 2)
	refusal := errors.New("no")
	equal(r, "error", r.c.RunTransaction(r.ctx, meeting(r.c.Doc("c/d"), 1, refusal)) != nil, true)
	listener, err := r.c.Raw().Listen(r.ctx)
	r.ok(errors.Join(err, listener.CloseSend()))

	var names []string
	client := seen()[2].md["x-goog-api-client"][0] // of the SDK's own Get
	for _, call := range seen() {
		names = append(names, call.name)
		equal(r, call.name+" is a stream", call.stream, call.name == "BatchGetDocuments" || call.name == "Listen")
		equal(r, call.name+" database", strings.Join(call.md["google-cloud-resource-prefix"], ","), r.c.Database())
		equal(r, call.name+" caller's header", strings.Join(call.md["x-user"], ","), "ada")
		if call.name != "Listen" {
			equal(r, call.name+" client", strings.Join(call.md["x-goog-api-client"], ","), client)
			equal(r, call.name+" has routing", len(call.md["x-goog-request-params"]) > 0 && len(call.md["x-goog-is-transaction"]) == 1, true)
		}
		if commit, ok := call.request.(*pb.CommitRequest); ok {
			equal(r, "fields that an interceptor sees", len(commit.GetWrites()[0].GetUpdate().GetFields()), 1)
		}
	}
	equal(r, "calls", strings.Join(names, " "), "Commit BatchGetDocuments BatchGetDocuments Commit BatchGetDocuments BeginTransaction BatchGetDocuments Rollback Listen")
}

func TestRawCallOptionsAreTheCallersOwn(t *testing.T) {
	r := newRig(t, firestorex.Config{})
	r.c.Raw().CallOptions.Commit = []gax.CallOption{gax.WithTimeout(1)}
	repo, err := firestorex.NewRepo[record](r.c, "c")
	r.ok(err)
	_, err = repo.Upsert(r.ctx, "d", func(v *record) error { v.N++; return nil })
	r.ok(err)
	equal(r, "stored", r.stored(r.c.Doc("c/d")), 1)
}

// refuser serves every RPC on loopback with one error, and records the token of each.
func refuser(t *testing.T, refusal error) (addr string, tokens <-chan string) {
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	seen := make(chan string, 100)
	server := grpc.NewServer(grpc.UnknownServiceHandler(func(_ any, stream grpc.ServerStream) error {
		_ = stream.RecvMsg(new(emptypb.Empty))
		seen <- strings.Join(metadata.ValueFromIncomingContext(stream.Context(), "authorization"), ",")
		return refusal
	}))
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(server.Stop)
	return listener.Addr().String(), seen
}

// trusted is a plain connection that claims to be secure, so that a token may travel on it.
type trusted struct {
	credentials.TransportCredentials
}

func (trusted) Info() credentials.ProtocolInfo {
	return credentials.ProtocolInfo{SecurityProtocol: "trusted"}
}
func (t trusted) Clone() credentials.TransportCredentials { return t }
func (trusted) ClientHandshake(_ context.Context, _ string, c net.Conn) (net.Conn, credentials.AuthInfo, error) {
	return c, credentials.TLSInfo{CommonAuthInfo: credentials.CommonAuthInfo{SecurityLevel: credentials.PrivacyAndIntegrity}}, nil
}

// dialAsInProduction makes a client that the SDK's own code dials. auth must name its
// credentials outright, so that nothing looks for the machine's.
func dialAsInProduction(t *testing.T, addr string, auth option.ClientOption) *rig {
	t.Setenv("FIRESTORE_EMULATOR_HOST", "")
	c, err := firestorex.NewClient(t.Context(), "demo", auth, option.WithEndpoint(addr),
		option.WithGRPCDialOption(grpc.WithTransportCredentials(trusted{insecure.NewCredentials()})))
	r := &rig{T: t, ctx: t.Context(), c: c}
	r.ok(err)
	t.Cleanup(func() { _ = c.Close() })
	return r
}

func TestCredentialsAreLoadedOnce(t *testing.T) {
	addr, tokens := refuser(t, status.Error(codes.PermissionDenied, "no"))
	key, err := rsa.GenerateKey(rand.Reader, 1024)
	if err != nil {
		t.Fatal(err)
	}
	account, _ := json.Marshal(map[string]string{
		"type": "service_account", "client_email": "ada@example.invalid", "token_uri": "http://" + addr,
		"private_key": string(pem.EncodeToMemory(&pem.Block{Type: "RSA PRIVATE KEY", Bytes: x509.MarshalPKCS1PrivateKey(key)})),
	})
	file := filepath.Join(t.TempDir(), "key.json")
	if err := os.WriteFile(file, account, 0o600); err != nil {
		t.Fatal(err)
	}
	r := dialAsInProduction(t, addr, option.WithAuthCredentialsFile(option.ServiceAccount, file))
	r.ok(os.Remove(file))

	_, err = r.c.Doc("c/d").Get(r.ctx)
	r.code(err, codes.PermissionDenied)
	_, err = r.c.Doc("c/d").Snapshots(r.ctx).Next() // on a connection of its own
	r.code(err, codes.PermissionDenied)
	first := <-tokens
	equal(r, "has one token", strings.Count(first, "Bearer "), 1)
	equal(r, "the listener's token", <-tokens, first)
}

type fixedToken struct{}

func (fixedToken) Token(context.Context) (*auth.Token, error) { return &auth.Token{Value: "t"}, nil }

func TestOwnTokenProviderSharesNothing(t *testing.T) {
	t.Setenv("FIRESTORE_EMULATOR_HOST", "")
	addr, _ := refuser(t, nil)
	provider := option.WithAuthCredentials(auth.NewCredentials(&auth.CredentialsOptions{TokenProvider: fixedToken{}}))
	for want, chosen := range map[bool]option.ClientOption{false: provider, true: option.WithoutAuthentication()} {
		c, err := firestorex.NewClient(t.Context(), "demo", chosen, option.WithEndpoint(addr))
		if err != nil {
			t.Fatal(err)
		}
		inner, _ := core.Of(c)
		if _, shares := inner.Caller(t.Context()); shares != want {
			t.Errorf("with %T, sharing is %t", chosen, shares)
		}
		_ = c.Close()
	}
}

func TestUnknownRPCIsTreatedAsAWrite(t *testing.T) {
	addr, calls := refuser(t, status.Error(codes.Unavailable, "lost"))
	r := dialAsInProduction(t, addr, option.WithoutAuthentication())
	_, err := r.c.Raw().GetOperation(r.ctx, &longrunningpb.GetOperationRequest{Name: "operations/1"})
	r.unknown(err)
	equal(r, "attempts", len(calls), 1)
}

// The SDK's Get retries some codes itself. It must not start over when we have given up.
func TestTheSDKsGetDoesNotStartOver(t *testing.T) {
	onFakeClock(t, firestorex.Config{}, func(r *rig) {
		for code := codes.Canceled; code <= codes.Unauthenticated; code++ {
			r.srv.Inject(ft.Reject(code).RetryAfter(time.Hour))
			want := 1
			if code == codes.Internal { // left to the SDK, so that it keeps its code
				want = 5
			}
			equal(r, code.String(), r.srv.Measure(func() { _, _ = r.c.Doc("c/d").Get(r.ctx) }).RPCs, want)
			r.srv.Heal()
		}
	})
}
