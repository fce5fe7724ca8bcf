package codec_test

import (
	"fmt"
	"log"
	"math/big"
	"net/url"
	"time"

	pb "cloud.google.com/go/firestore/apiv1/firestorepb"
	"github.com/google/uuid"
	"google.golang.org/protobuf/encoding/protojson"

	"github.com/firestorex/firestorex"
	"github.com/firestorex/firestorex/codec"
)

type Invoice struct {
	ID      string    `firestorex:"id"`
	Total   *big.Rat  `firestore:"total"`
	Payer   uuid.UUID `firestore:"payer"   firestorex:"text"`
	Changed time.Time `firestore:"changed" firestorex:"updatedAt"`
}

func ExampleUnmarshal() {
	payload := []byte(`{
		"name": "projects/p/databases/(default)/documents/invoices/2024-17",
		"fields": {"total": {"stringValue": "1999/100"}}
	}`)

	var doc pb.Document
	if err := protojson.Unmarshal(payload, &doc); err != nil {
		log.Fatal(err)
	}
	var invoice Invoice
	if err := codec.Unmarshal(&doc, &invoice); err != nil {
		log.Fatal(err)
	}

	fmt.Println(invoice.ID, invoice.Total.FloatString(2))
	// Output: 2024-17 19.99
}

// Price is stored as a whole number of cents, so that queries can order and sum it.
type Price struct{ cents int64 }

func (p Price) MarshalFirestore() (any, error) { return p.cents, nil }

func (p *Price) UnmarshalFirestore(stored any) error {
	cents, ok := stored.(int64)
	if !ok {
		return fmt.Errorf("a price cannot be a %T", stored)
	}
	p.cents = cents
	return nil
}

func ExampleMarshaler() {
	c, err := codec.New(nil)
	if err != nil {
		log.Fatal(err)
	}
	stored, err := c.MarshalValue(Price{1999})
	fmt.Println(stored.GetIntegerValue(), err)
	// Output: 1999 <nil>
}

func ExampleRegister() {
	config := firestorex.Config{Codec: codec.Options{Types: []codec.Conversion{
		codec.Register(func(u *url.URL) (string, error) { return u.String(), nil }, url.Parse),
	}}}

	c, err := codec.New(&config.Codec) // as the client does
	if err != nil {
		log.Fatal(err)
	}
	stored, err := c.MarshalValue(&url.URL{Scheme: "https", Host: "example.com"})
	fmt.Println(stored.GetStringValue(), err)
	// Output: https://example.com <nil>
}
