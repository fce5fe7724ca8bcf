package lostvalue

import (
	"context"
	"fmt"
	"math/big"
	"net/netip"
	"sync"
	"time"

	"cloud.google.com/go/firestore"
	"github.com/firestorex/firestorex"
	"google.golang.org/genproto/googleapis/type/latlng"
	"google.golang.org/protobuf/types/known/emptypb"
	"google.golang.org/protobuf/types/known/timestamppb"
)

type (
	Line    struct{ Price *big.Rat }
	Invoice struct{ Lines []Line }
	Day     time.Time
	Key     string
	Cents   int64
	Base    struct{ ID string }
	Derived struct{ *Base }
	Host    struct {
		netip.Addr
		Name string
	}
	Stamped struct {
		At time.Time `firestore:"at,serverTimestamp"`
	}
	BadStamp struct {
		At string `firestore:"at,serverTimestamp"`
	}
	Twice struct {
		A int `firestore:"n"`
		B int `firestore:"n"`
	}
	Ours struct {
		ID string `firestorex:"id"`
	}
	Money    struct{ Units int64 }
	Envelope struct{ Body any }
	Kept     struct {
		sync.Mutex
		Base
		ID       string // hides Base.ID
		When     time.Time
		Maybe    *time.Time
		Proto    *timestamppb.Timestamp
		Empty    *emptypb.Empty
		Where    *latlng.LatLng
		Ref      *firestore.DocumentRef
		Vector   firestore.Vector32
		Set      map[string]struct{}
		InList   []map[Key]int
		Children []*Kept
		Skipped  chan int `firestore:"-"`
		Filled   string   `firestore:"-" firestorex:"id"`
		private  uint64
	}
)

func (Money) MarshalFirestore() (any, error) { return nil, nil }
func (*Money) UnmarshalFirestore(any) error  { return nil }

func everyCall(ctx context.Context, c *firestore.Client, tx *firestore.Transaction, ref *firestore.DocumentRef, v Invoice, n big.Int) {
	ref.Set(ctx, v)                  // want `^Invoice.Lines\[\].Price \(big.Rat\) has no exported fields, so the SDK stores it as {}; .*firestorex.Repo.* \(lostvalue\)$`
	ref.Create(ctx, &v)              // want `as {}`
	ref.Parent.Add(ctx, v)           // want `as {}`
	tx.Set(ref, v)                   // want `as {}`
	tx.Create(ref, v)                // want `as {}`
	c.Batch().Set(ref, v)            // want `as {}`
	c.Batch().Create(ref, v)         // want `as {}`
	c.BulkWriter(ctx).Set(ref, v)    // want `as {}`
	c.BulkWriter(ctx).Create(ref, v) // want `as {}`

	ref.Update(ctx, []firestore.Update{{Path: "n", Value: n}})               // want `as {}`
	tx.Update(ref, []firestore.Update{{"n", nil, n}})                        // want `as {}`
	c.Batch().Update(ref, []firestore.Update{{Path: "n", Value: n}})         // want `as {}`
	c.BulkWriter(ctx).Update(ref, []firestore.Update{{Path: "n", Value: n}}) // want `as {}`

	q := ref.Parent.Query
	_ = q.Where("n", "==", n)                                                        // want `as {}`
	_ = q.WherePath(firestore.FieldPath{"n"}, "in", []uint{1})                       // want `\(uint\) is refused`
	_ = q.WhereEntity(firestore.PropertyFilter{Path: "n", Operator: "==", Value: n}) // want `as {}`
	_ = q.StartAfter("a", n)                                                         // want `as {}`
	_ = q.Where("m", "==", map[Key]int{})
}

