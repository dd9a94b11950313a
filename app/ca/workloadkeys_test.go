package ca_test

import (
	"bytes"
	"crypto/x509"
	"crypto/x509/pkix"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/spiffe/go-spiffe/v2/spiffeid"

	"cyphers.example/scout/app/ca"
	"cyphers.example/scout/app/setup"
	"cyphers.example/scout/domain/audit"
	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/identity"
	"cyphers.example/scout/domain/message"
	"cyphers.example/scout/domain/pki"
	"cyphers.example/scout/domain/policy"
	"cyphers.example/scout/domain/span"
	"cyphers.example/scout/domain/workload"
	"cyphers.example/scout/ports"
	"cyphers.example/scout/test/rig"
	"cyphers.example/scout/test/rig/forge"
	"cyphers.example/scout/test/rig/swtpm"
)

func withWorkloads(t *testing.T) *authority {
	h := newHub(t)
	ok(t, h.EnsureWorkloadKeys(t.Context(), remote))
	return h
}

func (h *authority) bundle() workload.Bundle {
	return rig.Must(rig.Must(h.WorkloadBundle()).Verify(rig.Must(pki.ParsePublicKey([]byte(h.Policy().Signer)))))
}

func (h *authority) shop() spiffeid.ID {
	return spiffeid.RequireFromPath(h.TrustDomain(), "/workload/shop")
}

func (h *authority) token() (workload.Token, error) {
	return h.SignWorkloadToken(h.t.Context(), h.shop(), []string{"db"})
}

func (h *authority) keys(purpose ca.Purpose) []ca.ListedKey {
	return slices.DeleteFunc(rig.Must(h.ListKeys(h.t.Context())), func(k ca.ListedKey) bool { return k.Purpose != purpose })
}

func (h *authority) prepareCompany(holder forge.Holder, above ...*x509.Certificate) error {
	return h.PrepareKey(h.t.Context(), node, ca.ForWorkloadCA, ca.NextKey{
		Chain: pki.EncodeCertificates(append(above, holder.Cert)...), Key: rig.Must(pki.EncodePrivateKey(holder.Key)),
	})
}

func TestWithoutWorkloadsThereIsNoKeyAndNoDocument(t *testing.T) {
	h := newHub(t)
	h.device.Trouble.Store(fault.KeyStore.Errorf("the token is not present"))
	fails(t, h.EnsureWorkloadKeys(t.Context(), remote), fault.Usage, "the token is not present")
	h.device.Trouble.Store(nil)
	h.NoteBackup()
	ok(t, h.Restart())
	if len(rig.Must(h.Ring.Held())) != 2 || rig.Must(h.Store.Document(t.Context(), "workload_keys")).Version != 0 || h.BundleVersion() != 0 {
		t.Error("something was made for workloads")
	}
}

func TestRacingHubsLeaveOnePairAndTheHubWithoutItStaysReady(t *testing.T) {
	first, ctx := newHub(t), t.Context()
	hubs := []*authority{first, first.second()}
	var race sync.WaitGroup
	for _, h := range slices.Concat(hubs, hubs) {
		race.Go(func() { rig.Check(h.EnsureWorkloadKeys(ctx, remote)) })
	}
	race.Wait()
	if _, err := hubs[0].WorkloadIssuer(); err != nil {
		slices.Reverse(hubs)
	}
	winner, loser := hubs[0], hubs[1]
	var made int
	for _, err := range first.Store.Events(ctx, audit.Filter{Action: "key.create"}) {
		ok(t, err)
		made++
	}
	if b := loser.bundle(); len(b.Anchors) != 1 || len(b.TokenKeys) != 1 || made != 1 {
		t.Fatalf("made %d times: %+v", made, b)
	}

	ok(t, loser.Restart())
	ok(t, loser.Ready())
	_, issuerErr := loser.WorkloadIssuer()
	_, tokenErr := loser.token()
	if fault.CodeOf(issuerErr) != fault.Unavailable || fault.CodeOf(tokenErr) != fault.Unavailable || !loser.warns("key_missing") || winner.warns("key_missing") {
		t.Errorf("%v; %v; %v", issuerErr, tokenErr, loser.Warnings())
	}
	if k := winner.keys(ca.ForTokens)[0]; !slices.Equal(k.Holders, []string{winner.Name}) || !slices.Equal(k.Lacking, []string{loser.Name}) {
		t.Errorf("%+v", k)
	}
	var backup bytes.Buffer
	ok(t, setup.Backups{Store: loser.Store, Ring: loser.Ring, Now: loser.Now}.Write(ctx, node, &backup))
	if lacking := rig.Must(setup.OpenArchive(&backup)).Lacking; len(lacking) != 2 {
		t.Errorf("its backup says that it lacks %v", lacking)
	}

	winner.CopyKeys(loser.Hub)
	loser.run()
	rig.Eventually(t, "the copied keys", func() bool { return !loser.warns("key_missing") })
	rig.Must(loser.token())
	rig.Must(loser.WorkloadIssuer())
}

