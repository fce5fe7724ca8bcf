package codec_test

import (
	"math/big"
	"reflect"
	"strings"
	"testing"
	"time"

	"cloud.google.com/go/firestore"
	pb "cloud.google.com/go/firestore/apiv1/firestorepb"
	"google.golang.org/grpc/codes"

	"github.com/firestorex/firestorex/codec"
	"github.com/firestorex/firestorex/codec/testdata/types"
)

type account struct {
	ID      string         `firestorex:"id"`
	Email   string         `firestore:"email"           firestorex:"unique"`
	Token   types.UUID     `firestore:"token"           firestorex:"text"`
	Level   types.Level    `firestore:"level"`
	Balance *big.Rat       `firestore:"balance"`
	Limit   types.Cents    `firestore:"limit"`
	Note    string         `firestore:"note,omitempty"`
	Members []*member      `firestore:"members"`
	Scores  map[int]uint8  `firestore:"scores"`
	Extra   map[string]any `firestore:"extra"`
	Parent  *account       `firestore:"parent"`
	Contact *struct {
		Phone string `firestorex:"unique"`
	} `firestore:"contact"`
	Audit struct {
		Created time.Time `firestore:"created,serverTimestamp"`
		Updated time.Time `firestore:"updated"                 firestorex:"updatedAt"`
	} `firestore:"audit"`
}

type member struct {
	Name  string `firestore:"name" firestorex:"key"`
	Admin bool   `firestore:"admin"`
}

var accountShape = must(defaultCodec.Shape(reflect.TypeFor[*account]()))

func accountField(dotted string) *codec.Shape {
	return must(accountShape.At(strings.Split(dotted, ".")))
}

func TestShape(t *testing.T) {
	t.Parallel()
	type description struct {
		Kind                   codec.Kind
		Text, Custom, Nullable bool
	}
	for path, want := range map[string]description{
		"email":               {Kind: codec.String},
		"token":               {Kind: codec.String, Text: true},
		"level":               {Kind: codec.Integer},
		"parent.parent.limit": {Kind: codec.Any, Custom: true},
		"balance":             {Kind: codec.String, Text: true, Nullable: true},
		"members":             {Kind: codec.Array, Nullable: true},
		"scores.-3":           {Kind: codec.Integer},
		"extra.a.b":           {Kind: codec.Any, Nullable: true},
		"audit":               {Kind: codec.Struct},
		"audit.created":       {Kind: codec.Timestamp},
	} {
		s := accountField(path)
		checkEqual(t, path, description{s.Kind(), s.IsText(), s.IsCustom(), s.Nullable()}, want)
	}
	key, _ := accountField("members").Elem().Key()
	checkEqual(t, "key", key, "name")
	checkEqual(t, "names", accountField("members").Elem().FieldNames(), []string{"name", "admin"})
	checkEqual(t, "stamped", accountShape.Stamped(), [][]string{{"audit", "updated"}})
	checkEqual(t, "unique", accountShape.Unique(), [][]string{{"email"}, {"contact", "Phone"}})

	for path, want := range map[string]string{
		"Email": "did you mean email?", "ID": "no stored field ID", "audit.deleted": "no stored field audit.deleted",
		"members.name": "stored as an array", "balance.a": "stored as text", "scores.secret": "not a key of type int",
	} {
		_, err := accountShape.At(strings.Split(path, "."))
		checkError(t, err, codes.InvalidArgument, want)
	}
}

func TestOperands(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		path      string
		v, stored any
	}{
		{"token", types.UUID{1, 2, 3, 4}, "01020304"},
		{"token", "0A0B0C0D", "0a0b0c0d"},
		{"balance", "0.50", "1/2"},
		{"balance", *big.NewRat(1, 2), "1/2"},
		{"level", 2.5, 2.5},
		{"level", nil, nil},
		{"limit", 5, int64(5)},
		{"audit.created", noon.Add(999), noon},
		{"members", []object{{"name": "a"}}, []any{object{"name": "a"}}},
		{"extra.a", uint64(1), int64(1)},
	} {
		var got any
		if err := defaultCodec.UnmarshalValue(must(accountField(c.path).Operand(c.v)), &got); err != nil {
			t.Fatal(err)
		}
		checkEqual(t, c.path, got, c.stored)
	}
	for _, c := range []struct {
		path string
		v    any
		want string
	}{
		{"level", "L1", "a string does not fit types.Level"},
		{"email", 1, "an integer does not fit string"},
		{"balance", 0.5, "stored as text"},
		{"balance", "secret", "UnmarshalText"},
		{"limit", "secret", "UnmarshalFirestore"},
		{"audit.created", "2024-05-06T12:00:00Z", "stored as a timestamp"},
		{"members", []object{{"Name": "secret"}}, "at [0].Name"},
		{"extra.a", firestore.ServerTimestamp, "being written"},
	} {
		_, err := accountField(c.path).Operand(c.v)
		checkError(t, err, codes.InvalidArgument, c.want)
	}
}

