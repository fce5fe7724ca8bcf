package codec

import (
	"cmp"
	"errors"
	"fmt"
	"reflect"
	"strings"
	"unicode/utf8"
)

// fieldTags is what the tags of one struct field say.
type fieldTags struct {
	name  string // under which it is stored
	named bool   // the name comes from a tag
	skip  bool

	omitEmpty, omitZero, serverTimestamp bool

	metadata                     metadata
	text, updatedAt, key, unique bool
}

// A metadata is something that the server knows about a document, apart from its fields.
type metadata string

const (
	idMetadata         metadata = "id"
	versionMetadata    metadata = "version"
	createTimeMetadata metadata = "createTime"
	updateTimeMetadata metadata = "updateTime"
)

func parseTags(f reflect.StructField, useJSON bool) (tags fieldTags, err error) {
	tag, ok := f.Tag.Lookup("firestore")
	fromJSON := !ok && useJSON
	if fromJSON {
		tag = f.Tag.Get("json")
	}
	parts := strings.Split(tag, ",")
	tags = fieldTags{name: cmp.Or(parts[0], f.Name), named: parts[0] != "", skip: tag == "-"}
	if parts[0] == "-" && !tags.skip && !fromJSON {
		return tags, errors.New(`the tag firestore:"-" takes no options`)
	}
	if !utf8.ValidString(tags.name) {
		return tags, errors.New("the name in its tag is not UTF-8")
	}
	for _, option := range parts[1:] {
		switch {
		case option == "omitempty":
			tags.omitEmpty = true
		case option == "omitzero":
			tags.omitZero = true
		case fromJSON: // the other options are for JSON alone
		case option == "serverTimestamp":
			tags.serverTimestamp = true
		default:
			return tags, fmt.Errorf("the firestore tag has the unknown option %q; it takes omitempty, omitzero and serverTimestamp", option)
		}
	}
	if err := tags.parseOwnTag(f.Tag.Get("firestorex")); err != nil {
		return tags, err
	}
	return tags, tags.checkType(withoutPointer(f.Type), f.Type.Kind())
}

func (tags *fieldTags) parseOwnTag(tag string) error {
	if tag == "" {
		return nil
	}
	for option := range strings.SplitSeq(tag, ",") {
		switch m := metadata(option); m {
		case idMetadata, versionMetadata, createTimeMetadata, updateTimeMetadata:
			if tags.metadata != "" {
				return fmt.Errorf("it cannot be tagged both %s and %s", tags.metadata, m)
			}
			tags.metadata = m
		case "text":
			tags.text = true
		case "updatedAt":
			tags.updatedAt = true
		case "key":
			tags.key = true
		case "unique":
			tags.unique = true
		default:
			return fmt.Errorf("the firestorex tag has the unknown option %q; it takes id, version, createTime, updateTime, updatedAt, text, key and unique", option)
		}
	}
	return nil
}

// checkType returns an error if the tags do not suit a field of this kind, whose
// type is t or a pointer to t.
func (tags *fieldTags) checkType(t reflect.Type, kind reflect.Kind) error {
	setByServer := tags.serverTimestamp || tags.updatedAt
	holdsText := tags.metadata == idMetadata || tags.metadata == versionMetadata
	switch {
	case holdsText && kind != reflect.String:
		return fmt.Errorf("it is tagged %s, so it must be a string", tags.metadata)
	case tags.metadata != "" && !holdsText && !isTime(t):
		return fmt.Errorf("it is tagged %s, so it must be a time.Time", tags.metadata)
	case setByServer && (!isTime(t) || tags.text):
		return errors.New("it is tagged serverTimestamp or updatedAt, so it must be a time.Time that is not stored as text")
	case (tags.updatedAt || tags.unique) && (tags.metadata != "" || tags.skip):
		return errors.New("it is tagged updatedAt or unique, but is never stored")
	}
	return nil
}

// isEmpty reports whether omitempty leaves v out.
func isEmpty(v reflect.Value) bool {
	switch v.Kind() {
	case reflect.Array, reflect.Map, reflect.Slice, reflect.String:
		return v.Len() == 0
	case reflect.Float32, reflect.Float64:
		return v.Float() == 0
	case reflect.Struct:
		return isTime(v.Type()) && timeOf(v).IsZero()
	}
	return v.IsZero()
}

type zeroReporter interface{ IsZero() bool }

var zeroReporterType = reflect.TypeFor[zeroReporter]()

// isZero reports whether omitzero leaves v out. Its error is a panic in IsZero.
func isZero(v reflect.Value) (zero bool, err error) {
	var reporter zeroReporter
	switch t := v.Type(); {
	case t == timeType:
		return timeOf(v).IsZero(), nil
	case t.Implements(zeroReporterType):
		if isNil(v) && v.Kind() != reflect.Map && v.Kind() != reflect.Slice || v.Kind() == reflect.Interface && v.Elem().Kind() == reflect.Pointer && v.Elem().IsNil() {
			return true, nil
		}
		reporter, _ = reflect.TypeAssert[zeroReporter](v)
	case implements(t, zeroReporterType):
		reporter = methods[zeroReporter](v)
	default:
		return v.IsZero(), nil
	}
	err = callUser(func() error { zero = reporter.IsZero(); return nil })
	return zero, err
}

func isNullable(k reflect.Kind) bool {
	return k == reflect.Pointer || k == reflect.Interface || k == reflect.Map || k == reflect.Slice
}

func isNil(v reflect.Value) bool { return isNullable(v.Kind()) && v.IsNil() }
