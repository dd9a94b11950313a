package ca_test

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/x509"
	"math/rand/v2"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"golang.org/x/crypto/ocsp"

	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/pki"
	"cyphers.example/scout/test/rig"
	"cyphers.example/scout/test/rig/forge"
)

// A public request waits only 2 s, so the tests that load the Hub run on fake time.

var hashes = []crypto.Hash{crypto.SHA1, crypto.SHA256, crypto.SHA384, crypto.SHA512}

func question(cert, issuer *x509.Certificate, hash crypto.Hash) []byte {
	return rig.Must(ocsp.CreateRequest(cert, issuer, &ocsp.RequestOptions{Hash: hash}))
}

func TestARevocationShowsAtOnceInTheCRLAndInOCSP(t *testing.T) {
	h := newHub(t)
	issuer, doomed, spared := h.Chain().CA(), h.enroll("doomed"), h.enroll("spared")
	expect := func(cert *x509.Certificate, want pki.Verdict) {
		t.Helper()
		answered := pki.StapleVerdict(rig.Must(h.OCSP(t.Context(), h.Pins().CA, question(cert, issuer, crypto.SHA1))), cert, issuer, h.Now())
		if listed := h.listed(cert); answered != want || listed != want {
			t.Errorf("%s: OCSP says %d and the CRL %d, want %d", cert.Subject, answered, listed, want)
		}
	}
	expect(doomed, pki.Good)
	h.revoke(doomed)
	expect(doomed, pki.Revoked)
	expect(spared, pki.Good)
}

func TestJunkRequestsCostNoSignature(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := newSerialHub(t)
		pin, issuer, known := h.Pins().CA, h.Chain().CA(), h.enroll("web")
		foreign, random := forge.Root(t, "foreign").Cert, rand.NewChaCha8([32]byte{})
		before := h.device.Signatures.Load()
		for i := range 200 {
			noise := make([]byte, i)
			_, _ = random.Read(noise)
			for want, requests := range map[fault.Code][][]byte{
				fault.Malformed: {noise},
				fault.NotFound:  {question(&x509.Certificate{SerialNumber: pki.NewSerial(0).Int()}, issuer, crypto.SHA1), question(known, foreign, crypto.SHA1)},
			} {
				for _, request := range requests {
					if _, err := h.OCSP(t.Context(), pin, request); fault.CodeOf(err) != want {
						t.Fatalf("got %v, want %s", err, want)
					}
				}
			}
			_, err := h.CRL(t.Context(), pki.CertificateFingerprint(foreign))
			fails(t, err, fault.Usage, "no such CA")
		}
		if signed := h.device.Signatures.Load() - before; signed > 0 {
			t.Errorf("%d signatures", signed)
		}
	})
}

func TestRepeatedRequestsAreAnsweredFromMemory(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := newSerialHub(t)
		cert, before := h.enroll("web"), h.device.Signatures.Load()
		for i := range 200 {
			rig.Must(h.OCSP(t.Context(), h.Pins().CA, question(cert, h.Chain().CA(), hashes[i%len(hashes)])))
		}
		if signed := h.device.Signatures.Load() - before; signed != int64(len(hashes)) {
			t.Errorf("%d signatures for %d different questions", signed, len(hashes))
		}

		h.revoke(cert)
		before = h.device.Signatures.Load()
		var askers sync.WaitGroup
		for range 50 {
			askers.Go(func() { _, _ = h.CRL(t.Context(), h.Pins().CA) })
		}
		askers.Wait()
		if listed, signed := h.listed(cert), h.device.Signatures.Load()-before; listed != pki.Revoked || signed != 1 {
			t.Errorf("%d signatures for one new CRL, whose verdict is %d", signed, listed)
		}
	})
}

func TestFreshAnswersAreSignedAtABoundedRate(t *testing.T) {
	h := newSite(t)
	h.found(rig.Must(h.supply(company{key: rig.Must(ecdsa.GenerateKey(elliptic.P256(), nil))}.issue(t)))) // quick enough to reach the limit
	request := question(h.enroll("web"), h.Chain().CA(), crypto.SHA1)
	before, start := h.device.Signatures.Load(), time.Now()
	for range 2000 {
		h.Skew.Add(int64(25 * time.Hour)) // so that no answer can be used twice
		if _, err := h.OCSP(t.Context(), h.Pins().CA, request); fault.CodeOf(err) == fault.Throttled {
			break
		}
	}
	if signed, allowed := h.device.Signatures.Load()-before, 201+int64(50*time.Since(start).Seconds()); signed > allowed {
		t.Errorf("%d signatures, and the limit was %d", signed, allowed)
	}
}

// signLongCRL lists 1,000 certificates that are like one but for their serials.
func (h *authority) signLongCRL(like *x509.Certificate) {
	t := h.t
	var filling sync.WaitGroup
	for range 1000 {
		filling.Go(func() {
			made := *like
			made.SerialNumber = pki.NewSerial(1).Int()
			rig.Check(h.Store.AddHubCertificate(t.Context(), &made, h.Pins().CA))
			rig.Check(h.Store.RevokeHubCertificate(t.Context(), pki.SerialOf(&made), node.Did("cert.revoke", h.Now(), "")))
		})
	}
	filling.Wait()
	rig.OK(t, h.Refresh(t.Context()))
	h.Skew.Add(int64(-30 * time.Second)) // so that it stays new, however slow the test is
}

func TestALongCRLThatMayLackARevocationIsNotServedInAnOutage(t *testing.T) {
	for name, rested := range map[string]bool{"put off": false, "made up for": true} {
		t.Log(name)
		synctest.Test(t, func(t *testing.T) {
			h := newSerialHub(t)
			cert := h.enroll("web")
			h.signLongCRL(cert)
			h.revoke(cert)
			if h.jump(0); rested {
				h.jump(36 * time.Second)
			}
			rig.OK(t, h.Store.Close())
			if !rested {
				_, err := h.CRL(t.Context(), h.Pins().CA)
				fails(t, err, fault.Unreachable, "cannot sign")
			} else if h.listed(cert) != pki.Revoked {
				t.Error("it lacks the revocation")
			}
		})
	}
}

func TestTheLastCRLIsNotServedWhileARevocationIsSlowToBeRead(t *testing.T) {
	h := newHub(t)
	cert := h.enroll("web")
	h.listed(cert)
	h.revoke(cert)
	var meanwhile error
	ask := func() { _, meanwhile = h.CRL(t.Context(), h.Pins().CA) }
	h.Store.BeforeRevoked.Store(&ask)
	if h.listed(cert) != pki.Revoked {
		t.Error("it lacks the revocation")
	}
	fails(t, meanwhile, fault.Unreachable, "cannot sign")
}

func TestALongCRLIsNotSignedForEachRevocationUnlessItIsAskedFor(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := newSerialHub(t)
		first, second := h.enroll("first"), h.enroll("second")
		h.signLongCRL(first)
		signatures := func(work func()) int64 {
			before := h.device.Signatures.Load()
			work()
			return h.device.Signatures.Load() - before
		}
		refresh := func() { rig.OK(t, h.Refresh(t.Context())) }

		h.revoke(first)
		if signatures(refresh) != 0 || h.listed(first) != pki.Revoked {
			t.Error("it was signed unasked, or lacks the revocation when asked")
		}
		h.revoke(second)
		h.Skew.Add(int64(36 * time.Second))
		if signatures(refresh) != 1 {
			t.Error("it was not signed after its rest")
		}
	})
}
