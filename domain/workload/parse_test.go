package workload_test

import (
	"crypto/x509"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"cyphers.example/scout/domain/identity"
	"cyphers.example/scout/domain/pki"
	"cyphers.example/scout/domain/workload"
	"cyphers.example/scout/test/rig"
	"cyphers.example/scout/test/rig/forge"
)

func withHosts(hosts string) []byte {
	return fmt.Appendf(nil, "{\"rules\": [{\"name\": \"shop\", \"callers\": {\"any_caller\": true},\n\"hosts\": {%s}}]}", hosts)
}

func TestAFileCannotDropAConditionUnnoticed(t *testing.T) {
	for hosts, want := range map[string]string{
		`"segment": "web", "labels": {"role": "", "Role": "db"}`: "<nil>",
		`"segment": "", "attested": true`:                        `line 2: "segment" has no value`,
		`"agent_id": null, "attested": true`:                     `"agent_id" has no value`,
		`"segment": "web", "attested": null`:                     `"attested" has no value`,
		`"labels": {"role": null}`:                               `"role" has no value`,
		`"segment": "web", "Segment": "db"`:                      `line 2: "Segment" is given twice`,
		`"labels": {"role": "a", "role": "b"}`:                   `"role" is given twice`,
		`"attested": true}, "hosts": {"attested": false`:         `"hosts" is given twice`,
		`"attested": true}}], "rules": [{"hosts": {`:             `"rules" is given twice`,
		`"segmnet": "web"`:                                       "segmnet",
		`"segment": ["web"]`:                                     "line 2: a JSON array",
		`"segment": "web`:                                        "ends in the middle",
	} {
		if _, err := workload.ParseRules(withHosts(hosts)); !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("%s: got %v, want %s", hosts, err, want)
		}
	}
}

func TestNoRuleGivesANameThatTheCADoesNotPermit(t *testing.T) {
	root := forge.Holder{}.Issue(t, &x509.Certificate{
		IsCA: true, BasicConstraintsValid: true, PermittedDNSDomains: []string{"Shop.org", ".db.org"}, ExcludedDNSDomains: []string{"admin.eu.shop.org"},
	})
	issuing, d := root.CA(t, "workloads"), site
	d.CA = pki.Chain{issuing.Cert, root.Cert}
	roots, between := x509.NewCertPool(), x509.NewCertPool()
	roots.AddCert(root.Cert)
	between.AddCert(issuing.Cert)
	for name, want := range map[string]bool{
		"shop.org": true, "a.shop.org": true, "*.us.shop.org": true, "a.db.org": true, "a.eu.shop.org": true,
		"myshop.org": false, "db.org": false, "*.org": false, "admin.eu.shop.org": false, "a.admin.eu.shop.org": false, "*.eu.shop.org": false,
	} {
		_, verifies := issuing.Issue(t, &x509.Certificate{DNSNames: []string{name}}).Cert.Verify(x509.VerifyOptions{Roots: roots, Intermediates: between})
		rule := ruleWith(func(r *workload.Rule) { r.DNS = []workload.Template{workload.Template(name)} })
		_, given := rule.For(workload.Facts{}, d)
		if checked := rule.Check(d); (verifies == nil) != want || (given == nil) != want || (checked == nil) != want {
			t.Errorf("%s: package x509 says %v, and the rule %v and %v", name, verifies, given, checked)
		}
	}
}

// FuzzRules wants whatever passes to survive an export, and to give no host a name that is reserved or has more parts than its template.
func FuzzRules(f *testing.F) {
	full := ruleWith(func(r *workload.Rule) {
		r.Path, r.DNS = "/{name}/{label.role}", []workload.Template{"{name}.example.org", "*.{short_name}.org"}
	})
	for _, value := range []string{"web", "*", "a/../b", "x.other.org", "hub"} {
		f.Add(rig.Must(json.Marshal(workload.Rules{Rules: []workload.Rule{*full}})), value)
	}
	f.Add(withHosts(`"segment": "web", "labels": {"role": ""}`), "")
	f.Fuzz(func(t *testing.T, content []byte, value string) {
		parsed, err := workload.ParseRules(content)
		if err != nil {
			return
		}
		rules, _ := workload.NewRules(parsed.Rules)
		for _, rule := range rules.Rules {
			if rule.Check(site) != nil {
				continue
			}
			exported := workload.Rules{Rules: []workload.Rule{rule}}
			if again, err := workload.ParseRules(rig.Must(json.Marshal(exported))); err != nil || !cmp.Equal(again, exported, cmpopts.EquateEmpty()) {
				t.Errorf("%+v does not survive an export: %v", rule, err)
			}
			id, err := rule.For(workload.Facts{ID: "a1", Name: value, Segment: "web", Labels: identity.Labels{"role": value}}, site)
			if err != nil {
				continue
			}
			path := strings.Split(strings.ToLower(id.ID.Path()), "/")
			if path[1] == "hub" || path[1] == "agent" || len(path) > len(strings.Split(string(rule.Path), "/")) {
				t.Errorf("%s gives %s", rule.Path, id.ID)
			}
			for _, name := range id.DNS {
				if slices.Contains(site.HubNames, name) || !slices.ContainsFunc(rule.DNS, func(from workload.Template) bool {
					return strings.Count(string(from), ".") >= strings.Count(name, ".") && strings.Count(string(from), "*") >= strings.Count(name, "*")
				}) {
					t.Errorf("%v gives %s", rule.DNS, name)
				}
			}
		}
	})
}

func FuzzBundle(f *testing.F) {
	signer := forge.Root(f, "signer")
	genuine := workload.Bundle{TrustDomain: site.TrustDomain, Version: 1, Anchors: [][]byte{signer.Cert.Raw}}
	f.Add(string(rig.Must(genuine.Sign(signer.Key))))
	f.Add(string(rig.Must(workload.Bundle{Version: 2}.Sign(forge.Key(f)))))
	f.Add("e30.e30.")
	f.Fuzz(func(t *testing.T, signed string) {
		if bundle, err := workload.SignedBundle(signed).Verify(signer.Key.Public()); err == nil && bundle.Version != genuine.Version {
			t.Errorf("took %+v", bundle)
		}
	})
}
