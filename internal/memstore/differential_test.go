package memstore_test

import (
	"crypto/rand"
	"flag"
	"fmt"
	"maps"
	"math"
	mathrand "math/rand/v2"
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"

	pb "cloud.google.com/go/firestore/apiv1/firestorepb"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/firestorex/firestorex/internal/memstore"
)

var (
	queries = flag.Int("queries", 500, "number of random queries to compare with the emulator")
	seed    = flag.Uint64("seed", 1, "seed of the first round of random requests")
)

// These are the deliberate differences: answers of the emulator that the store
// does not copy. docs/reference/embedded-server.md gives the reasons.

// deliberate recognises a limitation of the emulator, or a crash in it.
func deliberate(req proto.Message, store, emulator answer) bool {
	// The emulator takes two array-contains filters for one if nothing can pass either.
	containsNaN := strings.Contains(strings.ReplaceAll(fmt.Sprint(req), " ", ""), "ARRAY_CONTAINSvalue:{double_value:nan}")
	return strings.Contains(emulator.message, "descending key scans") ||
		emulator.code == codes.Unknown && emulator.message == "" ||
		containsNaN && strings.Contains(store.message, "maximum of 1") && emulator.code == codes.OK
}

// deliberateEdges names the cases of TestLimits that the emulator answers otherwise.
var deliberateEdges = []string{
	"too many index entries", "name too long", "too many transforms", "other database", "append an array", "append an unnamed field", // it accepts them
	"request of 9 MB", "request of 11 MB", // its limit is 4 MiB
	"too many aggregations", "list from a bad token", // it answers UNKNOWN
	"descending names", "explain",
}

// An answer is a reply without what must differ between servers, such as times.
type answer struct {
	code    codes.Code
	message string
	lines   []string
}

// A pair is the store and Google's emulator, each with an empty database.
type pair struct {
	t                                *testing.T
	store, emulator                  *backend
	found, empty, refused, tolerated int
	sums, exactSums                  int
}

func newPair(t *testing.T) *pair {
	addr := os.Getenv("FIRESTORE_EMULATOR_HOST")
	if addr == "" {
		t.Skip("FIRESTORE_EMULATOR_HOST is not set")
	}
	p := &pair{t: t, store: start(t, memstore.Options{})}
	p.store.database = "projects/diff-" + strings.ToLower(rand.Text()) + "/databases/(default)"
	p.emulator = dial(t, addr, p.store.database)
	return p
}

// compare sends req to both servers and reports whether they agree.
func (p *pair) compare(req proto.Message) bool {
	p.t.Helper()
	got, want := p.store.ask(req), p.emulator.ask(req)
	switch {
	case got.code == want.code && slices.Equal(got.lines, want.lines):
	case deliberate(req, got, want):
		p.tolerated++
		return true
	default:
		p.t.Errorf("%s\n   store: %s\nemulator: %s", p.describe(req), got.against(want), want.against(got))
		return false
	}
	switch {
	case got.code != codes.OK:
		p.refused++
	case len(got.lines) == 0:
		p.empty++
	default:
		p.found++
	}
	return true
}

// compareSum is compare for the sum and the average of positive doubles, which must
// agree in all but their last two bits. They cannot agree exactly: the emulator adds
// in an order of its own, and its compensation drops a little more than the store's.
func (p *pair) compareSum(req *pb.RunAggregationQueryRequest) {
	p.t.Helper()
	run := func(b *backend) (sumAndAverage [2]float64) {
		if responses, err := drain(b.RunAggregationQuery(b.ctx, req)); err == nil {
			fields := responses[0].Result.GetAggregateFields()
			sumAndAverage = [2]float64{fields["field_1"].GetDoubleValue(), fields["field_2"].GetDoubleValue()}
		}
		return sumAndAverage
	}
	got, want := run(p.store), run(p.emulator)
	if got[0] == 0 || want[0] == 0 { // refused, empty, or a sum of integers
		p.compare(req)
		return
	}
	for i := range want {
		if math.Abs(got[i]-want[i]) > 4*(math.Nextafter(want[i], math.Inf(1))-want[i]) {
			p.t.Errorf("%s\n   store: %v\nemulator: %v", p.describe(req), got, want)
			return
		}
	}
	p.found, p.sums = p.found+1, p.sums+1
	if got == want {
		p.exactSums++
	}
}

