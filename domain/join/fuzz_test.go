package join_test

import (
	"encoding/json"
	"strings"
	"testing"
	"time"

	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/join"
	"cyphers.example/scout/domain/lineage"
)

func FuzzAListOfChipsIsWholeOrRefused(f *testing.F) {
	f.Add([]byte(hashes.Replace("ek_hash,name,label.Site\n$A,db-01,\"Köln, 2\"\n$B,,\n")))
	f.Add([]byte(hashes.Replace("\uFEFFsep=;\r\n;ek_hash;name\r\n;$A;a\r\n;$UPPER;a")))
	f.Add([]byte("\xff\xfee\x00\t\x00\"\x00"))
	f.Fuzz(func(t *testing.T, content []byte) {
		chips, err := join.ParseChips(content)
		if (err == nil) == (len(chips) == 0) || err != nil && fault.KindOf(err) != fault.Usage {
			t.Fatalf("%d chips, %v", len(chips), err)
		}
		listed := map[string]bool{}
		for _, chip := range chips {
			if err := (join.Rule{}).CheckChip(chip); err != nil || listed[chip.Chip.Hex()] {
				t.Errorf("it lists %+v: %v", chip, err)
			}
			listed[chip.Chip.Hex()] = true
		}
	})
}

func FuzzClaimsAreGrantedOnlyAsTheRuleHasThem(f *testing.F) {
	const payload = `{"iss":"https://a.test","exp":9e9,"project":"123","vm":{"id":"1","a/b":["x"]}}`
	f.Add([]byte(payload), "/vm/id", "vm-{/vm/a~1b/0}")
	f.Add([]byte(strings.Replace(payload, `"vm"`, `"project":123,"Project":"123","vm"`, 1)), "project", "{")
	f.Add([]byte("null"), "/", "{}")
	f.Fuzz(func(t *testing.T, payload []byte, instanceClaim, name string) {
		rule := join.Rule{
			Name: "cloud", Assigns: lineage.Binding{Name: name},
			OIDC: &join.OIDC{Issuer: "https://a.test", Claims: map[join.Claim]string{"project": "123"}, InstanceClaim: join.Claim(instanceClaim)},
		}
		claims, err := join.ParseClaims(payload)
		if rule.Check() != nil || err != nil {
			return
		}
		grant, err := rule.GrantByToken(claims, time.Unix(1e9, 0))
		if err != nil {
			if fault.CodeOf(err) != fault.JoinRefused {
				t.Errorf("a stranger would hear: %v", err)
			}
			return
		}
		decoder := json.NewDecoder(strings.NewReader(string(payload)))
		decoder.UseNumber()
		var object map[string]any
		if decoder.Decode(&object) != nil || object["iss"] != "https://a.test" || object["project"] != "123" || len(grant.Instance) != 64 {
			t.Errorf("it was granted %+v", grant)
		}
	})
}
