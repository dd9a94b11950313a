package ca_test

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/ed25519"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/rsa"
	"crypto/x509"
	"crypto/x509/pkix"
	"slices"
	"strings"
	"testing"
	"time"

	"cyphers.example/scout/app/ca"
	"cyphers.example/scout/domain/audit"
	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/pki"
	"cyphers.example/scout/domain/span"
	"cyphers.example/scout/ports"
	"cyphers.example/scout/test/rig"
	"cyphers.example/scout/test/rig/forge"
)

// company is a foreign PKI: a root, a middle CA, and the issuing CA that it gives the Hub.
type company struct {
	key             crypto.Signer
	middle, issuing func(*x509.Certificate)
	// spoil changes what is handed over.
	spoil func(*supplied)
}

type supplied struct {
	certs []*x509.Certificate
	key   ports.KeyRef
}

func caTemplate(name string, edit func(*x509.Certificate)) *x509.Certificate {
	template := &x509.Certificate{
		Subject: pkix.Name{CommonName: name}, IsCA: true, BasicConstraintsValid: true,
		KeyUsage:  x509.KeyUsageCertSign | x509.KeyUsageCRLSign,
		NotBefore: time.Now().Add(-span.Day), NotAfter: time.Now().Add(10 * span.Year),
	}
	if edit != nil {
		edit(template)
	}
	return template
}

func (c company) issue(t *testing.T) supplied {
	if c.key == nil {
		c.key = forge.Key(t)
	}
	root := forge.Root(t, "root")
	middle := root.Issue(t, caTemplate("middle", c.middle))
	der := rig.Must(x509.CreateCertificate(rand.Reader, caTemplate("issuing", c.issuing), middle.Cert, c.key.Public(), middle.Key))
	given := supplied{[]*x509.Certificate{rig.Must(x509.ParseCertificate(der)), middle.Cert, root.Cert}, rig.Must(pki.EncodePrivateKey(c.key))}
	if c.spoil != nil {
		c.spoil(&given)
	}
	return given
}

func (h *authority) supply(given supplied) (ca.NewDeployment, error) {
	return ca.Supply(h.t.Context(), h.device, h.Ring, plan, given.certs, given.key, h.Now())
}

func (h *authority) prepare(given supplied) error {
	return h.PrepareCA(h.t.Context(), remote, pki.EncodeCertificates(given.certs...), given.key)
}

func TestAFitSuppliedCARunsAFleet(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]company{
		"P-384":                   {},
		"P-256":                   {key: rig.Must(ecdsa.GenerateKey(elliptic.P256(), nil))},
		"RSA":                     {key: rig.Must(rsa.GenerateKey(nil, 2048))},
		"the root first":          {spoil: func(s *supplied) { slices.Reverse(s.certs) }},
		"a stranger in the chain": {spoil: func(s *supplied) { s.certs = slices.Insert(s.certs, 0, forge.Root(t, "stranger").Cert) }},
		"constraints that permit its names": {middle: func(c *x509.Certificate) {
			c.PermittedDNSDomains, c.PermittedURIDomains = []string{"example.org"}, []string{"scout.internal"}
		}},
	} {
		t.Run(name, func(t *testing.T) {
			h, given := newSite(t), c.issue(t)
			h.found(rig.Must(h.supply(given)))
			var names []string
			for _, cert := range h.Chain() {
				names = append(names, cert.Subject.CommonName)
			}
			if !slices.Equal(names, []string{"issuing", "middle", "root"}) || !h.current() {
				t.Errorf("the chain is %v, and the warnings are %v", names, h.Warnings())
			}
			ok(t, pki.CheckScout(h.enroll("web"), h.Chain().CA()))
		})
	}
}

