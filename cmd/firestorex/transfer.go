package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"time"

	"github.com/firestorex/firestorex/transfer"
)

type exportCommand struct {
	Paths []path    `arg:"" optional:"" name:"path" help:"Collections or documents, such as users or users/ada."`
	All   bool      `help:"Export the whole database."`
	At    time.Time `placeholder:"TIME" help:"Export the data as it was at this time, such as 2030-01-02T15:04:00Z."`
}

func (c *exportCommand) Validate() error {
	if c.All == (len(c.Paths) > 0) {
		return errors.New("give either paths or --all")
	}
	return nil
}

func (c *exportCommand) Run(ctx context.Context, s *session) error {
	client, err := s.connect(ctx, rampFlags{})
	if err != nil {
		return err
	}
	var paths []string
	for _, p := range c.Paths {
		paths = append(paths, string(p))
	}
	if err := noteMigrations(ctx, s, c.Paths...); err != nil {
		return err
	}
	if c.All {
		paths = []string{transfer.WholeDatabase}
	}
	opts := &transfer.ExportOptions{At: c.At}
	bar := s.startProgress("exporting", unknownTotal)
	if !isTerminal(s.stdout) { // or else the bar would be drawn among the documents
		opts.Progress = func(stats transfer.ExportStats) { bar.set(stats.Documents) }
	}
	stats, err := transfer.Export(ctx, client, s.stdout, paths, opts)
	bar.clear()
	if err != nil {
		return fmt.Errorf("the output is incomplete: %w", err)
	}
	rows := []row{{fmt.Sprintf("Exported %s from %s, as of %s.", counted(stats.Documents, "document"), s.target(), stats.ReadTime.UTC().Format(time.RFC3339Nano))}}
	if stats.Beside > 0 {
		rows = append(rows, row{fmt.Sprintf("That includes %d that a queue keeps beside its collection, or that record a backfill.", stats.Beside)})
	}
	return s.printTo(s.stderr, exportResult(stats), rows...)
}

type exportResult struct {
	Documents int       `json:"documents"`
	Beside    int       `json:"beside,omitempty"`
	ReadTime  time.Time `json:"readTime"`
}

type importCommand struct {
	rampFlags

	File      string `arg:"" help:"The export, or - for standard input."`
	Overwrite bool   `help:"Replace the documents that exist. By default they are left as they are."`
	DryRun    bool   `help:"Check the file and count its documents, and write nothing."`
}

func (c *importCommand) Run(ctx context.Context, s *session) error {
	input := s.stdin
	if c.File != "-" {
		file, err := os.Open(c.File)
		if err != nil {
			return err
		}
		defer file.Close()
		input = file
	}
	if c.DryRun {
		total, err := validate(ctx, s, input)
		if err != nil {
			return err
		}
		return s.printf(dryRunResult{Documents: total, DryRun: true}, "The file is well formed, and holds %s.", counted(total, "document"))
	}
	if c.Overwrite && c.File == "-" && !s.Yes {
		return errors.New("--overwrite asks first, but standard input holds the export; name a file, or add --yes")
	}

	file, canRewind := rewindable(input)
	if !canRewind && !c.Overwrite {
		return c.store(ctx, s, input, unknownTotal)
	}
	if !canRewind { // nothing is overwritten before the whole pipe has been checked and counted
		copied, err := os.CreateTemp("", "firestorex-import-")
		if err != nil {
			return err
		}
		defer os.Remove(copied.Name())
		defer copied.Close()
		input, file = io.TeeReader(input, copied), copied
	}
	total, err := validateAndRewind(ctx, s, input, file)
	if err != nil {
		return fmt.Errorf("nothing was imported: %w", err)
	}
	if c.Overwrite && total > 0 {
		if err := s.confirm(ctx, "overwrite up to "+counted(total, "document")); err != nil {
			return err
		}
	}
	return c.store(ctx, s, file, total)
}

// validate is [transfer.Validate] with a progress bar, and stops when ctx ends.
func validate(ctx context.Context, s *session, input io.Reader) (documents int, err error) {
	bar := s.startProgress("checking the file", unknownTotal)
	defer bar.clear()
	lines := 0
	return transfer.Validate(io.TeeReader(input, writerFunc(func(text []byte) (int, error) {
		lines += bytes.Count(text, []byte("\n"))
		bar.set(lines)
		return len(text), context.Cause(ctx)
	})))
}

type writerFunc func([]byte) (int, error)

func (f writerFunc) Write(p []byte) (int, error) { return f(p) }

// rewindable returns input as a file that can be read twice, unless it is a pipe.
func rewindable(input io.Reader) (io.ReadSeeker, bool) {
	file, ok := input.(io.ReadSeeker)
	if !ok {
		return nil, false
	}
	_, err := file.Seek(0, io.SeekCurrent)
	return file, err == nil
}

// validateAndRewind checks and counts all of input, which is file or is copied to it.
// Then it takes file back to where it was.
func validateAndRewind(ctx context.Context, s *session, input io.Reader, file io.Seeker) (total int, err error) {
	start, err := file.Seek(0, io.SeekCurrent)
	if err != nil {
		return 0, err
	}
	if total, err = validate(ctx, s, input); err == nil {
		_, err = file.Seek(start, io.SeekStart)
	}
	return total, err
}

type importResult struct {
	Written  int           `json:"written"`
	Existing int           `json:"existing"`
	Failed   int           `json:"failed"`
	Failures []lineFailure `json:"failures,omitempty"`
}

type lineFailure struct {
	Line  int    `json:"line"`
	Error string `json:"error"`
}

// maxFailuresShown bounds the failures in text output. JSON has all that are known.
const maxFailuresShown = 10

func (c *importCommand) store(ctx context.Context, s *session, input io.Reader, total int) error {
	client, err := s.connect(ctx, c.rampFlags)
	if err != nil {
		return err
	}
	bar := s.startProgress("importing", total)
	stats, err := transfer.Import(ctx, client, input, &transfer.ImportOptions{
		Overwrite: c.Overwrite,
		Progress:  func(stats transfer.ImportStats) { bar.set(stats.Written + stats.Existing + stats.Failed) },
	})
	bar.clear()

	result := importResult{Written: stats.Written, Existing: stats.Existing, Failed: stats.Failed}
	rows := []row{{fmt.Sprintf("Imported %s into %s.", counted(stats.Written, "document"), s.target())}}
	if stats.Existing > 0 {
		rows = append(rows, row{fmt.Sprintf("Skipped %s that already existed; --overwrite would replace them.", counted(stats.Existing, "document"))})
	}
	if err != nil && ctx.Err() != nil {
		err = errors.New("interrupted; run the import again to finish it")
	}
	if failed, ok := errors.AsType[*transfer.ImportError](err); ok {
		for i, f := range failed.Failures {
			cause := errorText(f.Err)
			if result.Failures = append(result.Failures, lineFailure{f.Line, cause}); i < maxFailuresShown {
				rows = append(rows, row{fmt.Sprintf("line %d: %s", f.Line, cause)})
			}
		}
	}
	return errors.Join(err, s.print(result, rows...))
}
