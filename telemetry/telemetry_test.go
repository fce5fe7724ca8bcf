package telemetry_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"cloud.google.com/go/firestore"
	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"
	"go.opentelemetry.io/otel/trace/noop"
	"google.golang.org/grpc/codes"

	"github.com/firestorex/firestorex"
	"github.com/firestorex/firestorex/firestoretest"
	"github.com/firestorex/firestorex/telemetry"
)

// work meets a retry, a resume, a failure and an unknown outcome. Every document
// ID and value, and one collection ID, holds the word "secret".
func work(ctx context.Context, t *testing.T, observer firestorex.Observer) {
	t.Helper()
	if os.Getenv("FIRESTORE_EMULATOR_HOST") != "" {
		workOn(ctx, t, firestoretest.New(t), observer)
		return
	}
	synctest.Test(t, func(t *testing.T) { // so that the waits before retries take no real time
		srv := firestoretest.NewWithOptions(t, &firestoretest.Options{NoNetwork: true})
		srv.Inject(firestoretest.Delay(time.Millisecond)) // or a call would have no duration
		workOn(context.WithoutCancel(ctx), t, srv, observer)
	})
}

func workOn(ctx context.Context, t *testing.T, srv *firestoretest.Server, observer firestorex.Observer) {
	t.Helper()
	c := srv.ClientWithConfig(t, firestorex.Config{Observers: []firestorex.Observer{observer}})
	check := func(_ any, err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	orders, data := c.Collection("users/secret/orders"), map[string]any{"note": "secret"}

	srv.Inject(firestoretest.Reject(codes.Aborted).On(firestoretest.Commit).Times(1))
	for i := range 3 {
		check(orders.Doc(fmt.Sprint("secret", i)).Set(ctx, data))
	}
	srv.Inject(firestoretest.Cut(2).On(firestoretest.RunQuery).Times(1))
	check(orders.Where("note", "==", "secret").OrderBy(firestore.DocumentID, firestore.Asc).Documents(ctx).GetAll())
	check(c.Doc("secret@example.com/secret").Delete(ctx))

	writer := c.BulkWriter(ctx)
	check(writer.Set(c.Doc("imports/secret"), data))
	writer.End()

	srv.Inject(firestoretest.Reject(codes.PermissionDenied).WithStatus(codes.PermissionDenied, "no access to vault/secret").Times(1))
	if _, err := c.Doc("vault/secret").Get(ctx); err == nil {
		t.Fatal("the rejected read succeeded")
	}
	srv.Inject(firestoretest.LoseReply().On(firestoretest.Commit).Times(1))
	if _, err := c.Doc("tallies/secret").Set(ctx, map[string]any{"n": firestore.Increment(1)}, firestore.MergeAll); !errors.Is(err, firestorex.ErrOutcomeUnknown) {
		t.Fatalf("the increment returned %v", err)
	}
}

// newMetrics returns an observer, and a function that lists its series as
// "name attributes value". The value of a histogram is its count.
func newMetrics(t *testing.T, maxCollections int) (firestorex.Observer, func() string) {
	t.Helper()
	reader := sdkmetric.NewManualReader()
	observer, err := telemetry.OpenTelemetry(&telemetry.Options{
		MeterProvider: sdkmetric.NewMeterProvider(sdkmetric.WithReader(reader)), MaxCollections: maxCollections,
	})
	if err != nil {
		t.Fatal(err)
	}
	return observer, func() string {
		var collected metricdata.ResourceMetrics
		if err := reader.Collect(t.Context(), &collected); err != nil {
			t.Fatal(err)
		}
		var out strings.Builder
		for _, m := range collected.ScopeMetrics[0].Metrics {
			line := func(set attribute.Set, value any) { fmt.Fprintln(&out, m.Name, encode(set), value) }
			switch data := m.Data.(type) {
			case metricdata.Sum[int64]:
				for _, p := range data.DataPoints {
					line(p.Attributes, p.Value)
				}
			case metricdata.Gauge[float64]:
				for _, p := range data.DataPoints {
					line(p.Attributes, p.Value)
				}
			case metricdata.Histogram[float64]:
				for _, p := range data.DataPoints {
					line(p.Attributes, p.Count)
				}
			case metricdata.Histogram[int64]:
				for _, p := range data.DataPoints {
					line(p.Attributes, p.Count)
				}
			}
		}
		return out.String()
	}
}

func encode(set attribute.Set) string { return set.Encoded(attribute.DefaultEncoder()) }

func series(collection, method, status string) string {
	s := fmt.Sprintf("db.collection.name=%s,db.namespace=(default),db.operation.name=%s", collection, method)
	if status == "" {
		return s + ",db.system.name=gcp.firestore"
	}
	return fmt.Sprintf("%s,db.response.status_code=%s,db.system.name=gcp.firestore,error.type=%[2]s", s, status)
}

func wantLines(t *testing.T, output string, want ...string) {
	t.Helper()
	for _, line := range want {
		if !strings.Contains(output, line) {
			t.Errorf("no %s in\n%s", line, output)
		}
	}
	if strings.Contains(output, "secret") {
		t.Errorf("an ID or a value shows in\n%s", output)
	}
}

func TestMetrics(t *testing.T) {
	t.Parallel()
	observer, collect := newMetrics(t, 0)
	work(t.Context(), t, observer)
	observer.Observe(t.Context(), &firestorex.Event{Method: "GetDocument", Database: "projects/p/databases/(default)", Collection: "slow", Hedges: 1})
	wantLines(t, collect(),
		"db.client.operation.duration "+series("orders", "Commit", "")+" 3\n",
		"db.client.operation.duration "+series("vault", "BatchGetDocuments", "PERMISSION_DENIED")+" 1\n",
		"db.client.response.returned_rows "+series("orders", "RunQuery", "")+" 1\n",
		"firestorex.retries "+series("orders", "Commit", "")+" 1\n",
		"firestorex.resumes "+series("orders", "RunQuery", "")+" 1\n",
		"firestorex.hedges "+series("slow", "GetDocument", "")+" 1\n",
		"firestorex.unknown_outcomes "+series("tallies", "Commit", "OUTCOME_UNKNOWN")+" 1\n",
		"firestorex.billed.reads "+series("orders", "RunQuery", "")+" 3\n",
		"firestorex.billed.writes "+series("orders", "Commit", "")+" 3\n",
		"firestorex.billed.deletes "+series("<e-mail address>", "Commit", "")+" 1\n",
		"firestorex.ramp.rate "+series("imports", "BatchWrite", "")+" 500\n")
}

func TestCollectionsAreCapped(t *testing.T) {
	t.Parallel()
	observer, collect := newMetrics(t, 3)
	for i := range 1000 {
		observer.Observe(t.Context(), &firestorex.Event{
			Method: "Commit", Database: "projects/p/databases/(default)", Collection: fmt.Sprint("c", i%500), Duration: time.Millisecond,
		})
	}
	got := collect()
	wantLines(t, got, series("c2", "Commit", "")+" 2\n", series("_OTHER", "Commit", "")+" 994\n")
	if n := strings.Count(got, "\n"); n != 4 {
		t.Errorf("there are %d series, want 4", n)
	}
	if _, err := telemetry.OpenTelemetry(&telemetry.Options{MaxCollections: -1}); err == nil || !strings.Contains(err.Error(), "MaxCollections") {
		t.Errorf("a negative cap gave %v", err)
	}
}

func TestSpanEvents(t *testing.T) {
	t.Run("own provider", func(t *testing.T) {
		spans := tracetest.NewSpanRecorder()
		provider := sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(spans))
		testSpanEvents(t, provider, spans, &telemetry.Options{TracerProvider: provider})
	})
	t.Run("global provider", func(t *testing.T) {
		spans := tracetest.NewSpanRecorder()
		provider := sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(spans))
		otel.SetTracerProvider(provider)
		defer otel.SetTracerProvider(noop.NewTracerProvider())
		testSpanEvents(t, provider, spans, nil)
	})
}

