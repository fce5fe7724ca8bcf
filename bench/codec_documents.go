package main

import (
	"fmt"
	"maps"
	"strings"
	"time"
)

// A header is the part that the sample structs share. Only docstore uses its ID
// and its revision, and does not store them.
type header struct {
	ID               string `firestore:"-"`
	DocstoreRevision any    `firestore:"-"`
	N                int64
}

func (h *header) head() *header { return h }

// A nestedOrder has 14 fields and about 30 values.
type nestedOrder struct {
	header
	Number, Customer, Status, Currency string
	Total                              int64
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

type flatProfile struct {
	header
	Name, Email, City, Country, Plan string
	Age, Logins                      int64
	Score                            float64
	Active, Verified                 bool
	Joined                           time.Time
}

type series struct {
	header
	Counts []int64
	Values []float64
	Tags   []string
}

type article struct {
	header
	Paragraphs []string
}

var sampleTime = time.Date(2024, 5, 6, 12, 0, 0, 123456000, time.UTC)

func newNestedOrder() nestedOrder {
	o := nestedOrder{
		Number: "A-10234", Customer: "customers/8f2c1d", Status: "shipped", Currency: "EUR", Total: 12999, Weight: 1.25, Paid: true,
		Placed: sampleTime, Due: sampleTime, Tags: []string{"gift", "express", "fragile"},
		Lines:  []orderLine{{"SKU-1", 1, 999}, {"SKU-22", 2, 3000}, {"SKU-333", 3, 1000}, {"SKU-4444", 1, 3000}},
		Labels: map[string]string{"channel": "web", "campaign": "spring"},
	}
	o.Address.Street, o.Address.City, o.Address.Zip = "12 Harbour Street", "Oslo", "0150"
	return o
}

// A sample is one kind of document.
type sample[T any] struct {
	name  string
	value T
	rows  int // how many are stored, and so how many All reads

	counter func(v *T, n int64) // sets the field N, which makes each write a change
	// forDocstore returns a copy of v with its ID, in the form that docstore takes.
	forDocstore func(v T, id string) any
}

func structSample[T any, P interface {
	*T
	head() *header
}](name string, value T, rows int) sample[T] {
	return sample[T]{
		name: name, value: value, rows: rows,
		counter:     func(v *T, n int64) { P(v).head().N = n },
		forDocstore: func(v T, id string) any { P(&v).head().ID = id; return &v },
	}
}

func flatSample() sample[flatProfile] {
	return structSample("Flat", flatProfile{
		Name: "Ada Lovelace", Email: "ada@example.com", City: "London", Country: "GB", Plan: "team",
		Age: 36, Logins: 1843, Score: 97.5, Active: true, Verified: true, Joined: sampleTime,
	}, 500)
}

func arraySample() sample[series] {
	var s series
	for i := range 200 {
		s.Counts, s.Values, s.Tags = append(s.Counts, int64(i*i)), append(s.Values, float64(i)/3), append(s.Tags, fmt.Sprint("tag-", i))
	}
	return structSample("Arrays", s, 50)
}

func largeSample() sample[article] {
	var a article
	for i := range 900 {
		a.Paragraphs = append(a.Paragraphs, fmt.Sprintf("%04d", i)+strings.Repeat("word ", 199))
	}
	return structSample("900 KB", a, 4)
}

// mapSample is the nested order, as a map[string]any.
func mapSample() sample[map[string]any] {
	o := newNestedOrder()
	var lines []any
	for _, l := range o.Lines {
		lines = append(lines, map[string]any{"SKU": l.SKU, "Quantity": l.Quantity, "Price": l.Price})
	}
	return sample[map[string]any]{
		name: "Map", rows: 500,
		value: map[string]any{
			"Number": o.Number, "Customer": o.Customer, "Status": o.Status, "Currency": o.Currency, "Total": o.Total, "Weight": o.Weight,
			"Paid": o.Paid, "Placed": o.Placed, "Due": o.Due, "Tags": []any{"gift", "express", "fragile"}, "Lines": lines,
			"Address": map[string]any{"Street": o.Address.Street, "City": o.Address.City, "Zip": o.Address.Zip},
			"Labels":  map[string]any{"channel": "web", "campaign": "spring"},
		},
		counter: func(v *map[string]any, n int64) { (*v)["N"] = n },
		forDocstore: func(v map[string]any, id string) any {
			keyed := map[string]any{"ID": id, "DocstoreRevision": nil}
			maps.Copy(keyed, v)
			return keyed
		},
	}
}
