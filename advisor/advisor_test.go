package advisor_test

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"regexp"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"cloud.google.com/go/firestore"
	pb "cloud.google.com/go/firestore/apiv1/firestorepb"
	"google.golang.org/protobuf/proto"

	"github.com/firestorex/firestorex"
	"github.com/firestorex/firestorex/advisor"
	"github.com/firestorex/firestorex/ids"
	"github.com/firestorex/firestorex/indexes"
)

type fakeT struct {
	cleanup func()
	errors  []string
}

func (*fakeT) Helper()            {}
func (t *fakeT) Cleanup(f func()) { t.cleanup = f }
func (t *fakeT) Errorf(format string, args ...any) {
	t.errors = append(t.errors, fmt.Sprintf(format, args...))
}

func TestForTestFailsOnWhatIsNotIgnored(t *testing.T) {
	t.Parallel()
	var fake fakeT
	a := advisor.ForTest(&fake, &advisor.Options{Ignore: func(f advisor.Finding) bool { return strings.HasPrefix(f.Place, "legacy") }})
	for _, path := range []string{"legacy/d", "fresh/d", "fresh/e"} {
		observe(a, 0, "Commit", setRequest(path, map[string]*pb.Value{"a.b": text("")}))
	}
	fake.cleanup()
	if len(fake.errors) != 1 || !strings.Contains(fake.errors[0], `field-name at "fresh`) {
		t.Errorf("the test failed with %q", fake.errors)
	}
}

func TestPersonalDataIsNeverRepeated(t *testing.T) {
	t.Parallel()
	for secret, trace := range map[string]string{"lovelace@example.com": "lovelace", "+12025550143": "2025550143"} {
		r := newRig(t, &advisor.Options{Indexes: &indexes.Spec{}})
		r.step = 100 * time.Millisecond
		scattered, _ := ids.Scatter(secret)
		long := strings.Repeat("x", 2000)
		for _, coll := range []string{secret, "users/" + secret + "/orders", "users/" + scattered + "/orders"} {
			r.commit(120, 120, func(i int) (string, data) {
				return fmt.Sprint(coll, "/", i), data{secret: long, "map": data{secret: data{"a.b": long}}, "value": secret}
			})
			for range 25 {
				r.set(coll+"/"+secret, data{})
			}
			r.run(r.Collection(coll).Where("value", "==", secret).OrderBy("n", firestore.Asc).Offset(1))
			r.run(r.Collection(coll).WherePath([]string{"map", secret}, "==", 1).OrderByPath([]string{secret}, firestore.Asc))
			r.run(r.Collection(coll).Where("map."+secret, "==", 1).OrderBy("n", firestore.Asc))
		}
		wantRules(t, r.advisor, "field-name", "hot-document", "index-entries", "large-transaction", "missing-index", "offset", "personal-data", "sequential-ids")

		proposal, err := json.Marshal(r.advisor.Propose(indexes.Spec{}))
		r.must(nil, err)
		for _, output := range []string{fmt.Sprint(r.advisor.Findings()), report(t, r.advisor), string(proposal)} {
			if strings.Contains(output, trace) || strings.Contains(output, scattered) {
				t.Errorf("%s shows in %s", secret, output)
			}
		}
	}
}

func TestReportEscapesNamesAndAddsUpCosts(t *testing.T) {
	t.Parallel()
	r := newRig(t, nil)
	const name = `"><script>alert(1)`
	r.commit(5, 5, func(i int) (string, data) {
		return []string{"plain/", name + "/"}[i%2] + ids.New(), data{name + ".": 1}
	})
	r.run(r.Collection(name).WherePath([]string{name}, "==", 1).OrderBy("n", firestore.Asc))
	r.must(r.run(r.Collection("plain").Query)[0].Ref.Delete(t.Context()))

	response := httptest.NewRecorder()
	r.advisor.ServeHTTP(response, httptest.NewRequest(http.MethodGet, "/", nil))
	page := response.Body.String()
	if got := response.Header().Get("Content-Type"); !strings.HasPrefix(got, "text/html") || page != report(t, r.advisor) {
		t.Errorf("the handler served %s, and not the report", got)
	}
	if strings.Contains(page, "<script") || !strings.Contains(page, "&lt;script") || strings.Contains(page, "ZgotmplZ") {
		t.Errorf("names are not shown as text:\n%s", page)
	}
	words := strings.Join(strings.Fields(regexp.MustCompile(`<[^>]*>`).ReplaceAllString(page, " ")), " ")
	for _, want := range []string{"4 reads 5 writes 1 deletes", "plain 3 3 1", "alert(1) 1 2 0"} {
		if !strings.Contains(words, want) {
			t.Errorf("the report lacks %q: %s", want, words)
		}
	}
	if !strings.Contains(report(t, advisor.New(nil)), "Nothing was found") {
		t.Error("an empty report does not say so")
	}
}

func TestHeatMapShapes(t *testing.T) {
	t.Parallel()
	// cells returns the column and row of the cells whose level matches.
	cells := func(list []string, level string) (found [][2]int) {
		for _, path := range regexp.MustCompile(`class="l`+level+`" d="[^"]*`).FindAllString(report(t, afterSetting(list)), -1) {
			for _, m := range regexp.MustCompile(`M(\d+) (\d+)`).FindAllStringSubmatch(path, -1) {
				x, _ := strconv.Atoi(m[1])
				y, _ := strconv.Atoi(m[2])
				found = append(found, [2]int{x, y})
			}
		}
		if len(found) < 50 {
			t.Fatalf("only %d cells are drawn", len(found))
		}
		return found
	}
	for _, c := range cells(generate(30_000, func(i int) string { return fmt.Sprintf("%06d", i) }), `\d`) {
		if off := c[0]/2 - c[1]; off < -1 || off > 1 {
			t.Errorf("cell %v of a sequence is off the diagonal", c)
		}
	}
	line := cells(generate(6000, func(i int) string { return []string{"hot", ids.New()}[i%2] }), "[45]")
	for _, c := range line {
		if c[1] != line[0][1] {
			t.Errorf("hot cell %v is off the line at row %d", c, line[0][1])
		}
	}
}

