//go:build unix

package main

import (
	"bufio"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"

	"github.com/firestorex/firestorex/firestoretest"
)

// commandVariable makes the test binary run this command line, so that a test can signal it.
const commandVariable = "FIRESTOREX_TEST_COMMAND"

func TestMain(m *testing.M) {
	if line := os.Getenv(commandVariable); line != "" {
		os.Args = append(os.Args[:1], strings.Fields(line)...)
		main()
	}
	m.Run()
}

func TestCheckCleansUpWhenItsTerminalOrPipeCloses(t *testing.T) {
	r := newRig(t)
	// Without locks it need not wait.
	t.Setenv("FIRESTORE_EMULATOR_HOST", firestoretest.NewWithOptions(t, &firestoretest.Options{Enterprise: true}).Addr())
	command := exec.CommandContext(t.Context(), os.Args[0])
	command.Env = append(os.Environ(), commandVariable+"=check")
	output, err := command.StdoutPipe()
	r.must(nil, err)
	r.must(nil, command.Start())
	r.must(bufio.NewReader(output).ReadString('\n')) // by then it has written a document
	r.must(nil, output.Close())
	r.must(nil, command.Process.Signal(syscall.SIGHUP))
	if err := command.Wait(); !command.ProcessState.Exited() {
		t.Errorf("the command ended with %v", err)
	}
	r.run(0, "", "export --all").says("Exported 0 documents")
}
