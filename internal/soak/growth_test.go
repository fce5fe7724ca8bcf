package soak_test

import (
	"maps"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"
)

const (
	// growthRun is the shortest run whose last third has a calm spell. In a shorter one,
	// a connection that was opened during a pause may not have been closed yet.
	growthRun = 2 * time.Minute
	// maxNewGoroutines is less than the five of one connection.
	maxNewGoroutines = 4
	maxNewHeapKiB    = 1024
)

// A sample is the size of a process.
type sample struct {
	Goroutines map[string]int // by the function that they run
	HeapKiB    int
}

func measureProcess() *sample {
	runtime.GC()
	var m runtime.MemStats
	runtime.ReadMemStats(&m)
	s := &sample{map[string]int{}, int(m.HeapAlloc >> 10)}
	stacks := make([]byte, 4<<20)
	for stack := range strings.SplitSeq(string(stacks[:runtime.Stack(stacks, true)]), "\n\n") {
		s.Goroutines[outermostFunction(stack)]++
	}
	return s
}

// skippedLine matches the lines of a stack trace that name a file, a goroutine's
// creator, or a function that only starts others.
var skippedLine = regexp.MustCompile(`^(\t|goroutine |created by |sync\.|golang.org/x/sync/)|\(\*Lifetime\)`)

// outermostFunction returns the function that a goroutine was started to run.
func outermostFunction(stack string) string {
	for _, line := range slices.Backward(strings.Split(stack, "\n")) {
		if arguments := strings.LastIndex(line, "("); arguments > 0 && !skippedLine.MatchString(line) {
			return line[:arguments]
		}
	}
	return "not started yet"
}

// checkGrowth compares the survivor's size in the first and last thirds of the run. It
// compares low quantiles, which a leak raises and a burst of calls does not. Each kind
// of goroutine is compared by itself, so that the noise of one cannot hide another's rise.
func checkGrowth(t *testing.T, books *ledger) {
	n := len(books.samples)
	if n < 3 {
		if *duration >= longRun {
			t.Errorf("there are only %d samples of the survivor", n)
		}
		return
	}
	compare := func(size func(sample) int) (early, late int) {
		return quantile(books.samples[:n/3], size, 0.25), quantile(books.samples[n*2/3:], size, 0.1)
	}
	functions := map[string]int{}
	for _, s := range books.samples {
		maps.Copy(functions, s.Goroutines)
	}
	var earlyTotal, lateTotal, added int
	for _, function := range slices.Sorted(maps.Keys(functions)) {
		early, late := compare(func(s sample) int { return s.Goroutines[function] })
		earlyTotal, lateTotal, added = earlyTotal+early, lateTotal+late, added+max(0, late-early)
		if early != late && *duration >= longRun {
			t.Logf("the survivor's goroutines in %s went from %d to %d", function, early, late)
		}
	}
	earlyHeap, lateHeap := compare(func(s sample) int { return s.HeapKiB })
	books.report("The survivor's goroutines: early; late", "%d; %d", earlyTotal, lateTotal)
	books.report("The survivor's live heap in KiB: early; late", "%d; %d", earlyHeap, lateHeap)
	if *duration >= growthRun && (added > maxNewGoroutines || lateHeap > earlyHeap+maxNewHeapKiB) {
		t.Errorf("the survivor gained %d goroutines and %d KiB of heap", added, lateHeap-earlyHeap)
	}
}

func quantile(samples []sample, size func(sample) int, q float64) int {
	sizes := make([]int, len(samples))
	for i, s := range samples {
		sizes[i] = size(s)
	}
	slices.Sort(sizes)
	return sizes[int(q*float64(len(sizes)))]
}
