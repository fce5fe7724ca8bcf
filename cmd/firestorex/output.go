package main

import (
	"encoding/json"
	"fmt"
	"io"
	"os"
	"regexp"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/schollz/progressbar/v3"
	"golang.org/x/term"

	"github.com/firestorex/firestorex/internal/printable"
)

// Everything that a command prints passes through this file, which escapes the
// control characters of stored text.

// A row is a line of text output. Its cells are aligned with those of the rows around it.
type row []any

// print writes a command's result: value with --json, and otherwise rows.
func (s *session) print(value any, rows ...row) error { return s.printTo(s.stdout, value, rows...) }

// printf is [session.print] for a result that is one sentence.
func (s *session) printf(value any, format string, args ...any) error {
	return s.print(value, row{fmt.Sprintf(format, args...)})
}

func (s *session) printTo(w io.Writer, value any, rows ...row) error {
	if s.JSON {
		text, err := json.Marshal(value)
		if err == nil {
			_, err = fmt.Fprintf(w, "%s\n", printable.JSON(text))
		}
		return err
	}
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	for _, r := range rows {
		cells := make([]string, len(r))
		for i, cell := range r {
			cells[i] = printable.Text(formatCell(cell))
		}
		fmt.Fprintln(table, strings.Join(cells, "\t"))
	}
	return table.Flush()
}

func formatCell(cell any) string {
	switch cell := cell.(type) {
	case time.Time:
		if cell.IsZero() {
			return "-"
		}
		return cell.UTC().Format(time.RFC3339)
	case time.Duration:
		return cell.Round(time.Second).String()
	default:
		return fmt.Sprint(cell)
	}
}

// notef writes a line for the person, and not for a program that reads the result.
func (s *session) notef(format string, args ...any) {
	fmt.Fprintln(s.stderr, printable.Text(fmt.Sprintf(format, args...)))
}

// counted returns, for instance, "1 document" or "2 documents".
func counted(n int, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return fmt.Sprintf("%d %s", n, noun)
}

// rpcPrefix matches the words that gRPC puts around a status code.
var rpcPrefix = regexp.MustCompile(`rpc error: code = (\w+) desc =`)

// errorText returns the text of err on one line, or "" if it is nil.
func errorText(err error) string {
	if err == nil {
		return ""
	}
	return rpcPrefix.ReplaceAllString(strings.ReplaceAll(err.Error(), "\n", "; "), "$1:")
}

func isTerminal(stream any) bool {
	file, ok := stream.(*os.File)
	return ok && term.IsTerminal(int(file.Fd()))
}

// unknownTotal makes a progress bar show a spinner and a count.
const unknownTotal = -1

// A progress is a bar on stderr. It shows only on a terminal.
type progress struct{ bar *progressbar.ProgressBar }

func (s *session) startProgress(activity string, total int) progress {
	return progress{progressbar.NewOptions(total,
		progressbar.OptionSetWriter(s.stderr),
		progressbar.OptionSetVisibility(isTerminal(s.stderr)),
		progressbar.OptionSetDescription(activity),
		progressbar.OptionShowCount(),
		progressbar.OptionShowIts(),
		progressbar.OptionSetItsString("docs"),
		progressbar.OptionFullWidth(),
		progressbar.OptionThrottle(100*time.Millisecond),
		progressbar.OptionSetSpinnerChangeInterval(0), // redraw only on progress, with no goroutine
	)}
}

// A bar that cannot be drawn is no reason to stop the work, so errors are dropped.

func (p progress) set(done int) { _ = p.bar.Set(done) }
func (p progress) add()         { _ = p.bar.Add(1) }
func (p progress) clear()       { _ = p.bar.Clear() }
