package harness

import (
	"bufio"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"os/exec"

	"google.golang.org/api/option"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"

	"github.com/firestorex/firestorex/firestoretest"
	"github.com/firestorex/firestorex/internal/local"
)

// serveVariable makes this program the server of a remote Env.
const serveVariable = "FIRESTOREX_BENCH_SERVE"

// Remote returns an Env on an embedded server in another process, so that this
// one's CPU time and allocations are the clients' alone.
func (b *B) Remote() *Env {
	self, err := os.Executable()
	b.Check(err)
	cmd := exec.Command(self)
	cmd.Env, cmd.Stderr = append(os.Environ(), serveVariable+"=1"), os.Stderr
	questions, err := cmd.StdinPipe()
	b.Check(err)
	out, err := cmd.StdoutPipe()
	b.Check(err)
	b.Check(cmd.Start())
	b.Cleanup(func() {
		questions.Close()
		_ = cmd.Wait() // it has reported any failure itself
	})
	answers := json.NewDecoder(out)
	var addr string
	b.Check(answers.Decode(&addr))

	e := &Env{b: b, label: "other process", project: "bench"}
	e.options = func() []option.ClientOption { return b.direct(addr) }
	e.usage = func() (u firestoretest.Usage, err error) {
		if _, err := fmt.Fprintln(questions); err != nil {
			return u, err
		}
		return u, answers.Decode(&u)
	}
	e.connect()
	return e
}

// direct returns the options for one client of the server at addr, with no
// layer in between.
func (b *B) direct(addr string) []option.ClientOption {
	conn, err := grpc.NewClient("passthrough:///"+addr,
		grpc.WithTransportCredentials(insecure.NewCredentials()), grpc.WithPerRPCCredentials(local.Owner{}), grpc.WithNoProxy())
	b.Check(err)
	return []option.ClientOption{option.WithGRPCConn(conn), &local.Option{Addr: addr, Conn: conn}}
}

// serve prints a new server's address, and then its usage for each line of in.
func serve(in io.Reader, out io.Writer) error {
	srv, err := firestoretest.Start(nil)
	if err != nil {
		return err
	}
	defer srv.Close()
	answers := json.NewEncoder(out)
	err = answers.Encode(srv.Addr())
	for lines := bufio.NewScanner(in); err == nil && lines.Scan(); {
		err = answers.Encode(srv.Usage())
	}
	return err
}
