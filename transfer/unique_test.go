package transfer_test

import (
	"bytes"
	"errors"
	"strings"
	"testing"

	"github.com/firestorex/firestorex"
	"github.com/firestorex/firestorex/firestoretest"
	"github.com/firestorex/firestorex/transfer"
)

func TestImportKeepsValuesUniqueWithoutTheGoType(t *testing.T) {
	t.Parallel()
	type member struct {
		Email string `firestore:"email" firestorex:"unique"`
	}
	ctx, srv := t.Context(), firestoretest.New(t)
	service, tool := srv.Client(t), srv.Client(t)
	members := must(firestorex.NewRepo[member](service, "tenants", "t", "members"))
	must(members.Set(ctx, "ada", member{"ada@x"}))
	must(members.Set(ctx, "bob", member{"bob@x"}))
	var file bytes.Buffer
	must(transfer.Export(ctx, tool, &file, []string{"tenants"}, nil))

	// Since the export, both have left, and another member has taken Ada's address.
	if err := errors.Join(members.Delete(ctx, "ada"), members.Delete(ctx, "bob")); err != nil {
		t.Fatal(err)
	}
	must(members.Set(ctx, "eve", member{"ada@x"}))
	stats, err := transfer.Import(ctx, tool, &file, nil)
	failed, _ := errors.AsType[*transfer.ImportError](err)
	if !errors.Is(err, firestorex.ErrDuplicate) || stats != (transfer.ImportStats{Written: 1, Failed: 1}) || failed.Failures[0].Path != "tenants/t/members/ada" {
		t.Fatalf("Import = %+v, %v; want Bob written and Ada refused", stats, err)
	}

	if !strings.Contains(err.Error(), "unique value") {
		t.Errorf("the error does not name its cause: %v", err)
	}

	// The record may outlive the tag, so it binds a client only while that imports.
	if _, err := tool.Doc("tenants/t/members/ada").Set(ctx, map[string]string{"email": "ada@x"}); err != nil {
		t.Errorf("a write after the import: %v", err)
	}
}
