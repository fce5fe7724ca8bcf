package plan

import (
	"context"
	"slices"

	pb "cloud.google.com/go/firestore/apiv1/firestorepb"

	"github.com/firestorex/firestorex/internal/core"
	"github.com/firestorex/firestorex/internal/query"
	"github.com/firestorex/firestorex/internal/wire"
)

// A sorter puts documents in the order in which the server would return them.
//
// The editions disagree about long values: Standard compares only their first 1,500
// bytes, and Enterprise compares all. So when a sorter first meets one, it spends
// one read to see which the server does.
type sorter struct {
	plan      *Plan
	asked     bool
	truncates bool
}

func (s *sorter) compare(a, b []*pb.Value) int {
	return query.ComparePositions(s.plan.Query.GetOrderBy(), a, b)
}

// position returns the values by which to compare doc, which one of parts returned under opts.
func (s *sorter) position(ctx context.Context, doc *pb.Document, parts []*pb.StructuredQuery, opts core.ReadOptions) ([]*pb.Value, error) {
	after, err := query.After(s.plan.Query.GetOrderBy(), doc)
	if err != nil {
		return nil, err
	}
	values := after.GetValues()
	for i, value := range values {
		short := query.Truncate(value)
		if short != value && !s.asked {
			if s.truncates, err = s.findsByOtherEnding(ctx, values, i, parts, opts); err != nil {
				return nil, err
			}
			s.asked = true
		}
		if s.truncates {
			values[i] = short
		}
	}
	return values, nil
}

// findsByOtherEnding reports whether a cursor still finds the document at position
// when the end of its long value, position[long], is changed.
func (s *sorter) findsByOtherEnding(ctx context.Context, position []*pb.Value, long int, parts []*pb.StructuredQuery, opts core.ReadOptions) (bool, error) {
	changed := slices.Clone(position)
	changed[long] = lengthen(position[long])
	for _, part := range parts {
		probe := query.Copy(part)
		probe.StartAt, probe.EndAt, probe.Limit = &pb.Cursor{Values: changed, Before: true}, &pb.Cursor{Values: changed}, nil
		page, err := s.plan.Client.FirstPage(ctx, s.plan.Parent, probe, &core.ScanOptions{ReadOptions: opts, PageSize: 1})
		if err != nil || len(page.Docs) > 0 {
			return err == nil, err
		}
	}
	return false, nil
}

// lengthen returns a string, bytes, array or map that begins with all of v.
func lengthen(v *pb.Value) *pb.Value {
	switch v := v.GetValueType().(type) {
	case *pb.Value_StringValue:
		return wire.String(v.StringValue + "z")
	case *pb.Value_BytesValue:
		return wire.Bytes(append(slices.Clip(v.BytesValue), 'z'))
	case *pb.Value_ArrayValue:
		return wire.Array(append(slices.Clip(v.ArrayValue.GetValues()), wire.Int(0)))
	}
	fields, last := map[string]*pb.Value{}, ""
	for name, value := range v.GetMapValue().GetFields() {
		fields[name], last = value, max(last, name)
	}
	fields[last+"z"] = wire.Int(0)
	return wire.Map(fields)
}
