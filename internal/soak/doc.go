// Package soak holds the endurance test, in which several client processes use
// every feature at once while they are killed and the server and the link misbehave.
//
// Its clients work for under a second by default. For longer, and on another seed:
//
//	go test ./internal/soak -v -timeout 20m -duration 10m -seed 7
//
// docs/reliability.md describes the method.
package soak
