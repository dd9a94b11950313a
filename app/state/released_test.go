package state_test

import (
	"cmp"
	"encoding"
	"reflect"
	"slices"
	"strings"
	"testing"

	"cyphers.example/scout/app/auth"
	"cyphers.example/scout/app/ca"
	"cyphers.example/scout/app/upkeep"
)

// The first release drops the fields that it does not know whenever it rewrites one of these
// documents. Put new state in a new document or table, behind a feature level.
func TestTheFirstReleasesDocumentsGainNoField(t *testing.T) {
	var today []string
	seen := map[reflect.Type]bool{}
	for _, service := range []any{(*ca.Authority)(nil), (*auth.Service)(nil), (*upkeep.Service)(nil)} {
		today = append(today, documentsIn(reflect.TypeOf(service), seen)...)
	}
	for name, released := range map[string]string{
		"authority": "{cas{backed_up chain key stage} hosts opening_policy secret signers{backed_up key stage} successions trust_domain}",
		"policy":    "{rules{accept resource revocation_check} signed signer version}",
		"crl":       "{number}",
		"settings":  "{audit_retention cert_lifetime expiry_grace heartbeat_interval token_ttl}",
		"users":     "{users{hash name password_set_at role}}",
	} {
		if !slices.Contains(today, released) {
			t.Errorf("the %s document must stay\n%s\nbut the documents are\n%s", name, released, strings.Join(today, "\n"))
		}
	}
}

// documentsIn describes every state.Document that a service holds.
func documentsIn(t reflect.Type, seen map[reflect.Type]bool) (shapes []string) {
	if seen[t] {
		return nil
	}
	seen[t] = true
	if get, ok := t.MethodByName("Get"); ok && strings.HasPrefix(t.String(), "*state.Document[") {
		return []string{shape(get.Type.Out(0))}
	}
	if t.Kind() == reflect.Pointer {
		return documentsIn(t.Elem(), seen)
	}
	if t.Kind() == reflect.Struct {
		for field := range t.Fields() {
			shapes = append(shapes, documentsIn(field.Type, seen)...)
		}
	}
	return shapes
}

// shape lists a type's JSON fields, at every depth.
func shape(t reflect.Type) string {
	switch kind := t.Kind(); {
	case t.Implements(reflect.TypeFor[encoding.TextMarshaler]()):
		return ""
	case kind == reflect.Pointer || kind == reflect.Slice || kind == reflect.Map:
		return shape(t.Elem())
	case kind != reflect.Struct:
		return ""
	}
	var fields []string
	for _, field := range reflect.VisibleFields(t) {
		name, _, _ := strings.Cut(field.Tag.Get("json"), ",")
		if field.IsExported() && name != "-" && (!field.Anonymous || name != "") {
			fields = append(fields, cmp.Or(name, field.Name)+shape(field.Type))
		}
	}
	slices.Sort(fields)
	return "{" + strings.Join(fields, " ") + "}"
}
