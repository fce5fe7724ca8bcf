package memstore_test

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"time"

	pb "cloud.google.com/go/firestore/apiv1/firestorepb"
	"google.golang.org/genproto/googleapis/type/latlng"
	"google.golang.org/protobuf/types/known/wrapperspb"
)

// A generator makes random requests from few enough names and values that they
// often meet. Now and then it makes an invalid one.
type generator struct {
	*rand.Rand
	b *backend
}

func pick[T any](g generator, choices ...T) T { return choices[g.IntN(len(choices))] }

func (g generator) oneIn(n int) bool { return g.IntN(n) == 0 }

func geoPoint(lat, lng float64) *pb.Value {
	return &pb.Value{ValueType: &pb.Value_GeoPointValue{GeoPointValue: &latlng.LatLng{Latitude: lat, Longitude: lng}}}
}

func (g generator) path() string {
	if g.oneIn(150) {
		return pick(g, "c", "c/__x__", "c//a", "c/..", "__c__/a", "c/a/")
	}
	collection := pick(g, "c", "c", "c", "c", "c", "c", "d", "c/a/c", "c/a/d", "c/b/c", "d/a/c", "c/a/c/a/c", "c-")
	return collection + "/" + pick(g, "a", "a", "b", "a-", "a b", "aa", "B", "0", "10", "9", "é", "\uffff", "😀", "~", "e", "f", "g", "h", "i", "j", "__id7__", "__id12__")
}

func (g generator) fieldPath() string {
	if g.oneIn(150) {
		return pick(g, "", "a.", "a..b", "x y", "`x", "``", "__x__", "1a", "m.__x__")
	}
	return pick(g, "a", "a", "a", "a", "b", "b", "b", "list", "m", "m.a", "m.a", "m.m.a", "`x.y`", "`a`")
}

func (g generator) number() *pb.Value {
	if g.oneIn(5) {
		return value(pick[any](g, math.NaN(), math.Inf(1), math.Inf(-1), math.Copysign(0, -1), math.MaxInt64, math.MinInt64,
			float64(1<<63), 1<<53+1, 1<<53, float64(1<<53), -(1<<53 + 1), -1, -1.5))
	}
	return value(pick[any](g, 0, 1, 2, 3, 0.0, 1.0, 1.5, 2.0))
}

// price returns a number of the kind whose sums show how they were rounded.
func (g generator) price() *pb.Value {
	if g.oneIn(10) {
		return value(pick[any](g, 1e6, 3, 100))
	}
	return value(float64(1+g.IntN(2000)) / 100)
}

func (g generator) value(depth int) *pb.Value {
	if g.oneIn(400) {
		return pick(g, &pb.Value{}, array(array(1)), geoPoint(91, 0), reference("c/a"), reference(g.b.name("c")), object("", 1), object("__x__", 1))
	}
	long := strings.Repeat("x", 1500)
	switch kind := g.IntN(24); {
	case kind < 3:
		return value(pick(g, "", "a", "a", "b", "a\x00", "ab", "é", "\uffff", "😀", long+"a", long+"b"))
	case kind == 3:
		return value(pick[any](g, nil, nil, true, false))
	case kind == 4:
		return value(pick[any](g, nil, []byte{}, []byte("a"), []byte{0}, []byte{0xff}))
	case kind == 5 || kind == 10:
		return value(time.Unix(pick[int64](g, -1, 0), pick[int64](g, 0, 999, 1000)))
	case kind == 6:
		return pick(g, reference(g.b.name(g.path())), reference("projects/a/databases/b/documents/c/a"), geoPoint(0, 1), geoPoint(1, 0), geoPoint(-1, 5))
	case kind == 7 && depth == 0:
		return g.vector()
	case kind == 8 && depth < 2:
		return g.object(depth + 1)
	case kind == 9 && depth == 0:
		return g.array()
	}
	return g.number()
}

func (g generator) vector() *pb.Value {
	if g.oneIn(6) {
		return vector(g.Float64())
	}
	return vector(g.NormFloat64(), g.NormFloat64())
}

func (g generator) array() *pb.Value {
	elements := make([]any, g.IntN(4))
	for i := range elements {
		elements[i] = g.value(1)
	}
	return array(elements...)
}

func (g generator) object(depth int) *pb.Value {
	var pairs []any
	for _, name := range []string{"a", "b", "m"} {
		if g.oneIn(2) {
			pairs = append(pairs, name, g.value(depth))
		}
	}
	return object(pairs...)
}

