package main

import (
	"bufio"
	"context"
	"net"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/firestorex/firestorex/firestoretest"
)

// start serves the shop on a free port. served gets the result of serve.
func (f *fixture) start() (listener net.Listener, shutDown func(), served <-chan error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		f.t.Fatal(err)
	}
	ctx, shutDown := context.WithCancel(f.t.Context())
	result := make(chan error, 1)
	go func() { result <- f.serve(ctx, listener) }()
	return listener, shutDown, result
}

func TestShutdownFinishesTheRequestInHand(t *testing.T) {
	f := newFixture(t)
	listener, shutDown, served := f.start()

	stall := f.db.Inject(firestoretest.Stall(time.Hour).Doc("tenants/acme/orders/none"))
	go func() {
		defer stall.Remove()
		<-stall.Fired()
		shutDown()
		for { // until the listener has closed
			conn, err := net.Dial("tcp", listener.Addr().String())
			if err != nil {
				return
			}
			conn.Close()
			time.Sleep(time.Millisecond)
		}
	}()
	response, err := http.Get("http://" + listener.Addr().String() + "/tenants/acme/orders/none")
	if err != nil {
		t.Fatal(err)
	}
	response.Body.Close()
	if err := <-served; err != nil || response.StatusCode != http.StatusNotFound {
		t.Errorf("the request got %s, and serve returned %v", response.Status, err)
	}
}

func TestLiveListFollowsChangesUntilShutdown(t *testing.T) {
	f := newFixture(t)
	listener, shutDown, served := f.start()

	response, err := http.Get("http://" + listener.Addr().String() + "/tenants/acme/live/products?category=home")
	if err != nil {
		t.Fatal(err)
	}
	defer response.Body.Close()
	events := bufio.NewReader(response.Body)
	wantEvent := func(part string) {
		t.Helper()
		line, err := events.ReadString('\n')
		if _, _ = events.Discard(1); err != nil || !strings.HasPrefix(line, "data: ") || !strings.Contains(line, part) {
			t.Fatalf("got the event %q, %v; want one with %s", line, err, part)
		}
	}
	wantEvent(`{"products":[]}`)
	f.product("garden", 1, 1)
	id := f.product("home", 2, 1)
	wantEvent(`"price":"2.99"`)
	expect[Product](t, http.StatusOK, f.patch(id, "*", `{"stock": 7}`))
	wantEvent(`"stock":7`)
	shutDown()
	if err := <-served; err != nil {
		t.Errorf("with a live list open, serve returned %v", err)
	}
}

func TestConnectFollowsTheFlags(t *testing.T) {
	emulator := firestoretest.New(t)
	t.Setenv("FIRESTORE_EMULATOR_HOST", emulator.Addr())
	for cfg, wantRPCs := range map[config]int{{}: 0, {emulator: emulator.Addr()}: 1} {
		client, disconnect, err := connect(t.Context(), cfg)
		if err != nil {
			t.Fatal(err)
		}
		used := emulator.Measure(func() { _, err = client.Doc("products/p").Delete(t.Context()) })
		if disconnect(); err != nil || used.RPCs != wantRPCs {
			t.Errorf("with %+v a write gave %v, and the emulator saw %+v", cfg, err, used)
		}
	}
}

func TestARealProjectNeedsAPageKey(t *testing.T) {
	for cfg, ok := range map[config]bool{
		{}: true, {project: "p", emulator: "localhost:1"}: true, {project: "p", pageKey: strings.Repeat("ab", 32)}: true,
		{project: "p"}: false, {pageKey: "abcd"}: false,
	} {
		if key, err := pageKey(cfg); ok != (err == nil && len(key) == 32) {
			t.Errorf("with %+v the key has %d bytes, %v", cfg, len(key), err)
		}
	}
}
