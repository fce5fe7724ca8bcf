package exportfile

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"strings"

	pb "cloud.google.com/go/firestore/apiv1/firestorepb"
	"google.golang.org/protobuf/encoding/protojson"

	"github.com/firestorex/firestorex/internal/printable"
)

// A Writer writes one export. The same documents always give the same bytes.
type Writer struct {
	out    *bufio.Writer
	prefix string // what precedes a relative path in a full name
}

// NewWriter starts an export of documents from database, which is
// "projects/P/databases/D". Output is buffered.
func NewWriter(out io.Writer, database string) *Writer {
	const bufferBytes = 64 << 10
	w := &Writer{out: bufio.NewWriterSize(out, bufferBytes), prefix: database + "/documents/"}
	_ = w.writeMarker(marker{Format: formatName, Version: version}) // it fits in the buffer
	return w
}

// Write adds a document, which must not be packed. It changes the references in
// doc to their relative form.
func (w *Writer) Write(doc *pb.Document) error {
	path, ok := strings.CutPrefix(doc.GetName(), w.prefix)
	if !ok {
		return errors.New("the document is in another database")
	}
	if err := rewriteReferences(doc.GetFields(), w.relative); err != nil {
		return err
	}
	text, err := protojson.Marshal(&pb.Document{Name: path, Fields: doc.GetFields()})
	if err != nil {
		return err
	}
	// protojson adds spaces at random, so that nobody depends on its output.
	var line bytes.Buffer
	if err := json.Compact(&line, text); err != nil {
		return err
	}
	return w.writeLine(printable.JSON(line.Bytes()))
}

// Finish writes the end line, which tells a reader that the export is whole, and
// flushes. Do not call it after a failure.
func (w *Writer) Finish() error {
	if err := w.writeMarker(marker{End: true}); err != nil {
		return err
	}
	return w.out.Flush()
}

// relative returns a reference as the file holds it. One into another database stays whole.
func (w *Writer) relative(reference string) (string, error) {
	if !fullName.MatchString(reference) {
		return "", errors.New("a reference is not the name of a document")
	}
	return strings.TrimPrefix(reference, w.prefix), nil
}

func (w *Writer) writeMarker(m marker) error {
	line, err := json.Marshal(m)
	if err != nil {
		return err
	}
	return w.writeLine(line)
}

func (w *Writer) writeLine(line []byte) error {
	_, err := w.out.Write(append(line, '\n'))
	return err
}
