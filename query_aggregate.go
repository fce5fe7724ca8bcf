package firestorex

import (
	"context"

	pb "cloud.google.com/go/firestore/apiv1/firestorepb"
	"google.golang.org/grpc/codes"

	"github.com/firestorex/firestorex/internal/checked"
	"github.com/firestorex/firestorex/internal/errs"
	"github.com/firestorex/firestorex/internal/plan"
)

// Count returns how many results there are, without fetching them. It is billed one
// read for each thousand, and at least one for each request of a split query.
//
// If an "array-contains-any" or an OR had to be split, a document can be in several
// parts. Count then fetches the IDs, at one read each, so as to count it once.
func (q Query[T]) Count(ctx context.Context) (int64, error) {
	p, err := q.plan()
	if err != nil {
		return 0, err
	}
	return q.repo.count(ctx, p)
}

func (r *Repo[T]) count(ctx context.Context, p *plan.Plan) (int64, error) {
	n, err := p.Count(ctx)
	if err != nil {
		return 0, r.queryError(err)
	}
	return n, nil
}

// Sum adds up the numbers that the results hold at path. It is billed like
// [Query.Count], except that if q has a Limit or uses the document ID, it fetches the field
// from each result. A field that is not stored as a number, such as a decimal, is refused.
func (q Query[T]) Sum(ctx context.Context, path string) (float64, error) {
	total, err := q.total(ctx, path, checked.Query.Summed)
	if err != nil {
		return 0, err
	}
	return total.Float(), nil
}

// SumInt is [Query.Sum] for a field of integers, and is exact. It fails with the status
// code OUT_OF_RANGE if the sum overflows, or if a document holds a floating-point number there.
func (q Query[T]) SumInt(ctx context.Context, path string) (int64, error) {
	total, err := q.total(ctx, path, checked.Query.SummedExactly)
	if err != nil {
		return 0, err
	}
	sum, exact := total.Int()
	if !exact {
		return 0, q.repo.queryError(errs.Errorf(codes.OutOfRange, "the sum overflows an int64, or has a term that is not an integer; use Sum"))
	}
	return sum, nil
}

// Avg returns the mean of the numbers that the results hold at path, and ok is false if
// there are none. It is billed like [Query.Sum], except that for any split query it
// fetches the field from each result. A field that is left out while it is zero is refused,
// unless q excludes zero, since the mean would not count those documents.
func (q Query[T]) Avg(ctx context.Context, path string) (mean float64, ok bool, err error) {
	p, field, err := q.planWithField(path, checked.Query.Averaged)
	if err != nil {
		return 0, false, err
	}
	mean, ok, err = p.Avg(ctx, field)
	return mean, ok, q.repo.queryError(err)
}

// A fieldCheck returns the field at a path, if it suits the call that is being made.
type fieldCheck func(q checked.Query, path string) (*pb.StructuredQuery_FieldReference, error)

func (q Query[T]) planWithField(path string, check fieldCheck) (*plan.Plan, *pb.StructuredQuery_FieldReference, error) {
	p, err := q.plan()
	if err != nil {
		return nil, nil, err
	}
	field, err := check(checked.Of(q), path)
	return p, field, q.repo.queryError(err)
}

func (q Query[T]) total(ctx context.Context, path string, check fieldCheck) (*plan.Total, error) {
	p, field, err := q.planWithField(path, check)
	if err != nil {
		return nil, err
	}
	total, err := p.Sum(ctx, field)
	return total, q.repo.queryError(err)
}
