// Command advisor runs a badly behaved shop against the embedded server, and
// writes the advisor's report and the index file that the shop needs.
//
//	go run ./examples/advisor [-dir DIR] [-exempt]
//
// A firestore.indexes.json that is already in DIR is added to.
package main

import (
	"bytes"
	"context"
	"flag"
	"fmt"
	"io"
	"log"
	"os"
	"path/filepath"

	"github.com/firestorex/firestorex"
	"github.com/firestorex/firestorex/advisor"
	"github.com/firestorex/firestorex/firestoretest"
	"github.com/firestorex/firestorex/indexes"
)

func main() {
	dir := flag.String("dir", "", "the `directory` for report.html and firestore.indexes.json (default a new temporary one)")
	exempt := flag.Bool("exempt", false, "also exempt the fields that no query used")
	flag.Parse()
	if err := run(context.Background(), os.Stdout, *dir, *exempt); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, out io.Writer, dir string, exempt bool) error {
	dir, err := makeDir(dir)
	if err != nil {
		return err
	}
	indexFile, reportFile := filepath.Join(dir, "firestore.indexes.json"), filepath.Join(dir, "report.html")
	if err := indexes.MergeFile(indexFile); err != nil { // creates it if need be
		return err
	}

	have, err := indexes.ReadFile(indexFile)
	if err != nil {
		return err
	}
	adv := advisor.New(&advisor.Options{Indexes: &have})

	srv, err := firestoretest.Start(&firestoretest.Options{NoNetwork: true})
	if err != nil {
		return err
	}
	defer srv.Close()
	cfg := firestorex.Config{Receipts: "receipts", Observers: []firestorex.Observer{adv}}
	client, err := firestorex.NewClientWithConfig(ctx, "shop", cfg, srv.ClientOptions()...)
	if err != nil {
		return err
	}
	defer client.Close()
	if err := misbehave(ctx, client); err != nil {
		return err
	}
	for _, f := range adv.Findings() {
		fmt.Fprintf(out, "%-18s %s\n%18s %s\n", f.Rule, f.Place, "", f.Evidence)
	}

	proposal := adv.Propose(have, client.Indexes())
	add := proposal.Needed
	if exempt {
		add = proposal.WithExemptions()
	}
	if err := indexes.MergeFile(indexFile, add); err != nil {
		return err
	}

	var report bytes.Buffer
	if err := adv.WriteHTML(&report); err != nil {
		return err
	}
	if err := os.WriteFile(reportFile, report.Bytes(), 0o644); err != nil {
		return err
	}
	fmt.Fprintf(out, "\nWrote %s and %s.\n", reportFile, indexFile)
	return nil
}

func makeDir(dir string) (string, error) {
	if dir == "" {
		return os.MkdirTemp("", "advisor-")
	}
	return dir, os.MkdirAll(dir, 0o755)
}