func everyProblem(ctx context.Context, ref *firestore.DocumentRef, snap *firestore.DocumentSnapshot, d Derived, s fmt.Stringer) {
	ref.Set(ctx, struct{ D Day }{})          // want `\(lostvalue.Day\) has no exported fields.*which keeps it`
	ref.Set(ctx, struct{ N uint64 }{})       // want `\(uint64\) is refused by the SDK; use int64`
	ref.Set(ctx, struct{ F func() }{})       // want `is refused`
	ref.Set(ctx, struct{ Err error }{})      // want `\(error\) is refused`
	ref.Set(ctx, map[int]string{})           // want `keys of type int, which are refused`
	ref.Set(ctx, map[Key]string{})           // want `the SDK panics`
	ref.Set(ctx, d)                          // want `Derived.Base is an embedded pointer`
	ref.Set(ctx, Host{})                     // want `Host.Addr .* stores nothing of it`
	ref.Set(ctx, struct{ S []Stamped }{})    // want `serverTimestamp field in an array`
	ref.Set(ctx, BadStamp{})                 // want `as a serverTimestamp field`
	ref.Set(ctx, Twice{})                    // want `drops both`
	ref.Set(ctx, Ours{})                     // want `firestorex:"id", which the SDK ignores`
	ref.Set(ctx, Money{})                    // want `MarshalFirestore method that the SDK never calls`
	ref.Set(ctx, []Base{})                   // want `refused by the SDK as a document`
	ref.Set(ctx, Base{}, firestore.MergeAll) // want `takes only a map`
	snap.DataTo(&Ours{})                     // want `which the SDK ignores`
	snap.DataTo(&struct{ M Money }{})        // want `UnmarshalFirestore`

	ref.Set(ctx, &Kept{})
	ref.Set(ctx, Stamped{})
	ref.Set(ctx, struct{}{})
	ref.Set(ctx, s)
	ref.Set(ctx, map[Key]string{}, firestore.MergeAll)
	ref.Set(ctx, Host{}, firestore.Merge(firestore.FieldPath{"Name"}))
	ref.Set(ctx, map[string]any{"a": firestore.ServerTimestamp, "b": firestore.Increment(1), "c": nil, "d": firestore.ArrayUnion("x")})
	snap.DataTo(&Invoice{})
}

func insideInterfaces(ctx context.Context, ref *firestore.DocumentRef, n big.Int, cents Cents) {
	data := map[string]any{"list": []any{n}} // want `as {}`
	data["u"] = uint(1)                      // want `is refused`
	ref.Set(ctx, data)
	data["afterwards"] = n

	var updates []firestore.Update
	updates = append(updates, firestore.Update{Path: "a", Value: firestore.ArrayUnion(n)})    // want `as {}`
	updates = append(updates, firestore.Update{Path: "b", Value: firestore.Increment(cents)}) // want `refused by the SDK's Increment`
	ref.Update(ctx, updates)

	ref.Set(ctx, Envelope{Body: n}) // want `as {}`
	ref.Set(ctx, toMap(n))
	save(ctx, ref, Line{})    // want `as {}`
	saveAny(ctx, ref, Line{}) // want `as {}`
	save(ctx, ref, Base{})
	saveConverted(ctx, ref, n)

	var replaced any = n
	replaced = Base{}
	ref.Set(ctx, replaced)

	cleaned := map[string]any{"n": n}
	clean(cleaned)
	ref.Set(ctx, cleaned)
}

func toMap(n big.Int) map[string]any {
	return map[string]any{"n": n} // want `as {}`
}

func clean(map[string]any) {}

func save[T any](ctx context.Context, ref *firestore.DocumentRef, v T) { ref.Set(ctx, v) }
func saveAny(ctx context.Context, ref *firestore.DocumentRef, v any)   { ref.Set(ctx, v) }

func saveConverted(ctx context.Context, ref *firestore.DocumentRef, v any) {
	if n, ok := v.(big.Int); ok {
		v = map[string]string{"n": n.String()}
	}
	ref.Set(ctx, v)
}

func throughTheCodec(ctx context.Context, repo *firestorex.Repo[Invoice], n big.Int) {
	repo.Set(ctx, "id", Invoice{})
	repo.Update(ctx, "id", firestore.Update{Path: "n", Value: firestore.ArrayUnion(n)})
}

func throughOurClient(ctx context.Context, c *firestorex.Client) {
	c.Doc("a/b").Set(ctx, Invoice{}) // want `as {}`
}

func filled[M ~map[string]any](n big.Int) M {
	m := M{}
	m["n"] = n.String()
	return m
}

func fromGenericCode(ctx context.Context, ref *firestore.DocumentRef, n big.Int) {
	ref.Set(ctx, filled[map[string]any](n))
}
