package agent_test

import (
	"cmp"
	"crypto/x509"
	"testing"

	"cyphers.example/scout/app/agent"
	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/message"
	"cyphers.example/scout/domain/pki"
	"cyphers.example/scout/domain/policy"
	"cyphers.example/scout/ports"
	"cyphers.example/scout/test/rig"
	"cyphers.example/scout/test/rig/forge"
)

func TestFilesThatDoNotBelongTogetherAreRefusedAtStart(t *testing.T) {
	foreign := newHub(t)
	stranger := enrolledHost(t, foreign).Stored()
	for name, c := range map[string]struct {
		spoil func(*scout)
		kind  fault.Kind
		text  string
	}{
		"swapped ca.crt": {func(h *scout) { h.write("ca.crt", pki.EncodeCertificates(stranger.Chain...)) }, fault.Trust, "ca.crt is not the pinned CA"},
		"a CA slipped into ca.crt": {func(h *scout) {
			h.write("ca.crt", pki.EncodeCertificates(append(h.Stored().Chain, stranger.Chain.CA())...))
		}, fault.Trust, "no part of"},
		"foreign agent.crt": {func(h *scout) { h.write("agent.crt", pki.EncodeCertificates(stranger.Cert)) }, fault.Trust, "agent.crt"},
		"another key":       {func(h *scout) { h.write("agent.key", stranger.Key) }, fault.LocalState, "agent.key is not the key of"},
		"damaged key":       {func(h *scout) { h.write("agent.key", []byte("x")) }, fault.LocalState, "agent.key is damaged"},
		"another name": {func(h *scout) {
			h.editState(func(s *ports.HostState) { s.URI += "x" })
		}, fault.LocalState, "state.json"},
		"forged policy": {func(h *scout) {
			h.editState(func(s *ports.HostState) { s.Policy = foreign.policy })
		}, fault.Trust, "not signed by the pinned signer"},
		"forged policy with its key": {func(h *scout) {
			h.editState(func(s *ports.HostState) { s.Policy, s.SignerKey = foreign.policy, stranger.State.SignerKey })
		}, fault.Trust, "not the pinned one"},
		"signer pin removed": {func(h *scout) {
			h.editState(func(s *ports.HostState) { s.Signer, s.Policy = pki.Fingerprint{}, "" })
		}, fault.LocalState, "policy_signer_fp"},
		"all four swapped": {func(h *scout) { rig.OK(t, h.Dir.Commit(stranger)) }, fault.Trust, "not the one that flags or config pin"},
	} {
		t.Run(name, func(t *testing.T) {
			h := enrolledHost(t, newHub(t))
			c.spoil(h)
			defer h.unchanged(false)()
			fails(t, h.restart().open(), c.kind, c.text)
		})
	}
}

func TestStatusWorksWithoutTheKey(t *testing.T) {
	h := enrolledHost(t, newHub(t))
	stored := h.Stored()
	stored.Key = nil
	rig.OK(t, h.restart().Inspect(t.Context(), stored))
	h.warns(agent.KeyStoreFailed)
	if status := h.Status(); status.AgentID == "" || status.AgentID != stored.State.AgentID || status.Running || status.PolicyVersion == 0 {
		t.Errorf("got %+v", status)
	}
}

func TestAHostFollowsSuccessionsWithItsConfigUntouched(t *testing.T) {
	hub := newHub(t)
	h, late := enrolledHost(t, hub), newHost(t, hub)
	old := hub.pins()
	hub.switchCA()
	hub.switchSigner()
	hub.switchCA()

	hub.refusal = errDown
	fails(t, h.check(), fault.Unreachable, "down")
	if state := h.Stored().State; state.Pins != (policy.Pins{CA: old.CA, Signer: hub.pins().Signer}) || state.Policy != hub.policy {
		t.Errorf("the signer applies at once and the CA only with its certificate, but the pins are %v", state.Pins)
	}
	hub.refusal = nil
	rig.OK(t, cmp.Or(h.restart().open(), h.check(), late.enroll()))

	hub.down = errDown
	for _, h := range []*scout{h, late} {
		if err := h.restart().open(); err != nil || h.Status().Pins != hub.pins() {
			t.Errorf("the pins are %v: %v", h.Status().Pins, err)
		}
	}
}

