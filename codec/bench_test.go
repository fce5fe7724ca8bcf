package codec_test

import (
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/firestorex/firestorex/codec"
	"github.com/firestorex/firestorex/internal/wire"
)

type order struct {
	Number, Customer, Status, Currency string
	Total, Tax                         int64
	Weight                             float64
	Paid                               bool
	Placed, Due                        time.Time
	Tags                               []string
	Address                            struct{ Street, City, Zip string }
	Lines                              []orderLine
	Labels                             map[string]string
}

type orderLine struct {
	SKU             string
	Quantity, Price int64
}

func newOrder() *order {
	o := &order{
		Number: "A-10234", Customer: "customers/8f2c1d", Status: "shipped", Currency: "EUR", Total: 12999, Tax: 2075, Weight: 1.25, Paid: true,
		Placed: noon, Due: noon, Tags: []string{"gift", "express", "fragile"}, Labels: map[string]string{"channel": "web", "campaign": "spring"},
		Lines: []orderLine{{"SKU-1", 1, 999}, {"SKU-22", 2, 3000}, {"SKU-333", 3, 1000}, {"SKU-4444", 1, 3000}},
	}
	o.Address.Street, o.Address.City, o.Address.Zip = "12 Harbour Street", "Oslo", "0150"
	return o
}

// It is not parallel, since it counts the allocations of the whole process.
func TestAllocations(t *testing.T) {
	o := newOrder()
	doc := must(defaultCodec.Set(docName, o)).GetUpdate()
	// The limit for Set leaves room for the race detector, which empties pools at random.
	if n := testing.AllocsPerRun(100, func() { must(defaultCodec.Set(docName, o)) }); n > 10 {
		t.Errorf("Set makes %v allocations", n)
	}
	if n := testing.AllocsPerRun(100, func() { must(0, codec.Unmarshal(doc, new(order))) }); n > 10 {
		t.Errorf("Unmarshal makes %v allocations", n)
	}
}

func BenchmarkOrder(b *testing.B) {
	o, untyped := newOrder(), object{}
	doc := must(defaultCodec.Set(docName, o)).GetUpdate()
	must(0, codec.Unmarshal(doc, &untyped))
	run := func(name string, op func()) {
		b.Run(name, func(b *testing.B) {
			b.ReportAllocs()
			for b.Loop() {
				op()
			}
		})
	}
	run("Set", func() { must(defaultCodec.Set(docName, o)) })
	run("Set a map", func() { must(defaultCodec.Set(docName, untyped)) })
	run("Unmarshal", func() { must(0, codec.Unmarshal(doc, new(order))) })
	run("Unmarshal a map", func() { must(0, codec.Unmarshal(doc, new(object))) })
	run("DataTo", func() { must(0, sdkDecode(doc, new(order))) })
}

// It is not parallel either.
func TestALargeDocumentIsCopiedOnceOnItsWayThereAndBack(t *testing.T) {
	const size = 900_000
	v := boxed(slices.Repeat([]string{strings.Repeat("x", size/30)}, 30))
	var before, after runtime.MemStats
	var back box[[]string]
	runtime.ReadMemStats(&before)
	c := defaultCodec.ForOneWrite()
	must(0, c.Unmarshal(must(codec.Written(must(c.Set(docName, v)), nil)), &back))
	runtime.ReadMemStats(&after)
	if n := after.TotalAlloc - before.TotalAlloc; n > size*3/2 {
		t.Errorf("a document of %d bytes took %d", size, n)
	}
	checkEqual(t, "decoded", back, v)

	other := boxed([]string{strings.Repeat("y", size/30)})
	checkReads(t, c, document(other), other)
}

// It is not parallel, for the same reason.
func TestAnArrayTakesMemoryInProportionToItsLength(t *testing.T) {
	for _, n := range []int{1000, 10_000} {
		v := boxed(make([]float64, n))
		runtime.GC()
		runtime.GC() // the second empties the pool of buffers
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		size := len(wire.Packed(must(defaultCodec.Set(docName, v)).GetUpdate()))
		runtime.ReadMemStats(&after)
		if used := after.TotalAlloc - before.TotalAlloc; used > 3*uint64(size) { // the buffer and the result, each rounded up
			t.Errorf("an array of %d bytes took %d", size, used)
		}
	}
}
