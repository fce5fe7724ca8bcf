package firestoretest_test

import (
	"fmt"
	"testing"

	"cloud.google.com/go/firestore"

	"github.com/firestorex/firestorex/firestoretest"
)

// withOfficialClient starts an embedded server and calls f with an official client of it.
func withOfficialClient(b *testing.B, f func(*firestore.Client) error) {
	srv, err := firestoretest.Start(nil)
	if err != nil {
		b.Fatal(err)
	}
	defer srv.Close()
	c, err := firestore.NewClient(b.Context(), srv.ProjectID(), srv.ClientOptions()...)
	if err != nil {
		b.Fatal(err)
	}
	defer c.Close()
	if err := f(c); err != nil {
		b.Fatal(err)
	}
}

// BenchmarkStartUp starts a server and a client, waits for a first answer, and closes both.
func BenchmarkStartUp(b *testing.B) {
	for b.Loop() {
		withOfficialClient(b, func(c *firestore.Client) error {
			_, err := c.GetAll(b.Context(), []*firestore.DocumentRef{c.Doc("c/a")})
			return err
		})
	}
}

func BenchmarkSet(b *testing.B) {
	withOfficialClient(b, func(c *firestore.Client) (err error) {
		for i := 0; b.Loop() && err == nil; i++ {
			_, err = c.Doc(fmt.Sprint("c/", i%1000)).Set(b.Context(), map[string]any{"n": i, "name": "an item", "open": true, "text": "of ordinary size"})
		}
		return err
	})
}
