package exportfile

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"iter"
	"regexp"
	"strings"
	"unicode/utf8"

	pb "cloud.google.com/go/firestore/apiv1/firestorepb"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/encoding/protojson"

	"github.com/firestorex/firestorex/ids"
)

const (
	// maxLineBytes is above the longest line that a document of 1 MiB can need,
	// which is about 23 MiB for an array of booleans.
	maxLineBytes = 32 << 20
	// maxMessageDepth allows for Firestore's 20 levels several times over. Each
	// level is two messages: a value, and the map or array in it.
	maxMessageDepth = 200
)

// An Entry is a document of a file.
type Entry struct {
	Line int // counted from 1
	Doc  *pb.Document
}

// A LineError says what is wrong with a line. Its code is INVALID_ARGUMENT, and
// it quotes no path or value.
type LineError struct {
	Line int
	Err  error
}

func (e *LineError) Error() string { return fmt.Sprintf("line %d: %v", e.Line, e.Err) }
func (e *LineError) Unwrap() error { return e.Err }

// GRPCStatus gives the error its status code.
func (e *LineError) GRPCStatus() *status.Status { return status.New(codes.InvalidArgument, e.Error()) }

// Read yields the documents of a file, with full names and references in
// database, which is "projects/P/databases/D". It holds one line at a time. An
// error ends the sequence; it is a [*LineError] unless reading itself failed.
func Read(in io.Reader, database string) iter.Seq2[Entry, error] {
	return func(yield func(Entry, error) bool) {
		r := reader{prefix: database + "/documents/"}
		lines := decodeText(in)
		for number := 1; ; number++ {
			line, err := readLine(lines)
			if errors.Is(err, io.EOF) {
				if err := r.finish(); err != nil {
					yield(Entry{}, &LineError{max(number-1, 1), err})
				}
				return
			}
			if err != nil {
				yield(Entry{}, fmt.Errorf("reading line %d: %w", number, err))
				return
			}
			doc, err := r.parse(line)
			if err != nil {
				yield(Entry{}, &LineError{number, err})
				return
			}
			if doc != nil && !yield(Entry{number, doc}, nil) {
				return
			}
		}
	}
}

// Is reports whether data starts as an export does, and not as other JSON.
func Is(data []byte) bool {
	var first struct{ Format, Name string }
	err := json.NewDecoder(decodeText(bytes.NewReader(data))).Decode(&first)
	return err == nil && (first.Format == formatName || first.Name != "")
}

// decodeText reads UTF-8, or what a byte-order mark announces.
func decodeText(in io.Reader) *bufio.Reader {
	return bufio.NewReader(transform.NewReader(in, unicode.BOMOverride(transform.Nop)))
}

// readLine returns the next line, or [io.EOF] if there is none. It gives up on a
// line once it is longer than maxLineBytes. A bufio.Scanner would search a long
// line again after each read, which takes quadratic time.
func readLine(in *bufio.Reader) (line []byte, err error) {
	for {
		part, err := in.ReadSlice('\n')
		line = append(line, part...)
		switch {
		case len(line) > maxLineBytes, len(line) > 0 && errors.Is(err, io.EOF):
			return line, nil
		case !errors.Is(err, bufio.ErrBufferFull):
			return line, err
		}
	}
}

var errCutShort = errors.New(`the export stops here without its end line, {"end":true}, so it was cut short`)

// A reader parses the lines of one file in order.
type reader struct {
	prefix      string // what precedes a relative path in a full name
	hasContent  bool
	awaitingEnd bool // a header has been read, and its end line has not
}

