package rpc

import (
	"slices"
	"strings"

	pb "cloud.google.com/go/firestore/apiv1/firestorepb"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/firestorex/firestorex/internal/wire"
)

// This file reads and sets the fields that many of the service's messages share.

// withField returns a copy of m with one field set, which displaces the rest of its oneof.
func withField(m proto.Message, name protoreflect.Name, v protoreflect.Value) proto.Message {
	copied := wire.Shallow(m).ProtoReflect()
	field := copied.Descriptor().Fields().ByName(name)
	if oneof := field.ContainingOneof(); oneof != nil {
		// Setting a field that is already chosen would write through to m's own value.
		if chosen := copied.WhichOneof(oneof); chosen != nil {
			copied.Clear(chosen)
		}
	}
	if v.IsValid() {
		copied.Set(field, v)
	}
	return copied.Interface()
}

// WithTransaction returns a copy of m that is part of the transaction with this ID.
func WithTransaction(m proto.Message, id []byte) proto.Message {
	return withField(m, "transaction", protoreflect.ValueOfBytes(id))
}

// WithoutTransaction returns a copy of the read m that asks for the latest data.
func WithoutTransaction(m proto.Message) proto.Message {
	return withField(m, "transaction", protoreflect.Value{})
}

// WithNewTransaction returns a copy of the read m that begins a transaction.
func WithNewTransaction(m proto.Message, options *pb.TransactionOptions) proto.Message {
	return withField(m, "new_transaction", protoreflect.ValueOfMessage(options.ProtoReflect()))
}

// WithReadTime returns a copy of the read m that sees the snapshot at this time.
func WithReadTime(m proto.Message, at *timestamppb.Timestamp) proto.Message {
	return withField(m, "read_time", protoreflect.ValueOfMessage(at.ProtoReflect()))
}

// TransactionOf returns the transaction ID in a request or a reply, or nil.
func TransactionOf(m proto.Message) []byte {
	if m, ok := m.(interface{ GetTransaction() []byte }); ok {
		return m.GetTransaction()
	}
	return nil
}

// NewTransactionOf returns the options of the transaction that a read begins, or nil.
func NewTransactionOf(m proto.Message) *pb.TransactionOptions {
	if m, ok := m.(interface{ GetNewTransaction() *pb.TransactionOptions }); ok {
		return m.GetNewTransaction()
	}
	return nil
}

// ReadTimeOf returns the read time in a request or a reply, or nil.
func ReadTimeOf(m proto.Message) *timestamppb.Timestamp {
	if m, ok := m.(interface{ GetReadTime() *timestamppb.Timestamp }); ok {
		return m.GetReadTime()
	}
	return nil
}

// InTransaction reports whether a request is part of a transaction or begins one.
func InTransaction(m proto.Message) bool {
	return len(TransactionOf(m)) > 0 || NewTransactionOf(m) != nil
}

// Strong reports whether a read asks for the latest data, outside any transaction.
func Strong(m proto.Message) bool { return !InTransaction(m) && ReadTimeOf(m) == nil }

// BeginsReadOnly reports whether a request begins a read-only transaction. With no
// mode, BeginTransaction is read-write and new_transaction is read-only.
func BeginsReadOnly(m proto.Message) bool {
	if request, ok := m.(*pb.BeginTransactionRequest); ok {
		return request.GetOptions().GetReadOnly() != nil
	}
	options := NewTransactionOf(m)
	return options != nil && options.GetReadWrite() == nil
}

// ReadOnlyAt returns the options of a read-only transaction, at the present if at is nil.
func ReadOnlyAt(at *timestamppb.Timestamp) *pb.TransactionOptions {
	mode := &pb.TransactionOptions_ReadOnly{}
	if at != nil {
		mode.ConsistencySelector = &pb.TransactionOptions_ReadOnly_ReadTime{ReadTime: at}
	}
	return &pb.TransactionOptions{Mode: &pb.TransactionOptions_ReadOnly_{ReadOnly: mode}}
}

