package rpc

import (
	"path"

	pb "cloud.google.com/go/firestore/apiv1/firestorepb"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/emptypb"
)

// A Method describes an RPC that takes one request.
type Method struct {
	// Path is "/service/name".
	Path string
	// NewReply returns an empty reply.
	NewReply func() proto.Message
	traits   Trait
}

// A Trait is something that we know about a method. One that is not Repeatable may write.
type Trait uint8

// The traits.
const (
	Streams    Trait = 1 << iota // it has many replies
	Reads                        // it takes a read time, and all but two take a transaction
	Repeatable                   // sending it twice does no harm
	Begins                       // it can begin a transaction
)

// Is reports whether m has all the traits in t.
func (m *Method) Is(t Trait) bool { return m.traits&t == t }

// Name returns the name of the RPC, such as "Commit".
func (m *Method) Name() string { return path.Base(m.Path) }

var known = map[string]*Method{}

// The methods that we know.
var (
	BatchGet       = define[pb.BatchGetDocumentsResponse]("BatchGetDocuments", Streams|Reads|Repeatable|Begins)
	RunQuery       = define[pb.RunQueryResponse]("RunQuery", Streams|Reads|Repeatable|Begins)
	RunAggregation = define[pb.RunAggregationQueryResponse]("RunAggregationQuery", Streams|Reads|Repeatable|Begins)
	RunPipeline    = define[pb.ExecutePipelineResponse]("ExecutePipeline", Streams|Reads) // its stages may write
	GetDocument    = define[pb.Document]("GetDocument", Reads|Repeatable)
	_              = define[pb.ListDocumentsResponse]("ListDocuments", Reads|Repeatable)
	_              = define[pb.ListCollectionIdsResponse]("ListCollectionIds", Reads|Repeatable)
	PartitionQuery = define[pb.PartitionQueryResponse]("PartitionQuery", Reads|Repeatable)
	Begin          = define[pb.BeginTransactionResponse]("BeginTransaction", Repeatable)
	Rollback       = define[emptypb.Empty]("Rollback", Repeatable)
	Commit         = define[pb.CommitResponse]("Commit", 0)
	UpdateDocument = define[pb.Document]("UpdateDocument", 0)
	BatchWrite     = define[pb.BatchWriteResponse]("BatchWrite", 0)
)

func define[R any, P interface {
	*R
	proto.Message
}](name string, traits Trait) *Method {
	m := &Method{
		Path:     "/" + pb.Firestore_ServiceDesc.ServiceName + "/" + name,
		NewReply: func() proto.Message { return P(new(R)) },
		traits:   traits,
	}
	known[m.Path] = m
	return m
}

// Known returns the method at path, or nil if we do not know it.
func Known(path string) *Method { return known[path] }

// Unary returns the unary method at path, whose replies are of the same type as
// reply. One that we do not know has no traits, and so is treated as a write.
func Unary(path string, reply proto.Message) *Method {
	if m := known[path]; m != nil {
		return m
	}
	return &Method{Path: path, NewReply: func() proto.Message { return reply.ProtoReflect().New().Interface() }}
}