func TestACAInATPMGetsNoWeakerKeyUnasked(t *testing.T) {
	h, ctx := newSite(t), t.Context()
	h.Bootstrap(setup.Choice{Plan: ca.Plan{CAStore: swtpm.Start(t).Store()}})
	fails(t, h.EnsureWorkloadKeys(ctx, remote), fault.Usage, "key prepare jwt --key-store file")
	if len(rig.Must(h.Ring.Held())) != 2 {
		t.Error("the refusal left a key")
	}
	ok(t, h.PrepareKey(ctx, remote, ca.ForTokens, ca.NextKey{Store: "file"}))
	ok(t, h.EnsureWorkloadKeys(ctx, remote))
	if cas, tokens := h.keys(ca.ForWorkloadCA), h.keys(ca.ForTokens); cas[0].Store != ports.TPMKey || len(tokens) != 1 || tokens[0].Stage != ca.Current {
		t.Errorf("%+v\n%+v", cas, tokens)
	}
	rig.Must(rig.Must(h.WorkloadIssuer()).Twin())
}

// oneHost is a bus to which only one agent is connected.
type oneHost struct {
	ports.Bus
	agent identity.AgentID
}

func (b oneHost) Connected(agent identity.AgentID) bool { return agent == b.agent }

func (h *authority) agent(name string) identity.AgentID {
	_, id, _ := identity.AgentOf(identity.URIOf(h.enroll(name)))
	return id
}

func (h *authority) beat(agent identity.AgentID, count int, bundle int64) {
	h.Skew.Add(int64(time.Second))
	beat := message.Heartbeat{WorkloadCount: count, Workloads: workload.Versions{Bundle: bundle}}
	ok(h.t, h.Store.Sight(h.t.Context(), []ports.LastHeartbeat{{Agent: agent, At: h.Now(), Heartbeat: beat}}))
}

func TestASwitchWaitsForABackupAndForConnectedHostsWithWorkloads(t *testing.T) {
	h, ctx := withWorkloads(t), t.Context()
	web, off := h.agent("web"), h.agent("off")
	h.Fleet.Bus = oneHost{h.Fleet.Bus, web}
	for _, purpose := range []ca.Purpose{ca.ForWorkloadCA, ca.ForTokens} {
		before := h.BundleVersion()
		h.beat(off, 1, before)
		fails(t, h.SwitchKey(ctx, node, purpose, true), fault.Usage, "scout-hub key prepare "+string(purpose))
		for _, allow := range []func() (force bool){
			func() bool { return true },
			func() bool { h.beat(web, 0, before); return false },
			func() bool { h.beat(web, 1, h.BundleVersion()); return false },
		} {
			ok(t, h.PrepareKey(ctx, node, purpose, ca.NextKey{}))
			fails(t, h.SwitchKey(ctx, node, purpose, true), fault.Usage, "no backup holds it")
			h.NoteBackup()
			for _, held := range []int64{before, h.BundleVersion() + 1} {
				h.beat(web, 1, held)
				fails(t, h.SwitchKey(ctx, node, purpose, false), fault.Usage, `lack the bundle with it: 1, such as "web"`)
			}
			ok(t, h.SwitchKey(ctx, node, purpose, allow()))
		}
	}
	if b := h.bundle(); len(b.Anchors) != 4 || len(b.TokenKeys) != 4 || rig.Must(h.WorkloadIssuer()).Chain.Pin() != h.keys(ca.ForWorkloadCA)[3].Pin {
		t.Errorf("%d CAs and %d token keys", len(b.Anchors), len(b.TokenKeys))
	}
}

