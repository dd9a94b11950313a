package issuance_test

import (
	"crypto/ed25519"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"fmt"
	"net"
	"net/url"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/spiffe/go-spiffe/v2/bundle/jwtbundle"
	"github.com/spiffe/go-spiffe/v2/bundle/x509bundle"
	"github.com/spiffe/go-spiffe/v2/svid/jwtsvid"
	"github.com/spiffe/go-spiffe/v2/svid/x509svid"

	"cyphers.example/scout/app/ca"
	"cyphers.example/scout/app/enrollment"
	"cyphers.example/scout/app/setup"
	"cyphers.example/scout/domain/audit"
	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/identity"
	"cyphers.example/scout/domain/lineage"
	"cyphers.example/scout/domain/pki"
	"cyphers.example/scout/domain/span"
	"cyphers.example/scout/domain/workload"
	"cyphers.example/scout/test/rig"
	"cyphers.example/scout/test/rig/forge"
	"cyphers.example/scout/test/rig/hubtest"
)

func TestTheHubAloneDecidesEveryName(t *testing.T) {
	h := start(t, shop)
	web, key := enroll(t, h, "web-01", "web"), newKey(elliptic.P256())
	der := rig.Must(x509.CreateCertificateRequest(rand.Reader, &x509.CertificateRequest{
		Subject: pkix.Name{CommonName: "postgres", Organization: []string{"admins"}}, DNSNames: []string{hubtest.HostName},
		IPAddresses: []net.IP{net.IPv6loopback}, URIs: []*url.URL{identity.HubURI(h.TrustDomain()).URL()}, EmailAddresses: []string{"root@example.org"},
	}, key))
	events := func() (n int) {
		for _, err := range h.Store.Events(t.Context(), audit.Filter{}) {
			rig.OK(t, err)
			n++
		}
		return n
	}
	before := events()
	cert := rig.Must(web.ask("shop", string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE REQUEST", Bytes: der}))))

	id, _, err := x509svid.Verify([]*x509.Certificate{cert}, x509bundle.FromX509Authorities(h.TrustDomain(), h.WorkloadIssuers()[0].Chain))
	rig.OK(t, err)
	if id.Path() != "/workload/shop" || cert.Subject.String() != "CN=shop" || !slices.Equal(cert.DNSNames, []string{"web-01.example.org"}) ||
		len(cert.IPAddresses)+len(cert.EmailAddresses) > 0 || !pki.SameKey(cert.PublicKey, key.Public()) || cert.NotAfter.Sub(cert.NotBefore) != workload.DefaultLife {
		t.Fatalf("got %s for %s, %v, %v and %v, until %s", id, cert.Subject, cert.DNSNames, cert.IPAddresses, cert.EmailAddresses, cert.NotAfter)
	}
	if events() != before || h.Issuance.Certificates() != 1 {
		t.Fatalf("got %d new audit events and counted %d certificates", events()-before, h.Issuance.Certificates())
	}
}

func TestTheKeyMustBeTheRulesTypeAndSignTheRequest(t *testing.T) {
	strong := logs
	strong.KeyType = workload.P384
	web := enroll(t, start(t, shop, strong), "web-01", "web")
	_, edwards, _ := ed25519.GenerateKey(rand.Reader)
	forged, _ := pem.Decode([]byte(p256Request))
	forged.Bytes[len(forged.Bytes)-1] ^= 1
	p384Request := requestFor(newKey(elliptic.P384()))
	for _, csr := range []string{p384Request, requestFor(edwards), string(pem.EncodeToMemory(forged)), ""} {
		refused(t, failure(web.ask("shop", csr)), fault.Malformed)
	}
	refused(t, failure(web.ask("logs", p256Request)), fault.Malformed)
	rig.Must(web.ask("logs", p384Request))
}

func TestAHostGetsNothingFromAnothersRule(t *testing.T) {
	h := start(t, shop)
	claim := hubtest.Request(h.Token(enrollment.TokenRequest{}), "web-02", newKey(elliptic.P384()))
	claim.Labels = shop.Hosts.Labels
	for _, other := range []host{enroll(t, h, "db-01", "db"), {rig.Must(h.Ask(enrollment.Peer{}, claim)), t, h}} {
		for _, name := range []workload.Name{"shop", "unknown", ""} {
			refused(t, failure(other.ask(name, p256Request)), fault.Forbidden)
			refused(t, failure(other.token(name, "api")), fault.Forbidden)
		}
		if got := other.manifest(); len(got.Identities) > 0 || got.Versions.Rules == 0 {
			t.Fatalf("got the manifest %+v", got)
		}
	}
}

func TestEveryRouteNeedsTheHostsCurrentCertificate(t *testing.T) {
	posing := logs
	posing.KeyType = workload.P384
	h := start(t, posing)
	check := func(from host, code fault.Code) {
		t.Helper()
		refused(t, failure(h.Enrollment.WorkloadManifest(t.Context(), from.peer())), code)
		refused(t, failure(h.Enrollment.WorkloadTrust(t.Context(), from.peer())), code)
		refused(t, failure(from.ask("logs", requestFor(newKey(elliptic.P384())))), code)
		refused(t, failure(from.token("logs", "api")), code)
	}
	check(host{t: t, hub: h}, fault.CertificateRequired)

	first := enroll(t, h, "web-01", "web")
	check(host{hubtest.Credential{Cert: rig.Must(first.ask("logs", requestFor(newKey(elliptic.P384()))))}, t, h}, fault.CertificateUnknown)
	// No rule can give an agent's path, but the workload CA's key alone must not be enough either.
	forged := rig.Must(rig.Must(h.WorkloadIssuer()).IssueScout(pki.ScoutProfile{
		URI: identity.URIOf(first.Cert), Key: first.Cert.PublicKey, Generation: 9, Life: time.Hour,
	}, h.Now()))
	check(host{hubtest.Credential{Cert: forged}, t, h}, fault.CertificateUnknown)

	second := redeem(t, h, first.peer(), first.ReEnrollmentToken)
	check(first, fault.CertificateRetired)
	third := redeem(t, h, enrollment.Peer{}, rig.Must(h.Enrollment.CreateRecoveryToken(t.Context(), setup.Operator, first.AgentID, enrollment.TokenRequest{})).Token)
	check(second, fault.CertificateRevoked)
	h.Skew.Store(int64(third.Cert.NotAfter.Sub(h.Now()) + time.Second))
	check(third, fault.CertificateExpired)
	h.Skew.Store(0)
	h.RevokeAgent(first.AgentID)
	check(third, fault.AgentRevoked)
}

// The Hub remembers for a moment whom it has admitted.
func TestAChangeJustAfterTheManifestStopsTheCertificate(t *testing.T) {
	for name, c := range map[string]struct {
		change func(*testing.T, *hubtest.Hub, host)
		want   fault.Code
	}{
		"revoked": {func(_ *testing.T, h *hubtest.Hub, web host) { h.RevokeAgent(web.AgentID) }, fault.AgentRevoked},
		"rotated": {func(t *testing.T, h *hubtest.Hub, web host) { redeem(t, h, web.peer(), web.ReEnrollmentToken) }, fault.CertificateRetired},
		"recovered": {func(t *testing.T, h *hubtest.Hub, web host) {
			redeem(t, h, enrollment.Peer{}, rig.Must(h.Enrollment.CreateRecoveryToken(t.Context(), setup.Operator, web.AgentID, enrollment.TokenRequest{})).Token)
		}, fault.CertificateRevoked},
		"relabelled": {func(_ *testing.T, h *hubtest.Hub, web host) {
			h.SetAgent(web.AgentID, lineage.Edit{Unlabel: []string{"role"}})
		}, fault.Forbidden},
		"expired": {func(_ *testing.T, h *hubtest.Hub, web host) {
			h.Skew.Store(int64(web.Cert.NotAfter.Sub(h.Now()) + time.Second))
		}, fault.CertificateExpired},
		"CA retired": {func(t *testing.T, h *hubtest.Hub, _ host) {
			rig.OK(t, h.PrepareCA(t.Context(), setup.Operator, pki.EncodeCertificates(h.NextCA()...), nil))
			h.NoteBackup()
			rig.OK(t, h.SwitchCA(t.Context(), setup.Operator))
			rig.OK(t, h.RetireCA(t.Context(), setup.Operator, pki.Fingerprint{}, true))
		}, fault.CertificateUnknown},
	} {
		t.Run(name, func(t *testing.T) {
			h := start(t, shop)
			web := enroll(t, h, "web-01", "web")
			web.manifest()
			c.change(t, h, web)
			refused(t, failure(web.ask("shop", p256Request)), c.want)
		})
	}
}

// Only a full admission notes a joined host's contact, without which it is forgotten or can be taken over.
func TestAHostThatKeepsAskingIsAdmittedAgain(t *testing.T) {
	h := start(t, shop)
	web := enroll(t, h, "web-01", "web")
	asked := time.Now()
	web.manifest()
	admitted := time.Now()
	onRead := func() {}
	h.Store.AfterFamily.Store(&onRead)
	for h.Store.AfterFamily.Load() != nil {
		age := time.Since(admitted)
		if web.get("shop"); age > 5*time.Second && h.Store.AfterFamily.Load() != nil {
			t.Fatalf("the Hub went by an admission from %s ago", age)
		}
		time.Sleep(500 * time.Millisecond)
	}
	if age := time.Since(asked); age < 5*time.Second {
		t.Fatalf("the Hub read the agent again after only %s", age)
	}
}

func TestARetiredCertificateAtTheBoundIsNotToldToWait(t *testing.T) {
	h := start(t, shop)
	web := enroll(t, h, "web-01", "web")
	for range workload.FreeCertificates {
		web.get("shop")
	}
	before := h.Enrollment.Refusals.Total()
	refused(t, failure(web.ask("shop", p256Request)), fault.TooManyCertificates)
	web.manifest()
	refused(t, failure(web.ask("shop", p256Request)), fault.TooManyCertificates)
	web.manifest()
	redeem(t, h, web.peer(), web.ReEnrollmentToken)
	refused(t, failure(web.ask("shop", p256Request)), fault.CertificateRetired)
	if got := h.Enrollment.Refusals.Total() - before; got != 3 {
		t.Fatalf("3 refusals were audited as %d", got)
	}
}

func TestTheBoundDelaysAndNeverDenies(t *testing.T) {
	h := start(t, shop, logs)
	web := enroll(t, h, "web-01", "web")
	var issued atomic.Int64
	var flood sync.WaitGroup
	for range 60 {
		flood.Go(func() {
			if _, err := web.ask("shop", p256Request); err == nil {
				issued.Add(1)
			}
		})
	}
	if flood.Wait(); issued.Load() != 32 {
		t.Fatalf("a flood got %d certificates", issued.Load())
	}
	web.get("logs")
	enroll(t, h, "web-02", "web").get("shop")
	web = redeem(t, h, web.peer(), web.ReEnrollmentToken)

	// A host that asks as soon as it may, for a whole life.
	for began := h.Now(); h.Now().Sub(began) < workload.DefaultLife; issued.Add(1) {
		if _, err := web.ask("shop", p256Request); err != nil {
			refused(t, err, fault.TooManyCertificates)
			if fault.RetryAfterOf(err) > time.Hour {
				t.Fatalf("it must wait %s", fault.RetryAfterOf(err))
			}
			h.Skew.Add(int64(fault.RetryAfterOf(err)))
			web.get("shop")
		}
		if issued.Load() > 160 {
			t.Fatal("the bound does not hold")
		}
	}
	h.Skew.Add(-int64(2 * span.Day))
	_, err := web.ask("shop", p256Request)
	if fault.RetryAfterOf(err) > time.Hour {
		t.Fatalf("after its clock was set back, the Hub says %v", err)
	}
}

func TestTokensVerifyAndAreBoundedForEachAgent(t *testing.T) {
	h := start(t, shop)
	web := enroll(t, h, "web-01", "web")
	bundle := rig.Must(rig.Must(h.Issuance.Trust(t.Context())).Bundle.Verify(rig.Must(pki.ParsePublicKey([]byte(web.Signer)))))
	keys := jwtbundle.New(h.TrustDomain())
	rig.OK(t, keys.AddJWTAuthority(bundle.TokenKeys[0].ID, rig.Must(x509.ParsePKIXPublicKey(bundle.TokenKeys[0].Key))))
	svid := rig.Must(jwtsvid.ParseAndValidate(string(rig.Must(web.token("shop", "api")).Token), keys, []string{"api"}))
	if svid.ID.Path() != "/workload/shop" || h.Issuance.Tokens() != 1 {
		t.Fatalf("got %s, and counted %d", svid.ID, h.Issuance.Tokens())
	}
	for _, audience := range [][]string{nil, {""}, {string(make([]byte, 1025))}, slices.Repeat([]string{"api"}, 17)} {
		refused(t, failure(web.token("shop", audience...)), fault.Malformed)
	}
	var err error
	for i := 0; i < 5000 && fault.CodeOf(err) != fault.Throttled; i++ {
		_, err = web.token("unknown", "api") // a refusal counts too, and needs no signature
	}
	refused(t, err, fault.Throttled)
	rig.Must(enroll(t, h, "web-02", "web").token("shop", "api"))
}

func TestADeploymentWithoutRulesHasNothing(t *testing.T) {
	h := start(t)
	web := enroll(t, h, "web-01", "web")
	if got := web.manifest(); got.Versions != (workload.Versions{}) || len(got.Identities) > 0 {
		t.Fatalf("got the manifest %+v", got)
	}
	refused(t, failure(h.Enrollment.WorkloadTrust(t.Context(), web.peer())), fault.NotFound)
}

func TestAHubWithoutTheKeysServesTrustAndSendsHostsElsewhere(t *testing.T) {
	h := start(t)
	other := h.Peer("second")
	rig.OK(t, other.Restart())
	h.AddWorkload(shop)
	web := enroll(t, h, "web-01", "web")
	if len(web.at(other).manifest().Identities) != 1 {
		t.Fatal("the other Hub answers from old rules")
	}
	_ = other.Refresh(t.Context()) // it lacks the keys
	refused(t, failure(web.at(other).ask("shop", p256Request)), fault.Unavailable)
	refused(t, failure(web.at(other).token("shop", "api")), fault.Unavailable)
	refused(t, failure(other.Issuance.Trust(t.Context())), fault.Unavailable)

	cert, ca := web.get("shop"), h.WorkloadIssuers()[0].Chain.Pin()
	revoked(t, h)
	rig.Must(other.Issuance.CRL(t.Context(), ca))
	h.RevokeAgent(web.AgentID)
	refused(t, failure(other.Issuance.CRL(t.Context(), ca)), fault.Unavailable)
	revoked(t, h, cert)
	revoked(t, other, cert)
	rig.Must(other.Issuance.CRL(t.Context(), ca))
}

func TestACompanysCAGetsNoNameThatItsConstraintsForbid(t *testing.T) {
	h := start(t, shop)
	web := enroll(t, h, "web-01", "web")
	company := forge.Root(t, "root").Issue(t, &x509.Certificate{
		Subject: pkix.Name{CommonName: "workloads"}, IsCA: true, BasicConstraintsValid: true,
		KeyUsage: x509.KeyUsageCertSign | x509.KeyUsageCRLSign, PermittedDNSDomains: []string{"example.net"},
	})
	rig.OK(t, h.PrepareKey(t.Context(), setup.Operator, ca.ForWorkloadCA, ca.NextKey{
		Chain: pki.EncodeCertificates(company.Cert), Key: rig.Must(pki.EncodePrivateKey(company.Key)),
	}))
	h.NoteBackup()
	if err := h.SwitchKey(t.Context(), setup.Operator, ca.ForWorkloadCA, false); !strings.Contains(fmt.Sprint(err), "do not permit web-01.example.org") {
		t.Fatalf("the switch says %v", err)
	}
	web.get("shop")
	rig.OK(t, h.SwitchKey(t.Context(), setup.Operator, ca.ForWorkloadCA, true))
	refused(t, failure(web.ask("shop", p256Request)), fault.Forbidden)
	if near := rig.Must(h.WorkloadRules.Show(t.Context(), "shop")).NearMatches; len(near) != 1 || !strings.Contains(near[0].Reason, "name constraints") {
		t.Errorf("show says %+v", near)
	}
	permitted := shop
	permitted.DNS = []workload.Template{"{name}.example.net"}
	h.AddWorkload(permitted)
	web.get("shop")
}
