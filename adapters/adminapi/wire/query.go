package wire

import (
	"encoding"
	"fmt"
	"maps"
	"net/url"
	"reflect"
	"slices"
	"strconv"
	"strings"

	"cyphers.example/scout/domain/fault"
)

// EncodeQuery writes a GET's input under its fields' JSON names, leaving out what is zero.
// A field is a string, a whole number or a pointer to one, a bool, a type with a text form, or a map of
// strings, which becomes a repeated key=value.
func EncodeQuery[In any](in In) (string, error) {
	query := url.Values{}
	for name, field := range fieldsOf(&in) {
		switch marshaler, textual := field.Interface().(encoding.TextMarshaler); {
		case field.IsZero():
		case textual:
			text, err := marshaler.MarshalText()
			if err != nil {
				return "", err
			}
			query.Set(name, string(text))
		case field.Kind() == reflect.Map:
			for key, value := range field.Seq2() {
				query.Add(name, key.String()+"="+value.String())
			}
		default:
			query.Set(name, fmt.Sprint(reflect.Indirect(field)))
		}
	}
	return query.Encode(), nil
}

// DecodeQuery reads what EncodeQuery writes. It refuses an unknown parameter, since a
// mistyped filter would otherwise match everything.
func DecodeQuery[In any](raw string) (in In, err error) {
	query, err := url.ParseQuery(raw)
	if err != nil {
		return in, fault.Usage.Errorf("the query is malformed: %w", err)
	}
	fields := fieldsOf(&in)
	for name, texts := range query {
		field, known := fields[name]
		switch {
		case !known:
			return in, fault.Usage.Errorf("there is no parameter %.80q", name).
				Hint("this route takes %q; a newer client needs a newer Hub", slices.Sorted(maps.Keys(fields)))
		case len(texts) > 1 && field.Kind() != reflect.Map:
			return in, fault.Usage.Errorf("the parameter %s is given more than once", name)
		}
		for _, text := range texts {
			if err := set(field, text); err != nil {
				return in, fault.Usage.Errorf("the parameter %s: %w", name, err)
			}
		}
	}
	return in, nil
}

func fieldsOf[In any](in *In) map[string]reflect.Value {
	value := reflect.ValueOf(in).Elem()
	fields := map[string]reflect.Value{}
	for _, field := range reflect.VisibleFields(value.Type()) {
		if name, _, _ := strings.Cut(field.Tag.Get("json"), ","); name != "" && name != "-" {
			fields[name] = value.FieldByIndex(field.Index)
		}
	}
	return fields
}

func set(field reflect.Value, text string) error {
	if unmarshaler, ok := field.Addr().Interface().(encoding.TextUnmarshaler); ok {
		return unmarshaler.UnmarshalText([]byte(text))
	}
	switch field.Kind() {
	case reflect.Pointer:
		field.Set(reflect.New(field.Type().Elem()))
		return set(field.Elem(), text)
	case reflect.String:
		field.SetString(text)
	case reflect.Bool:
		truth, err := strconv.ParseBool(text)
		if err != nil {
			return fmt.Errorf("%.80q is neither true nor false", text)
		}
		field.SetBool(truth)
	case reflect.Int, reflect.Int64:
		number, err := strconv.ParseInt(text, 10, field.Type().Bits())
		if err != nil {
			return fmt.Errorf("%.80q is not a whole number", text)
		}
		field.SetInt(number)
	case reflect.Map:
		key, value, paired := strings.Cut(text, "=")
		if !paired {
			return fmt.Errorf("%.80q is not key=value", text)
		}
		if field.IsNil() {
			field.Set(reflect.MakeMap(field.Type()))
		}
		field.SetMapIndex(reflect.ValueOf(key), reflect.ValueOf(value))
	default:
		return fmt.Errorf("a query cannot carry a %s", field.Type())
	}
	return nil
}
