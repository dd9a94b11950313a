package ca_test

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/x509"
	"slices"
	"testing"
	"time"

	"cyphers.example/scout/app/ca"
	"cyphers.example/scout/app/enrollment"
	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/pki"
	"cyphers.example/scout/domain/policy"
	"cyphers.example/scout/domain/span"
	"cyphers.example/scout/test/rig"
	"cyphers.example/scout/test/rig/forge"
)

func (h *authority) prepareCA() { ok(h.t, h.prepare(supplied{certs: h.NextCA()})) }

func (h *authority) switchCA() {
	h.prepareCA()
	h.NoteBackup()
	ok(h.t, h.SwitchCA(h.t.Context(), remote))
}

func (h *authority) switchSigner() {
	ok(h.t, h.PrepareSigner(h.t.Context(), remote, "", nil))
	h.NoteBackup()
	ok(h.t, h.SwitchSigner(h.t.Context(), remote))
}

func TestASwitchWaitsForABackupAndForEveryLiveHub(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct{ prepare, change func(*authority) error }{
		"CA": {
			func(h *authority) error { return h.prepare(company{}.issue(h.t)) },
			func(h *authority) error { return h.SwitchCA(h.t.Context(), remote) },
		},
		"signer": {
			func(h *authority) error { return h.PrepareSigner(h.t.Context(), remote, "", nil) },
			func(h *authority) error { return h.SwitchSigner(h.t.Context(), remote) },
		},
	} {
		t.Run(name, func(t *testing.T) {
			h := newHub(t)
			other, old := h.second(), h.Pins()
			h.NoteBackup()
			fails(t, c.change(h), fault.Usage, "nothing is prepared")
			ok(t, c.prepare(h))
			other.jump(0)
			fails(t, c.change(h), fault.Usage, "no backup holds it", "its key: second", "copy keys/")
			h.NoteBackup()
			fails(t, c.change(h), fault.Usage, "its key: second")
			fails(t, c.change(other), fault.Usage, "its key: second")
			if !other.warns("key_missing") || h.Pins() != old || len(h.Successions()) > 0 {
				t.Fatalf("the pins are %v, and the second Hub warns %v", h.Pins(), other.Warnings())
			}

			h.CopyKeys(other.Hub)
			other.run()
			h.device.Broken.Store(true)
			fails(t, c.change(h), fault.Usage, "its key: first")
			h.device.Broken.Store(false)
			rig.Eventually(t, "the switch", func() bool { return c.change(h) == nil })
			if other.jump(0); h.Pins() == old || other.Pins() != h.Pins() || !other.current() {
				t.Errorf("from %v, the Hubs went to %v and %v", old, h.Pins(), other.Pins())
			}
		})
	}
}

func TestAHubThatDiedHoldsUpASwitchOnlyBrieflyAndCannotStartWithoutTheKey(t *testing.T) {
	h := newHub(t)
	dead := h.second()
	h.prepareCA()
	h.NoteBackup()
	ok(t, dead.open("second"))
	fails(t, h.SwitchCA(t.Context(), remote), fault.Usage, "second")
	h.jump(4 * time.Minute)
	ok(t, h.SwitchCA(t.Context(), remote))
	fails(t, dead.open("second"), fault.LocalState, "lacks the key file")
}

func TestPreparingAgainReplacesThePreparedCAAndNeedsANewBackup(t *testing.T) {
	h := newHub(t)
	given := company{}.issue(t)
	h.prepareCA()
	h.NoteBackup()
	ok(t, h.prepare(given))
	fails(t, h.SwitchCA(t.Context(), remote), fault.Usage, "no backup")
	h.NoteBackup()
	ok(t, h.prepare(given))
	ok(t, h.SwitchCA(t.Context(), remote))
	if cas := rig.Must(h.Status(t.Context())).CAs; len(cas) != 2 || !h.Chain().CA().Equal(given.certs[0]) {
		t.Errorf("%d CAs, and the current one is %s", len(cas), h.Chain().CA().Subject)
	}
}

func TestACAThatExpiredWhileItWaitedIsNotSwitchedTo(t *testing.T) {
	h := newHub(t)
	ok(t, h.prepare(company{issuing: func(c *x509.Certificate) { c.NotAfter = time.Now().Add(span.Day) }}.issue(t)))
	h.NoteBackup()
	h.jump(2 * span.Day)
	fails(t, h.SwitchCA(t.Context(), remote), fault.Usage, "expired")
}

func TestAKeyThatWasUsedBeforeCannotBePrepared(t *testing.T) {
	h := newHub(t)
	first := h.Chain()
	h.switchCA()
	h.switchSigner()
	ok(t, h.RetireCA(t.Context(), remote, pki.Fingerprint{}, false))
	fails(t, h.prepare(supplied{certs: first}), fault.Usage, "used before")
	keys := rig.Must(h.Ring.Held())
	for _, id := range keys {
		ref := rig.Must(h.Ring.Load(id))
		fails(t, h.PrepareSigner(t.Context(), remote, "", ref), fault.Usage, "used before")
		fails(t, h.prepare(company{key: rig.Must(pki.ParsePrivateKey(ref))}.issue(t)), fault.Usage, "used before")
	}
	if len(keys) != 4 {
		t.Errorf("tried %d keys", len(keys))
	}
}

