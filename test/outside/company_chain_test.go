package outside_test

import (
	"crypto/x509"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/spiffe/go-spiffe/v2/spiffeid"

	"cyphers.example/scout/domain/pki"
	"cyphers.example/scout/test/rig"
	"cyphers.example/scout/test/rig/forge"
	"cyphers.example/scout/test/rig/programs"
)

var (
	trustDomain = spiffeid.RequireTrustDomainFromString("scout.internal")
	hubHosts    = []string{"hub.corp.example", "10.1.2.3"}
	hostNames   = []string{"web01", "web01.corp.example", "WEB01.Cloud.Example", "10.0.0.5", "a_b.c-d", "a@b.example", "東京.example", "", strings.Repeat("a.", 50) + "b"}
)

// accepts reports whether OpenSSL verifies every leaf, up the chain to its last certificate.
func (j judge) accepts(chain pki.Chain, purpose string, leaves ...*x509.Certificate) (bool, string) {
	j.save("anchor.pem", "CERTIFICATE", chain[len(chain)-1].Raw)
	line := "verify -no-CApath -no-CAstore -CAfile anchor.pem -purpose " + purpose
	for _, cert := range slices.Concat(chain, leaves) {
		name := pki.CertificateFingerprint(cert).Hex()
		if j.save(name, "CERTIFICATE", cert.Raw); cert.IsCA {
			line += " -untrusted"
		}
		line += " " + name
	}
	said := j.says(line)
	return strings.Count(said, ": OK\n") == len(leaves), said
}

func TestAnAcceptedCAIssuesOnlyWhatOpenSSLVerifies(t *testing.T) {
	t.Parallel()
	const nc, critical = "nameConstraints=", "nameConstraints=critical,"
	for limit, refusal := range map[string]string{
		critical + "permitted;DNS:corp.example":                          "",
		critical + "permitted;DNS:.CORP.example":                         "",
		critical + "excluded;DNS:cloud.example":                          "",
		critical + "permitted;DNS:other.example":                         "hub.corp.example",
		critical + "permitted;IP:10.0.0.0/255.0.0.0":                     "",
		critical + "permitted;IP:fd00::/ff00::":                          "10.1.2.3",
		critical + "excluded;IP:10.1.0.0/255.255.0.0":                    "10.1.2.3",
		critical + "permitted;URI:scout.internal":                        "",
		critical + "permitted;URI:.internal":                             "",
		critical + "permitted;URI:internal":                              "scout.internal",
		critical + "permitted;URI:.scout.internal":                       "scout.internal",
		critical + "DER:3006a00430028600":                                "scout.internal", // an empty URI
		critical + "DER:3006a00430028200":                                "",               // an empty DNS name
		critical + "DER:3009a00730058200810105":                          "maximum",
		critical + "permitted;email:corp.example":                        "",
		nc + `permitted;dirName:d\n[d]\nO=Example`:                       "dirName",
		critical + `permitted;dirName:d\n[d]\nO=Example`:                 "dirName",
		nc + `excluded;dirName:d\n[d]\nCN=WEB01`:                         "",
		nc + "DER:3008a0063004a4023000":                                  "", // any directory name
		nc + "permitted;otherName:1.3.6.1.4.1.311.20.2.3;UTF8:a.example": "",
		nc + "permitted;RID:1.2.3":                                       "",
		"extendedKeyUsage=serverAuth,clientAuth":                         "",
		"extendedKeyUsage=anyExtendedKeyUsage":                           "anyExtendedKeyUsage",
	} {
		for _, script := range []string{`plain "$limit"`, `certify root root self "$limit"; certify ca ca root ''`} {
			t.Run(limit, func(t *testing.T) { tryOut(newCompany(t, "limit='"+limit+"';"+script), refusal) })
		}
	}
	for script, refusal := range map[string]string{
		`certify root root self 'nameConstraints=permitted;email:corp.example'; certify ca ca root '' -subj /CN=ca/emailAddress=pki@corp.example`:  "",
		`certify root root self 'nameConstraints=permitted;email:corp.example'; certify ca ca root '' -subj /CN=ca/emailAddress=pki@other.example`: "pki@other.example",
		`certify root root self 'nameConstraints=excluded;dirName:d\n[d]\nO=example'; certify ca ca root ''`:                                       "CN=ca",
		`certify root root self 'nameConstraints=permitted;DNS:corp.example'; certify ca ca root subjectAltName=DNS:ca.other.example`:              "ca.other.example",
	} {
		t.Run("the CA's own names", func(t *testing.T) { tryOut(newCompany(t, script), refusal) })
	}
}

