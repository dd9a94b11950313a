package outside_test

import (
	"crypto/x509"
	"crypto/x509/pkix"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/coreos/go-oidc/v3/oidc"
	"github.com/spiffe/go-spiffe/v2/bundle/jwtbundle"
	"github.com/spiffe/go-spiffe/v2/bundle/spiffebundle"
	"github.com/spiffe/go-spiffe/v2/bundle/x509bundle"
	"github.com/spiffe/go-spiffe/v2/spiffeid"
	"github.com/spiffe/go-spiffe/v2/svid/jwtsvid"
	"github.com/spiffe/go-spiffe/v2/svid/x509svid"
	zx509 "github.com/zmap/zcrypto/x509"
	"github.com/zmap/zlint/v3"
	"github.com/zmap/zlint/v3/lint"

	pkiapi "cyphers.example/scout/adapters/pkiapi/server"
	"cyphers.example/scout/adapters/sitedir"
	"cyphers.example/scout/app/ca"
	"cyphers.example/scout/app/setup"
	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/pki"
	"cyphers.example/scout/domain/workload"
	"cyphers.example/scout/ports"
	"cyphers.example/scout/test/rig"
	"cyphers.example/scout/test/rig/forge"
	"cyphers.example/scout/test/rig/hubtest"
	"cyphers.example/scout/test/rig/programs"
	"cyphers.example/scout/test/rig/softhsm"
)

func shopID(hub *hubtest.Hub) spiffeid.ID {
	return spiffeid.RequireFromPath(hub.TrustDomain(), "/workload/shop")
}

func shopLeaf(t *testing.T, hub *hubtest.Hub, issuer pki.Issuer, name string) *x509.Certificate {
	profile := pki.WorkloadProfile{URI: shopID(hub), Name: "shop", DNS: []string{name}, Key: forge.Key(t).Public(), Life: time.Hour}
	return rig.Must(issuer.IssueWorkload(profile, hub.Now()))
}

func lintCertificates(t *testing.T, certs map[string]*x509.Certificate) {
	t.Helper()
	rfcs := rig.Must(lint.GlobalRegistry().Filter(lint.FilterOptions{IncludeSources: lint.SourceList{lint.RFC5280, lint.RFC5480, lint.RFC3279, lint.RFC8813}}))
	for what, cert := range certs {
		wantNoError(t, what, zlint.LintCertificateEx(rig.Must(zx509.ParseCertificate(cert.Raw)), rfcs))
	}
}

func TestGoSPIFFEAndGoOIDCVerifyWhatKeysInAnHSMSign(t *testing.T) {
	ctx, hsm := t.Context(), softhsm.InProcess(t)
	hub := hubtest.New(t).Bootstrap(setup.Choice{Plan: ca.Plan{CAStore: hsm.Store()}})
	rig.OK(t, hub.EnsureWorkloadKeys(ctx, setup.Operator))
	for _, key := range rig.Must(hub.ListKeys(ctx)) {
		if key.Purpose != ca.ForSigner && key.Store != ports.PKCS11Key {
			t.Errorf("the %s key is in %q", key.Purpose, key.Store)
		}
	}
	issuer, domain := rig.Must(hub.WorkloadIssuer()), hub.TrustDomain()
	leaf := shopLeaf(t, hub, issuer, "shop.example.org")
	lintCertificates(t, map[string]*x509.Certificate{"the CA": issuer.Chain.CA(), "a leaf": leaf, "the twin of the Hub's CA": rig.Must(hub.Issuer(pki.Fingerprint{}).Twin())})

	listener := rig.Must(net.Listen("tcp", "127.0.0.1:0"))
	port, dir := "http://"+listener.Addr().String(), t.TempDir()
	site := httptest.NewServer(http.FileServer(http.Dir(dir)))
	defer site.Close()
	served := make(chan error)
	go func() { served <- pkiapi.Serve(ctx, listener, hub.Authority) }()
	t.Cleanup(func() { rig.OK(t, <-served) })

	both := rig.Must(spiffebundle.Parse(domain, fetch(t, port+"/bundle.json")))
	for _, source := range []x509bundle.Source{both, rig.Must(x509bundle.Parse(domain, fetch(t, port+"/bundle.pem")))} {
		if id, _, err := x509svid.Verify([]*x509.Certificate{leaf}, source); err != nil || id != shopID(hub) {
			t.Errorf("the leaf is %s: %v", id, err)
		}
	}
	sign := func() string { return string(rig.Must(hub.SignWorkloadToken(ctx, shopID(hub), []string{"db"}))) }
	for _, source := range []jwtbundle.Source{both, rig.Must(jwtbundle.Parse(domain, fetch(t, port+"/jwks.json")))} {
		if svid := rig.Must(jwtsvid.ParseAndValidate(sign(), source, []string{"db"})); svid.ID != shopID(hub) || svid.Claims["iss"] != domain.IDString() {
			t.Errorf("the token is %+v", svid.Claims)
		}
	}

	if _, err := oidc.NewProvider(ctx, port); err == nil {
		t.Error("there is discovery without an issuer")
	}
	for _, url := range []string{port, port + "/tenant/", site.URL} {
		hub.Settings.JWTIssuer = url
		rig.Must(sitedir.Write(dir, rig.Must(hub.PublishedBundle())))
		token := rig.Must(rig.Must(oidc.NewProvider(ctx, url)).Verifier(&oidc.Config{ClientID: "db"}).Verify(ctx, sign()))
		if token.Subject != shopID(hub).String() || token.Expiry.Sub(token.IssuedAt) != 5*time.Minute {
			t.Errorf("at %s: %+v", url, token)
		}
	}
}

