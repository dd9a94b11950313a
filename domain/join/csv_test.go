package join_test

import (
	"reflect"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"

	"cyphers.example/scout/domain/attest"
	"cyphers.example/scout/domain/identity"
	"cyphers.example/scout/domain/join"
	"cyphers.example/scout/test/rig"
)

var hashes = strings.NewReplacer("$A", strings.Repeat("ab", 32), "$B", "sha256:"+strings.Repeat("cd", 32), "$UPPER", strings.Repeat("AB", 32))

func TestAListAsSpreadsheetsSaveItGivesTheSameChips(t *testing.T) {
	want := []join.ListedChip{
		{Chip: rig.Must(attest.ParseChip(hashes.Replace("$A"))), Name: "db-01", Labels: identity.Labels{"Site": "Köln, 2"}},
		{Chip: rig.Must(attest.ParseChip(hashes.Replace("$B")))},
	}
	tabs := hashes.Replace("name\tek_hash\tlabel.Site\r\ndb-01\t$A\tKöln, 2\r\n\t$B\t\r\n")
	for name, content := range map[string]string{
		"clean":                  "ek_hash,name,label.Site\n$A,db-01,\"Köln, 2\"\n$B,,\n",
		"a mark and CRLF":        "\uFEFFek_hash,name,label.Site\r\n$A,db-01,\"Köln, 2\"\r\n$B,,",
		"CR alone":               "ek_hash,name,label.Site\r$A,db-01,\"Köln, 2\"\r$B\r",
		"semicolons":             "sep=;\r\nek_hash;name;label.Site\r\n$A;db-01;Köln, 2\r\n$B;;\r\n",
		"all quoted":             "\"ek_hash\",\"name\",\"label.Site\"\n\"$A\",\"db-01\",\"Köln, 2\"\n\"$B\",\"\",\"\"\n",
		"empty rows and columns": ",,,,\n,ek_hash,name,label.Site,\n\n,$A,db-01,\"Köln, 2\",\n,,,,\n,$B,,,\n,,,,\n",
		"typed":                  "EK_Hash, Name , Label.Site\n $UPPER\u00a0, db-01, \"Köln, 2\"\n$B\n$B\n",
		"tabs":                   tabs,
		"UTF-16":                 rig.Must(unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(tabs)),
	} {
		if got, err := join.ParseChips([]byte(hashes.Replace(content))); err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("%s: %+v, %v", name, got, err)
		}
	}
}

func TestABadListNamesItsLine(t *testing.T) {
	for content, want := range map[string]string{
		"$A,db-01\n":                                   "line 1: ",
		"name\ndb-01\n":                                "line 1: there is no column ek_hash",
		"ek_hash,rack\n":                               `line 1: "rack" is not a column`,
		"ek_hash,name,Name\n":                          "line 1: the column",
		"ek_hash\n\n$A\n1.2E+63\n":                     "line 4: not an endorsement key's hash",
		"sep=;\nek_hash;name\n;db-01\n":                "line 3: a chip has no ek_hash",
		"ek_hash,name\n$A,db,01\n":                     "line 2: cell 3",
		"ek_hash,name\n$A,\"db-01\n$B,db-02\n":         "line 2: ",
		"ek_hash,name\n$A,\"db-01\n$B,db-02\"\n":       "line 2: cell 2 holds a line break",
		"ek_hash,name\n$A,K\xf6ln\n":                   "line 2: it is not UTF-8",
		"ek_hash,name\n$A,a\n$B,b\n$A,c\n":             "line 4: line 2 has the same chip",
		"ek_hash,name\n$A," + strings.Repeat("n", 254): "line 2: the name has 254",
		"ek_hash,name\n":                               "no chip",
		"PK\x03\x04":                                   "workbook",
	} {
		if chips, err := join.ParseChips([]byte(hashes.Replace(content))); chips != nil || err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: %v, want %q", content, err, want)
		}
	}
}
