package firestoretest

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"os"

	pb "cloud.google.com/go/firestore/apiv1/firestorepb"
	"google.golang.org/grpc/status"

	"github.com/firestorex/firestorex/internal/exportfile"
)

// maxFixtureBytes bounds a fixture file, which is held in memory whole.
const maxFixtureBytes = 256 << 20

// LoadFixtures stores the documents of a file in the default database of
// [Server.ProjectID], replacing any of the same names. The file is an export, as
// "firestorex export" writes it, or plain JSON:
//
//	{
//		"users": {"ada": {"born": 1815}, "bob": {"born": 1950}},
//		"users/ada/notes/n1": {"text": "hello", "at": {"timestampValue": "2030-01-01T00:00:00Z"}}
//	}
//
// Loading meets no faults and is not counted in [Server.Usage]. The embedded store
// takes all of the file or none of it.
func (s *Server) LoadFixtures(path string) error {
	file, err := os.Open(path)
	if err != nil {
		return fmt.Errorf("firestoretest: %w", err)
	}
	defer file.Close()
	data, err := io.ReadAll(io.LimitReader(file, maxFixtureBytes+1))
	if err != nil {
		return fmt.Errorf("firestoretest: %w", err)
	}
	if len(data) > maxFixtureBytes {
		return invalidArgument("%s is larger than %d bytes", path, maxFixtureBytes)
	}
	database := databaseName(s.project, "(default)")
	docs, err := parseFixtures(data, database)
	if err != nil {
		return invalidArgument("%s: %v", path, err)
	}
	writes := make([]*pb.Write, len(docs))
	for i, doc := range docs {
		writes[i] = &pb.Write{Operation: &pb.Write_Update{Update: doc}}
	}
	if err := s.backend.put(context.Background(), database, writes); err != nil {
		return status.Errorf(status.Code(err), "firestoretest: %s: %s", path, status.Convert(err).Message())
	}
	return nil
}

// parseFixtures returns the documents of a fixture file, named as in database.
func parseFixtures(data []byte, database string) ([]*pb.Document, error) {
	if !exportfile.Is(data) {
		return parseJSONFixtures(data, database+"/documents/")
	}
	var docs []*pb.Document
	for entry, err := range exportfile.Read(bytes.NewReader(data), database) {
		if err != nil {
			return nil, err
		}
		docs = append(docs, entry.Doc)
	}
	return docs, nil
}
