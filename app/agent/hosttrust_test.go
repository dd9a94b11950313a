package agent_test

import (
	"context"
	"crypto"
	"os"
	"path/filepath"
	"testing"
	"testing/synctest"
	"time"

	"github.com/spiffe/go-spiffe/v2/spiffeid"

	"cyphers.example/scout/adapters/exportdir"
	"cyphers.example/scout/domain/hosttrust"
	"cyphers.example/scout/domain/identity"
	"cyphers.example/scout/domain/pki"
	"cyphers.example/scout/domain/span"
	"cyphers.example/scout/domain/workload"
	"cyphers.example/scout/ports"
	"cyphers.example/scout/test/rig"
	"cyphers.example/scout/test/rig/forge"
)

// trustHub is a lyingHub that also offers a bundle and CRLs, on both ports.
type trustHub struct {
	*lyingHub
	offer   hosttrust.Offer
	fetches int
	onOffer func(hosttrust.Offer)
}

type trustConn struct {
	ports.EnrollClient
	hub *trustHub
}

type trustLink struct {
	ports.BrokerLink
	hub *trustHub
}

func (h *trustHub) Dial(url string, handshake ports.Handshake) ports.EnrollClient {
	return trustConn{h.lyingHub.Dial(url, handshake), h}
}

func (h *trustHub) Connect(ctx context.Context, url string, agent identity.AgentID, handshake ports.Handshake) (ports.BrokerLink, error) {
	link, err := h.lyingHub.Connect(ctx, url, agent, handshake)
	return trustLink{link, h}, err
}

func (c trustConn) HostTrust(context.Context) (offer hosttrust.Offer, _ error) {
	c.hub.do(func() { offer, c.hub.fetches = c.hub.offer, c.hub.fetches+1 })
	return offer, nil
}

func (l trustLink) ListenForHostTrust(onOffer func(hosttrust.Offer)) error {
	l.hub.do(func() { l.hub.onOffer = onOffer })
	return nil
}

func (h *trustHub) serve(offer hosttrust.Offer) {
	h.do(func() { h.offer, h.info.HostTrust = offer, offer.Version })
}

func (h *trustHub) push(offer hosttrust.Offer) {
	h.do(func() { h.onOffer(offer) })
	pass(0)
}

func issuerOf(ca forge.Holder) pki.Issuer { return pki.Issuer{Chain: pki.Chain{ca.Cert}, Key: ca.Key} }

func crlOf(ca forge.Holder, number int64, at time.Time) []byte {
	return rig.Must(issuerOf(ca).SignCRLFor(nil, number, 49*span.Day, at)).DER
}

func bundleOf(version int64, cas ...forge.Holder) workload.Bundle {
	bundle := workload.Bundle{TrustDomain: domain, Version: version}
	for _, ca := range cas {
		bundle.Anchors = append(bundle.Anchors, rig.Must(issuerOf(ca).Twin()).Raw)
	}
	return bundle
}

func offerOf(version int64, signer crypto.Signer, bundle workload.Bundle, crls ...[]byte) hosttrust.Offer {
	return hosttrust.Offer{
		Version: version, Bundle: rig.Must(bundle.SignAs(workload.HostBundle, signer)),
		Signer: string(rig.Must(pki.EncodePublicKey(signer.Public()))), CRLs: crls,
	}
}

// honest has one number for the version, the bundle and the current CA's CRL.
func (h *trustHub) honest(number int64) hosttrust.Offer {
	return offerOf(number, h.signer, bundleOf(number, h.ca()), crlOf(h.ca(), number, time.Now()))
}

type exportingHost struct {
	*scout
	dir string
}

func newExportingHost(t *testing.T) (*trustHub, exportingHost) {
	hub := &trustHub{lyingHub: newHub(t)}
	hub.serve(hub.honest(100))
	h := exportingHost{newHost(t, hub.lyingHub), t.TempDir()}
	h.Config.Hub, h.Config.Broker, h.Config.TrustExport = hub, hub, exportdir.Dir{Path: h.dir, DataDir: h.Config.DataDir}
	h.restart()
	return hub, h
}

