package telemetry

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"
	semconv "go.opentelemetry.io/otel/semconv/v1.40.0"
	"go.opentelemetry.io/otel/trace"

	"github.com/firestorex/firestorex"
	"github.com/firestorex/firestorex/internal/errs"
	"github.com/firestorex/firestorex/internal/redact"
)

const (
	scope  = "github.com/firestorex/firestorex/telemetry"
	prefix = "firestorex."
	// other is OpenTelemetry's name for a value that did not fit.
	other = "_OTHER"
)

// Options adjusts [OpenTelemetry]. The zero value is ready to use.
type Options struct {
	// MeterProvider receives the metrics. Nil means the global one.
	MeterProvider metric.MeterProvider
	// TracerProvider makes the spans for calls that outlast the SDK's own span,
	// as queries do. Nil means the global one.
	TracerProvider trace.TracerProvider
	// MaxCollections is how many collection IDs get series of their own. Later
	// ones share the name "_OTHER". Zero means 100.
	MaxCollections int
}

// OpenTelemetry returns an observer that records metrics by the database
// semantic conventions, and adds the span event "firestorex.call" for each call
// in a sampled trace. opts may be nil.
//
// The metrics are db.client.operation.duration, db.client.response.returned_rows,
// and under "firestorex.": retries, resumes, hedges, unknown_outcomes,
// billed.reads, billed.writes, billed.deletes and ramp.rate.
func OpenTelemetry(opts *Options) (firestorex.Observer, error) {
	opts = cmp.Or(opts, &Options{})
	if opts.MaxCollections < 0 {
		return nil, errs.Invalid("telemetry: Options.MaxCollections is %d, and must be zero or more", opts.MaxCollections)
	}
	o := &otelObserver{
		tracer:         cmp.Or(opts.TracerProvider, otel.GetTracerProvider()).Tracer(scope, trace.WithSchemaURL(semconv.SchemaURL)),
		maxCollections: cmp.Or(opts.MaxCollections, 100),
		collections:    map[string]bool{},
		series:         map[seriesKey]*series{},
	}
	meter := cmp.Or(opts.MeterProvider, otel.GetMeterProvider()).Meter(scope, metric.WithSchemaURL(semconv.SchemaURL))
	if err := o.register(meter); err != nil {
		return nil, fmt.Errorf("telemetry: %w", err)
	}
	return o, nil
}

type otelObserver struct {
	tracer   trace.Tracer
	duration metric.Float64Histogram
	rows     metric.Int64Histogram
	rampRate metric.Float64Gauge
	counters map[string]metric.Int64Counter
	redacted redact.Collections

	mu             sync.Mutex
	maxCollections int
	collections    map[string]bool // the IDs that have series of their own
	series         map[seriesKey]*series
}

func (o *otelObserver) register(meter metric.Meter) error {
	var failures [3]error
	o.duration, failures[0] = meter.Float64Histogram("db.client.operation.duration",
		metric.WithUnit("s"), metric.WithDescription("Duration of database client operations."),
		metric.WithExplicitBucketBoundaries(0.001, 0.005, 0.01, 0.05, 0.1, 0.5, 1, 5, 10))
	o.rows, failures[1] = meter.Int64Histogram("db.client.response.returned_rows",
		metric.WithUnit("{row}"), metric.WithDescription("The actual number of records returned by the database operation."),
		metric.WithExplicitBucketBoundaries(1, 2, 5, 10, 20, 50, 100, 200, 500, 1000, 2000, 5000, 10000))
	o.rampRate, failures[2] = meter.Float64Gauge(prefix+"ramp.rate",
		metric.WithUnit("{write}/s"), metric.WithDescription("The pace to which bulk writes are held."))
	err := errors.Join(failures[:]...)

	o.counters = map[string]metric.Int64Counter{}
	for _, c := range []struct{ name, unit, description string }{
		{"retries", "{attempt}", "Attempts that began again from the start."},
		{"resumes", "{attempt}", "Cut streams that went on from their last result."},
		{"hedges", "{attempt}", "Duplicates sent for slow reads."},
		{"unknown_outcomes", "{write}", "Writes that may or may not have taken effect."},
		{"billed.reads", "{operation}", "Estimated billed reads."},
		{"billed.writes", "{operation}", "Estimated billed writes."},
		{"billed.deletes", "{operation}", "Estimated billed deletes."},
	} {
		counter, failure := meter.Int64Counter(prefix+c.name, metric.WithUnit(c.unit), metric.WithDescription(c.description))
		o.counters[c.name], err = counter, errors.Join(err, failure)
	}
	return err
}

