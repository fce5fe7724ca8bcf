package transfer_test

import (
	"context"
	"fmt"
	"io"
	"os"

	"github.com/firestorex/firestorex"
	"github.com/firestorex/firestorex/firestoretest"
	"github.com/firestorex/firestorex/transfer"
)

func copyUsers(ctx context.Context, production, staging *firestorex.Client, file *os.File) error {
	if _, err := transfer.Export(ctx, production, file, []string{"users"}, nil); err != nil {
		return err
	}
	if _, err := file.Seek(0, io.SeekStart); err != nil {
		return err
	}
	stats, err := transfer.Import(ctx, staging, file, nil)
	fmt.Println(stats.Written, "written,", stats.Existing, "already there")
	return err
}

func Example() {
	ctx := context.Background()
	srv := must(firestoretest.Start(nil))
	defer srv.Close()
	production := must(firestorex.NewClient(ctx, "production", srv.ClientOptions()...))
	defer production.Close()
	staging := must(firestorex.NewClient(ctx, "staging", srv.ClientOptions()...))
	defer staging.Close()
	must(production.Doc("users/ada").Set(ctx, map[string]int{"born": 1815}))
	must(production.Doc("users/ada/notes/first").Set(ctx, map[string]string{"text": "hello"}))

	file := must(os.CreateTemp("", "users-*.jsonl"))
	defer os.Remove(file.Name())
	defer file.Close()
	if err := copyUsers(ctx, production, staging, file); err != nil {
		fmt.Println(err)
	}
	// Output: 2 written, 0 already there
}

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}