func (g generator) write() *pb.Write {
	w := g.b.set(g.path(), "a", g.value(0), "b", g.value(0), "list", g.array(), "m", g.object(1), "x.y", g.number(), "v", g.vector(), "price", g.price())
	for _, name := range []string{"a", "b", "list", "m", "x.y", "v"} {
		if g.oneIn(8) {
			delete(w.GetUpdate().Fields, name)
		}
	}
	if g.oneIn(4) {
		w.UpdateMask = g.mask()
	}
	for g.oneIn(4) {
		w.UpdateTransforms = append(w.UpdateTransforms, g.transform())
	}
	if g.oneIn(10) {
		w = g.b.delete(g.path())
	}
	if g.oneIn(8) {
		w.CurrentDocument = &pb.Precondition{ConditionType: &pb.Precondition_Exists{Exists: g.oneIn(2)}}
	}
	return w
}

func (g generator) writes() []*pb.Write {
	writes := []*pb.Write{g.write()}
	for g.oneIn(3) {
		// The emulator misses an empty field name if a later write replaces it.
		next := g.write()
		writes = append(slices.DeleteFunc(writes, func(w *pb.Write) bool {
			return w.GetUpdate().GetName() == next.GetUpdate().GetName()+next.GetDelete() && strings.Contains(fmt.Sprint(w), `key:""`)
		}), next)
	}
	return writes
}

func (g generator) mask() *pb.DocumentMask {
	m := &pb.DocumentMask{}
	for range g.IntN(4) {
		m.FieldPaths = append(m.FieldPaths, g.fieldPath())
	}
	return m
}

func (g generator) transform() *pb.DocumentTransform_FieldTransform {
	t := &pb.DocumentTransform_FieldTransform{FieldPath: g.fieldPath()}
	operand := g.number()
	if g.oneIn(30) {
		operand = value("a")
	}
	switch g.IntN(5) {
	case 0:
		t.TransformType = &pb.DocumentTransform_FieldTransform_Increment{Increment: operand}
	case 1:
		t.TransformType = &pb.DocumentTransform_FieldTransform_Maximum{Maximum: operand}
	case 2:
		t.TransformType = &pb.DocumentTransform_FieldTransform_Minimum{Minimum: operand}
	case 3:
		t.FieldPath = pick(g, "list", t.FieldPath)
		more := g.array().GetArrayValue() // without the invalid elements that the emulator would store
		more.Values = slices.DeleteFunc(more.Values, func(v *pb.Value) bool {
			return v.GetArrayValue() != nil || v.GetMapValue().GetFields()[""] != nil
		})
		t.TransformType = &pb.DocumentTransform_FieldTransform_AppendMissingElements{AppendMissingElements: more}
	default:
		t.FieldPath = pick(g, "list", t.FieldPath)
		t.TransformType = &pb.DocumentTransform_FieldTransform_RemoveAllFromArray{RemoveAllFromArray: g.array().GetArrayValue()}
	}
	return t
}

func (g generator) queryField() string {
	if g.oneIn(10) {
		return "__name__"
	}
	return g.fieldPath()
}

func (g generator) operand(path string) *pb.Value {
	if path == "__name__" && !g.oneIn(30) {
		return reference(g.b.name(g.path()))
	}
	return g.value(0)
}

func (g generator) filter(depth int) *pb.StructuredQuery_Filter {
	if depth < 2 && g.oneIn(3) {
		f := &pb.StructuredQuery_CompositeFilter{Op: pick(g, pb.StructuredQuery_CompositeFilter_AND, pb.StructuredQuery_CompositeFilter_OR)}
		for range pick(g, 1, 2, 2, 2, 3) {
			f.Filters = append(f.Filters, g.filter(depth+1))
		}
		return &pb.StructuredQuery_Filter{FilterType: &pb.StructuredQuery_Filter_CompositeFilter{CompositeFilter: f}}
	}
	path := g.queryField()
	if g.oneIn(8) {
		return &pb.StructuredQuery_Filter{FilterType: &pb.StructuredQuery_Filter_UnaryFilter{UnaryFilter: &pb.StructuredQuery_UnaryFilter{
			Op:          pb.StructuredQuery_UnaryFilter_Operator(2 + g.IntN(4)),
			OperandType: &pb.StructuredQuery_UnaryFilter_Field{Field: field(path)},
		}}}
	}
	op := pb.StructuredQuery_FieldFilter_Operator(1 + g.IntN(10))
	if strings.HasPrefix(op.String(), "ARRAY") && !g.oneIn(4) {
		path = "list"
	}
	if isList := strings.HasSuffix(op.String(), "IN") || strings.HasSuffix(op.String(), "ANY"); !isList || g.oneIn(30) {
		return where(path, op, g.operand(path))
	}
	operands := make([]any, pick(g, 1, 2, 2, 2, 3, 3, 3, 4, 4, 6, 11))
	for i := range operands {
		operands[i] = g.operand(path)
	}
	return where(path, op, array(operands...))
}

