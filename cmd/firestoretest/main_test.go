package main

import (
	"bufio"
	"context"
	"io"
	"strings"
	"testing"

	"cloud.google.com/go/firestore"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

func TestServesAtThePrintedAddress(t *testing.T) {
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	printed, out := io.Pipe()
	done := make(chan error, 1)
	go func() {
		done <- run(ctx, []string{"--port=0", "-delay", "1ms", "-load", "--require-indexes", "--project", "demo", "--fixtures", "../../firestoretest/testdata/users.json"}, out)
		out.Close()
	}()
	line, _ := bufio.NewReader(printed).ReadString('\n')
	port, ok := strings.CutPrefix(strings.TrimSpace(line), "export FIRESTORE_EMULATOR_HOST=127.0.0.1:")
	if !ok {
		t.Fatalf("it printed %q", line)
	}

	t.Setenv("FIRESTORE_EMULATOR_HOST", "127.0.0.1:"+port)
	client, err := firestore.NewClient(ctx, "demo")
	if err != nil {
		t.Fatal(err)
	}
	defer client.Close()
	if _, err := client.Doc("users/ada").Update(ctx, []firestore.Update{{Path: "died", Value: 1852}}); err != nil {
		t.Error(err)
	}
	if _, err := client.CollectionGroup("users").Where("born", "==", 1815).Documents(ctx).GetAll(); status.Code(err) != codes.FailedPrecondition {
		t.Errorf("a query without its index gave %v", err)
	}
	stop()
	if err := <-done; err != nil {
		t.Error(err)
	}
}

func TestTheEmulatorsAddressFlags(t *testing.T) {
	for args, want := range map[string]string{
		"":                               "127.0.0.1:8080",
		"--host=localhost --port=9000":   "localhost:9000",
		"--host ::1":                     "[::1]:8080",
		"--host-port=[::1]:9001":         "[::1]:9001",
		"-addr 127.0.0.1:9002 --port=99": "127.0.0.1:9002",
	} {
		if c, err := parseFlags(strings.Fields(args)); err != nil || c.options.Addr != want {
			t.Errorf("%q: got %q and %v, want %q", args, c.options.Addr, err, want)
		}
	}
}

func TestBadArguments(t *testing.T) {
	for want, args := range map[string][]string{
		"unexpected argument": {"serve"},
		"needs -project":      {"-fixtures", "users.json", "-project="},
		"absent.json":         {"-port", "0", "-fixtures", "absent.json", "-project=p"},
		"no.indexes.json":     {"-indexes", "no.indexes.json"},
		"negative":            {"-delay", "-1s"},
		"missing port":        {"-addr", "8080"},
	} {
		if err := run(t.Context(), args, io.Discard); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %q", args, err, want)
		}
	}
}