func TestASuppliedSignerMustBeP384AndNoCAsKey(t *testing.T) {
	h := newHub(t)
	short, good := rig.Must(ecdsa.GenerateKey(elliptic.P256(), nil)), forge.Key(t)
	fails(t, h.PrepareSigner(t.Context(), remote, "", rig.Must(pki.EncodePrivateKey(short))), fault.Usage, "P-384")
	ok(t, h.PrepareSigner(t.Context(), remote, "", rig.Must(pki.EncodePrivateKey(good))))
	fails(t, h.prepare(company{key: good}.issue(t)), fault.Usage, "used before")
	h.NoteBackup()
	ok(t, h.SwitchSigner(t.Context(), remote))
	rig.Must(h.Policy().Policy.Verify(good.Public()))
}

func TestSuccessionsLeadFromEveryCATogetherWithEverySigner(t *testing.T) {
	h := newHub(t)
	cas, signers := []pki.Fingerprint{h.Pins().CA}, []pki.Fingerprint{h.Pins().Signer}
	steady := policy.Progress{Pins: h.Pins()}
	for i, change := range []func(){h.switchCA, h.switchCA, h.switchSigner, h.switchCA, h.switchSigner, h.switchSigner, h.switchCA} {
		change()
		cas, signers = slices.Compact(append(cas, h.Pins().CA)), slices.Compact(append(signers, h.Pins().Signer))
		steady = rig.Must(steady.Pins.Follow(steady.Successions, h.Successions()))
		for _, withCA := range cas {
			for _, withSigner := range signers {
				start := policy.Pins{CA: withCA, Signer: withSigner}
				course, err := start.Follow(nil, h.Successions())
				if err != nil || course.Pins != h.Pins() || !start.LeadTo(h.Pins(), course.Successions) {
					t.Fatalf("after %d changes, %v leads to %v: %v", i+1, start, course.Pins, err)
				}
				if steady.Pins != h.Pins() || !start.LeadTo(steady.Pins, steady.Successions) {
					t.Fatalf("after %d changes, a host that followed each refuses the config %v", i+1, start)
				}
			}
		}
	}
}

func TestANewSignerKeepsTheRulesAndNeedsNoOldKey(t *testing.T) {
	h := newHub(t)
	rules := policy.DefaultRules(h.TrustDomain())
	rules[0].RevocationCheck = policy.SoftFail
	ok(t, h.ApplyRules(t.Context(), remote, rules, false))
	version, old := h.PolicyVersion(), h.Pins().Signer
	h.switchSigner()
	signer := rig.Must(pki.ParsePublicKey([]byte(h.Policy().Signer)))
	content := rig.Must(h.Policy().Policy.Verify(signer))
	if pki.KeyFingerprint(signer) != h.Pins().Signer || content.Version <= version || content.Rules[0].RevocationCheck != policy.SoftFail {
		t.Errorf("after version %d came %+v", version, content)
	}
	if slices.Contains(rig.Must(ca.NeededKeys(t.Context(), h.Store)), old) {
		t.Error("the old signer's key is still needed")
	}
}

func TestAFormerCAServesItsHostsUntilItIsRetired(t *testing.T) {
	h := newHub(t)
	ctx, old, all := t.Context(), h.Chain(), pki.Fingerprint{}
	laggard, gone := h.enroll("laggard"), h.enroll("gone")
	h.revoke(gone)
	fails(t, h.RetireCA(ctx, remote, old.Pin(), true), fault.Usage, "no such former CA")
	h.switchCA()
	middle := h.Pins().CA
	h.switchCA()
	ok(t, pki.CheckScout(h.enroll("new"), h.Chain().CA()))
	if leaf, staple := h.served(old.Pin()); leaf.CheckSignatureFrom(old.CA()) != nil || staple != pki.Good {
		t.Error("the former CA does not serve")
	}
	if first := rig.Must(h.Status(ctx)).CAs[0]; first.Stage != ca.Former || first.Agents != 1 || len(first.Stragglers) != 1 || first.Stragglers[0].Name != "laggard" {
		t.Errorf("the status shows %+v, %d agents and %v", first.KeyStatus, first.Agents, first.Stragglers)
	}

	h.jump(50 * span.Day) // an expired host can still come back
	fails(t, h.RetireCA(ctx, remote, all, false), fault.Usage, "still has agents on it: 1", "--force")
	ok(t, h.RetireCA(ctx, remote, middle, false))
	rig.Must(h.Enrollment.Policy(ctx, enrollment.Peer{Certificate: laggard}))

	ok(t, h.RetireCA(ctx, remote, all, true))
	_, err := h.Enrollment.Policy(ctx, enrollment.Peer{Certificate: laggard})
	fails(t, err, fault.Denied)
	_, err = h.CRL(ctx, old.Pin())
	fails(t, err, fault.Usage, "no such CA")
	if leaf, _ := h.served(old.Pin()); leaf.CheckSignatureFrom(h.Chain().CA()) != nil || len(h.Accepted()) != 1 {
		t.Error("a retired CA still serves")
	}
}