func testSpanEvents(t *testing.T, provider *sdktrace.TracerProvider, spans *tracetest.SpanRecorder, opts *telemetry.Options) {
	observer, err := telemetry.OpenTelemetry(opts)
	if err != nil {
		t.Fatal(err)
	}
	ctx, span := provider.Tracer("test").Start(t.Context(), "request")
	work(ctx, t, observer)
	span.End()

	var out strings.Builder
	for _, s := range spans.Ended() {
		for _, e := range s.Events() {
			if e.Name == "exception" || s.SpanContext().TraceID() != span.SpanContext().TraceID() {
				continue // the SDK's own record of an error, or another trace
			}
			set, _ := attribute.NewSetWithFiltered(e.Attributes, func(kv attribute.KeyValue) bool { return kv.Key != "firestorex.duration" })
			fmt.Fprintln(&out, e.Name, encode(set))
		}
	}
	wantLines(t, out.String(),
		"firestorex.call "+series("orders", "Commit", "")+",firestorex.billed.writes=1,firestorex.retries=1\n",
		"firestorex.call "+series("orders", "RunQuery", "")+",firestorex.billed.reads=3,firestorex.resumes=1\n",
		"firestorex.call "+series("vault", "BatchGetDocuments", "PERMISSION_DENIED")+"\n")
}

func TestLog(t *testing.T) {
	t.Parallel()
	for level, lines := range map[slog.Level]int{slog.LevelDebug: 8, slog.LevelInfo: 4, slog.LevelWarn: 2, slog.LevelError: 1} {
		var out bytes.Buffer
		work(t.Context(), t, telemetry.Log(slog.New(slog.NewTextHandler(&out, &slog.HandlerOptions{Level: level}))))
		wantLines(t, out.String(), `level=ERROR msg="firestore call" method=Commit database=(default) collection=tallies status=OUTCOME_UNKNOWN`)
		if got := strings.Count(out.String(), "\n"); got != lines {
			t.Errorf("at level %v there are %d records, want %d:\n%s", level, got, lines, &out)
		}
	}
}
