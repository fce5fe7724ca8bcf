package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/firestorex/firestorex"
	"github.com/firestorex/firestorex/ids"
	"github.com/firestorex/firestorex/ramp"
)

// A session is one run of a command: its flags, its streams and its client.
// Results go to stdout. Questions, notes and progress go to stderr.
type session struct {
	globalFlags

	stdin          io.Reader
	stdout, stderr io.Writer
	client         *firestorex.Client // nil until connect
}

// rampFlags are the flags of a command that writes in bulk.
type rampFlags struct {
	Rate float64 `default:"500" help:"Writes a second to start at, for each collection. It grows by half every 5 minutes."`
}

func (s *session) connect(ctx context.Context, pace rampFlags) (client *firestorex.Client, err error) {
	config := firestorex.Config{DatabaseID: s.Database, Timeout: s.Timeout, Ramp: ramp.Options{Start: pace.Rate}}
	s.client, err = firestorex.NewClientWithConfig(ctx, s.Project, config)
	return s.client, err
}

func (s *session) close() {
	if s.client != nil {
		_ = s.client.Close() // every write has had its answer by now
	}
}

// target says in words which database the command works on.
func (s *session) target() string {
	text := fmt.Sprintf("project %s, database %s", s.Project, s.Database)
	if emulator := os.Getenv("FIRESTORE_EMULATOR_HOST"); emulator != "" {
		text += ", on the emulator at " + emulator
	}
	return text
}

var errDeclined = errors.New("not confirmed, so nothing was changed; --yes skips the question")

// confirm says what is about to be destroyed and where. Unless --yes was given, it
// returns an error if the answer is not yes.
func (s *session) confirm(ctx context.Context, action string) error {
	s.notef("This will %s in %s.", action, s.target())
	if s.Yes {
		return nil
	}
	fmt.Fprint(s.stderr, "Go on? [y/N] ")
	answers := make(chan string, 1)
	go func() { // a read cannot be interrupted, and Ctrl-C must still work
		answer, _ := bufio.NewReader(s.stdin).ReadString('\n')
		answers <- answer
	}()
	var answer string
	select {
	case answer = <-answers:
	case <-ctx.Done():
	}
	if !isTerminal(s.stdin) || !strings.HasSuffix(answer, "\n") {
		fmt.Fprintln(s.stderr)
	}
	if answer = strings.ToLower(strings.TrimSpace(answer)); answer != "y" && answer != "yes" {
		return errDeclined
	}
	return nil
}

// A path is that of a collection or a document, relative to the database.
type path string

// UnmarshalText allows a leading slash, as the console shows paths. It refuses a
// trailing one: "users/$ID" with an empty ID must not come to mean all users.
func (p *path) UnmarshalText(text []byte) error {
	relative := strings.TrimPrefix(string(text), "/")
	for id := range strings.SplitSeq(relative, "/") {
		if err := ids.Validate(id); err != nil {
			return fmt.Errorf("expected a path such as users or users/ada: %w", err)
		}
	}
	*p = path(relative)
	return nil
}

func (p path) isCollection() bool { return strings.Count(string(p), "/")%2 == 0 }

// holds reports whether other is p or lies under it.
func (p path) holds(other path) bool { return strings.HasPrefix(string(other)+"/", string(p)+"/") }
