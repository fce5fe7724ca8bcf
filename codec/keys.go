package codec

import (
	"errors"
	"reflect"
	"strconv"
)

// A keyForm says how the keys of a Go map become field names.
type keyForm uint8

const (
	refusedKeys keyForm = iota
	stringKeys
	textKeys
	intKeys
	uintKeys
)

// keyFormOf has the same order of precedence as encoding/json.
func keyFormOf(t reflect.Type) keyForm {
	switch zero := reflect.Zero(t); {
	case t.Kind() == reflect.String:
		return stringKeys
	case hasTextMethods(t):
		return textKeys
	case zero.CanInt():
		return intKeys
	case zero.CanUint():
		return uintKeys
	}
	return refusedKeys
}

// format returns the field name for key.
func (k keyForm) format(key reflect.Value) (string, error) {
	switch k {
	case textKeys:
		text, err := marshalText(key)
		return string(text), err
	case intKeys:
		return strconv.FormatInt(key.Int(), 10), nil
	case uintKeys:
		return strconv.FormatUint(key.Uint(), 10), nil
	}
	return key.String(), nil
}

// parse sets key from a field name. An integer must be spelled as format spells
// it, so that two names never give one key.
func (k keyForm) parse(name string, key reflect.Value) error {
	switch k {
	case stringKeys:
		key.SetString(name)
		return nil
	case textKeys:
		key.SetZero()
		return unmarshalText([]byte(name), key)
	case intKeys:
		n, _ := strconv.ParseInt(name, 10, 64)
		key.SetInt(n)
	case uintKeys:
		n, _ := strconv.ParseUint(name, 10, 64)
		key.SetUint(n)
	}
	if spelled, _ := k.format(key); spelled != name {
		return errors.New("not a decimal integer in range")
	}
	return nil
}
