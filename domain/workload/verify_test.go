package workload_test

import (
	"crypto/x509"
	"encoding/json"
	"strings"
	"testing"
	"time"

	"github.com/spiffe/go-spiffe/v2/spiffeid"

	"cyphers.example/scout/domain/pki"
	"cyphers.example/scout/domain/span"
	"cyphers.example/scout/domain/workload"
	"cyphers.example/scout/test/rig"
	"cyphers.example/scout/test/rig/forge"
)

func TestAHostTakesTheCommonNameThatAConstrainedCAMarks(t *testing.T) {
	ca := forge.Holder{}.Issue(t, &x509.Certificate{
		IsCA: true, BasicConstraintsValid: true, KeyUsage: x509.KeyUsageCertSign | x509.KeyUsageCRLSign, PermittedDNSDomains: []string{"example.org"},
		RawSubject: forge.Root(t, "company").Cert.RawSubject,
	})
	issuer, key := pki.Issuer{Chain: pki.Chain{ca.Cert}, Key: ca.Key}, rig.Must(workload.P256.NewKey()).Public()
	for _, name := range []workload.Name{"shop.api", workload.Name("shop." + strings.Repeat("a", 58))} {
		id := workload.Identity{Name: name, ID: spiffeid.RequireFromString("spiffe://example.org/shop"), Life: span.Span(time.Hour)}
		leaf := rig.Must(issuer.IssueWorkload(pki.WorkloadProfile{URI: id.ID, Name: string(name), Key: key, Life: time.Hour}, time.Now()))
		if err := id.CheckCertificate([]*x509.Certificate{leaf}, key, issuer.Chain); err != nil || leaf.Subject.CommonName == string(name) {
			t.Errorf("%s as %q: %v", name, leaf.Subject.CommonName, err)
		}
		if id.Name = "till.api"; id.CheckCertificate([]*x509.Certificate{leaf}, key, issuer.Chain) == nil {
			t.Errorf("%q passed for another name", leaf.Subject.CommonName)
		}
	}
}

func TestAConditionOnCallersThatIsNotKnownPicksNobody(t *testing.T) {
	const rest = `"spiffe_id": "spiffe://example.org/shop", "life": "1h", "key_type": "p256", "later": 1`
	var manifest workload.Manifest
	rig.OK(t, json.Unmarshal([]byte(`{"later": 1, "identities": [
		{"name": "known", "callers": {"unix_user": "shop"}, `+rest+`},
		{"name": "later", "callers": {"unix_user": "shop", "container": "till"}, `+rest+`}]}`), &manifest))
	domain := spiffeid.RequireTrustDomainFromString("example.org")
	rig.OK(t, manifest.Identities[0].Check(domain))
	if manifest.Identities[1].Check(domain) == nil {
		t.Errorf("it goes to all of %+v", manifest.Identities[1].Callers)
	}
}
