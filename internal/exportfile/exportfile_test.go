package exportfile_test

import (
	"bytes"
	"errors"
	"io"
	"math"
	"os"
	"strings"
	"testing"
	"testing/iotest"
	"time"

	pb "cloud.google.com/go/firestore/apiv1/firestorepb"
	"github.com/google/go-cmp/cmp"
	"golang.org/x/text/encoding/unicode"
	"google.golang.org/genproto/googleapis/type/latlng"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/firestorex/firestorex/internal/exportfile"
	"github.com/firestorex/firestorex/internal/wire"
)

const (
	source = "projects/source/databases/(default)"
	target = "projects/target/databases/other"
	header = `{"format":"firestorex-export","version":1}` + "\n"
	end    = `{"end":true}` + "\n"
)

// samples returns the documents of testdata/v1.jsonl as they are in database.
func samples(database string) []*pb.Document {
	double := func(x float64) *pb.Value { return &pb.Value{ValueType: &pb.Value_DoubleValue{DoubleValue: x}} }
	array := func(values ...*pb.Value) *pb.Value {
		return &pb.Value{ValueType: &pb.Value_ArrayValue{ArrayValue: &pb.ArrayValue{Values: values}}}
	}
	root := database + "/documents/"
	return []*pb.Document{
		{Name: root + "users/ada", Fields: map[string]*pb.Value{
			"admin":  {ValueType: &pb.Value_BooleanValue{}},
			"born":   wire.Time(time.Date(1815, 12, 10, 1, 2, 3, 456000, time.UTC)),
			"home":   {ValueType: &pb.Value_GeoPointValue{GeoPointValue: &latlng.LatLng{Latitude: 51.5, Longitude: -0.125}}},
			"name":   wire.String("Zoë <\"A\">\n\x1b[2J\u009b\u202e"),
			"none":   {ValueType: &pb.Value_NullValue{}},
			"photo":  wire.Bytes([]byte{0, 0xff}),
			"a.b `c": wire.Map(nil),
		}},
		{Name: root + "users/ada/scores/__id7__", Fields: map[string]*pb.Value{
			"doubles":  array(double(1), double(0.1), double(math.Copysign(0, -1)), double(math.Inf(-1)), double(math.NaN()), double(5e-324)),
			"integers": array(wire.Int(1), wire.Int(int64(math.MinInt64)), wire.Int(int64(1<<53+1))),
			"vector":   wire.Map(map[string]*pb.Value{"__type__": wire.String("__vector__"), "value": array(double(1), double(2))}),
			"empty":    array(),
		}},
		{Name: root + "users/empty"},
		{Name: root + "users/missing/links/café", Fields: map[string]*pb.Value{
			"nested":    array(wire.Map(map[string]*pb.Value{"to": wire.Reference(root + "users/ada")})),
			"elsewhere": wire.Reference("projects/third/databases/(default)/documents/users/bob"),
			"lookalike": wire.Reference(root + "projects/p/databases/d/documents/x"),
			"text":      wire.String(source + "/documents/users/ada"),
		}},
	}
}

func readAll(in io.Reader) (docs []*pb.Document, err error) {
	for entry, err := range exportfile.Read(in, target) {
		if err != nil {
			return docs, err
		}
		docs = append(docs, entry.Doc)
	}
	return docs, nil
}

func golden(t *testing.T) string {
	t.Helper()
	data, err := os.ReadFile("testdata/v1.jsonl")
	if err != nil {
		t.Fatal(err)
	}
	return strings.ReplaceAll(string(data), "\r\n", "\n")
}

func TestWriterWritesTheGoldenFile(t *testing.T) {
	var file bytes.Buffer
	w := exportfile.NewWriter(&file, source)
	for _, doc := range samples(source) {
		if err := w.Write(doc); err != nil {
			t.Fatal(err)
		}
	}
	if err := w.Finish(); err != nil {
		t.Fatal(err)
	}
	if diff := cmp.Diff(golden(t), file.String()); diff != "" {
		t.Error(diff)
	}
}

