package mutate_test

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	pb "cloud.google.com/go/firestore/apiv1/firestorepb"
	"github.com/google/go-cmp/cmp"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/firestorex/firestorex/codec"
	"github.com/firestorex/firestorex/internal/mutate"
)

const (
	name    = "projects/p/databases/d/documents/c/d"
	refused = "refused"
)

var now = time.Unix(1e9, 0).UTC()

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

var standard = must(codec.New(nil))

// parse reads JSON in which ' stands for ".
func parse(text string) (fields map[string]any) {
	if err := json.Unmarshal([]byte(strings.ReplaceAll(text, "'", `"`)), &fields); err != nil {
		panic(err)
	}
	return fields
}

func document(fields map[string]any) *pb.Document {
	doc := must(standard.Set(name, fields)).GetUpdate()
	doc.UpdateTime = timestamppb.New(now)
	return doc
}

// edit returns the fields that the write for f leaves, with every number a float64.
func edit[T any](stored map[string]any, f func(*T), opts *mutate.Options) (map[string]any, error) {
	doc := document(stored)
	write, err := mutate.Rewrite(standard, doc, now, func(v *T) error { f(v); return nil }, opts)
	if write != nil {
		doc = must(mutate.Apply(doc, write, now))
	}
	var fields map[string]any
	must(0, standard.Unmarshal(doc, &fields))
	return parse(string(must(json.Marshal(fields)))), err
}

func check[T any](t *testing.T, stored, want string, f func(*T)) {
	t.Helper()
	got, err := edit(parse(stored), f, nil)
	if want == refused {
		if status.Code(err) != codes.FailedPrecondition {
			t.Errorf("%s became %v, %v; want a refusal", stored, got, err)
		}
	} else if diff := cmp.Diff(parse(want), got); err != nil || diff != "" {
		t.Errorf("%s: %v (-want +got):\n%s", stored, err, diff)
	}
}

type (
	item  struct{ N int }
	keyed struct {
		ID string `firestorex:"key"`
		N  int
	}
	list[E any] struct{ L []E }
)

func TestStructs(t *testing.T) {
	type T struct {
		A      int
		Inner  item
		Hidden int `firestore:"-"`
	}
	raise := func(v *T) { v.A++ }
	check(t, `{'A':1,'x':1,'Hidden':5,'Inner':{'y':1}}`, `{'A':2,'x':1,'Hidden':5,'Inner':{'N':0,'y':1}}`, raise)
	check(t, `{'a':1,'Inner':null}`, `{'a':2,'Inner':null}`, raise)
	check(t, `{'A':1,'a':7,'inner':{'n':1,'y':1}}`, `{'A':2,'a':7,'inner':{'n':2,'y':1}}`, func(v *T) { v.A++; v.Inner.N++ })
	check(t, `{'A':1}`, `{'A':1}`, func(*T) {})
	if got, err := edit(parse(`{'A':1}`), func(*T) {}, &mutate.Options{FillAlways: true}); err != nil || !cmp.Equal(got, parse(`{'A':1,'Inner':{'N':0}}`)) {
		t.Errorf("FillAlways gave %v, %v", got, err)
	}
}

func TestFieldsThatAreLeftOut(t *testing.T) {
	type T struct {
		S       string `firestore:",omitempty"`
		Value   item   `firestore:",omitzero"`
		Pointer *item  `firestore:",omitempty"`
	}
	check(t, `{'S':'a','s':'b'}`, `{}`, func(v *T) { v.S = "" })
	check(t, `{'Value':{'x':1}}`, `{'Value':{'N':1,'x':1}}`, func(v *T) { v.Value.N = 1 })
	check(t, `{'Value':{'N':1,'x':1}}`, `{'Value':{'x':1}}`, func(v *T) { v.Value.N = 0 })
	check(t, `{'Value':{'N':1}}`, `{}`, func(v *T) { v.Value.N = 0 })
	check(t, `{'Pointer':{'N':1,'x':1}}`, `{}`, func(v *T) { v.Pointer = nil })
}

func TestMaps(t *testing.T) {
	type T struct{ M map[string]item }
	const stored = `{'M':{'a':{'N':1,'x':1},'b':{'N':2}}}`
	check(t, stored, `{'M':{'a':{'N':5,'x':1}}}`, func(v *T) { v.M["a"] = item{5}; delete(v.M, "b") })
	check(t, stored, `{'M':{'b':{'N':2},'c':{'N':3}}}`, func(v *T) { v.M["c"] = item{3}; delete(v.M, "a") })
	check(t, stored, refused, func(v *T) { v.M["c"] = v.M["a"]; delete(v.M, "a") })
	check(t, `{'a':[{'x':1}],'b':1}`, `{'a':[{'y':1}]}`, func(v *map[string]any) { *v = parse(`{'a':[{'y':1}]}`) })
}

