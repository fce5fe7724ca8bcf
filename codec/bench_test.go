package codec_test

import (
	"testing"
	"time"

	"github.com/firestorex/firestorex/codec"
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