func TestRetiringWaitsForWhatTheKeySigned(t *testing.T) {
	h, ctx := withWorkloads(t), t.Context()
	web := h.agent("web")
	replace := func(purpose ca.Purpose) {
		ok(t, h.Store.AddWorkloadCertificate(ctx, workload.Issued{
			Serial: pki.NewSerial(0), Agent: web, CA: rig.Must(h.WorkloadIssuer()).Chain.Pin(), IssuedAt: h.Now(), NotAfter: h.Now().Add(time.Hour),
		}, h.Agent(web).Revision, workload.FreeCertificates))
		// The longest life counts, and not the latest.
		for _, life := range []time.Duration{time.Minute, time.Hour, time.Minute} {
			h.Settings.JWTLifetime = span.Span(life)
			rig.Must(h.token())
		}
		ok(t, h.PrepareKey(ctx, node, purpose, ca.NextKey{}))
		h.NoteBackup()
		ok(t, h.SwitchKey(ctx, node, purpose, false))
		h.jump(59 * time.Minute)
		fails(t, h.RetireKey(ctx, node, purpose, pki.Fingerprint{}, false), fault.Usage, "unexpired")
	}
	for _, purpose := range []ca.Purpose{ca.ForWorkloadCA, ca.ForTokens} {
		replace(purpose)
		h.jump(2 * time.Minute)
		ok(t, h.RetireKey(ctx, node, purpose, pki.Fingerprint{}, false))
		replace(purpose)
		ok(t, h.RetireKey(ctx, node, purpose, pki.Fingerprint{}, true))
		if b := h.bundle(); len(b.Anchors) != 1 || len(b.TokenKeys) != 1 || len(h.WorkloadIssuers()) != 1 {
			t.Errorf("%d CAs and %d token keys", len(b.Anchors), len(b.TokenKeys))
		}
	}
}

func TestTheBundleFollowsTheSignerAndRisesAfterARestore(t *testing.T) {
	h, ctx := withWorkloads(t), t.Context()
	first := h.bundle()
	ok(t, h.PrepareSigner(ctx, node, "", nil))
	h.NoteBackup()
	ok(t, h.SwitchSigner(ctx, node))
	ok(t, workload.CheckBundleUpdate(first, h.bundle(), h.TrustDomain()))
	fails(t, workload.CheckBundleUpdate(h.bundle(), first, h.TrustDomain()), fault.Trust, "not newer")
	fails(t, workload.CheckBundleUpdate(workload.Bundle{}, first, spiffeid.RequireTrustDomainFromString("other")), fault.Trust, "trust domain")

	old := rig.Must(h.Store.Document(ctx, "workload_keys"))
	for _, resume := range []func() error{h.Restart, func() error { return h.Refresh(ctx) }} {
		ok(t, h.PrepareKey(ctx, node, ca.ForWorkloadCA, ca.NextKey{}))
		held := h.bundle()
		old.Version = rig.Must(h.Store.Document(ctx, "workload_keys")).Version
		ok(t, h.Store.PutDocument(ctx, "workload_keys", old))
		h.Skew.Add(int64(time.Second))
		ok(t, resume())
		if now := h.bundle(); now.Version <= held.Version || len(now.Anchors) != 1 {
			t.Errorf("version %d after %d, with %d CAs", now.Version, held.Version, len(now.Anchors))
		}
	}
}

func TestABundleIsNothingElseThatTheSignerSigns(t *testing.T) {
	t.Parallel()
	key, domain := forge.Key(t), spiffeid.RequireTrustDomainFromString("example.org")
	bundle := rig.Must(workload.Bundle{TrustDomain: domain, Version: 1}.Sign(key))
	rig.Must(bundle.Verify(key.Public()))
	_, err := bundle.Verify(forge.Key(t).Public())
	fails(t, err, fault.Trust, "not signed by the pinned signer")
	for _, other := range []string{
		string(rig.Must(policy.Next(0, domain, policy.DefaultRules(domain), time.Now()).Sign(key))),
		string(rig.Must(policy.Addresses{TrustDomain: domain, URLs: []string{"https://hub.test:7443"}}.Sign(key))),
		string(rig.Must(policy.NewSignerSuccession(forge.Key(t).Public(), key))),
	} {
		_, err := workload.SignedBundle(other).Verify(key.Public())
		fails(t, err, fault.Trust, "not a bundle")
	}
	_, policyErr := policy.Signed(bundle).Verify(key.Public())
	_, _, addressesErr := policy.SignedAddresses(bundle).Verify()
	if policyErr == nil || addressesErr == nil {
		t.Errorf("as a policy: %v; as an address list: %v", policyErr, addressesErr)
	}
}