// parse returns the document on a line, or nil for a line of another kind.
func (r *reader) parse(line []byte) (*pb.Document, error) {
	if len(line) > maxLineBytes {
		return nil, fmt.Errorf("the line is longer than %d MiB", maxLineBytes>>20)
	}
	line = bytes.TrimPrefix(line, []byte("\ufeff")) // where files that each have the mark were joined
	if len(bytes.TrimSpace(line)) == 0 {
		return nil, nil
	}
	r.hasContent = true
	doc := &pb.Document{}
	notDocument := protojson.UnmarshalOptions{RecursionLimit: maxMessageDepth}.Unmarshal(line, doc)
	if notDocument == nil {
		return doc, r.resolve(doc)
	}
	var m marker
	err := json.Unmarshal(line, &m)
	syntax, notJSON := errors.AsType[*json.SyntaxError](err)
	switch {
	case !utf8.Valid(line):
		return nil, errors.New("the line is not UTF-8")
	case notJSON && bytes.Contains(line, []byte("}\r{")):
		return nil, errors.New("the lines end with CR alone; save the file with LF or CRLF")
	case notJSON:
		return nil, fmt.Errorf("the line is not one whole JSON object, as JSON Lines requires; see byte %d", syntax.Offset)
	case m.Format == formatName && err != nil:
		return nil, errors.New("the header's version must be a whole number, such as 1")
	case m.Format == formatName:
		return nil, r.begin(m)
	case err == nil && m.End && doc.GetName() == "":
		r.awaitingEnd = false
		return nil, nil
	default:
		return nil, describe(notDocument)
	}
}

// begin takes a header. Several exports may follow each other in one file.
func (r *reader) begin(header marker) error {
	if header.Version != version {
		return fmt.Errorf("the export is of version %d, and this release reads version %d", header.Version, version)
	}
	if r.awaitingEnd {
		return errCutShort
	}
	r.awaitingEnd = true
	return nil
}

// finish checks that the file may end here.
func (r *reader) finish() error {
	switch {
	case !r.hasContent:
		return errors.New("the file is empty")
	case r.awaitingEnd:
		return errCutShort
	default:
		return nil
	}
}

// resolve gives doc its full name and full references, and drops the times that
// only a server can set.
func (r *reader) resolve(doc *pb.Document) error {
	if err := checkPath(doc.GetName()); err != nil {
		return fmt.Errorf(`"name": %w`, err)
	}
	doc.Name, doc.CreateTime, doc.UpdateTime = r.prefix+doc.GetName(), nil, nil
	return rewriteReferences(doc.GetFields(), func(reference string) (string, error) {
		if fullName.MatchString(reference) {
			return reference, nil
		}
		if !fullName.MatchString(r.prefix + reference) {
			return "", fmt.Errorf("a reference: %w", errNotDocumentPath)
		}
		return r.prefix + reference, nil
	})
}

var errNotDocumentPath = errors.New("expected the path of a document, such as users/ada")

func checkPath(path string) error {
	if strings.Count(path, "/")%2 == 0 {
		return errNotDocumentPath
	}
	for id := range strings.SplitSeq(path, "/") {
		if err := ids.Validate(id); err != nil {
			return err
		}
	}
	return nil
}

// protojsonError splits an error of protojson into its column and its problem.
var protojsonError = regexp.MustCompile(`\(line 1:(\d+)\): (.*)`)

// problems rewords what protojson says, by how that starts.
var problems = []struct{ start, text string }{
	{"unknown field", "this key is not one that the format has here"},
	{"duplicate", "this key is given twice"},
	{"invalid google.protobuf.Timestamp", "a timestamp must be written like 2030-01-02T03:04:05Z or 2030-01-02T03:04:05.5+01:00"},
	{"invalid value for", "the value is not of its stated type"},
}

// describe rewords an error of protojson, whose own text quotes the input.
func describe(err error) error {
	const expected = `expected a document such as {"name":"users/ada","fields":{"born":{"integerValue":"1815"}}}`
	parts := protojsonError.FindStringSubmatch(err.Error())
	switch {
	case parts == nil && strings.Contains(err.Error(), "recursion depth"):
		return errors.New("the values are nested deeper than Firestore allows")
	case parts == nil:
		return errors.New(expected)
	}
	for _, p := range problems {
		if strings.HasPrefix(parts[2], p.start) {
			return fmt.Errorf("column %s: %s", parts[1], p.text)
		}
	}
	return fmt.Errorf("column %s: %s", parts[1], expected)
}