func (o *otelObserver) Observe(ctx context.Context, e *firestorex.Event) {
	s := o.seriesOf(e)
	if e.Duration > 0 { // a listener's snapshot has none
		o.duration.Record(ctx, e.Duration.Seconds(), s.option)
	}
	if e.Method == "RunQuery" || e.Method == "BatchGetDocuments" || e.Documents > 0 {
		o.rows.Record(ctx, int64(e.Documents), s.option)
	}
	if e.RampRate > 0 {
		o.rampRate.Record(ctx, e.RampRate, s.option)
	}
	for _, c := range countsOf(e) {
		if c.value > 0 {
			o.counters[c.name].Add(ctx, c.value, s.option)
		}
	}
	if trace.SpanContextFromContext(ctx).IsSampled() {
		o.trace(ctx, e, s)
	}
}

func (o *otelObserver) trace(ctx context.Context, e *firestorex.Event, s *series) {
	end := trace.WithTimestamp(e.Start.Add(e.Duration))
	span := trace.SpanFromContext(ctx)
	if !span.IsRecording() {
		// The SDK ends a query's span at the first row, and its spans record nothing
		// without a global provider. The event then needs a span of its own.
		_, span = o.tracer.Start(ctx, s.name,
			trace.WithSpanKind(trace.SpanKindClient), trace.WithTimestamp(e.Start), trace.WithAttributes(s.set.ToSlice()...))
		defer span.End(end)
	}
	attrs := append(s.set.ToSlice(), attribute.Float64(prefix+"duration", e.Duration.Seconds()))
	for _, c := range countsOf(e) {
		if c.value > 0 {
			attrs = append(attrs, attribute.Int64(prefix+c.name, c.value))
		}
	}
	span.AddEvent(prefix+"call", end, trace.WithAttributes(attrs...))
}

type seriesKey struct{ method, database, collection, status string }

// A series is the set of attributes for one seriesKey. It is cached because
// building it for each call would be costly.
type series struct {
	name   string // for a span
	set    attribute.Set
	option metric.MeasurementOption
}

func (o *otelObserver) seriesOf(e *firestorex.Event) *series {
	key := seriesKey{e.Method, databaseID(e.Database), redact.Name(o.redacted.Of(e)), statusOf(e.Err)}
	o.mu.Lock()
	defer o.mu.Unlock()
	if key.collection != "" && !o.collections[key.collection] {
		if len(o.collections) < o.maxCollections {
			o.collections[key.collection] = true
		} else {
			key.collection = other
		}
	}
	if o.series[key] == nil {
		set := attribute.NewSet(key.attributes()...)
		o.series[key] = &series{strings.TrimSpace(key.method + " " + key.collection), set, metric.WithAttributeSet(set)}
	}
	return o.series[key]
}

func (k seriesKey) attributes() []attribute.KeyValue {
	attrs := []attribute.KeyValue{
		semconv.DBSystemNameKey.String("gcp.firestore"), semconv.DBNamespace(k.database), semconv.DBOperationName(k.method),
	}
	if k.collection != "" {
		attrs = append(attrs, semconv.DBCollectionName(k.collection))
	}
	if k.status != "OK" {
		attrs = append(attrs, semconv.DBResponseStatusCode(k.status), semconv.ErrorTypeKey.String(k.status))
	}
	return attrs
}