func TestAKeyServesOnePurposeAndNoWorkloadCAIsInLineWithTheHubs(t *testing.T) {
	h, ctx := newSite(t), t.Context()
	root := forge.Root(t, "root")
	middle := root.CA(t, "middle")
	own := middle.CA(t, "hub")
	keyOf := func(holder forge.Holder) ports.KeyRef { return rig.Must(pki.EncodePrivateKey(holder.Key)) }
	h.Bootstrap(setup.Choice{Certs: []*x509.Certificate{own.Cert, middle.Cert, root.Cert}, Key: keyOf(own)})
	const apart = "share a key, or one is above the other"
	for _, holder := range []forge.Holder{root, middle, own, own.CA(t, "below")} {
		fails(t, h.prepareCompany(holder, own.Cert, middle.Cert, root.Cert), fault.Usage, apart)
	}
	next := root.CA(t, "next")
	ok(t, h.PrepareCA(ctx, node, pki.EncodeCertificates(next.Cert, root.Cert), keyOf(next)))
	fails(t, h.prepareCompany(next, root.Cert), fault.Usage, apart)
	h.NoteBackup()
	ok(t, h.SwitchCA(ctx, node))
	ok(t, h.RetireCA(ctx, node, pki.Fingerprint{}, false))
	fails(t, h.prepareCompany(middle, root.Cert), fault.Usage, apart)

	elsewhere := root.Issue(t, &x509.Certificate{
		Subject: pkix.Name{CommonName: "elsewhere"}, IsCA: true, BasicConstraintsValid: true,
		KeyUsage: x509.KeyUsageCertSign | x509.KeyUsageCRLSign, PermittedURIDomains: []string{"other.example"},
	})
	fails(t, h.prepareCompany(elsewhere.CA(t, "limited"), elsewhere.Cert, root.Cert), fault.Usage, "name constraints")

	sibling := root.CA(t, "workloads")
	ok(t, h.prepareCompany(sibling, root.Cert))
	below := sibling.CA(t, "below")
	fails(t, h.PrepareCA(ctx, node, pki.EncodeCertificates(sibling.Cert, root.Cert), keyOf(sibling)), fault.Usage, apart)
	fails(t, h.PrepareCA(ctx, node, pki.EncodeCertificates(below.Cert, sibling.Cert, root.Cert), keyOf(below)), fault.Usage, apart)
	fails(t, h.PrepareSigner(ctx, node, "", keyOf(sibling)), fault.Usage, apart)

	ok(t, h.EnsureWorkloadKeys(ctx, node))
	ok(t, pki.CheckTwin(rig.Must(h.bundle().Certificates())[0], sibling.Cert))
	// Under the same root, only the host name tells a workload from the Hub, and no rule may give that.
	h.checkNoPosing("shop.example.org", root.Cert)
}

func TestAWorkloadIsNeitherAHubNorAHost(t *testing.T) {
	h := withWorkloads(t)
	h.checkNoPosing(h.Hosts()[0], h.Chain()[1])
}

// checkNoPosing gives a workload's certificate the Hub's SPIFFE ID, and then a host's.
func (h *authority) checkNoPosing(name string, root *x509.Certificate) {
	issuer, host := rig.Must(h.WorkloadIssuer()), h.Hosts()[0]
	roots := x509.NewCertPool()
	roots.AddCert(root)
	for _, id := range []spiffeid.ID{identity.HubURI(h.TrustDomain()), identity.URIOf(h.enroll("web"))} {
		leaf := rig.Must(issuer.IssueWorkload(pki.WorkloadProfile{URI: id, Name: "shop", DNS: []string{name}, Key: forge.Key(h.t).Public(), Life: time.Hour}, h.Now()))
		served, pool := slices.Concat([]*x509.Certificate{leaf}, issuer.Chain, h.Chain()), x509.NewCertPool()
		for _, cert := range served {
			pool.AddCert(cert)
		}
		_, asFile := leaf.Verify(x509.VerifyOptions{Roots: roots, Intermediates: pool, DNSName: host})
		for what, err := range map[string]error{
			"a Hub":                 pki.VerifyHub(served, h.Pins().CA, h.Now()),
			"the admin API":         pki.VerifyAdmin(served, h.Pins().CA, host, h.Now()),
			"the same, by the root": pki.VerifyAdmin(served, pki.CertificateFingerprint(root), host, h.Now()),
			"the same, by CA file":  asFile,
			"a host":                pki.CheckScout(leaf, h.Chain().CA()),
		} {
			if err == nil {
				h.t.Errorf("a workload named %s passes as %s", id, what)
			}
		}
		if slices.ContainsFunc(h.Accepted(), issuer.Chain.CA().Equal) {
			h.t.Error("the Hub accepts hosts from the workload CA")
		}
	}
}

func TestTheEndOfTheWorkloadCAIsAnnounced(t *testing.T) {
	h := withWorkloads(t)
	issuer := rig.Must(h.WorkloadIssuer())
	quiet := !h.warns("workload_ca_expiring")
	h.Skew.Store(int64(time.Until(issuer.Chain.NotAfter()) - span.Day))
	expiring := h.warns("workload_ca_expiring")
	h.Skew.Add(int64(2 * span.Day))
	_, err := issuer.IssueWorkload(pki.WorkloadProfile{URI: h.shop(), Key: forge.Key(t).Public(), Life: time.Hour}, h.Now())
	if fails(t, err, fault.Unreachable, "key prepare workload-ca"); !quiet || !expiring || !h.warns("workload_ca_expired") {
		t.Errorf("quiet %t, expiring %t, then %v", quiet, expiring, h.Warnings())
	}
}
