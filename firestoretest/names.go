package firestoretest

import (
	"strings"

	pb "cloud.google.com/go/firestore/apiv1/firestorepb"
	"google.golang.org/protobuf/proto"

	"github.com/firestorex/firestorex/internal/wire"
)

// databaseOf returns the IDs of the project and database that a request
// addresses, or empty strings if it is malformed.
func databaseOf(request proto.Message) (project, database string) {
	var name string
	switch r := request.(type) {
	case interface{ GetDatabase() string }:
		name = r.GetDatabase()
	case interface{ GetParent() string }:
		name = r.GetParent()
	case interface{ GetName() string }:
		name = r.GetName()
	case *pb.UpdateDocumentRequest:
		name = r.GetDocument().GetName()
	}
	parts := strings.SplitN(name, "/", 5)
	if len(parts) < 4 || parts[0] != "projects" || parts[2] != "databases" {
		return "", ""
	}
	return parts[1], parts[3]
}

func databaseName(project, database string) string {
	return "projects/" + project + "/databases/" + database
}

// databaseNameOf returns the full name of the database that a request addresses.
func databaseNameOf(request proto.Message) string { return databaseName(databaseOf(request)) }

// documentsOf returns the full names of the documents that a request names.
func documentsOf(request proto.Message) []string {
	switch r := request.(type) {
	case *pb.BatchGetDocumentsRequest:
		return r.GetDocuments()
	case *pb.ListenRequest:
		return r.GetAddTarget().GetDocuments().GetDocuments()
	case *pb.UpdateDocumentRequest:
		return []string{r.GetDocument().GetName()}
	case *pb.CreateDocumentRequest:
		return []string{r.GetParent() + "/" + r.GetCollectionId() + "/" + r.GetDocumentId()}
	case interface{ GetName() string }:
		return []string{r.GetName()}
	case interface{ GetWrites() []*pb.Write }:
		var names []string
		for _, w := range r.GetWrites() {
			names = append(names, wire.Target(w))
		}
		return names
	}
	return nil
}
