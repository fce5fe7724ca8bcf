package soak_test

import (
	"bytes"
	"encoding/json"
	"os"
	"os/exec"
	"testing"
)

// A group is a set of client processes that finish together. They all have one pipe
// as their standard input, and finish when it is closed.
type group struct {
	t                 *testing.T
	books             *ledger
	readEnd, writeEnd *os.File
}

func newGroup(t *testing.T, books *ledger) *group {
	readEnd, writeEnd, err := os.Pipe()
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = readEnd.Close() })
	return &group{t, books, readEnd, writeEnd}
}

func (g *group) askToFinish() { _ = g.writeEnd.Close() }

// A process is a running client.
type process struct {
	role
	cmd        *exec.Cmd
	stderr     bytes.Buffer
	journalEnd chan struct{} // closed once the ledger has all that the client wrote
}

func (g *group) launch(r role) *process {
	p := &process{role: r, cmd: exec.CommandContext(g.t.Context(), must(os.Executable())), journalEnd: make(chan struct{})}
	// Given an emulator's address, the SDK dials a connection that it never closes.
	p.cmd.Env = append(os.Environ(), roleVariable+"="+string(must(json.Marshal(r))), "FIRESTORE_EMULATOR_HOST=")
	p.cmd.Stdin, p.cmd.Stderr = g.readEnd, &p.stderr
	stdout := must(p.cmd.StdoutPipe())
	if err := p.cmd.Start(); err != nil {
		panic(err)
	}
	go func() {
		defer close(p.journalEnd)
		g.books.follow(stdout)
	}()
	return p
}

func (p *process) kill(t *testing.T) {
	if err := p.cmd.Process.Kill(); err != nil {
		t.Errorf("client %s: %v", p.name(), err)
	}
	p.wait(t)
}

// wait returns the exit code of p. A client that saw something wrong, failed or
// panicked has said so on stderr, and that fails the test.
func (p *process) wait(t *testing.T) int {
	<-p.journalEnd
	if err := p.cmd.Wait(); p.stderr.Len() > 0 {
		t.Errorf("client %s, which ended with %v:\n%s", p.name(), err, &p.stderr)
	}
	return p.cmd.ProcessState.ExitCode()
}