func TestArraysWithoutAKey(t *testing.T) {
	for _, c := range []struct {
		stored string
		after  []item
		want   string
	}{
		{`{'N':1},{'N':2}`, []item{{3}, {1}}, `{'N':3},{'N':1}`},
		{`{'N':1,'x':1},{'N':2,'x':2}`, []item{{2}, {1}, {3}}, `{'N':2,'x':2},{'N':1,'x':1},{'N':3}`},
		{`{'N':1,'x':1},{'N':2,'x':2}`, []item{{2}}, `{'N':2,'x':2}`},
		{`{'N':1,'x':1},{'N':2}`, []item{{1}, {3}}, `{'N':1,'x':1},{'N':3}`},
		{`{'N':1,'x':1},{'N':1,'x':2}`, []item{{0}, {1}, {1}}, `{'N':0},{'N':1,'x':1},{'N':1,'x':2}`},
		{`{'N':1,'x':1},{'N':1,'x':1}`, []item{{1}}, `{'N':1,'x':1}`},
		{`{'N':1,'x':1},{'N':2,'x':2}`, []item{{1}, {3}}, refused},              // edited, or replaced?
		{`{'N':1},{'N':2,'x':2}`, []item{{2}, {3}}, refused},                    // each raised, or one replaced?
		{`{'N':1,'x':1},{'N':1,'x':2}`, []item{{1}}, refused},                   // which one is left?
		{`{'N':1,'x':1}`, []item{{1}, {1}}, refused},                            // which one is new?
		{`{'N':1,'x':1},{'N':1,'x':2},{'N':2}`, []item{{2}, {1}, {1}}, refused}, // reversed, or rotated?
	} {
		if c.want != refused {
			c.want = `{'L':[` + c.want + `]}`
		}
		check(t, `{'L':[`+c.stored+`]}`, c.want, func(v *list[item]) { v.L = c.after })
	}
	check(t, `{'L':[{'I':{'N':1,'x':1}}]}`, refused, func(v *list[struct{ I item }]) { v.L[0].I.N++ })
	check(t, `{'L':[1]}`, `{'L':[1,5]}`, func(v *struct{ L [2]int }) { v.L[1] = 5 })
	check(t, `{'A':[{'N':1,'x':1}],'B':[]}`, refused, func(v *struct{ A, B []item }) { v.A, v.B = nil, v.A })
}

func TestArraysWithAKey(t *testing.T) {
	const stored = `{'L':[{'ID':'a','N':1,'x':1},{'ID':'b','N':1,'x':2}]}`
	check(t, stored, `{'L':[{'ID':'c','N':1},{'ID':'b','N':2,'x':2}]}`, func(v *list[keyed]) { v.L = []keyed{{"c", 1}, {"b", 2}} })
	check(t, stored, refused, func(v *list[keyed]) { v.L = []keyed{{"a", 2}, {"a", 3}} })
	check(t, `{'L':[{'N':1,'x':1}]}`, refused, func(v *list[keyed]) { v.L[0].ID = "a" })
}

// price was once stored as cents, which it still prefers when it reads.
type price float64

func (p price) MarshalFirestore() (any, error) { return map[string]any{"amount": float64(p)}, nil }

func (p *price) UnmarshalFirestore(stored any) error {
	fields, _ := stored.(map[string]any)
	amount, _ := fields["amount"].(float64)
	if cents, ok := fields["cents"].(float64); ok {
		amount = cents / 100
	}
	*p = price(amount)
	return nil
}

func TestCustomConversions(t *testing.T) {
	raise := func(v *struct{ P price }) { v.P++ }
	check(t, `{'P':{'amount':1,'x':1}}`, `{'P':{'amount':2,'x':1}}`, raise)
	check(t, `{'P':{'cents':100}}`, refused, raise)
}

func TestStamps(t *testing.T) {
	type T struct {
		N       int
		Created time.Time `firestore:",serverTimestamp"`
		Updated time.Time `firestorex:"updatedAt"`
	}
	earlier := now.Add(-time.Hour)
	stored := map[string]any{"N": 1, "Created": earlier, "Updated": earlier}
	for step, updated := range []time.Time{earlier, now} {
		got, err := edit(stored, func(v *T) { v.N += step }, nil)
		if err != nil || got["Created"] != earlier.Format(time.RFC3339) || got["Updated"] != updated.Format(time.RFC3339) {
			t.Errorf("adding %d gave %v, %v", step, got, err)
		}
	}
}

// Each element's unknown field repeats its ID, so it shows if it is lost or misplaced.
func TestRandomEditsKeepUnknownFieldsWithTheirElements(t *testing.T) {
	type unkeyed struct {
		ID string
		N  int
	}
	if refusals := randomEdits[keyed](t); refusals > 0 {
		t.Errorf("%d edits were refused although elements have keys", refusals)
	}
	if refusals := randomEdits[unkeyed](t); refusals == 0 || refusals > 400 {
		t.Errorf("%d of 500 edits were refused", refusals)
	}
}

