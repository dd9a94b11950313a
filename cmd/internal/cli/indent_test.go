package cli

import (
	"bytes"
	"encoding/json"
	"strings"
	"testing"

	"cyphers.example/scout/test/rig"
)

func TestOrdinaryJSONIsIndentedAsTheStandardLibraryDoes(t *testing.T) {
	for _, document := range []string{
		`1`, `"a"`, `[]`, `{}`, `[[],{},[{}]]`, `{"a\\":"\"{[,:]}","東":[1,null,{"c":{}}],"":"<\\\""}`,
		strings.Repeat(`{"a":[`, 20) + `1,2` + strings.Repeat(`]}`, 20),
		`{"reports":[{"body":{"packages":[` + strings.Repeat(`{"name":"openssl","version":"3.0.1"},`, 5000) + `{}]}}]}`,
	} {
		var want bytes.Buffer
		rig.OK(t, json.Indent(&want, []byte(document), "", "  "))
		if got := rig.Must(Indented(json.RawMessage(document))); got != want.String() {
			t.Errorf("got:\n%.500s\nwant:\n%.500s", got, &want)
		}
	}
}

func TestDeepJSONIsPrintedWholeInLinearSpace(t *testing.T) {
	for _, depth := range []int{1, 2, 3, 4, 10, 100} {
		document := strings.Repeat(`[`, depth) + strings.Repeat(`0,`, 50_000) + `{"a":"\n"}` + strings.Repeat(`]`, depth)
		got := rig.Must(Indented(json.RawMessage(document)))
		var again bytes.Buffer
		if rig.OK(t, json.Compact(&again, []byte(got))); again.String() != document || len(got) > 4*len(document)+16<<10 {
			t.Errorf("%d deep: %d bytes became %d, which hold %d", depth, len(document), len(got), again.Len())
		}
	}
}

func TestOneWideCellDoesNotWidenEveryRow(t *testing.T) {
	wide := strings.Repeat("x", 100_000)
	table := Table{{wide, "end"}}
	for range 1000 {
		table.Row("ok", "end")
	}
	if got := table.String(); len(got) > 2*len(wide) || !strings.HasPrefix(got, wide+"  end\n") || strings.Count(got, "  end\n") != len(table) {
		t.Errorf("got %d bytes", len(got))
	}
}
