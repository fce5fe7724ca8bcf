// Command bench measures firestorex beside its opponents and rewrites the tables
// of docs/reference/benchmarks.md. Each other file here adds tables; see package harness.
//
//	go run .                       # everything
//	go run . -run 'pages|fan-out'  # some tables
//	go run . -quick                # check that the scenarios work; writes nothing
package main

import "github.com/firestorex/firestorex/bench/harness"

func main() { harness.Main() }
