// Command firestorex is for the person on call. It looks at queues and migrations
// and steers them, exports, imports and deletes data, and checks that a database
// behaves as the library assumes. It works from stored state alone.
//
//	firestorex --project P [--database D] export COLLECTION > file.jsonl
//	firestorex --project P import file.jsonl
//	firestorex --project P queue status COLLECTION
//
// See docs/command-line.md, or run it with --help.
package main

import (
	"context"
	"fmt"
	"io"
	"os"
	"os/signal"
	"strings"
	"syscall"
	"time"

	"github.com/alecthomas/kong"

	"github.com/firestorex/firestorex/internal/printable"
)

const (
	exitFailure = 1
	exitUsage   = 2
)

// globalFlags are the flags that every command takes, before or after its name.
type globalFlags struct {
	Project  string        `required:"" env:"GOOGLE_CLOUD_PROJECT" placeholder:"ID" help:"The Google Cloud project."`
	Database string        `default:"(default)" placeholder:"ID" help:"The database, if not the default one."`
	JSON     bool          `name:"json" help:"Print the result as JSON."`
	Yes      bool          `short:"y" help:"Do not ask before destroying data."`
	Timeout  time.Duration `default:"30s" help:"How long one call may go without progress."`
}

type commandLine struct {
	globalFlags

	Queue   queueCommands   `cmd:"" help:"Look at a queue, pause it, and deal with its dead letters."`
	Migrate migrateCommands `cmd:"" help:"Look at migrations, and roll one back."`
	Export  exportCommand   `cmd:"" help:"Write one snapshot of collections or documents, and all under them, to standard output."`
	Import  importCommand   `cmd:"" help:"Store the documents of an export."`
	Delete  deleteCommand   `cmd:"" help:"Delete a collection or a document, and all under it. A queue goes with its state and dead letters."`
	Check   checkCommand    `cmd:"" help:"Try, in a scratch collection, each assumption that the library makes about the service."`
}

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop) // the first signal asks the command to wind up, and a second ends the process
	os.Exit(run(ctx, os.Args[1:], os.Stdin, os.Stdout, os.Stderr))
}

// run carries out a command line, and returns the exit code.
func run(ctx context.Context, args []string, stdin io.Reader, stdout, stderr io.Writer) int {
	var line commandLine
	parser := kong.Must(&line, kong.Name("firestorex"), kong.Writers(stdout, stderr), kong.ConfigureHelp(kong.HelpOptions{Compact: true}),
		kong.BindTo(ctx, (*context.Context)(nil)),
		kong.Description("Operate a Firestore database. It uses Application Default Credentials, or the emulator at FIRESTORE_EMULATOR_HOST."))
	command, err := parser.Parse(args)
	if err != nil {
		fmt.Fprintf(stderr, "firestorex: %s\nRun firestorex --help for the commands and flags.\n", printable.Text(err.Error()))
		return exitUsage
	}
	s := &session{globalFlags: line.globalFlags, stdin: stdin, stdout: stdout, stderr: stderr}
	defer s.close()
	if err := command.Run(s); err != nil {
		s.notef("firestorex: %s", strings.TrimPrefix(errorText(err), "firestorex: "))
		return exitFailure
	}
	return 0
}
