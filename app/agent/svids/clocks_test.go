package svids_test

import (
	"crypto/rand"
	"crypto/x509"
	"fmt"
	"reflect"
	"testing"
	"time"

	"cyphers.example/scout/app/agent/svids"
	"cyphers.example/scout/domain/pki"
	"cyphers.example/scout/domain/workload"
	"cyphers.example/scout/test/rig"
	"cyphers.example/scout/test/rig/hubtest"
)

// postdating has the Hub date each certificate as by a clock that is ahead.
func (w *world) postdating(ahead time.Duration) hubtest.Faults {
	return hubtest.Faults{Certificate: func(_ workload.CertificateRequest, reply *workload.CertificateReply) {
		leaf, by := rig.Must(pki.ParseCertificates([]byte(reply.Chain)))[0], rig.Must(w.hub.WorkloadIssuer())
		leaf.NotBefore, leaf.NotAfter = leaf.NotBefore.Add(ahead), leaf.NotAfter.Add(ahead)
		der := rig.Must(x509.CreateCertificate(rand.Reader, leaf, by.Chain.CA(), leaf.PublicKey, by.Key))
		reply.Chain = string(pki.EncodeCertificates(rig.Must(x509.ParseCertificate(der))))
	}}
}

func TestACertificateThatWorksIsKeptInPlaceOfOneThatDoesNotYet(t *testing.T) {
	run(t, "shop", func(w *world) {
		held, issued := w.leaf("shop"), w.requests(hubtest.Certificate)
		w.set(w.postdating(life / 4))
		pass(time.Until(workload.RenewAfter(held)) + life/20)
		if w.says(w.warns(svids.UpdateFailed), "not valid yet"); !w.leaf("shop").Equal(held) || issued() != 1 {
			w.t.Fatalf("after %d requests it serves a certificate from %s", issued(), w.leaf("shop").NotBefore)
		}
		w.set(hubtest.Faults{})
		pass(life / 10)
		if w.warns(); w.leaf("shop").Equal(held) {
			w.t.Error("it was not renewed once the Hub's clock was right")
		}
	})
}

func TestACertificateThatIsNotValidYetIsAWarning(t *testing.T) {
	run(t, "shop", func(w *world) {
		// The Hub's clock may be the right one, by which the held certificate has ended.
		held := w.leaf("shop")
		w.set(w.postdating(life))
		pass(time.Until(workload.RenewAfter(held)) + time.Minute)
		if w.says(w.warns(overdue), "is not valid until"); w.leaf("shop").Equal(held) {
			w.t.Fatal("the Hub's certificate was not taken")
		}
		w.set(hubtest.Faults{})
		pass(life / 10)
		w.warns()

		w.set(hubtest.Faults{Down: true})
		w.Skew.Store(int64(-life / 2))
		pass(6 * time.Second)
		w.says(fmt.Sprint(w.Status().Warnings), "the workload shop is not valid until")
	})
}

// dating has the Hub offer a newer CRL that is signed at another time.
func (w *world) dating(at time.Time, lasts time.Duration) hubtest.Faults {
	list := rig.Must(rig.Must(w.hub.WorkloadIssuer()).SignCRLFor(nil, time.Now().Add(time.Minute).UnixMilli(), lasts, at))
	return hubtest.Faults{Trust: func(t *workload.Trust) { t.CRLs = [][]byte{list.DER} }}
}

func TestACRLThatWorksIsKeptInPlaceOfOneThatDoesNot(t *testing.T) {
	run(t, "shop", func(w *world) {
		for _, off := range []time.Duration{48 * time.Hour, -48 * time.Hour} {
			held := w.snapshot().CRLs
			w.set(w.dating(time.Now().Add(off), life))
			w.restartHub()
			if w.says(w.warns(svids.UpdateFailed), "not by this host's clock"); !reflect.DeepEqual(w.snapshot().CRLs, held) {
				w.t.Fatalf("a CRL that is %s off was taken, with which a server refuses every client", off)
			}
			w.set(hubtest.Faults{})
			pass(time.Minute)
			w.warns()
		}
	})
}

func TestACRLThatHasEndedIsAWarning(t *testing.T) {
	run(t, "shop", func(w *world) {
		w.set(w.dating(time.Now(), life/2))
		w.restartHub()
		w.warns()
		pass(life)
		w.says(w.warns(svids.UpdateFailed), "not by this host's clock")
		w.set(hubtest.Faults{})
		pass(6 * time.Minute)
		w.warns()
	})
}