// tryOut requires that the trial and OpenSSL agree: both accept, or both refuse.
func tryOut(j judge, refusal string) {
	t, now, key := j.t, time.Now(), forge.Key(j.t).Public()
	issuer := pki.Issuer{Chain: slices.Concat(j.certs("ca.pem"), j.certs("root.pem")), Key: rig.Must(pki.ParsePrivateKey(j.read("ca.key")))}
	id := spiffeid.RequireFromPath(trustDomain, "/agent/default/a")
	var hosts, workloads []*x509.Certificate
	for _, name := range hostNames {
		host := rig.Must(issuer.IssueScout(pki.ScoutProfile{URI: id, Name: name, Key: key, Life: time.Hour}, now))
		if got := pki.NameOf(host); !strings.HasPrefix(name, got) || len(got) < min(len(name), 50) || len(host.Subject.CommonName) > 64 {
			t.Errorf("%q was issued as %q", name, host.Subject.CommonName)
		}
		hosts = append(hosts, host)
		workloads = append(workloads, rig.Must(issuer.IssueWorkload(pki.WorkloadProfile{URI: id, Name: name, Key: key, Life: time.Hour}, now)))
	}
	servers, saidOfHub := j.accepts(issuer.Chain, "sslserver", rig.Must(issuer.IssueHub(trustDomain, hubHosts, key, now)))
	clients, saidOfHosts := j.accepts(issuer.Chain, "sslclient", hosts...)
	if err := issuer.TryOut(trustDomain, hubHosts, now); (err == nil) != (servers && clients) || (err == nil) != (refusal == "") {
		t.Errorf("the trial gives %v, want %q, and OpenSSL says:\n%s%s", err, refusal, saidOfHub, saidOfHosts)
	} else if err != nil {
		wantRefusal(t, err, refusal)
	}
	if err := issuer.TryOutForWorkloads(trustDomain, now); err == nil {
		for _, chain := range []pki.Chain{issuer.Chain, {rig.Must(issuer.Twin())}} {
			if ok, said := j.accepts(chain, "sslserver", workloads...); !ok {
				t.Errorf("it passes as a workload CA, and OpenSSL says:\n%s", said)
			}
		}
	} else if refusal == "" {
		t.Errorf("as a workload CA: %v", err)
	}
}

func TestAHostNamedOutsideTheConstraintsKeepsItsNameAndVerifies(t *testing.T) {
	t.Parallel()
	j := newCompany(t, "plain 'nameConstraints=critical,permitted;DNS:corp.example'")
	hub := programs.NewHub(t).Init("--ca-cert", j.dir+"/chain.pem", "--ca-key", j.dir+"/ca.key").Serve()
	for _, name := range []string{"web01.corp.example", "web01.cloud.example", strings.Repeat("a", 56) + ".example"} {
		scout := hub.Enroll("--name", name)
		scout.Do("rotate").OK()
		scout.Do("rotate").OK()
		leaf := leafOf(t, scout)
		if ok, said := j.accepts(j.certs("chain.pem"), "sslclient", leaf); !ok {
			t.Errorf("%s: %s", name, said)
		}
		if got := hub.Agent(scout.Status().AgentID).Name; got != name || (leaf.Subject.CommonName == name) != strings.Contains(name, "corp") {
			t.Errorf("%s is now named %q, with the subject %s", name, got, leaf.Subject)
		}
	}
}

func TestTheOrderOfAChainFileNeverMatters(t *testing.T) {
	t.Parallel()
	j := newCompany(t, `
		certify old old self '' -sha1; certify new new self ''; certify ca ca new '' -days 700
		certify bridge new old '' -days 30; certify back old new ''; certify weak new old '' -sha1
		certify expired new self '' -days -1; certify short ca new '' -days 20; certify byold ca old '' -days 600
		certify bound ca new authorityKeyIdentifier=keyid,issuer:always; certify renewed new self '' -days 900`)
	random := rand.New(rand.NewPCG(1, 1))
	for given, want := range map[string]string{
		"ca new bridge old":               "ca new",
		"ca new new bridge back old weak": "ca new",
		"ca bridge back old":              "ca bridge old",
		"ca expired bridge old":           "ca bridge old",
		"ca short byold new old":          "ca new",
		"byold back new old":              "byold old",
		"bound new renewed":               "bound new",
	} {
		load := func(names string) (certs []*x509.Certificate) {
			for name := range strings.FieldsSeq(names) {
				certs = append(certs, j.certs(name+".pem")...)
			}
			return certs
		}
		certs, wanted := load(given), load(want)
		for range 30 {
			random.Shuffle(len(certs), func(a, b int) { certs[a], certs[b] = certs[b], certs[a] })
			chain, err := pki.BestChain(wanted[0].PublicKey, certs, time.Now())
			if err != nil || !slices.EqualFunc(chain, wanted, (*x509.Certificate).Equal) || chain.CheckComplete(certs) != nil {
				t.Fatalf("from %q: got %d certificates, %v, want %q", given, len(chain), err, want)
			}
		}
		issuer := pki.Issuer{Chain: wanted, Key: rig.Must(pki.ParsePrivateKey(j.read("ca.key")))}
		if ok, said := j.accepts(wanted, "sslserver", rig.Must(issuer.IssueHub(trustDomain, hubHosts, forge.Key(t).Public(), time.Now()))); !ok {
			t.Errorf("%s: %s", want, said)
		}
	}
}
