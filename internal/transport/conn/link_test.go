package conn

import (
	"errors"
	"io"
	"net"
	"testing"

	"github.com/firestorex/firestorex/internal/transport/rpc"
)

func TestOnlyASilentConnectionIsResetWhenItCloses(t *testing.T) {
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(err)
	defer listener.Close()
	for _, silent := range []bool{false, true} {
		client, err := net.Dial("tcp", listener.Addr().String())
		must(err)
		server, err := listener.Accept()
		must(err)
		var link rpc.Link
		link.Silent.Store(silent)
		must((&countedConn{client, &link}).Close())
		if _, err = server.Read(make([]byte, 1)); errors.Is(err, io.EOF) == silent {
			t.Errorf("silent %v: the server read %v", silent, err)
		}
		must(server.Close())
	}
}
