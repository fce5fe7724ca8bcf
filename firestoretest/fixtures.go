package firestoretest

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"os"

	pb "cloud.google.com/go/firestore/apiv1/firestorepb"
	"google.golang.org/grpc/status"

	"github.com/firestorex/firestorex/internal/errs"
	"github.com/firestorex/firestorex/internal/exportfile"
	"github.com/firestorex/firestorex/internal/memstore"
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
	entries, err := parseFixtures(data, database)
	if err != nil {
		return invalidArgument("%s: %v", path, err)
	}
	writes := make([]*pb.Write, len(entries))
	for i, entry := range entries {
		writes[i] = &pb.Write{Operation: &pb.Write_Update{Update: entry.Doc}}
		if err := memstore.CheckWrite(database, writes[i]); err != nil {
			return invalidArgument("%s: line %d: %s", path, entry.Line, status.Convert(err).Message())
		}
	}
	if err := s.backend.put(context.Background(), database, writes); err != nil {
		return errs.Errorf(status.Code(err), "firestoretest: %s: %s", path, status.Convert(err).Message())
	}
	return nil
}

// parseFixtures returns the documents of a fixture file, named as in database.
func parseFixtures(data []byte, database string) ([]exportfile.Entry, error) {
	if !exportfile.Is(data) {
		return parseJSONFixtures(data, database+"/documents/")
	}
	var entries []exportfile.Entry
	for entry, err := range exportfile.Read(bytes.NewReader(data), database) {
		if err != nil {
			return nil, err
		}
		entries = append(entries, entry)
	}
	return entries, nil
}