func (p *pair) describe(req proto.Message) string {
	short := strings.NewReplacer(p.store.name(""), "", strings.Repeat("x", 1500), "x...")
	return fmt.Sprintf("%T %.4000s", req, short.Replace(fmt.Sprint(req)))
}

// against describes a from where it departs from b.
func (a answer) against(b answer) string {
	if a.code != codes.OK {
		return fmt.Sprintf("%v %.300s", a.code, a.message)
	}
	i := 0
	for i < len(a.lines) && i < len(b.lines) && a.lines[i] == b.lines[i] {
		i++
	}
	return fmt.Sprintf("%d lines; from %d: %.300s", len(a.lines), i, strings.Join(a.lines[i:min(i+1, len(a.lines))], ""))
}

func TestRandomRequestsAgreeWithEmulator(t *testing.T) {
	t.Parallel()
	const queriesPerRound = 250
	var total pair
	for round := 0; total.found+total.empty+total.refused < *queries && !t.Failed(); round++ {
		p := newPair(t)
		g := generator{mathrand.New(mathrand.NewPCG(*seed+uint64(round), 0)), p.store}
		p.fill(g)
		p.found, p.empty, p.refused, p.tolerated = 0, 0, 0, 0
		for range queriesPerRound {
			switch g.IntN(12) {
			case 0:
				p.compare(g.nearestQuery())
			case 1:
				p.compareSum(g.sumOfDoubles())
			case 2, 3:
				p.compare(g.aggregation())
			default:
				p.compare(g.query())
			}
		}
		if t.Failed() {
			t.Logf("repeat with -seed %d", *seed+uint64(round))
		}
		total.found, total.empty, total.refused = total.found+p.found, total.empty+p.empty, total.refused+p.refused
		total.tolerated, total.sums, total.exactSums = total.tolerated+p.tolerated, total.sums+p.sums, total.exactSums+p.exactSums
	}
	t.Logf("queries that agreed: %d with results, %d empty, %d refused; %d more met a deliberate difference", total.found, total.empty, total.refused, total.tolerated)
	t.Logf("sums of doubles: %d, of which %d agreed to the last bit", total.sums, total.exactSums)
}

// fill makes random writes, and compares the documents that each leaves.
func (p *pair) fill(g generator) {
	for range 120 {
		writes := g.writes()
		var req proto.Message = &pb.CommitRequest{Database: p.store.database, Writes: writes}
		if g.oneIn(6) {
			req = &pb.BatchWriteRequest{Database: p.store.database, Writes: writes}
		}
		get := &pb.BatchGetDocumentsRequest{Database: p.store.database}
		for _, w := range writes {
			get.Documents = append(get.Documents, w.GetUpdate().GetName()+w.GetDelete())
		}
		if !p.compare(req) || !p.compare(get) {
			p.t.Fatalf("the databases differ after %s", p.describe(req))
		}
		if g.oneIn(6) {
			p.compare(&pb.GetDocumentRequest{Name: get.Documents[0], Mask: g.mask()})
		}
	}
	for _, parent := range []string{"", "c/a", "c/b", "c/a/c/a"} {
		p.compare(&pb.ListCollectionIdsRequest{Parent: p.store.name(parent)})
		for _, id := range []string{"c", "d"} {
			p.compare(&pb.ListDocumentsRequest{Parent: p.store.name(parent), CollectionId: id, PageSize: 100, ShowMissing: g.oneIn(2)})
		}
	}
}

func (b *backend) ask(req proto.Message) answer {
	lines, err := b.call(req)
	if err != nil {
		return answer{code: status.Code(err), message: status.Convert(err).Message()}
	}
	return answer{lines: lines}
}