// exports takes the zero offer for no files.
func (h exportingHost) exports(offer hosttrust.Offer) {
	h.t.Helper()
	trust, _ := offer.Verify()
	bundle, crls := trust.PEM()
	for name, want := range map[string][]byte{"bundle.pem": bundle, "crl.pem": crls} {
		if got, _ := os.ReadFile(filepath.Join(h.dir, name)); string(got) != string(want) {
			h.t.Errorf("%s is not that of version %d", name, offer.Version)
		}
	}
}

func TestALyingHubPlantsNoCAAndRollsNothingBack(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		hub, h := newExportingHost(t)
		rig.OK(t, h.enroll())
		held, ca, evil, now := hub.offer, hub.ca(), forge.Root(t, "evil"), time.Now()
		good, evils := crlOf(ca, 200, now), crlOf(evil, 200, now)
		underThePinnedKey, forWorkloads := offerOf(200, forge.Key(t), bundleOf(200, ca, evil), good, evils), offerOf(200, hub.signer, bundleOf(200, evil), evils)
		underThePinnedKey.Signer, forWorkloads.Bundle = held.Signer, rig.Must(bundleOf(200, evil).Sign(hub.signer))
		elsewhere, wholeRoot := bundleOf(200, ca), bundleOf(200)
		elsewhere.TrustDomain, wholeRoot.Anchors = spiffeid.RequireTrustDomainFromString("other.org"), [][]byte{hub.root.Cert.Raw}
		for name, lie := range map[string]hosttrust.Offer{
			"another signer":            offerOf(200, forge.Key(t), bundleOf(200, ca, evil), good, evils),
			"the CA's key as signer":    offerOf(200, ca.Key, bundleOf(200, ca, evil), good, evils),
			"a forged signature":        underThePinnedKey,
			"the workloads' bundle":     forWorkloads,
			"another trust domain":      offerOf(200, hub.signer, elsewhere, good),
			"a root that is no twin":    offerOf(200, hub.signer, wholeRoot, crlOf(hub.root, 200, now)),
			"an older bundle":           offerOf(200, hub.signer, bundleOf(99, ca, evil), good, evils),
			"another of the same age":   offerOf(200, hub.signer, bundleOf(100, ca, evil), good, evils),
			"an empty bundle":           offerOf(200, hub.signer, bundleOf(200)),
			"no CRL":                    offerOf(200, hub.signer, bundleOf(200, ca)),
			"another CA's CRL":          offerOf(200, hub.signer, bundleOf(100, ca), evils),
			"an older CRL":              offerOf(200, hub.signer, bundleOf(100, ca), crlOf(ca, 99, now)),
			"another CRL of its number": offerOf(200, hub.signer, bundleOf(100, ca), crlOf(ca, 100, now.Add(time.Minute))),
			"a CRL from the future":     offerOf(200, hub.signer, bundleOf(100, ca), crlOf(ca, 200, now.Add(span.Day))),
			"a CRL that has run out":    offerOf(200, hub.signer, bundleOf(100, ca), crlOf(ca, 200, now.Add(-span.Year))),
		} {
			t.Log(name)
			hub.serve(lie)
			rig.OK(t, h.restart().open()) // so the stored copy is all that it goes by
			rig.OK(t, h.check())
			h.exports(held)
			h.warns("export_bundle_stale")
		}
	})
}

