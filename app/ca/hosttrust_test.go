package ca_test

import (
	"crypto/x509"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"cyphers.example/scout/app/enrollment"
	"cyphers.example/scout/app/setup"
	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/hosttrust"
	"cyphers.example/scout/domain/identity"
	"cyphers.example/scout/domain/message"
	"cyphers.example/scout/domain/pki"
	"cyphers.example/scout/domain/span"
	"cyphers.example/scout/ports"
	"cyphers.example/scout/test/rig"
	"cyphers.example/scout/test/rig/hubtest"
)

// exported is what a host holds, and what its servers then accept.
type exported struct{ hosttrust.Trust }

// follow lets any pause pass, and takes the Hub's offer as a host does.
func (e *exported) follow(h *authority) *exported {
	h.t.Helper()
	h.jump(3 * time.Second)
	var err error
	e.Trust, err = e.Update(rig.Must(h.HostTrust.Latest(h.t.Context())), h.Pins().Signer, h.TrustDomain(), h.Now())
	ok(h.t, err)
	return e
}

func (e *exported) twins() []*x509.Certificate {
	bundle, _ := e.PEM()
	return rig.Must(pki.ParseCertificates(bundle))
}

func (e *exported) verdict(cert *x509.Certificate, now time.Time) pki.Verdict {
	for i, twin := range e.twins() {
		if cert.CheckSignatureFrom(twin) == nil {
			return rig.Must(pki.ParseCRL(e.Offer().CRLs[i], twin)).Verdict(cert, twin, now)
		}
	}
	return pki.Undetermined
}

func (h *authority) prepareNext() pki.Chain {
	chain := h.NextCA()
	ok(h.t, h.PrepareCA(h.t.Context(), node, pki.EncodeCertificates(chain...), nil))
	return chain
}

func TestTheHostsBundleIsSignedOnlyOnceWantedAndNotForEachRequest(t *testing.T) {
	h := newHub(t)
	peer := enrollment.Peer{Certificate: h.enroll("web")}
	signatures := h.device.Signatures.Load()
	if ok(t, h.HostTrust.Renew(t.Context())); h.HostTrust.Version() != 0 || h.device.Signatures.Load() != signatures {
		t.Fatal("it signed although no host exports")
	}
	_, err := h.Enrollment.OfferHostTrust(t.Context(), enrollment.Peer{})
	fails(t, err, fault.Denied, "certificate")

	first := rig.Must(h.Enrollment.OfferHostTrust(t.Context(), peer))
	signatures = h.device.Signatures.Load()
	for range 20 {
		h.Skew.Add(int64(time.Hour))
		if rig.Must(h.Enrollment.OfferHostTrust(t.Context(), peer)).Version != first.Version || h.device.Signatures.Load() != signatures {
			t.Fatal("it signed again although nothing has changed")
		}
	}
	if _, err := first.Bundle.Verify(rig.Must(pki.ParsePublicKey([]byte(first.Signer)))); err == nil {
		t.Error("the hosts' bundle passes for the workloads'")
	}
}

func TestAnExportedCRLOutlastsEveryCertificateThatExistsWhileItIsServed(t *testing.T) {
	h, host := newHub(t), &exported{}
	for range 5 {
		cert := h.enroll("web")
		if host.follow(h).verdict(cert, cert.NotAfter.Add(span.Day)) != pki.Good {
			t.Fatalf("at %s, the CRL ends before a new certificate", h.Now())
		}
		h.jump(17 * time.Hour)
	}
	long, revoked := h.enroll("long"), h.enroll("revoked")
	rig.Must(h.Enrollment.Admit(t.Context(), enrollment.Peer{Certificate: long}))
	h.Settings.CertLifetime = span.Span(time.Hour)
	h.revoke(revoked)
	if host.follow(h).verdict(revoked, h.Now()) != pki.Revoked || host.verdict(long, long.NotAfter) != pki.Good {
		t.Error("a lower cert_lifetime has cut the CRL short")
	}
}

