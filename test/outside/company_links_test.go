package outside_test

import (
	"slices"
	"strings"
	"testing"
	"time"

	"cyphers.example/scout/domain/pki"
	"cyphers.example/scout/test/rig"
	"cyphers.example/scout/test/rig/forge"
	"cyphers.example/scout/test/rig/programs"
)

func TestAChainIsLinkedOnlyAsOpenSSLLinksIt(t *testing.T) {
	t.Parallel()
	const (
		bound    = " authorityKeyIdentifier=keyid,issuer:always"
		noKeyID  = " authorityKeyIdentifier=none"
		otherSAN = " 'subjectAltName=otherName:1.2.3;UTF8:a'"
	)
	for name, c := range map[string]struct{ script, refusal string }{
		"a root that names its own serial": {"certify root root self" + bound + "; certify ca ca root ''", ""},
		"a root renewed with its old serial inside": {
			"certify was root self" + bound + "; openssl x509 -in was.pem -key root.key -set_serial 9 -out root.pem; certify ca ca root ''", "names another certificate",
		},
		"a root that names another key":        {"certify root root self 2.5.29.35=DER:3003800101; certify ca ca root ''", "names another certificate"},
		"the same serial under another issuer": {"certify old old self ''; certify root root old '' -set_serial 1; certify ca ca root" + bound + "; certify root root self '' -set_serial 1", "names another certificate"},
		"the root's name, with a key id":       {"plain '' -subj /O=Example/CN=root", ""},
		"the root's name, with no key id":      {"plain" + noKeyID + " -subj /O=Example/CN=root", "self-signed"},
		"its own name, with no key id":         {"plain" + noKeyID, ""},
		"the name of a Hub":                    {"plain '' -subj '/CN=Scout Hub'", ""},
		"the name of a host":                   {"plain '' -subj /CN=web01", ""},
		"a root with no usage":                 {"certify root root self 2.5.29.15=DER:030100; certify ca ca root ''", "keyCertSign"},
		"an excluded alternative dirName": {
			`certify root root self 'nameConstraints=excluded;dirName:d\n[d]\nO=Other'; certify ca ca root 'subjectAltName=dirName:d\n[d]\nO=Other'`, "dirName",
		},
		"an otherName, unconstrained":  {"certify root root self 'nameConstraints=permitted;DNS:corp.example'; certify ca ca root" + otherSAN, ""},
		"an otherName, constrained":    {"certify root root self 'nameConstraints=permitted;otherName:1.2.3;UTF8:a'; certify ca ca root" + otherSAN, "cannot check"},
		"an otherName of another type": {"certify root root self 'nameConstraints=permitted;otherName:1.2.4;UTF8:a'; certify ca ca root" + otherSAN, ""},
		"a registered id, constrained": {"certify root root self 'nameConstraints=permitted;RID:1.2.3'; certify ca ca root subjectAltName=RID:1.2.3", "cannot check"},
	} {
		t.Run(name, func(t *testing.T) {
			j, now, key := newCompany(t, c.script), time.Now(), forge.Key(t).Public()
			given := slices.Concat(j.certs("ca.pem"), j.certs("root.pem"))
			issuer := pki.Issuer{Key: rig.Must(pki.ParsePrivateKey(j.read("ca.key")))}
			issuer.Chain = rig.Must(pki.BestChain(issuer.Key.Public(), given, now))
			err := issuer.Chain.CheckComplete(given)
			if c.refusal == "" {
				rig.OK(t, err)
				tryOut(j, "")
				return
			}
			if ok, _ := j.accepts(given, "sslserver", rig.Must(issuer.IssueHub(trustDomain, hubHosts, key, now))); ok {
				t.Fatal("OpenSSL accepts it")
			}
			if err == nil {
				err = issuer.TryOut(trustDomain, hubHosts, now)
			}
			wantRefusal(t, err, c.refusal)
		})
	}
}

func TestAChainThatLeadsToNoRootIsTakenWithAWarning(t *testing.T) {
	t.Parallel()
	j := newCompany(t, `
		certify root root self ''; certify mid mid root ''; certify ca ca mid ''; certify old old self ''; certify bridge root old ''
		cat ca.pem root.pem >gap.pem; cat ca.pem mid.pem >short.pem; cat ca.pem bridge.pem mid.pem root.pem >whole.pem`)
	running := programs.StartHub(t)
	for file, missing := range map[string]string{"gap.pem": "CN=mid", "short.pem": "CN=root", "whole.pem": ""} {
		given := []string{"--ca-cert", j.dir + "/" + file, "--ca-key", j.dir + "/ca.key"}
		for _, result := range []programs.Result{
			programs.NewHub(t).Do(append([]string{"init", "--host", "127.0.0.1"}, given...)...),
			running.Do(append([]string{"ca", "prepare"}, given...)...),
		} {
			if said := result.OK().Stderr; strings.Contains(said, "leads to no root") != (missing != "") || !strings.Contains(said, missing) {
				t.Errorf("%s: want a warning that names %q, got %q", file, missing, said)
			}
		}
	}
}