// call makes the RPC that takes req and describes its reply.
func (b *backend) call(req proto.Message) (lines []string, err error) {
	switch req := req.(type) {
	case *pb.CommitRequest:
		res, err := b.Commit(b.ctx, req)
		for _, r := range res.GetWriteResults() {
			lines = append(lines, fmt.Sprint(len(req.Writes) == 1 && r.UpdateTime != nil, showAll(r.TransformResults)))
		}
		return lines, err
	case *pb.BatchWriteRequest:
		res, err := b.BatchWrite(b.ctx, req)
		for i, r := range res.GetWriteResults() {
			lines = append(lines, fmt.Sprint(res.Status[i].GetCode(), showAll(r.TransformResults)))
		}
		return lines, err
	case *pb.BatchGetDocumentsRequest:
		responses, err := drain(b.BatchGetDocuments(b.ctx, req))
		for _, res := range responses {
			lines = append(lines, b.path(res.GetMissing())+b.show(res.GetFound()))
		}
		slices.Sort(lines)
		return slices.Compact(lines), err
	case *pb.RunQueryRequest:
		docs, err := b.run(req)
		return b.showDocuments(docs...), err
	case *pb.RunAggregationQueryRequest:
		responses, err := drain(b.RunAggregationQuery(b.ctx, req))
		for _, res := range responses {
			lines = append(lines, showFields(res.Result.GetAggregateFields()))
		}
		return lines, err
	case *pb.ListDocumentsRequest:
		res, err := b.ListDocuments(b.ctx, req)
		return b.showDocuments(res.GetDocuments()...), err
	case *pb.ListCollectionIdsRequest:
		res, err := b.ListCollectionIds(b.ctx, req)
		return res.GetCollectionIds(), err
	case *pb.GetDocumentRequest:
		doc, err := b.GetDocument(b.ctx, req)
		return b.showDocuments(doc), err
	case *pb.CreateDocumentRequest:
		doc, err := b.CreateDocument(b.ctx, req)
		return b.showDocuments(doc), err
	case *pb.UpdateDocumentRequest:
		doc, err := b.UpdateDocument(b.ctx, req)
		return b.showDocuments(doc), err
	case *pb.DeleteDocumentRequest:
		return nil, errOf(b.DeleteDocument(b.ctx, req))
	case *pb.BeginTransactionRequest:
		return nil, errOf(b.BeginTransaction(b.ctx, req))
	case *pb.RollbackRequest:
		return nil, errOf(b.Rollback(b.ctx, req))
	case *pb.PartitionQueryRequest:
		return nil, errOf(b.PartitionQuery(b.ctx, req))
	}
	panic(fmt.Sprintf("no RPC takes %T", req))
}

func (b *backend) showDocuments(docs ...*pb.Document) (lines []string) {
	for _, doc := range docs {
		lines = append(lines, b.show(doc))
	}
	return lines
}

func (b *backend) show(doc *pb.Document) string {
	switch {
	case doc == nil:
		return ""
	case doc.CreateTime == nil:
		return b.path(doc.Name) + " missing"
	case proto.Equal(doc.CreateTime, doc.UpdateTime):
		return b.path(doc.Name) + " new " + showFields(doc.Fields)
	}
	return b.path(doc.Name) + " updated " + showFields(doc.Fields)
}

func showFields(fields map[string]*pb.Value) string {
	var parts []string
	for _, name := range slices.Sorted(maps.Keys(fields)) {
		parts = append(parts, name+":"+show(fields[name]))
	}
	return "{" + strings.Join(parts, " ") + "}"
}

func showAll(values []*pb.Value) string {
	var parts []string
	for _, v := range values {
		parts = append(parts, show(v))
	}
	return "[" + strings.Join(parts, " ") + "]"
}

// show rounds doubles to 8 digits, since sums and distances depend on the order
// of the arithmetic.
func show(v *pb.Value) string {
	switch x := v.ValueType.(type) {
	case *pb.Value_MapValue:
		return showFields(x.MapValue.Fields)
	case *pb.Value_ArrayValue:
		return showAll(x.ArrayValue.Values)
	case *pb.Value_IntegerValue:
		return fmt.Sprint(x.IntegerValue)
	case *pb.Value_DoubleValue:
		return fmt.Sprintf("%.8gd", x.DoubleValue)
	case *pb.Value_StringValue:
		return strconv.Quote(strings.ReplaceAll(x.StringValue, strings.Repeat("x", 1500), "x..."))
	}
	return fmt.Sprint(v)
}