func TestAnUnfitSuppliedCAIsRefusedWithTheReasonAndNothingKept(t *testing.T) {
	t.Parallel()
	_, edwards, _ := ed25519.GenerateKey(nil)
	expired := func(c *x509.Certificate) { c.NotAfter = time.Now().Add(-time.Hour) }
	for name, c := range map[string]struct {
		company
		reason string
	}{
		"not a CA":         {company{issuing: func(c *x509.Certificate) { c.IsCA = false }}, "is not a CA"},
		"no cRLSign":       {company{issuing: func(c *x509.Certificate) { c.KeyUsage = x509.KeyUsageCertSign }}, "cRLSign"},
		"expired":          {company{issuing: expired}, `issuing" expired`},
		"expired above":    {company{middle: expired}, `middle" expired`},
		"not yet valid":    {company{issuing: func(c *x509.Certificate) { c.NotBefore = time.Now().Add(span.Day) }}, "is not valid until"},
		"weak RSA":         {company{key: rig.Must(rsa.GenerateKey(nil, 1024))}, "2048"},
		"Ed25519":          {company{key: edwards}, "RSA"},
		"the wrong key":    {company{spoil: func(s *supplied) { s.key = rig.Must(pki.EncodePrivateKey(forge.Key(t))) }}, "does not match"},
		"no key":           {company{spoil: func(s *supplied) { s.key = nil }}, "--ca-key"},
		"a damaged key":    {company{spoil: func(s *supplied) { s.key = s.key[:100] }}, "cannot use the key"},
		"the wrong parent": {company{spoil: func(s *supplied) { s.certs[1] = forge.Root(t, "middle").Cert }}, "does not verify under"},
		"no room below":    {company{middle: func(c *x509.Certificate) { c.MaxPathLenZero = true }}, "path length"},
		"servers only":     {company{middle: func(c *x509.Certificate) { c.ExtKeyUsage = []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth} }}, "clientAuth"},
		"other hosts":      {company{middle: func(c *x509.Certificate) { c.PermittedDNSDomains = []string{"example.com"} }}, "name constraints"},
		"other URIs":       {company{issuing: func(c *x509.Certificate) { c.PermittedURIDomains = []string{"example.com"} }}, "name constraints"},
	} {
		t.Run(name, func(t *testing.T) {
			h, given := newHub(t), c.issue(t)
			_, err := h.supply(given)
			fails(t, err, fault.Usage, c.reason)
			fails(t, h.prepare(given), fault.Usage, c.reason)
			if keys, cas := rig.Must(h.Ring.Held()), rig.Must(h.Status(t.Context())).CAs; len(keys) != 2 || len(cas) != 1 {
				t.Errorf("%d keys and %d CAs", len(keys), len(cas))
			}
		})
	}
}

func TestOnlyTheHubsOwnHostMayNameHardware(t *testing.T) {
	h := newHub(t)
	ctx, missing := t.Context(), t.TempDir()+"/missing"
	token := "pkcs11:token=t;object=ca?module-path=" + missing + "&pin-source=" + missing
	chain := pki.EncodeCertificates(company{}.issue(t).certs...)
	for _, c := range []struct {
		by   audit.Origin
		want fault.Kind
	}{{remote, fault.Denied}, {node, fault.KeyStore}} {
		fails(t, h.PrepareCA(ctx, c.by, chain, ports.KeyRef(token)), c.want)
		fails(t, h.PrepareCA(ctx, c.by, chain, ports.KeyRef("\ufeff \n"+token)), c.want)
		fails(t, h.PrepareSigner(ctx, c.by, "", ports.KeyRef(token)), c.want)
		for _, store := range []ports.KeyStore{ports.KeyStore(strings.Replace(token, ";object=ca", "", 1)), ports.KeyStore(" tpm:?device=" + missing)} {
			_, err := h.RequestCA(ctx, c.by, store)
			fails(t, err, c.want)
			fails(t, h.PrepareSigner(ctx, c.by, store, nil), c.want)
		}
	}
	ok(t, h.PrepareSigner(ctx, remote, "file", nil))
}
