package codec

import (
	"fmt"
	"reflect"
	"sync"
	"time"

	"cloud.google.com/go/firestore"
	"google.golang.org/genproto/googleapis/type/latlng"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/firestorex/firestorex/internal/sdk"
)

// A plan says how one Go type is stored. It is built once and never changes.
type plan struct {
	planKey
	planner *planner
	form    form

	refusal    string      // for refusedForm: why, and the remedy
	elem       *plan       // what a pointer, slice, array or map holds, or what a conversion stores
	keys       keyForm     // for mapForm
	fields     *structPlan // for a struct whose fields can be read
	conversion *Conversion // for convertedForm

	// plain is the plan that the SDK would follow, where ours is another. Documents
	// that were written by it must still be read.
	plain *plan

	readsItself bool // the type is an Unmarshaler
	readsText   bool // the type is an encoding.TextUnmarshaler

	selfContained bool // see [isSelfContained]
}

// A form is one way of storing a Go value.
type form uint8

const (
	refusedForm form = iota
	boolForm
	intForm
	uintForm
	floatForm
	stringForm
	bytesForm
	timeForm
	protoTimeForm
	geoPointForm
	referenceForm
	vectorForm
	bsonForm
	operationForm // a sentinel or a transform
	pointerForm
	interfaceForm
	arrayForm // a slice or an array
	mapForm
	structForm
	textForm
	marshalerForm
	convertedForm
)

// A usage is where a type appears, if that changes how it is stored.
type usage uint8

const (
	asField    usage = iota
	asText           // under a field that is tagged text
	asDocument       // the whole document, where tags such as id apply
)

type planKey struct {
	typ   reflect.Type
	usage usage
}

var (
	anyType         = reflect.TypeFor[any]()
	anyMapType      = reflect.TypeFor[map[string]any]()
	anySliceType    = reflect.TypeFor[[]any]()
	stringMapType   = reflect.TypeFor[map[string]string]()
	timeType        = reflect.TypeFor[time.Time]()
	timePointerType = reflect.TypeFor[*time.Time]()
)

// sdkForms holds the types that the SDK knows by name, and not by their kind.
var sdkForms = map[reflect.Type]form{
	timeType:                  timeForm,
	reflect.TypeFor[[]byte](): bytesForm,
	reflect.TypeFor[*timestamppb.Timestamp]():   protoTimeForm,
	reflect.TypeFor[*latlng.LatLng]():           geoPointForm,
	reflect.TypeFor[*firestore.DocumentRef]():   referenceForm,
	reflect.TypeFor[firestore.Vector32]():       vectorForm,
	reflect.TypeFor[firestore.Vector64]():       vectorForm,
	reflect.TypeFor[firestore.BSONObjectID]():   bsonForm,
	reflect.TypeFor[firestore.BSONRegex]():      bsonForm,
	reflect.TypeFor[firestore.BSONTimestamp]():  bsonForm,
	reflect.TypeFor[firestore.BSONDecimal128](): bsonForm,
	reflect.TypeFor[firestore.BSONMinKey]():     bsonForm,
	reflect.TypeFor[firestore.BSONMaxKey]():     bsonForm,
	reflect.TypeFor[firestore.BSONBinary]():     bsonForm,
	reflect.TypeFor[firestore.BSONInt32]():      bsonForm,
}

// A planner builds plans and keeps them.
type planner struct {
	jsonTags    bool
	conversions map[reflect.Type]*Conversion

	finished sync.Map // from planKey to *plan

	mu       sync.Mutex        // held while plans are built
	building map[planKey]*plan // not yet safe to share: a recursive type refers to these
}

// planFor returns the plan for t. A type that cannot be stored has a plan too,
// since a value may leave that part of it out, and a document may lack it.
func (pl *planner) planFor(t reflect.Type, u usage) *plan {
	if p, ok := pl.finished.Load(planKey{t, u}); ok {
		return p.(*plan)
	}
	pl.mu.Lock()
	defer pl.mu.Unlock()
	pl.building = map[planKey]*plan{}
	p := pl.build(t, u)
	for key, built := range pl.building {
		pl.finished.Store(key, built)
	}
	return p
}

// build is planFor for callers that hold mu. It applies the order of precedence
// in the package's comment.
func (pl *planner) build(t reflect.Type, u usage) *plan {
	key := planKey{t, u}
	if p, ok := pl.finished.Load(key); ok {
		return p.(*plan)
	}
	if p := pl.building[key]; p != nil {
		return p
	}
	p := &plan{planKey: key, planner: pl, readsText: implements(t, textUnmarshalerType) && !mayBePromoted(t, textUnmarshalerType)}
	p.selfContained = isSelfContained(t)
	pl.building[key] = p
	pl.fillPlain(p)

	switch conversion := pl.conversions[t]; {
	case implements(t, marshalerType):
		p.replaceForm(marshalerForm)
	case conversion != nil:
		p.replaceForm(convertedForm)
		p.conversion, p.elem = conversion, pl.build(conversion.storedType, asField)
	case hasTextMethods(t) && (u == asText || u == asField && p.losesData()):
		p.replaceForm(textForm)
	}
	p.readsItself = implements(t, unmarshalerType) && p.form != convertedForm
	if p.form == marshalerForm && mayBePromoted(t, marshalerType) || p.readsItself && mayBePromoted(t, unmarshalerType) {
		p.readsItself, p.plain, p.fields = false, nil, nil
		p.refuse("%v embeds a type with MarshalFirestore or UnmarshalFirestore, which would stand for its other fields too; give the embedded field a name", t)
	}
	return p
}

