package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os/signal"
	"strings"
	"syscall"

	"github.com/firestorex/firestorex/internal/check"
)

type checkCommand struct{}

type checkReport struct {
	// OK is set if every assumption held, or is optional and was seen not to.
	OK         bool           `json:"ok"`
	Collection string         `json:"collection"`
	Results    []check.Result `json:"results"`
}

func (*checkCommand) Run(ctx context.Context, s *session) error {
	// A closed terminal, or a closed pipe as in "check | head", must not end the
	// process before it has removed the scratch collection.
	signal.Ignore(syscall.SIGHUP, syscall.SIGPIPE)
	checker, err := check.New(ctx, s.Project, s.Database, s.Timeout)
	if err != nil {
		return err
	}
	defer checker.Close()
	s.notef("Checking %s.", s.target())
	s.notef("This costs at most %d reads, %d writes and %d deletes, all in the collection %s, which is then removed.",
		check.MaxReads, check.MaxWrites, check.MaxDeletes, checker.Collection())

	report := checkReport{Collection: checker.Collection()}
	counts := map[check.Outcome]int{}
	var unmet int
	var printErr error
	cleanUpErr := checker.Run(ctx, func(r check.Result) {
		report.Results = append(report.Results, r)
		counts[r.Outcome]++
		if r.Outcome == check.Unknown || r.Outcome == check.Failed && !r.Optional {
			unmet++
		}
		if !s.JSON {
			printErr = cmp.Or(printErr, s.print(nil, resultRows(r)...))
		}
	})
	if report.OK = unmet == 0; !report.OK {
		err = fmt.Errorf("%d of the assumptions failed or could not be tried", unmet)
	}
	summary := fmt.Sprintf("%d held, %d failed, %d unknown.", counts[check.Held], counts[check.Failed], counts[check.Unknown])
	return errors.Join(err, cleanUpErr, cmp.Or(printErr, s.print(report, row{}, row{summary})))
}

// resultRows pads by hand, since each result is printed as soon as it is known.
func resultRows(r check.Result) []row {
	const indent = "         "
	outcome := string(r.Outcome)
	if r.Outcome != check.Held {
		outcome = strings.ToUpper(outcome)
	}
	rows := []row{{fmt.Sprintf("%-*s%s: %s", len(indent), outcome, r.Name, r.Claim)}}
	if r.Detail != "" {
		rows = append(rows, row{indent + "seen: " + r.Detail})
	}
	if r.Optional {
		return append(rows, row{indent + "optional, for: " + r.NeededBy})
	}
	return append(rows, row{indent + "needed by: " + r.NeededBy})
}