func (g generator) cursor(order []*pb.StructuredQuery_Order) *pb.Cursor {
	if len(order) == 0 && !g.oneIn(10) || !g.oneIn(3) {
		return nil
	}
	c := &pb.Cursor{Before: g.oneIn(2)}
	for _, o := range order[:min(len(order), 1+g.IntN(3))] {
		c.Values = append(c.Values, g.operand(o.Field.FieldPath))
	}
	if g.oneIn(15) {
		c.Values = append(c.Values, g.operand(pick(g, "a", "__name__")))
	}
	return c
}

func (g generator) query() *pb.RunQueryRequest {
	var orderBy []string
	for range pick(g, 0, 0, 0, 1, 1, 1, 2) {
		orderBy = append(orderBy, pick(g, "", "-")+g.fieldPath())
	}
	if g.oneIn(4) {
		orderBy = append(orderBy, pick(g, "__name__", "__name__", "-__name__"))
	}
	q := from(pick(g, "c", "c", "c", "c", "c", "c", "c", "c", "c", "c", "c", "c", "d", ""), orderBy...)
	q.From[0].AllDescendants = g.oneIn(3)
	if !g.oneIn(4) {
		q.Where = g.filter(0)
	}
	q.StartAt, q.EndAt = g.cursor(q.OrderBy), g.cursor(q.OrderBy)
	if g.oneIn(4) {
		q.Limit = wrapperspb.Int32(pick[int32](g, 1, 1, 2, 2, 3, 3, 5, 5, 9, 9, 0, -1))
	}
	if g.oneIn(8) {
		q.Offset = pick[int32](g, 1, 1, 2, 2, 5, 100, -1)
	}
	if g.oneIn(8) {
		q.Select = &pb.StructuredQuery_Projection{}
		for range g.IntN(3) {
			q.Select.Fields = append(q.Select.Fields, field(g.queryField()))
		}
	}
	req := g.b.query(q, nil)
	if g.oneIn(8) && (!q.From[0].AllDescendants || q.From[0].CollectionId == "" || g.oneIn(5)) {
		req.Parent = g.b.name(pick(g, "c/a", "c/a", "c/b", "c/a/c/a", "d/a"))
	}
	return req
}

func (g generator) nearestQuery() *pb.RunQueryRequest {
	req := g.query()
	q := req.GetStructuredQuery()
	if !g.oneIn(4) {
		q.OrderBy, q.StartAt, q.EndAt, q.Limit, q.Offset = nil, nil, nil, nil, 0
	}
	q.FindNearest = &pb.StructuredQuery_FindNearest{
		VectorField:         field("v"),
		QueryVector:         vector(g.NormFloat64(), g.NormFloat64()),
		DistanceMeasure:     pb.StructuredQuery_FindNearest_DistanceMeasure(1 + g.IntN(3)),
		Limit:               wrapperspb.Int32(pick[int32](g, 1, 3, 3, 10, 10, 1000, 1001)),
		DistanceResultField: pick(g, "", "distance"),
	}
	if g.oneIn(3) {
		q.FindNearest.DistanceThreshold = wrapperspb.Double(g.Float64())
	}
	return req
}

func (g generator) sumOfDoubles() *pb.RunAggregationQueryRequest {
	req := g.aggregation()
	q := req.GetStructuredAggregationQuery()
	q.GetStructuredQuery().Select = nil
	q.Aggregations = []*pb.StructuredAggregationQuery_Aggregation{sumOf("price"), averageOf("price")}
	return req
}

func (g generator) aggregation() *pb.RunAggregationQueryRequest {
	req := g.query()
	q := &pb.StructuredAggregationQuery{QueryType: &pb.StructuredAggregationQuery_StructuredQuery{StructuredQuery: req.GetStructuredQuery()}}
	for range pick(g, 1, 1, 1, 2, 2, 3) {
		a := &pb.StructuredAggregationQuery_Aggregation{Alias: pick(g, "", "", "", "x", "y", "z z")}
		switch g.IntN(4) {
		case 0:
			a.Operator = sumOf(g.fieldPath()).Operator
		case 1:
			a.Operator = averageOf(g.fieldPath()).Operator
		default:
			count := &pb.StructuredAggregationQuery_Aggregation_Count{}
			if g.oneIn(4) {
				count.UpTo = wrapperspb.Int64(pick[int64](g, -1, 0, 1, 3, 3, 10))
			}
			a.Operator = &pb.StructuredAggregationQuery_Aggregation_Count_{Count: count}
		}
		q.Aggregations = append(q.Aggregations, a)
	}
	return &pb.RunAggregationQueryRequest{Parent: req.Parent, QueryType: &pb.RunAggregationQueryRequest_StructuredAggregationQuery{StructuredAggregationQuery: q}}
}