func randomEdits[E ~struct {
	ID string `firestorex:"key"`
	N  int
} | ~struct {
	ID string
	N  int
}](t *testing.T) (refusals int) {
	random := rand.New(rand.NewPCG(1, 2))
	for range 500 {
		var stored []any
		var after []keyed
		extra := map[any]any{}
		for i := range random.IntN(6) {
			element := map[string]any{"ID": fmt.Sprint(i), "N": 0}
			if random.IntN(2) == 0 {
				element["x"], extra[element["ID"]] = element["ID"], element["ID"]
			}
			if stored = append(stored, element); random.IntN(5) > 0 {
				after = append(after, keyed{fmt.Sprint(i), random.IntN(5) / 4})
			}
		}
		if random.IntN(2) == 0 {
			after = slices.Insert(after, random.IntN(len(after)+1), keyed{ID: "new"})
		}
		if random.IntN(2) == 0 {
			slices.Reverse(after)
		}
		got, err := edit(map[string]any{"L": stored}, func(v *list[E]) {
			v.L = []E{}
			for _, element := range after {
				v.L = append(v.L, E(element))
			}
		}, nil)
		if err != nil {
			refusals++
			continue
		}
		elements, _ := got["L"].([]any)
		for i, want := range after {
			if element := elements[i].(map[string]any); element["ID"] != want.ID || element["N"] != float64(want.N) || element["x"] != extra[want.ID] {
				t.Fatalf("%v, changed to %v, became %v", stored, after, elements)
			}
		}
	}
	return refusals
}

func TestValuesThatChangePlaces(t *testing.T) {
	type person struct {
		Name string
		Age  int
	}
	type T struct {
		Owner, Deputy *person           `firestore:",omitempty"`
		Past          []person          `firestore:",omitempty"`
		M             map[string]person `firestore:",omitempty"`
	}
	const ada, bob = `{'Name':'ada','Age':1,'admin':true}`, `{'Name':'bob','Age':2}`
	const both, inMap = `{'Owner':` + ada + `,'Deputy':` + bob + `}`, `{'M':{'a':` + ada + `,'b':` + bob + `}}`
	check(t, both, refused, func(v *T) { v.Owner, v.Deputy = v.Deputy, v.Owner })
	check(t, both, refused, func(v *T) { v.Owner, v.Deputy = v.Deputy, nil })
	check(t, both, refused, func(v *T) { v.Owner, v.Deputy = nil, v.Owner })
	check(t, both, refused, func(v *T) { v.Past, v.Owner = []person{*v.Owner}, &person{Name: "cy"} })
	check(t, `{'Owner':`+ada+`,'Past':[`+bob+`]}`, refused, func(v *T) { v.Owner, v.Past = &v.Past[0], nil })
	check(t, inMap, refused, func(v *T) { v.M["a"], v.M["b"] = v.M["b"], v.M["a"] })
	check(t, inMap, refused, func(v *T) { v.M["b"] = v.M["a"]; delete(v.M, "a") })

	// Edits in place, and moves that have no unknown fields at stake, go through.
	check(t, both, `{'Owner':{'Name':'a','Age':1,'admin':true},'Deputy':{'Name':'b','Age':2}}`, func(v *T) { v.Owner.Name, v.Deputy.Name = "a", "b" })
	check(t, `{'Owner':`+bob+`,'Deputy':{'Name':'cy','Age':3},'x':1}`, `{'Deputy':`+bob+`,'Owner':{'Name':'cy','Age':3},'x':1}`,
		func(v *T) { v.Owner, v.Deputy = v.Deputy, v.Owner })
	check(t, `{'a':{'N':1,'x':1},'b':{'N':2,'x':2}}`, `{'a':{'N':2,'x':1},'b':{'N':3,'x':2}}`, func(v *map[string]*item) { (*v)["a"].N++; (*v)["b"].N++ })
}

func TestAKeyIdentifiesAStructOutsideAnArray(t *testing.T) {
	type T struct{ A, B keyed }
	const stored = `{'A':{'ID':'a','N':1,'x':1},'B':{'ID':'b','N':1}}`
	check(t, stored, `{'A':{'ID':'a','N':2,'x':1},'B':{'ID':'b','N':1}}`, func(v *T) { v.A.N++ })
	check(t, stored, `{'A':{'ID':'c','N':1},'B':{'ID':'b','N':1}}`, func(v *T) { v.A = keyed{"c", 1} })
	check(t, stored, refused, func(v *T) { v.A, v.B = v.B, v.A })
	check(t, stored, refused, func(v *T) { v.A, v.B = keyed{"c", 1}, keyed{"a", 2} })
	check(t, `{'L':[{'ID':'a','N':1,'x':1}],'M':[]}`, refused, func(v *struct{ L, M []keyed }) { v.L, v.M = nil, []keyed{{"a", 2}} })
}

func TestASecondSpellingOfAFieldStaysWithItsElement(t *testing.T) {
	check(t, `{'L':[{'N':1},{'N':2,'n':7}]}`, `{'L':[{'N':2,'n':7}]}`, func(v *list[item]) { v.L = v.L[1:] })
}
