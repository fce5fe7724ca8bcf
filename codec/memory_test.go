//go:build !race

// These tests count the bytes that the whole process allocates, so they are not parallel.
// They cannot run with the race detector, which empties pools and adds allocations of its own.

package codec_test

import (
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/firestorex/firestorex/codec"
	"github.com/firestorex/firestorex/internal/wire"
)

// allocatedBy returns the bytes that f allocates when the pool of buffers is empty. It takes
// the least of several runs, since other goroutines can only add to the count.
func allocatedBy(f func()) uint64 {
	var counts [5]uint64
	for i := range counts {
		runtime.GC()
		runtime.GC() // the second empties the pool
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		f()
		runtime.ReadMemStats(&after)
		counts[i] = after.TotalAlloc - before.TotalAlloc
	}
	return slices.Min(counts[:])
}

func TestALargeDocumentIsCopiedOnceOnItsWayThereAndBack(t *testing.T) {
	const size = 900_000
	v := boxed(slices.Repeat([]string{strings.Repeat("x", size/30)}, 30))
	var back box[[]string]
	var c *codec.Codec
	n := allocatedBy(func() {
		c, back = defaultCodec.ForOneWrite(), box[[]string]{}
		must(0, c.Unmarshal(must(codec.Written(must(c.Set(docName, v)), nil)), &back))
	})
	if n > size*3/2 {
		t.Errorf("a document of %d bytes took %d", size, n)
	}
	checkEqual(t, "decoded", back, v)

	other := boxed([]string{strings.Repeat("y", size/30)})
	checkReads(t, c, document(other), other)
}

func TestAnArrayTakesMemoryInProportionToItsLength(t *testing.T) {
	for _, n := range []int{1000, 10_000} {
		v := boxed(make([]float64, n))
		var size int
		used := allocatedBy(func() { size = len(wire.Packed(must(defaultCodec.Set(docName, v)).GetUpdate())) })
		if used > 3*uint64(size) { // the buffer and the result, each rounded up
			t.Errorf("an array of %d bytes took %d", size, used)
		}
	}
}