func TestGoldenFileLoadsHoweverItWasSaved(t *testing.T) {
	clean := golden(t)
	utf16, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(strings.ReplaceAll(clean, "\n", "\r\n"))
	lines := strings.SplitAfter(clean, "\n")
	for name, file := range map[string]string{
		"clean":              clean,
		"byte-order mark":    "\ufeff" + clean,
		"joined, with marks": "\ufeff" + `{"format":"firestorex-export","version":1}` + "\n" + `{"end":true}` + "\n\ufeff" + clean,
		"CRLF":               strings.ReplaceAll(clean, "\n", "\r\n"),
		"blank lines":        "\n" + strings.ReplaceAll(clean, "\n", " \n\t\n"),
		"no final newline":   strings.TrimSpace(clean),
		"UTF-16":             utf16,
		"documents alone":    strings.Join(lines[1:5], ""),
		"two exports":        strings.Join(lines[:3], "") + end + header + strings.Join(lines[3:], ""),
	} {
		got, err := readAll(strings.NewReader(file))
		want := samples(target)
		if err != nil || len(got) != len(want) || !exportfile.Is([]byte(file)) {
			t.Fatalf("%s: read %d documents; %v", name, len(got), err)
		}
		for i := range want {
			exact := proto.MarshalOptions{Deterministic: true} // unlike proto.Equal, it tells -0 from 0
			a, _ := exact.Marshal(got[i])
			b, _ := exact.Marshal(want[i])
			if !bytes.Equal(a, b) {
				t.Errorf("%s: got %v, want %v", name, got[i], want[i])
			}
		}
	}
}

func TestOtherJSONIsNoExport(t *testing.T) {
	for _, file := range []string{"", "{\n", `{"users":{"ada":{}}}`, `{"name":{"ada":{}}}`, `{"format":{"a":{}}}`} {
		if exportfile.Is([]byte(file)) {
			t.Errorf("%q was taken for an export", file)
		}
	}
}

func TestBadLineIsNamedAndNotQuoted(t *testing.T) {
	field := func(value string) string { return `{"name":"c/secret","fields":{"f":` + value + `}}` }
	for line, want := range map[string]string{
		`{"name":"c/secret"`:                               "not one whole JSON object",
		`{"name":"c/secret"} {}`:                           "not one whole JSON object",
		`["secret"]`:                                       "column 1: expected a document",
		`{"name":"c/secret","feilds":{}}`:                  "column 20: this key is not",
		`{"name":"c/secret","end":true}`:                   "this key is not",
		`{"name":"c/secret","name":"c/d"}`:                 "given twice",
		"{\"name\":\"c/secret\"}\r{}":                      "CR alone",
		`{"format":"firestorex-export","version":"1"}`:     "whole number",
		field(`{"timestampValue":"2030-01-02 03:04:05Z"}`): "a timestamp must",
		`{"fields":{}}`:                                    "path of a document",
		`{"name":"secret"}`:                                "path of a document",
		`{"name":"c/__secret__"}`:                          "reserved",
		`{"name":"c/../../secret"}`:                        "period",
		"{\"name\":\"c/secret\xe9\"}":                      "not UTF-8",
		`{"format":"firestorex-export","version":2}`:       "version 2",
		strings.TrimSpace(header):                          "cut short",
		field(`"secret"`):                                  "column 34",
		field(`{}`):                                        "no type",
		field(`{"integerValue":"secret"}`):                 "stated type",
		field(`{"integerValue":1.5}`):                      "stated type",
		field(`{"referenceValue":"secret"}`):               "a reference",
		field(strings.Repeat(`{"arrayValue":{"values":[`, 200) + strings.Repeat(`]}}`, 200)): "nested",
		strings.Repeat(" ", 33<<20): "longer than 32 MiB",
	} {
		docs, err := readAll(strings.NewReader(header + "\n" + `{"name":"c/d"}` + "\r\n" + line + "\n" + end))
		if len(docs) != 1 || status.Code(err) != codes.InvalidArgument || !strings.HasPrefix(err.Error(), "line 4: ") ||
			!strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "secret") {
			t.Errorf("%.60s: got %d documents and %v, want %q", line, len(docs), err, want)
		}
	}
}

func TestFileThatIsCutAnywhereIsRefused(t *testing.T) {
	file := strings.TrimSpace(golden(t))
	for size := range len(file) {
		if _, err := readAll(strings.NewReader(file[:size])); status.Code(err) != codes.InvalidArgument {
			t.Fatalf("the first %d bytes gave %v", size, err)
		}
	}
}

func TestFailureToReadIsNotBlamedOnALine(t *testing.T) {
	broken := errors.New("the disk failed")
	_, err := readAll(io.MultiReader(strings.NewReader(header+`{"name":`), iotest.ErrReader(broken)))
	if !errors.Is(err, broken) {
		t.Errorf("got %v", err)
	}
}
