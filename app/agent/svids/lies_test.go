package svids_test

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/rsa"
	"crypto/x509"
	"net"
	"net/url"
	"reflect"
	"slices"
	"testing"
	"time"

	"github.com/spiffe/go-spiffe/v2/spiffeid"

	"cyphers.example/scout/app/agent/svids"
	"cyphers.example/scout/domain/pki"
	"cyphers.example/scout/domain/workload"
	"cyphers.example/scout/test/rig"
	"cyphers.example/scout/test/rig/hubtest"
)

func newKey() *ecdsa.PrivateKey { return rig.Must(ecdsa.GenerateKey(elliptic.P384(), rand.Reader)) }

func (w *world) strangerCA() pki.Issuer {
	key := newKey()
	return pki.Issuer{Chain: rig.Must(pki.NewWorkloadCA(w.hub.TrustDomain(), key, time.Now())), Key: key}
}

func TestAFalseCertificateIsRefused(t *testing.T) {
	run(t, "shop", func(w *world) {
		type forgery struct {
			*x509.Certificate
			by    pki.Issuer
			extra []*x509.Certificate
		}
		other := rig.Must(url.Parse(w.svid("shop").ID.String() + "2"))
		for _, lie := range []struct {
			why    string
			change func(*forgery)
		}{
			{"another key", func(f *forgery) { f.PublicKey = newKey().Public() }},
			{"other names", func(f *forgery) { f.URIs = []*url.URL{other} }},
			{"other names", func(f *forgery) { f.URIs = append(f.URIs, other) }},
			{"other names", func(f *forgery) { f.DNSNames = append(f.DNSNames, "bank.example.org") }},
			{"other names", func(f *forgery) { f.IPAddresses = []net.IP{net.IPv6loopback} }},
			{"other names", func(f *forgery) { f.RawSubject, f.Subject.CommonName = nil, "postgres" }},
			{"not a leaf", func(f *forgery) { f.IsCA = true }},
			{"lives longer", func(f *forgery) { f.NotAfter = f.NotAfter.Add(time.Hour) }},
			{"has expired", func(f *forgery) { f.NotAfter = time.Now().Add(-time.Second) }},
			{"signed bundle", func(f *forgery) { f.by = w.strangerCA() }},
			{"signed bundle", func(f *forgery) { f.by = w.strangerCA(); f.extra = f.by.Chain }},
			{"no part of its chain", func(f *forgery) { f.extra = w.strangerCA().Chain }},
		} {
			held := w.leaf("shop")
			w.set(hubtest.Faults{Certificate: func(_ workload.CertificateRequest, reply *workload.CertificateReply) {
				f := forgery{Certificate: rig.Must(pki.ParseCertificates([]byte(reply.Chain)))[0], by: rig.Must(w.hub.WorkloadIssuer())}
				lie.change(&f)
				forged := rig.Must(x509.ParseCertificate(rig.Must(x509.CreateCertificate(rand.Reader, f.Certificate, f.by.Chain.CA(), f.PublicKey, f.by.Key))))
				reply.Chain = string(pki.EncodeCertificates(append([]*x509.Certificate{forged}, f.extra...)...))
			}})
			pass(time.Until(workload.RenewAfter(held)) + time.Second)
			if w.says(w.warns(svids.UpdateFailed), lie.why); !w.leaf("shop").Equal(held) {
				w.t.Fatalf("%s: it was taken", lie.why)
			}
			w.set(hubtest.Faults{})
			pass(time.Minute)
			w.warns()
		}
	})
}

