package codec_test

import (
	"encoding/json"
	"math"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"cloud.google.com/go/firestore"
	pb "cloud.google.com/go/firestore/apiv1/firestorepb"
	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/encoding/protojson"

	"github.com/firestorex/firestorex/codec"
	"github.com/firestorex/firestorex/internal/wire"
)

// A conformanceCase is one write in the files that all of Google's SDKs are tested with.
type conformanceCase struct {
	DocRefPath, JSONData string
	Option               *struct {
		All    bool
		Fields []conformancePath
	}
	FieldPaths            []conformancePath
	JSONValues            []string
	Precondition, Request json.RawMessage
	IsError               bool
}

type conformancePath struct{ Field firestore.FieldPath }

func TestConformanceFiles(t *testing.T) {
	t.Parallel()
	module, err := exec.Command("go", "list", "-m", "-f", "{{.Dir}}", "cloud.google.com/go/firestore").Output()
	if err != nil {
		t.Fatal(err)
	}
	ran := 0
	for _, name := range must(filepath.Glob(filepath.Join(strings.TrimSpace(string(module)), "internal/conformance/testdata/*.json"))) {
		var file struct {
			Tests []struct{ Create, Set, Update, UpdatePaths, Delete *conformanceCase }
		}
		if err := json.Unmarshal(must(os.ReadFile(name)), &file); err != nil {
			t.Fatal(err)
		}
		for _, test := range file.Tests {
			for kind, c := range map[string]*conformanceCase{
				"create": test.Create, "set": test.Set, "update": test.Update, "updatePaths": test.UpdatePaths, "delete": test.Delete,
			} {
				if c != nil {
					ran++
					t.Run(filepath.Base(name), func(t *testing.T) { c.check(t, kind) })
				}
			}
		}
	}
	if t.Logf("%d cases", ran); ran < 150 {
		t.Errorf("found only %d cases", ran)
	}
}

func (c *conformanceCase) check(t *testing.T, kind string) {
	got, err := c.encode(t, kind)
	if c.IsError {
		checkError(t, err, codes.InvalidArgument)
		return
	}
	if err != nil {
		t.Fatal(err)
	}
	want := &pb.CommitRequest{}
	if err := protojson.Unmarshal(c.Request, want); err != nil || len(want.GetWrites()) != 1 {
		t.Fatalf("the case has %d writes; %v", len(want.GetWrites()), err)
	}
	// Five files differ from the rest over the mask of a write that holds only
	// transforms. One gives a create an empty mask, which changes nothing. Four give
	// an update none, which would erase the document: their twins under updatePaths
	// have the empty mask, and the Go SDK's own tests run only those.
	switch w := want.GetWrites()[0]; {
	case kind == "create" && len(w.GetUpdateMask().GetFieldPaths()) == 0:
		w.UpdateMask = nil
	case kind == "update" && w.GetUpdateMask() == nil:
		w.UpdateMask = &pb.DocumentMask{}
	}
	checkEqual(t, "write", overTheWire(got), overTheWire(want.GetWrites()[0]))
}

func (c *conformanceCase) encode(t *testing.T, kind string) (*pb.Write, error) {
	var preconds []firestore.Precondition
	if c.Precondition != nil {
		p := &pb.Precondition{}
		if err := protojson.Unmarshal(c.Precondition, p); err != nil {
			t.Fatal(err)
		}
		if preconds = append(preconds, firestore.Exists); p.GetUpdateTime() != nil {
			preconds[0] = firestore.LastUpdateTime(p.GetUpdateTime().AsTime())
		}
	}
	var updates []firestore.Update
	switch kind {
	case "create":
		w, err := defaultCodec.Set(c.DocRefPath, conformanceValue(c.JSONData))
		if err == nil {
			w.CurrentDocument = wire.IfExists(false)
		}
		return w, err
	case "set":
		var opts []firestore.SetOption
		if c.Option != nil && c.Option.All {
			opts = append(opts, firestore.MergeAll)
		} else if c.Option != nil {
			var paths []firestore.FieldPath
			for _, path := range c.Option.Fields {
				paths = append(paths, path.Field)
			}
			opts = append(opts, firestore.Merge(paths...))
		}
		return defaultCodec.Set(c.DocRefPath, conformanceValue(c.JSONData), opts...)
	case "delete":
		precondition, err := codec.Precondition(preconds...)
		return wire.Delete(c.DocRefPath, precondition), err
	case "update":
		for path, value := range conformanceValue(c.JSONData).(object) {
			updates = append(updates, firestore.Update{Path: path, Value: value})
		}
	case "updatePaths":
		for i, path := range c.FieldPaths {
			updates = append(updates, firestore.Update{FieldPath: path.Field, Value: conformanceValue(c.JSONValues[i])})
		}
	}
	return defaultCodec.Update(c.DocRefPath, updates, preconds...)
}

func conformanceValue(text string) any {
	var v any
	if err := json.Unmarshal([]byte(text), &v); err != nil {
		panic(err)
	}
	return withSpecialValues(v)
}

// withSpecialValues replaces the files' spellings of what JSON lacks.
func withSpecialValues(v any) any {
	switch x := v.(type) {
	case string:
		if special, ok := (object{"ServerTimestamp": firestore.ServerTimestamp, "Delete": firestore.Delete, "NaN": math.NaN()})[x]; ok {
			return special
		}
	case float64:
		if x == math.Trunc(x) {
			return int(x)
		}
	case object:
		for key, value := range x {
			x[key] = withSpecialValues(value)
		}
	case []any:
		for i, element := range x {
			x[i] = withSpecialValues(element)
		}
		if len(x) > 0 && x[0] == "ArrayUnion" {
			return firestore.ArrayUnion(x[1:]...)
		} else if len(x) > 0 && x[0] == "ArrayRemove" {
			return firestore.ArrayRemove(x[1:]...)
		}
	}
	return v
}
