// Command firestorevet finds mistakes in code that uses the official Firestore SDK.
//
//	firestorevet ./...                           # report
//	firestorevet -fix ./...                      # apply the suggested fixes
//	firestorevet -adopt -fix ./...               # switch to firestorex's client
//	go vet -vettool=$(which firestorevet) ./...  # report, with go vet's cache
//
// "firestorevet help" lists the rules.
package main

import (
	"flag"

	"github.com/firestorex/firestorex/vet"
	"golang.org/x/tools/go/analysis"
	"golang.org/x/tools/go/analysis/multichecker"
)

func main() { multichecker.Main(append(vet.Analyzers(), optIn(*vet.Adopt))...) }

// optIn makes a rule run only if its flag is given. The driver runs every rule
// when no flag names one.
func optIn(rule analysis.Analyzer) *analysis.Analyzer {
	run := rule.Run
	rule.Run = func(pass *analysis.Pass) (any, error) {
		given := false
		flag.Visit(func(f *flag.Flag) { given = given || f.Name == rule.Name })
		if !given {
			return nil, nil
		}
		return run(pass)
	}
	return &rule
}
