// Command firestoretest serves an in-memory Firestore, for local development and
// for tests in other languages. It prints the FIRESTORE_EMULATOR_HOST setting
// that points a client at it, and runs until it is interrupted.
package main

import (
	"cmp"
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"net"
	"os"
	"os/signal"
	"strings"
	"syscall"
	"time"

	"google.golang.org/grpc/status"

	"github.com/firestorex/firestorex/firestoretest"
	"github.com/firestorex/firestorex/indexes"
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := run(ctx, os.Args[1:], os.Stdout)
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, status.Convert(err).Message())
		os.Exit(1)
	}
}

// A command holds what the flags ask for.
type command struct {
	options  firestoretest.Options
	delay    time.Duration
	fixtures []string
}

func run(ctx context.Context, args []string, out io.Writer) error {
	c, err := parseFlags(args)
	if err != nil {
		return err
	}
	srv, err := firestoretest.Start(&c.options)
	if err != nil {
		return err
	}
	// A client that connects early, or polls for readiness, waits for the fixtures.
	resume := srv.PauseAllConnections(firestoretest.ToServer)
	for _, path := range c.fixtures {
		if err := srv.LoadFixtures(path); err != nil {
			_ = srv.Close() // the fixtures' error is the one to show
			return err
		}
	}
	if c.delay > 0 {
		srv.Inject(firestoretest.Delay(c.delay))
	}
	resume()
	fmt.Fprintf(out, "export FIRESTORE_EMULATOR_HOST=%s\n", srv.Addr())
	<-ctx.Done()
	return srv.Close()
}

func parseFlags(args []string) (c command, err error) {
	flags := flag.NewFlagSet("firestoretest", flag.ExitOnError)
	host := flags.String("host", "127.0.0.1", "`host` to listen on. There is no authentication")
	port := flags.String("port", "8080", "`port` to listen on; 0 picks a free one")
	hostPort := flags.String("host-port", "", "`host:port` to listen on, in place of -host and -port")
	flags.StringVar(hostPort, "addr", "", "another name for -host-port")
	flags.StringVar(&c.options.Upstream, "upstream", "", "forward to the emulator at `host:port` instead of holding the data")
	flags.StringVar(&c.options.ProjectID, "project", os.Getenv("GOOGLE_CLOUD_PROJECT"), "`ID` of the project that gets the fixtures; GOOGLE_CLOUD_PROJECT if not given")
	flags.Func("fixtures", "load the documents in `file`, which is plain JSON or an export; may be repeated", func(path string) error {
		c.fixtures = append(c.fixtures, path)
		return nil
	})
	indexFile := flags.String("indexes", "", "deploy the indexes and TTL policies in `file`, a firestore.indexes.json")
	flags.BoolVar(&c.options.RequireIndexes, "require-indexes", false, "refuse a query that lacks its index, as production does")
	flags.BoolVar(&c.options.Enterprise, "enterprise", false, "order results and run transactions as the Enterprise edition does")
	flags.Uint64Var(&c.options.Seed, "seed", 0, "seed of the arbitrary order under -enterprise")
	flags.DurationVar(&c.delay, "delay", 0, "round-trip time to add to every call")
	load := flags.Bool("load", false, "refuse writes that pass production's published rate limits")
	switch err := flags.Parse(args); {
	case err != nil:
		return c, err
	case flags.NArg() > 0:
		return c, fmt.Errorf("firestoretest: unexpected argument %q; -h lists the flags", flags.Arg(0))
	case c.delay < 0:
		return c, fmt.Errorf("firestoretest: -delay %v is negative", c.delay)
	case len(c.fixtures) > 0 && c.options.ProjectID == "":
		return c, errors.New("firestoretest: -fixtures needs -project, the project ID that your clients use")
	}
	c.options.Addr = cmp.Or(*hostPort, net.JoinHostPort(strings.Trim(*host, "[]"), *port))
	if *load {
		c.options.Load = &firestoretest.Load{}
	}
	if *indexFile != "" {
		c.options.Indexes, err = indexes.ReadFile(*indexFile)
	}
	return c, err
}