func TestOpenSSLTrustsNoSiblingOfACompanysWorkloadCA(t *testing.T) {
	t.Parallel()
	rig.Need(t, "openssl")
	ctx, hub := t.Context(), hubtest.Start(t)
	authority := func(parent forge.Holder, name string) forge.Holder {
		template := &x509.Certificate{
			Subject: pkix.Name{CommonName: name}, IsCA: true, BasicConstraintsValid: true, KeyUsage: x509.KeyUsageCertSign | x509.KeyUsageCRLSign,
			NotBefore: time.Now().Add(-time.Hour), NotAfter: time.Now().AddDate(1, 0, 0),
		}
		if parent.Cert == nil {
			template.PermittedDNSDomains, template.PermittedDNSDomainsCritical = []string{"example.org"}, true
		}
		return parent.Issue(t, template)
	}
	root := authority(forge.Holder{}, "root")
	company, sibling := authority(root, "workloads"), authority(root, "sibling")
	rig.OK(t, hub.PrepareKey(ctx, setup.Operator, ca.ForWorkloadCA, ca.NextKey{
		Chain: pki.EncodeCertificates(root.Cert, company.Cert), Key: rig.Must(pki.EncodePrivateKey(company.Key)),
	}))
	rig.OK(t, hub.EnsureWorkloadKeys(ctx, setup.Operator))
	issuer, j := rig.Must(hub.WorkloadIssuer()), judge{t, t.TempDir()}
	bundle := rig.Must(rig.Must(hub.PublishedBundle()).Encode(workload.PEM))
	lintCertificates(t, map[string]*x509.Certificate{"the twin": certificates(t, bundle)[0]})
	rig.OK(t, os.WriteFile(filepath.Join(j.dir, "root.pem"), bundle, 0o600))
	rig.OK(t, os.WriteFile(filepath.Join(j.dir, "issuing.pem"), pki.EncodeCertificates(company.Cert, sibling.Cert, root.Cert), 0o600))

	leaf := shopLeaf(t, hub, issuer, "shop.example.org")
	j.verifies(leaf, "-purpose sslserver -verify_hostname shop.example.org", "cert.pem: OK")
	j.verifies(leaf, "-purpose sslclient", "cert.pem: OK")
	j.verifies(shopLeaf(t, hub, issuer, "shop.example.net"), "", "permitted subtree violation")
	j.verifies(shopLeaf(t, hub, pki.Issuer{Chain: pki.Chain{sibling.Cert}, Key: sibling.Key}, "shop.example.org"), "", "verification failed")
	j.save("crl.pem", "X509 CRL", rig.Must(issuer.SignCRLFor([]pki.Revocation{{Serial: pki.SerialOf(leaf), At: hub.Now()}}, 1, time.Hour, hub.Now())).DER)
	j.verifies(leaf, "-crl_check_all -CRLfile crl.pem", "certificate revoked")
}

func TestTheCommandsReplaceBothKeysAndPublishThem(t *testing.T) {
	t.Parallel()
	hub, dir := programs.StartHub(t, "--jwt-lifetime", "1m"), t.TempDir()
	hub.Do("bundle").Fails(fault.Usage, "workload add")
	hub.Do("key", "prepare", "signer").Fails(fault.Usage, "workload-ca or jwt")
	for range 2 {
		hub.Do("key", "prepare", "workload-ca").OK()
		hub.Do("key", "prepare", "jwt", "--key-store", "file").OK()
		hub.Do("key", "switch", "jwt").Fails(fault.Usage, "no backup holds it")
		hub.Do("backup", filepath.Join(t.TempDir(), "backup")).OK()
		hub.Do("key", "switch", "workload-ca").OK()
		hub.Do("key", "switch", "jwt").OK()
	}
	keys := programs.JSON[[]ca.ListedKey](hub.Do("key", "list", "--json"))
	if len(keys) != 6 || keys[2].Stage != ca.Former || len(certificates(t, []byte(hub.Do("bundle").OK().Stdout))) != 2 {
		t.Fatalf("%+v", keys)
	}
	hub.Do("key", "retire", "workload-ca", keys[2].Pin.String()).OK()
	t.Log(hub.Do("key", "retire", "jwt").OK().Stdout)

	hub.Do("bundle", "--site", dir).Fails(fault.Usage, "settings set jwt_issuer")
	t.Log(hub.Do("settings", "set", "jwt_issuer=https://id.example.org").OK().Stdout)
	hub.Do("bundle", "--site", dir).OK()
	for _, format := range workload.Formats() {
		served := string(fetch(t, "http://"+hub.PKIAddr+format.Path()))
		if string(rig.Must(os.ReadFile(dir+format.Path()))) != served || format != workload.Discovery && hub.Do("bundle", "--format", string(format)).OK().Stdout != served {
			t.Errorf("the command, the site and the PKI port differ on %s", format)
		}
	}
	both := rig.Must(spiffebundle.Load(spiffeid.RequireTrustDomainFromString("scout.internal"), dir+"/bundle.json"))
	if len(both.X509Authorities()) != 1 || len(both.JWTAuthorities()) != 1 {
		t.Errorf("after retiring, %d CAs and %d token keys", len(both.X509Authorities()), len(both.JWTAuthorities()))
	}
}