// PointRead returns the name of the one document that m reads outside a transaction.
func PointRead(m proto.Message) (string, bool) {
	switch m := m.(type) {
	case *pb.BatchGetDocumentsRequest:
		if len(m.GetDocuments()) == 1 && !InTransaction(m) {
			return m.GetDocuments()[0], true
		}
	case *pb.GetDocumentRequest:
		return m.GetName(), !InTransaction(m)
	}
	return "", false
}

// DocumentIn returns the document that a streamed reply holds, or nil.
func DocumentIn(reply proto.Message) *pb.Document {
	switch reply := reply.(type) {
	case *pb.BatchGetDocumentsResponse:
		return reply.GetFound()
	case *pb.RunQueryResponse:
		return reply.GetDocument()
	}
	return nil
}

// resourceOf returns the resource that a request names, and the field that holds it.
func resourceOf(m proto.Message) (field, name string) {
	switch m := m.(type) {
	case interface{ GetDatabase() string }:
		return "database", m.GetDatabase()
	case interface{ GetParent() string }:
		return "parent", m.GetParent()
	case interface{ GetName() string }:
		return "name", m.GetName()
	case *pb.UpdateDocumentRequest:
		return "document.name", m.GetDocument().GetName()
	}
	return "", ""
}

// DatabaseOf returns "projects/P/databases/D" for any request.
func DatabaseOf(m proto.Message) string {
	_, name := resourceOf(m)
	rest := name
	for range 4 {
		_, rest, _ = strings.Cut(rest, "/")
	}
	return strings.TrimSuffix(name[:len(name)-len(rest)], "/")
}

// AsWrite returns the write that a CreateDocument, UpdateDocument or DeleteDocument
// request makes, or nil for any other request.
func AsWrite(request proto.Message) *pb.Write {
	switch r := request.(type) {
	case *pb.CreateDocumentRequest:
		return wire.Set(r.GetParent()+"/"+r.GetCollectionId()+"/"+r.GetDocumentId(), r.GetDocument().GetFields(), wire.IfExists(false))
	case *pb.UpdateDocumentRequest:
		return &pb.Write{Operation: &pb.Write_Update{Update: r.GetDocument()}, UpdateMask: r.GetUpdateMask(), CurrentDocument: r.GetCurrentDocument()}
	case *pb.DeleteDocumentRequest:
		return wire.Delete(r.GetName(), r.GetCurrentDocument())
	}
	return nil
}

// WritesIn returns the writes that any request makes.
func WritesIn(request proto.Message) []*pb.Write {
	if many, ok := request.(interface{ GetWrites() []*pb.Write }); ok {
		return many.GetWrites()
	}
	if w := AsWrite(request); w != nil {
		return []*pb.Write{w}
	}
	return nil
}

// Targets returns the names of the documents that writes touch, sorted and distinct.
func Targets(writes []*pb.Write) []string {
	names := make([]string, len(writes))
	for i, w := range writes {
		names[i] = wire.Target(w)
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// PipelineWrites reports whether m is a pipeline with a stage that writes.
func PipelineWrites(m proto.Message) bool {
	request, _ := m.(*pb.ExecutePipelineRequest)
	return slices.ContainsFunc(request.GetStructuredPipeline().GetPipeline().GetStages(), func(stage *pb.Pipeline_Stage) bool {
		return slices.Contains([]string{"insert", "upsert", "update", "delete"}, stage.GetName())
	})
}

// An Offset is what is left of a query's offset. It keeps skipped documents from
// being counted twice, as a retry and Google's emulator both would.
type Offset int32

// OffsetOf returns the offset of a query, and zero for any other request.
func OffsetOf(request proto.Message) Offset {
	q, _ := request.(*pb.RunQueryRequest)
	return Offset(q.GetStructuredQuery().GetOffset())
}

// Take returns how many more skipped documents reply reports.
func (o *Offset) Take(reply proto.Message) int32 {
	row, _ := reply.(*pb.RunQueryResponse)
	n := max(min(row.GetSkippedResults(), int32(*o)), 0)
	*o -= Offset(n)
	return n
}