func TestAFalseOrOlderBundleOrCRLIsRefused(t *testing.T) {
	run(t, "shop", func(w *world) {
		first, stranger := rig.Must(w.hub.Issuance.Trust(w.t.Context())), w.strangerCA()
		planted := w.snapshot().Bundle
		planted.Version, planted.Anchors = 2*planted.Version, append(slices.Clone(planted.Anchors), stranger.Chain.CA().Raw)
		falseCRL := rig.Must(stranger.SignCRL(nil, planted.Version, time.Now())).DER
		w.restartHub()
		w.reboot() // the versions in force outlast the process
		for _, lie := range []struct {
			why    string
			change func(*workload.Trust)
		}{
			{"not signed by the pinned signer", func(t *workload.Trust) { t.Bundle = rig.Must(planted.Sign(newKey())) }},
			{"not newer", func(t *workload.Trust) { t.Bundle = first.Bundle }},
			{"older than", func(t *workload.Trust) { t.CRLs = first.CRLs }},
			{"not signed by that CA", func(t *workload.Trust) { t.CRLs = [][]byte{falseCRL} }},
			{"not signed by that CA", func(t *workload.Trust) { t.CRLs[0][len(t.CRLs[0])-1] ^= 1 }},
			{"is missing", func(t *workload.Trust) { t.CRLs = nil }},
		} {
			before := w.snapshot()
			w.set(hubtest.Faults{Trust: lie.change})
			w.restartHub()
			w.says(w.warns(svids.UpdateFailed), lie.why)
			if after := w.snapshot(); after.Bundle.Version < before.Bundle.Version || !reflect.DeepEqual(after.Bundle.Anchors, before.Bundle.Anchors) || !reflect.DeepEqual(after.CRLs, before.CRLs) {
				w.t.Fatalf("%s: it was taken", lie.why)
			}
			w.set(hubtest.Faults{})
			pass(time.Minute)
			if w.warns(); reflect.DeepEqual(w.snapshot().CRLs, before.CRLs) {
				w.t.Fatal("the true CRL did not arrive")
			}
		}
		// A Hub that cannot give its bundle still renews.
		w.set(refusing(hubtest.Trust, errSick))
		w.restartHub()
		pass(life)
		w.serves("shop")
		w.warns(svids.UpdateFailed)
	})
}

func TestAnIdentityThatNoRuleCouldGiveIsRefused(t *testing.T) {
	run(t, "shop", func(w *world) {
		for why, change := range map[string]func(*workload.Identity){
			"trust domain": func(id *workload.Identity) { id.ID = spiffeid.RequireFromString("spiffe://other.org/x") },
			"reserved":     func(id *workload.Identity) { id.ID = spiffeid.RequireFromPath(id.ID.TrustDomain(), "/hub") },
			"some callers": func(id *workload.Identity) { id.Callers = workload.Callers{} },
			"key type":     func(id *workload.Identity) { id.KeyType = "ml-dsa" },
		} {
			w.set(hubtest.Faults{Manifest: func(m *workload.Manifest) {
				extra := m.Identities[0]
				extra.Name = "extra"
				change(&extra)
				m.Identities = append(m.Identities, extra)
			}})
			w.restartHub()
			if w.says(w.warns(svids.UpdateFailed), why); len(w.snapshot().SVIDs) != 1 {
				w.t.Fatalf("%s: it was taken", why)
			}
		}
		w.set(hubtest.Faults{Manifest: func(m *workload.Manifest) { m.Identities = slices.Repeat(m.Identities, workload.MaxIdentities+1) }})
		w.restartHub()
		w.says(w.warns(svids.UpdateFailed), "the limit is")
	})
}

func TestAFalseTokenIsRefused(t *testing.T) {
	run(t, "shop", func(w *world) {
		ctx, id, db := w.t.Context(), w.svid("shop").ID, []string{"db"}
		stale := rig.Must(w.hub.SignWorkloadToken(ctx, id, db))
		pass(6 * time.Minute)
		for token, why := range map[workload.Token]string{
			"junk": "not a JWT",
			stale:  "has expired",
			rig.Must(w.hub.SignWorkloadToken(ctx, rig.Must(id.AppendSegments("x")), db)):                                                     "another identity",
			rig.Must(w.hub.SignWorkloadToken(ctx, id, []string{"db", "bank"})):                                                               "or audience",
			rig.Must(workload.TokenProfile{ID: id, Audience: db, Life: life}.Sign(rig.Must(rsa.GenerateKey(rand.Reader, 2048)), time.Now())): "no key of the signed bundle",
		} {
			w.set(hubtest.Faults{Token: func(_ workload.TokenRequest, reply *workload.TokenReply) { reply.Token = token }})
			got, err := w.token("db")
			if err == nil || got != "" {
				w.t.Fatalf("%s: it was taken", why)
			}
			w.says(err.Error(), why)
		}
	})
}