func TestOnlyThePinnedSignerMovesAHostAndOnlyForward(t *testing.T) {
	hub := newHub(t)
	h := enrolledHost(t, hub)
	first := hub.ca()
	hub.switchCA()
	hub.info.Successions = []policy.Succession{value(policy.NewCASuccession(pinOf(first), pinOf(hub.ca()), forge.Key(t)))(t)}
	unchanged := h.unchanged(true)
	rig.OK(t, h.check())
	unchanged()

	hub.info.Successions = []policy.Succession{value(policy.NewCASuccession(pinOf(first), pinOf(hub.ca()), hub.signer))(t)}
	rig.OK(t, h.check())
	hub.info.Successions = []policy.Succession{value(policy.NewCASuccession(pinOf(hub.ca()), pinOf(first), hub.signer))(t)}
	defer h.unchanged(true)()
	fails(t, h.check(), fault.Trust, "leads back")
	fails(t, h.rotate(), fault.Trust, "leads back")
}

func TestAConfigThatIsAheadGetsOneRotation(t *testing.T) {
	hub := newHub(t)
	h := enrolledHost(t, hub)
	hub.switchCA()
	h.Config.Pins = hub.pins()

	unchanged := h.unchanged(true)
	hub.down = errDown
	fails(t, h.restart().open(), fault.Unreachable, "not the one that flags or config pin")
	hub.down = nil
	h.Config.Pins.CA = pinOf(forge.Root(t, "wrong"))
	fails(t, h.restart().open(), fault.Trust, "not the one that flags or config pin")
	unchanged()

	h.Config.Pins = hub.pins()
	rig.OK(t, h.restart().open())
	if pins := h.Stored().State.Pins; pins != hub.pins() {
		t.Errorf("the stored pins are %v", pins)
	}
}

func legacyHost(t *testing.T, hub *lyingHub) *scout {
	h := enrolledHost(t, hub)
	h.write("ca.crt", pki.EncodeCertificates([]*x509.Certificate{hub.root.Cert, hub.ca().Cert}...))
	h.editState(func(s *ports.HostState) {
		*s = ports.HostState{AgentID: s.AgentID, ReEnrollmentToken: s.ReEnrollmentToken, HubURL: s.HubURL}
	})
	h.Config.Settings = agent.Settings{DataDir: h.Config.DataDir}
	return h
}

func TestLegacyStateGetsItsPinsFromTheFirstRotation(t *testing.T) {
	hub := newHub(t)
	h := legacyHost(t, hub)
	rig.OK(t, h.restart().open())
	h.warns(agent.PinsNotStored)
	rig.OK(t, h.check())
	if state := h.Stored().State; state.Pins != hub.pins() || state.Policy != hub.policy || state.Name != "web1" {
		t.Errorf("the state has the pins %v and the name %q", state.Pins, state.Name)
	}
	hub.signer = forge.Key(t)
	hub.setRules(ruleOf(policy.NoCheck))
	fails(t, h.rotate(), fault.Trust, "not the pinned one")
}

func TestLegacyStateTrustsNoSignerAgainstTheConfig(t *testing.T) {
	h := legacyHost(t, newHub(t))
	h.Config.Pins.Signer = pki.KeyFingerprint(forge.Key(t).Public())
	rig.OK(t, h.restart().open())
	fails(t, h.check(), fault.Trust, "not the pinned one")
}

func TestAnOlderPolicyDoesNotFailARotationOrReplaceTheHeldOne(t *testing.T) {
	hub := newHub(t)
	older := hub.policy
	hub.setRules(ruleOf(policy.Required))
	h := enrolledHost(t, hub)
	hub.tamper = func(reply *message.EnrollReply, _ pki.Request) { reply.Policy = older }
	rig.OK(t, cmp.Or(h.restart().open(), h.rotate()))
	if stored := h.Stored(); stored.State.Policy != hub.policy || pki.SerialOf(stored.Cert).Generation() != 2 {
		t.Errorf("generation %d, policy version %d", pki.SerialOf(stored.Cert).Generation(), h.Status().PolicyVersion)
	}
}