func TestMalformedRequestsAreHarmless(t *testing.T) {
	t.Parallel()
	a := advisor.New(&advisor.Options{Indexes: &indexes.Spec{Indexes: []indexes.Index{{}}}})
	a.Observe(t.Context(), nil)
	for _, request := range []proto.Message{
		nil, &pb.CommitRequest{Writes: []*pb.Write{nil, {}, {UpdateTransforms: []*pb.DocumentTransform_FieldTransform{nil}}}},
		setRequest("", map[string]*pb.Value{"": nil}), setRequest("c", nil), setRequest("c//", nil),
		&pb.BatchGetDocumentsRequest{Documents: []string{"", "/", "x"}}, &pb.CreateDocumentRequest{}, &pb.UpdateDocumentRequest{},
		&pb.RunAggregationQueryRequest{}, &pb.ListenRequest{},
		&pb.RunQueryRequest{QueryType: &pb.RunQueryRequest_StructuredQuery{StructuredQuery: &pb.StructuredQuery{
			From: []*pb.StructuredQuery_CollectionSelector{nil}, OrderBy: []*pb.StructuredQuery_Order{nil}, Where: &pb.StructuredQuery_Filter{},
		}}},
	} {
		observe(a, 0, "RunQuery", request)
	}
	wantRules(t, a)
	report(t, a)
}

// Not parallel, since it measures the heap.
func TestMemoryIsBounded(t *testing.T) {
	heap := func() int {
		var stats runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&stats)
		return int(stats.HeapAlloc)
	}
	before := heap()
	a := advisor.New(&advisor.Options{Indexes: &indexes.Spec{}})
	long := strings.Repeat("x", 1400)
	_ = times(25_000, func(i int) error {
		name := fmt.Sprint(ids.New(), long[:40])
		var fields map[string]*pb.Value
		if i < 1000 {
			fields = map[string]*pb.Value{name + "*" + long[:200]: nil}
		}
		observe(a, time.Duration(i), "Commit", setRequest(name+"/"+long+name, fields))
		if i%5 > 0 {
			return nil
		}
		order := []*pb.StructuredQuery_Order{{Field: &pb.StructuredQuery_FieldReference{FieldPath: "a" + name}}, {Field: &pb.StructuredQuery_FieldReference{FieldPath: "b"}}}
		a.Observe(t.Context(), &firestorex.Event{Method: "RunQuery", Transaction: []byte(name), First: name, Request: &pb.RunQueryRequest{
			QueryType: &pb.RunQueryRequest_StructuredQuery{StructuredQuery: &pb.StructuredQuery{
				From: []*pb.StructuredQuery_CollectionSelector{{CollectionId: name}}, OrderBy: order, Offset: 1,
			}},
		}})
		return nil
	})
	if n := len(slices.DeleteFunc(a.Findings(), func(f advisor.Finding) bool { return f.Rule != advisor.RuleFieldName })); n != 100 {
		t.Errorf("it keeps %d of the 1,000 bad field names, want 100", n)
	}
	// The costliest schema has long names and a map of its own for half the fields.
	for i := range 300 {
		fields := map[string]*pb.Value{}
		for range 60 {
			inner := map[string]*pb.Value{ids.New() + long[:44]: text(long)}
			fields[ids.New()+long[:44]] = &pb.Value{ValueType: &pb.Value_MapValue{MapValue: &pb.MapValue{Fields: inner}}}
		}
		observe(a, 0, "Commit", setRequest(fmt.Sprint("c", i, "/d"), fields))
	}
	if kept := heap() - before; kept > 28e6 {
		t.Errorf("the advisor keeps %d bytes", kept)
	} else {
		t.Logf("the advisor keeps %d bytes", kept)
	}
	runtime.KeepAlive(a)
}

func BenchmarkObserve(b *testing.B) {
	fields := map[string]*pb.Value{"name": text("Ada"), "city": text("London"), "note": text("a few words"), "n": {ValueType: &pb.Value_IntegerValue{}}}
	for name, request := range map[string]func() proto.Message{
		"BatchGetDocuments": func() proto.Message {
			return &pb.BatchGetDocumentsRequest{Documents: []string{root + "/c/" + ids.New()}}
		},
		"Commit": func() proto.Message { return setRequest("c/"+ids.New(), fields) },
		"RunQuery": func() proto.Message {
			return &pb.RunQueryRequest{Parent: root, QueryType: &pb.RunQueryRequest_StructuredQuery{StructuredQuery: &pb.StructuredQuery{
				From:    []*pb.StructuredQuery_CollectionSelector{{CollectionId: "c"}},
				OrderBy: []*pb.StructuredQuery_Order{{Field: &pb.StructuredQuery_FieldReference{FieldPath: "n"}}},
				StartAt: &pb.Cursor{Values: []*pb.Value{text(ids.New())}},
			}}}
		},
	} {
		b.Run(name, func(b *testing.B) {
			events := make([]firestorex.Event, 50_000)
			for i := range events {
				events[i] = firestorex.Event{Method: name, Collection: "c", Request: request(), RPCs: 1}
			}
			a := advisor.New(nil)
			b.ReportAllocs()
			for i := 0; b.Loop(); i++ {
				e := &events[i%len(events)]
				e.Start = epoch.Add(time.Duration(i) * time.Millisecond)
				a.Observe(b.Context(), e)
			}
		})
	}
}