func TestAStolenCAKeyCannotKeepItsCAInTheBundleOrBlockAnothersCRL(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		hub, h := newExportingHost(t)
		stolen, next, now := hub.ca(), forge.Root(t, "next"), time.Now()
		thiefs := crlOf(stolen, 1<<60, now)
		hub.serve(offerOf(1<<60, hub.signer, bundleOf(100, stolen), thiefs))
		rig.OK(t, h.enroll())
		for number := int64(200); number < 202; number++ {
			nexts := crlOf(next, number, now)
			hub.serve(offerOf(number, hub.signer, bundleOf(200, stolen, next), crlOf(stolen, number, now), nexts))
			rig.OK(t, h.check())
			h.exports(offerOf(number, hub.signer, bundleOf(200, stolen, next), thiefs, nexts))
		}
		hub.serve(offerOf(300, hub.signer, bundleOf(300, next), crlOf(next, 300, now)))
		rig.OK(t, h.check())
		h.exports(hub.offer)
	})
}

func TestARunningHostFollowsPushesNoticesAndANewSigner(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		hub, h := newExportingHost(t)
		stop := h.Start()
		pass(0)
		h.exports(hub.offer)
		first := hub.offer

		hub.serve(hub.honest(200))
		fetches := hub.fetches
		hub.push(hub.offer)
		h.exports(hub.offer)
		if told := hub.beats[len(hub.beats)-1].HostTrust; hub.fetches != fetches || told.Bundle != 200 {
			t.Errorf("a push caused %d fetches, and the Hub was told of %+v", hub.fetches-fetches, told)
		}
		hub.push(first)
		h.healthy() // it may have been overtaken
		hub.push(first)
		h.warns("export_bundle_stale")
		h.exports(hub.offer)

		// The enrollment port is down at the notice.
		hub.serve(hub.honest(300))
		hub.do(func() { hub.down = errDown })
		hub.push(hosttrust.Offer{Version: 300})
		hub.do(func() { hub.down = nil })
		pass(10 * time.Second)
		h.exports(hub.offer)
		h.healthy()

		// A new signer's bundle comes before the host knows of that signer, and starts from a lower version.
		bySigner := hub.offer
		hub.do(hub.switchSigner)
		next := offerOf(400, hub.signer, bundleOf(50, hub.ca()), crlOf(hub.ca(), 400, time.Now()))
		hub.push(next)
		h.exports(bySigner)
		hub.serve(next)
		hub.live().onPolicy(hub.policy)
		pass(time.Second)
		h.exports(next)
		h.healthy()

		rig.OK(t, os.RemoveAll(h.dir))
		pass(2 * time.Minute)
		h.exports(next)

		rig.OK(t, stop())
		hub.outage(errDown)
		rig.OK(t, os.RemoveAll(h.dir))
		h.Skew.Add(int64(50 * span.Day))
		h.restart().Start()
		pass(0)
		h.exports(next)
		h.warns("export_bundle_stale")
	})
}

func TestNoExportOrAnOlderHubCostsNoRequestAndNoWarning(t *testing.T) {
	for _, olderHub := range []bool{false, true} {
		synctest.Test(t, func(t *testing.T) {
			hub, h := newExportingHost(t)
			if olderHub {
				hub.serve(hosttrust.Offer{})
			} else {
				h.Config.TrustExport = nil
			}
			h.restart().Start()
			pass(7 * time.Hour)
			h.healthy()
			if _, err := os.Stat(filepath.Join(h.Config.DataDir, ".host-trust")); hub.fetches > 0 || err == nil || len(rig.Must(os.ReadDir(h.dir))) > 0 {
				t.Errorf("%d fetches, or a file", hub.fetches)
			}
			if !olderHub && (hub.onOffer != nil || hub.beats[0].HostTrust != nil) {
				t.Error("a host without an export asks for offers")
			}
		})
	}
}

func TestAnotherDeploymentsBundleLeavesTheExportWithTheIdentity(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		hub, h := newExportingHost(t)
		rig.OK(t, h.enroll())
		h.exports(hub.offer)
		older := newHub(t)
		h.Config.Hub, h.Config.Pins, h.Config.Token = older, older.pins(), older.token()
		rig.OK(t, h.restart().Replace(t.Context()))
		h.exports(hosttrust.Offer{})
	})
}