func TestUpdatesAreCheckedAgainstTheType(t *testing.T) {
	t.Parallel()
	w := must(accountShape.Update(docName, []firestore.Update{
		{Path: "token", Value: types.UUID{1, 2, 3, 4}},
		{Path: "level", Value: firestore.Increment(-1)},
		{Path: "members", Value: firestore.ArrayUnion(member{Name: "a"})},
		{Path: "note", Value: firestore.Delete},
	}))
	checkEqual(t, "data", dataOf(w), object{"token": "01020304"})
	checkEqual(t, "mask", w.GetUpdateMask().GetFieldPaths(), []string{"note", "token"})
	checkEqual(t, "transforms", transformedPaths(w), []string{"audit.updated", "level", "members"})

	w = must(accountShape.Update(docName, []firestore.Update{{Path: "audit.updated", Value: noon}}))
	checkEqual(t, "transforms when the stamp is given", transformedPaths(w), nil)

	for want, u := range map[string]firestore.Update{
		"no stored field emial":   {Path: "emial", Value: "secret"},
		"field level: the number": {Path: "level", Value: 1.5},
		"does not fit uint8":      {Path: "scores.1", Value: 256},
		"stored as text":          {Path: "balance", Value: firestore.Increment(1)},
		"has a fraction":          {Path: "level", Value: firestore.Increment(0.5)},
		"field email: this":       {Path: "email", Value: firestore.ServerTimestamp},
		"field note: this":        {Path: "note", Value: firestore.ArrayRemove("secret")},
		"DocumentRef.Update":      {Path: "retired", Value: firestore.Delete},
		"field members[1]":        {Path: "members", Value: firestore.ArrayUnion(member{}, "secret")},
		"field audit.deleted":     {Path: "audit", Value: object{"deleted": firestore.ServerTimestamp}},
		"exactly one of":          {Value: "secret"},
	} {
		_, err := accountShape.Update(docName, []firestore.Update{u})
		checkError(t, err, codes.InvalidArgument, want)
	}
}

func TestPatch(t *testing.T) {
	t.Parallel()
	v := account{Email: "a@example.com", Level: 3, Scores: map[int]uint8{1: 2, 3: 4}}
	w := must(defaultCodec.Patch(docName, v, "email", "note", "scores.1", "scores.2", "contact.Phone", "balance"))
	checkEqual(t, "data", dataOf(w), object{"email": "a@example.com", "scores": object{"1": int64(2)}, "balance": nil})
	checkEqual(t, "mask", w.GetUpdateMask().GetFieldPaths(), []string{"balance", "contact.Phone", "email", "note", "scores.`1`", "scores.`2`"})
	checkEqual(t, "transforms", transformedPaths(w), []string{"audit.updated"})
	checkEqual(t, "requires the document", w.GetCurrentDocument().GetExists(), true)

	for _, paths := range [][]string{nil, {"emial"}, {"ID"}, {"email", "email"}, {"audit", "audit.created"}, {"extra..a"}, {"extra.*"}} {
		_, err := defaultCodec.Patch(docName, v, paths...)
		checkError(t, err, codes.InvalidArgument)
	}
}

func TestServerTimestampFieldKeepsItsTimeOnEveryRoute(t *testing.T) {
	t.Parallel()
	var v account
	checkEqual(t, "transforms when unset", transformedPaths(must(defaultCodec.Set(docName, v))), []string{"audit.created", "audit.updated"})
	v.Audit.Created, v.Audit.Updated = noon, noon
	for route, w := range map[string]*pb.Write{
		"Set":    must(defaultCodec.Set(docName, v)),
		"Merge":  must(defaultCodec.Set(docName, v, firestore.Merge(firestore.FieldPath{"audit"}))),
		"Patch":  must(defaultCodec.Patch(docName, v, "audit.created", "audit.updated")),
		"Update": must(accountShape.Update(docName, []firestore.Update{{Path: "audit", Value: v.Audit}})),
	} {
		checkEqual[any](t, route, dataOf(w)["audit"], object{"created": noon})
		checkEqual(t, route, transformedPaths(w), []string{"audit.updated"})
	}
	inArray := dataOf(must(defaultCodec.Set(docName, boxed([]any{v.Audit}))))
	checkEqual(t, "in an array", inArray, object{"V": []any{object{"created": noon, "updated": noon}}})
}
