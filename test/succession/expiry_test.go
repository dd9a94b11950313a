package succession

import (
	"crypto/x509"
	"crypto/x509/pkix"
	"strings"
	"testing"
	"time"

	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/pki"
	"cyphers.example/scout/test/rig"
	"cyphers.example/scout/test/rig/forge"
	"cyphers.example/scout/test/rig/programs"
)

func TestTheHubWarnsFrom180DaysBeforeItsChainEnds(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		rootDays, caDays int
		warns            bool
	}{
		"181 days":           {3650, 181, false},
		"179 days":           {3650, 179, true},
		"a root of 179 days": {179, 1000, true},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			hub := programs.NewHub(t).Init(newCompany(t, c.rootDays).supply(p384, c.caDays)...).Serve("--cert-lifetime", "1y")
			status, text := authorityOf(hub), hub.Do("ca", "status").OK().Stdout
			if status.warns("ca_expiring") != c.warns || strings.Contains(text, "the CA expires at") != c.warns || strings.Contains(hub.Log(), "ca_expiring") != c.warns {
				t.Errorf("the warnings are %v, and it prints:\n%s", status.Warnings, text)
			}
			host, end := hub.Enroll(), status.CAs[0].NotAfter
			if got := host.Status().NotAfter; !got.Equal(end) {
				t.Errorf("a certificate ends at %s, and its chain at %s", got, end)
			}

			switchTo(hub, "ca", newCompany(t, 3650).supply(p384, 1000)...)
			host.Do("rotate").OK()
			if warnings, got := authorityOf(hub).Warnings, host.Status().NotAfter; len(warnings) > 0 || !got.After(end) {
				t.Errorf("after the switch the Hub warns of %v, and a certificate ends at %s", warnings, got)
			}
		})
	}
}

func TestAHubWhoseCAHasExpiredStartsAndCanReplaceIt(t *testing.T) {
	t.Parallel()
	hub := programs.NewHub(t)
	var end time.Time
	life := time.Second
	rig.Eventually(t, "a CA that outlives init", func() bool {
		life *= 2
		end = time.Now().Add(life)
		ca := forge.Root(t, "Root").Issue(t, &x509.Certificate{
			Subject: pkix.Name{CommonName: "Brief"}, IsCA: true, BasicConstraintsValid: true,
			KeyUsage: x509.KeyUsageCertSign | x509.KeyUsageCRLSign, NotBefore: end.Add(-time.Hour), NotAfter: end,
		})
		return hub.Do("init", "--host", "127.0.0.1", "--ca-cert", tempFile(t, string(pki.EncodeCertificates(ca.Cert))),
			"--ca-key", tempFile(t, string(rig.Must(pki.EncodePrivateKey(ca.Key))))).Exit == 0
	})
	rig.Eventually(t, "the CA to expire", func() bool { return time.Now().After(end) })

	if status := authorityOf(hub.Serve()); !status.warns("ca_expired") {
		t.Errorf("the warnings are %v", status.Warnings)
	}
	old := hub.Invite()
	programs.NewScout(t).Enroll(old).Fails(fault.Unreachable)

	next := switchTo(hub, "ca", newCompany(t, 3650).supply(p384, 1000)...)
	awaitMoved(t, hub.Enroll().Run(), next)
	hub.Do("ca", "retire").OK()
}
