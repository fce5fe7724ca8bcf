// Service is a small shop for many merchants over HTTP, meant to be copied from.
// README.md lists its endpoints and flags.
package main

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/hex"
	"errors"
	"flag"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"os"
	"os/signal"
	"syscall"
	"time"

	"golang.org/x/sync/errgroup"
	"google.golang.org/api/option"

	"github.com/firestorex/firestorex"
	"github.com/firestorex/firestorex/firestoretest"
)

type config struct {
	addr     string
	project  string
	emulator string
	pageKey  string // in hex
}

func main() {
	cfg := config{pageKey: os.Getenv("PAGE_TOKEN_KEY")}
	flag.StringVar(&cfg.addr, "addr", "localhost:8080", "`address` to listen on")
	flag.StringVar(&cfg.project, "project", "", "use this Google Cloud project's `ID` in place of the embedded server")
	flag.StringVar(&cfg.emulator, "emulator", "", "use the emulator at `host:port` in place of the embedded server")
	flag.Parse()

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop) // a second signal ends the process at once
	if err := run(ctx, cfg, slog.Default()); err != nil {
		slog.Error("the service failed", "error", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, cfg config, log *slog.Logger) error {
	key, err := pageKey(cfg)
	if err != nil {
		return err
	}
	client, disconnect, err := connect(ctx, cfg)
	if err != nil {
		return err
	}
	defer disconnect()
	shop, err := newShop(client, key, log)
	if err != nil {
		return err
	}
	listener, err := net.Listen("tcp", cfg.addr)
	if err != nil {
		return err
	}
	log.Info("listening", "url", "http://"+listener.Addr().String())
	return shop.serve(ctx, listener)
}

// pageKey returns the key that seals page tokens. All instances of a deployed
// service need the same one, so only a local run may make its own.
func pageKey(cfg config) ([]byte, error) {
	if cfg.pageKey == "" && (cfg.project == "" || cfg.emulator != "") {
		key := make([]byte, 32)
		rand.Read(key)
		return key, nil
	}
	key, err := hex.DecodeString(cfg.pageKey)
	if err != nil || len(key) != 32 {
		return nil, errors.New("set PAGE_TOKEN_KEY to 64 hex digits, such as those from `openssl rand -hex 32`")
	}
	return key, nil
}

// connect returns a client for the database that cfg names. A service that runs
// only on Google Cloud needs just the call of NewClient.
func connect(ctx context.Context, cfg config) (_ *firestorex.Client, disconnect func(), _ error) {
	ctx = context.WithoutCancel(ctx) // credentials must outlast the start of a shutdown
	var opts []option.ClientOption
	stopServer := func() error { return nil }
	switch {
	case cfg.emulator != "":
		if err := os.Setenv("FIRESTORE_EMULATOR_HOST", cfg.emulator); err != nil {
			return nil, nil, err
		}
	case cfg.project == "":
		server, err := firestoretest.Start(nil)
		if err != nil {
			return nil, nil, err
		}
		opts, stopServer = server.ClientOptions(), server.Close
	}
	client, err := firestorex.NewClient(ctx, cmp.Or(cfg.project, "demo-shop"), opts...)
	if err != nil {
		return nil, nil, errors.Join(err, stopServer())
	}
	return client, func() { _ = errors.Join(client.Close(), stopServer()) }, nil
}

// serve runs the HTTP server and the worker until ctx ends or one of them fails.
// Both then finish what they have in hand.
func (s *shop) serve(ctx context.Context, listener net.Listener) error {
	server := &http.Server{
		Handler:      s.routes(),
		ReadTimeout:  s.timeout,
		WriteTimeout: 2 * s.timeout,
		IdleTimeout:  time.Minute,
	}
	server.RegisterOnShutdown(s.endLive)
	g, ctx := errgroup.WithContext(ctx)
	g.Go(func() error {
		if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
			return fmt.Errorf("serve HTTP: %w", err)
		}
		return nil
	})
	g.Go(func() error { return s.work(ctx) })
	g.Go(func() error {
		<-ctx.Done()
		s.log.Info("shutting down")
		grace, cancel := context.WithTimeout(context.WithoutCancel(ctx), s.timeout+time.Second)
		defer cancel()
		return server.Shutdown(grace)
	})
	return g.Wait()
}
