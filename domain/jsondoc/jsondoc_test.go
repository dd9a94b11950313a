package jsondoc_test

import (
	"encoding/json"
	"reflect"
	"strings"
	"testing"

	"cyphers.example/scout/domain/jsondoc"
	"cyphers.example/scout/test/rig"
)

type entry struct {
	ID   string  `json:"id"`
	Size int     `json:"size,omitempty"`
	Sub  []entry `json:"sub,omitempty"`
}

type document struct {
	Name  string           `json:"name,omitempty"`
	List  []entry          `json:"list,omitempty"`
	ByKey map[string]entry `json:"map,omitempty"`
}

func parse(text string) (value any) {
	decoder := json.NewDecoder(strings.NewReader(text))
	decoder.UseNumber()
	rig.Check(decoder.Decode(&value))
	return value
}

func TestRewriteKeepsUnknownFieldsWhereTheyWere(t *testing.T) {
	const three = `{"list":[{"x":1,"id":"a"},{"id":"b"},{"id":"c","x":3}]}`
	for name, c := range map[string]struct{ stored, edited, want string }{
		"nothing stored":     {``, `{"name":"n"}`, `{"name":"n"}`},
		"at the top":         {`{"name":"m", "x":{"y":[9007199254740993,null]}}`, `{"name":"n"}`, `{"name":"n","x":{"y":[9007199254740993,null]}}`},
		"a removed field":    {`{"name":"m","x":1}`, `{}`, `{"x":1}`},
		"in another case":    {`{"NAME":"m"}`, `{}`, `{}`},
		"a map":              {`{"map":{"a":{"id":"a","x":1},"b":{"id":"b","x":2}}}`, `{"map":{"b":{"id":"new"},"c":{"id":"a"}}}`, `{"map":{"b":{"id":"new","x":2},"c":{"id":"a"}}}`},
		"a reordered list":   {three, `{"list":[{"id":"c"},{"id":"a"},{"id":"b"}]}`, `{"list":[{"id":"c","x":3},{"id":"a","x":1},{"id":"b"}]}`},
		"shortened, changed": {three, `{"list":[{"id":"b"},{"id":"c","size":7}]}`, `{"list":[{"id":"b"},{"id":"c","size":7,"x":3}]}`},
		"a replaced entry":   {three, `{"list":[{"id":"d"},{"id":"b"},{"id":"c"}]}`, `{"list":[{"id":"d"},{"id":"b"},{"id":"c","x":3}]}`},
		"a removed list":     {three, `{}`, `{}`},
		"a list in a list":   {`{"list":[{"id":"a","sub":[{"id":"b","x":1},{"id":"c","x":2}]}]}`, `{"list":[{"id":"a","sub":[{"id":"c"}]}]}`, `{"list":[{"id":"a","sub":[{"id":"c","x":2}]}]}`},
		"twins, unchanged":   {`{"list":[{"id":"a","x":1},{"id":"a","x":2}]}`, `{"list":[{"id":"a"},{"id":"a"}]}`, `{"list":[{"id":"a","x":1},{"id":"a","x":2}]}`},
		"one twin removed":   {`{"list":[{"id":"a","x":1},{"id":"a","x":2}]}`, `{"list":[{"id":"a"}]}`, `{"list":[{"id":"a"}]}`},
		"a twin added":       {`{"list":[{"id":"a","x":1}]}`, `{"list":[{"id":"a"},{"id":"a"}]}`, `{"list":[{"id":"a"},{"id":"a"}]}`},
	} {
		var next document
		rig.Check(json.Unmarshal([]byte(c.edited), &next))
		if got := string(rig.Must(jsondoc.Rewrite([]byte(c.stored), next))); !reflect.DeepEqual(parse(got), parse(c.want)) {
			t.Errorf("%s: got %s, want %s", name, got, c.want)
		}
	}
}

func TestRewriteRefusesWhatItCannotRead(t *testing.T) {
	for _, stored := range []string{`{"name":`, `{"name":1}`} {
		if got, err := jsondoc.Rewrite([]byte(stored), document{}); err == nil {
			t.Errorf("%s became %s", stored, got)
		}
	}
}