// fillPlain plans a type by its structure alone, as the SDK does.
func (pl *planner) fillPlain(p *plan) {
	t := p.typ
	if form, ok := sdkForms[t]; ok {
		p.form = form
		return
	}
	elemUsage := p.usage
	if elemUsage == asDocument && t.Kind() != reflect.Pointer {
		elemUsage = asField
	}
	switch zero := reflect.Zero(t); {
	case sdk.IsOperation(t):
		p.form = operationForm
	case t.Kind() == reflect.Bool:
		p.form = boolForm
	case zero.CanInt():
		p.form = intForm
	case zero.CanUint() && t.Kind() != reflect.Uintptr:
		p.form = uintForm
	case zero.CanFloat():
		p.form = floatForm
	case t.Kind() == reflect.String:
		p.form = stringForm
	case isTime(t):
		p.form = timeForm
	case t.Kind() == reflect.Struct:
		pl.fillStruct(p)
	case t.Kind() == reflect.Pointer && !pointsToItself(t):
		p.form = pointerForm
		p.elem = pl.build(t.Elem(), elemUsage)
	case t.Kind() == reflect.Slice || t.Kind() == reflect.Array:
		p.form = arrayForm
		p.elem = pl.build(t.Elem(), elemUsage)
	case t.Kind() == reflect.Map && keyFormOf(t.Key()) != refusedKeys:
		p.form, p.keys = mapForm, keyFormOf(t.Key())
		p.elem = pl.build(t.Elem(), elemUsage)
	case t.Kind() == reflect.Map:
		p.refuse("the keys of %v cannot be field names; use strings, integers, or a type with MarshalText and UnmarshalText", t)
	case t.Kind() == reflect.Interface && t.NumMethod() == 0:
		p.form = interfaceForm
	case t.Kind() == reflect.Interface:
		p.refuse("a read could not tell which type to put in %v; %s", t, `use a concrete type, register this one with codec.Register, or tag the field firestore:"-"`)
	default:
		p.refuse("Firestore has no value for %v; %s", t, remedies)
	}
}

const remedies = `use a type with MarshalFirestore and UnmarshalFirestore, or with MarshalText and UnmarshalText, ` +
	`or register this one with codec.Register, or tag the field firestore:"-"`

func (p *plan) refuse(format string, args ...any) {
	p.form, p.refusal = refusedForm, fmt.Sprintf(format, args...)
}

func (p *plan) replaceForm(f form) {
	plain := *p
	p.form, p.plain = f, &plain
}

// losesData reports whether storing a value by p would leave out part of it, or fail.
func (p *plan) losesData() bool {
	_, refusal := p.findRefusal(map[*plan]bool{})
	return refusal != "" || p.form == structForm && p.fields.hasHiddenData
}

// findRefusal returns the first place in p's type where a value could not be
// stored and read back, and why. The reason is empty if there is none.
func (p *plan) findRefusal(seen map[*plan]bool) (path, reason string) {
	if seen[p] {
		return "", ""
	}
	seen[p] = true
	switch p.form {
	case refusedForm:
		return "", p.refusal
	case marshalerForm:
		if !p.readsItself && !p.readsText && p.plain.form == refusedForm {
			return "", fmt.Sprintf("%v has MarshalFirestore but could not be read back; add UnmarshalFirestore", p.typ)
		}
	case pointerForm, convertedForm:
		if p.elem != nil { // it is nil while a recursive type is being planned
			return p.elem.findRefusal(seen)
		}
	case arrayForm, mapForm:
		if p.elem != nil {
			path, reason = p.elem.findRefusal(seen)
		}
		if p.form == arrayForm {
			return joinShown("[]", path), reason
		}
		return joinShown("*", path), reason
	case structForm:
		if t := p.fields.unexportedPointer; t != nil {
			return "", fmt.Sprintf(unexportedPointerReason, t)
		}
		for _, f := range p.fields.stored {
			if path, reason = f.plan.findRefusal(seen); reason != "" {
				return joinShown(step{name: f.name}.String(), path), reason
			}
		}
	}
	return "", ""
}

func isTime(t reflect.Type) bool { return t.Kind() == reflect.Struct && t.ConvertibleTo(timeType) }

// pointsToItself reports whether t is like `type P *P`, which never leads to a value.
func pointsToItself(t reflect.Type) bool {
	for range maxIndirections {
		if t = t.Elem(); t.Kind() != reflect.Pointer {
			return false
		}
	}
	return true
}