func TestTheHostsBundleFollowsTheKeysOnAHubThatLacksOne(t *testing.T) {
	h, host := newHub(t), &exported{}
	other, old := h.second(), h.enroll("old")
	host.follow(h)
	next := h.prepareNext()
	if len(host.follow(other).twins()) != 1 {
		t.Fatal("a Hub without the key has added the CA")
	}
	host.follow(h)
	h.revoke(old)
	twins := host.follow(other).twins()
	if len(twins) != 2 || pki.CheckTwin(twins[1], next.CA()) != nil || host.verdict(old, h.Now()) != pki.Revoked {
		t.Fatalf("the Hub without the key serves %d CAs, or misses the revocation", len(twins))
	}
	if version := host.follow(other).Versions(); host.follow(h).Versions() != version {
		t.Error("the two Hubs keep replacing each other's lists")
	}

	other.Leave(t.Context())
	ok(t, h.PrepareSigner(t.Context(), node, "", nil))
	h.NoteBackup()
	ok(t, h.SwitchSigner(t.Context(), node))
	ok(t, h.SwitchCA(t.Context(), node))
	moved := h.enroll("new")
	if host.follow(h).verdict(moved, h.Now()) != pki.Good || host.verdict(old, h.Now()) != pki.Revoked {
		t.Error("the bundle does not cover both CAs")
	}
	ok(t, h.RetireCA(t.Context(), node, pki.Fingerprint{}, false))
	if twins := host.follow(h).twins(); len(twins) != 1 || pki.CheckTwin(twins[0], next.CA()) != nil {
		t.Error("the retired CA is still in the bundle")
	}
}

func TestAFailingKeyLeavesTheLastBundleInServiceAndIsCaughtUpWith(t *testing.T) {
	h, host := newHub(t), &exported{}
	cert := h.enroll("web")
	before := host.follow(h).Versions()
	h.device.Broken.Store(true)
	h.revoke(cert)
	if host.follow(h).Versions() != before || h.HostTrust.Renew(t.Context()) == nil {
		t.Fatal("the failure has changed the bundle, or is not reported")
	}
	h.device.Broken.Store(false)
	h.run()
	rig.Eventually(t, "the revocation", func() bool { return host.follow(h).verdict(cert, h.Now()) == pki.Revoked })
}

func TestHostsTakeTheBundleOfAHubWhoseDatabaseWentBack(t *testing.T) {
	for _, restart := range []bool{false, true} {
		t.Run("", func(t *testing.T) {
			h, host := newHub(t), &exported{}
			host.follow(h)
			earlier := rig.Must(h.Store.Document(t.Context(), "host_trust"))
			h.prepareNext()
			h.revoke(h.enroll("web"))
			held := host.follow(h).Versions()
			earlier.Version = rig.Must(h.Store.DocumentVersion(t.Context(), "host_trust"))
			ok(t, h.Store.PutDocument(t.Context(), "host_trust", earlier))
			if restart {
				ok(t, h.Restart())
			}
			if now := host.follow(h).Versions(); now.Offer <= held.Offer || now.Bundle <= held.Bundle {
				t.Errorf("the versions went from %v to %v", held, now)
			}
		})
	}
}

type allConnected struct{ ports.Bus }

func (allConnected) Connected(identity.AgentID) bool { return true }

func TestASwitchWaitsForTheHostsBundlesAndThenWarns(t *testing.T) {
	for _, arrives := range []time.Duration{3 * time.Second, time.Hour} {
		synctest.Test(t, func(t *testing.T) {
			h, host := onDevice(t, hubtest.New(t)), &exported{}
			h.Bootstrap(setup.Choice{Plan: plan})
			h.Fleet.Bus = allConnected{}
			beat := func(cert *x509.Certificate, held *hosttrust.Versions) {
				_, id, _ := identity.AgentOf(identity.URIOf(cert))
				rig.Check(h.Store.Sight(t.Context(), []ports.LastHeartbeat{{Agent: id, At: h.Now(), Heartbeat: message.Heartbeat{HostTrust: held}}}))
			}
			server := h.enroll("server")
			beat(h.enroll("exports nothing"), nil)
			beat(server, new(host.follow(h).Versions()))
			h.prepareNext()
			h.NoteBackup()
			if host.follow(h); rig.Must(h.Status(t.Context())).CAs[1].LackingBundle != 1 {
				t.Error("the status does not count the host")
			}
			defer time.AfterFunc(arrives, func() { beat(server, new(host.Versions())) }).Stop()

			began := time.Now()
			ok(t, h.SwitchCA(t.Context(), node))
			warned := slices.ContainsFunc(rig.Must(h.Status(t.Context())).Warnings, func(w message.Warning) bool {
				return w.Code == "bundle_behind" && strings.HasSuffix(w.Message, `1, such as "server"`)
			})
			if waited := time.Since(began); (waited-min(arrives, 10*time.Second)).Abs() > time.Second || warned != (arrives == time.Hour) {
				t.Errorf("for a host that takes %s, it waited %s, and warned: %t", arrives, waited, warned)
			}
		})
	}
}
