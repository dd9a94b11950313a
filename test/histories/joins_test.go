package histories

import (
	"context"
	"maps"
	"slices"
	"testing"
	"time"

	"cyphers.example/scout/app/agent"
	"cyphers.example/scout/app/enrollment"
	"cyphers.example/scout/app/fleet"
	"cyphers.example/scout/app/joining"
	"cyphers.example/scout/domain/identity"
	"cyphers.example/scout/domain/join"
	"cyphers.example/scout/domain/pki"
	"cyphers.example/scout/domain/span"
	"cyphers.example/scout/ports"
	"cyphers.example/scout/test/rig/issuer"
)

const (
	defaultJoinSeeds = 20

	ruleName     = "fleet"
	rejoinAfter  = 10 * time.Minute
	forgetAfter  = 10 * time.Minute
	approvalLife = 7 * day
)

var joinsMustReach = []string{
	"a join by token", "a join by chip", "a lost reply", "a repeated grant", "the host crashes", "a fault on the disk", "a restore",
	"an instance was adopted", "a barred instance asked", "the host joined again by itself", "an agent was pruned", "an agent was forgotten",
	"a second key was refused", "a rejoin", "a stranger asked", "the firmware changes", "the TPM is cleared",
	"a return by its own approval", "a return by approved values", "a revoked agent asked to return", "a thief asked to return", "unaided",
}

// In these histories the host has no token. Two in three have a listed chip, and the others an OIDC issuer.
func TestRandomJoinsAndReturnsStrandNoHostAndTrustNoWrongParty(t *testing.T) {
	t.Parallel()
	provider := issuer.Start(t) // it only signs, since the rule holds its keys
	playAll(t, defaultJoinSeeds, joinsMustReach, func(w *world, seed uint64) {
		w.addMachine(provider, seed)
		w.backUp()
		if w.unfold(seed, w.machine.steps()); !w.t.Failed() {
			w.endJoined()
		}
	})
}

// machine is the one instance that the rule admits. It outlasts the host's disk.
type machine struct {
	w        *world
	provider *issuer.Issuer
	// chip is nil under an OIDC rule.
	chip *chip
	rule join.Rule
	// The Hub has run without a break from runningSince to runningAt.
	runningSince, runningAt time.Time
}

func (w *world) addMachine(provider *issuer.Issuer, seed uint64) {
	m := &machine{w: w, provider: provider, rule: join.Rule{Name: ruleName, ForgetAfter: span.Span(forgetAfter)}}
	w.machine, w.known.instanceKnowledge = m, newInstanceKnowledge()
	if seed%3 != 0 {
		m.chip, m.rule.TPM = newChip(), true
	} else {
		m.rule.OIDC = &join.OIDC{Issuer: provider.URL, JWKS: provider.JWKS(), Claims: map[join.Claim]string{"project": "ours"}, InstanceClaim: "vm"}
		if seed%9 != 0 {
			m.rule.OIDC.RejoinAfter = span.Span(rejoinAfter)
		}
	}
	w.hub.AddJoinRule(m.rule)
	if m.chip != nil {
		_, err := w.hub.Joining.Allow(w.ctx, operator, joining.ChipsRequest{Rule: ruleName, Chips: []join.ListedChip{{Chip: m.chip.hash()}}})
		w.must(err)
	}
	w.reimage()
}

// reimage gives the machine an empty disk, with the config of its fleet.
func (w *world) reimage() {
	w.honest.crash()
	host := w.newHost()
	host.settings = agent.Settings{HubURL: w.hub.Enrollment.URL, Pins: w.hub.Pins(), Join: ruleName, Profile: identity.Profile{Name: "host"}}
	if chip := w.machine.chip; chip != nil {
		host.Config.Keys, host.settings.KeyStore, host.settings.RecoverByChip = chip, chipStore, true
	} else {
		host.Config.OIDCTokens = w.machine
	}
	w.honest = host
}

// Token implements ports.OIDCTokenSource.
func (m *machine) Token(_ context.Context, audience join.Audience) (join.Token, error) {
	return m.tokenOf("ours", audience), nil
}

func (m *machine) tokenOf(project string, audience join.Audience) join.Token {
	now := m.w.now().Unix()
	return m.provider.Token(audience, issuer.Claims{"project": project, "vm": "1", "iat": now, "exp": now + 300})
}

func (m *machine) steps() []step {
	common := []step{
		{"the host checks", 10, 1, func(w *world) { w.honest.check() }},
		{"the host rotates", 2, 0.7, func(w *world) { w.honest.rotate() }},
		{"the host connects", 2, 0.7, func(w *world) { w.honest.connect() }},
		{"time passes", 2, 0.7, func(w *world) { time.Sleep(pick(w, 2*time.Minute, 7*time.Hour, 2*day, 8*day, 37*day)) }},
		{"the host crashes", 2, 0.6, func(w *world) { w.honest.crash() }},
		{"the host loses its disk", 1, 0.2, (*world).reimage},
		{"the Hub restarts", 1, 0.3, func(w *world) { w.hub.stop(); w.hub.OpenStore(); w.hub.start() }},
		{"a backup", 2, 0.6, (*world).backUp},
		{"a restore", 2, 0.6, (*world).restore},
		{"a revocation", 2, 0.4, (*world).revoke},
		{"the bars are lifted", 1, 0.5, (*world).unbar},
		{"a pruning", 2, 0.4, (*world).pruneJoined},
		{"the Hub forgets the unseen", 2, 0.5, (*world).forget},
		{"a second key", 3, 0.4, (*world).joinWithSecondKey},
		{"a stranger", 1, 0.5, (*world).joinAsStranger},
		{"a thief tries the dead certificates", 2, 0.5, (*world).tryTheDead},
	}
	if m.chip == nil {
		return append(common, step{"a second key, after a quiet spell", 5, 1, func(w *world) { w.runQuietly(); w.joinWithSecondKey() }})
	}
	return append(common, []step{
		{"the firmware changes", 5, 0.9, func(w *world) { w.reboot(func() { m.chip.firmware = pick[firmware](w, 1, 2, 3) }) }},
		{"the TPM is cleared", 2, 0.4, func(w *world) { w.reboot(func() { m.chip.clears++ }) }},
		{"the host is approved", 4, 0.7, (*world).approveHost},
		{"the firmware is approved", 2, 0.7, func(w *world) { w.approveFirmware(pick(w, m.chip.firmware, 1, 2, 3)) }},
		{"an approved update", 3, 0.8, (*world).update},
		{"a thief asks to return", 4, 0.6, (*world).returnAsThief},
	}...)
}

func (w *world) reboot(change func()) {
	w.honest.crash()
	change()
	w.note("    firmware %d", w.machine.chip.firmware)
	w.honest.check()
}

// noteRunning does what the Hub's loop would have done just now. A longer pause is thus one with no Hub.
func (w *world) noteRunning() {
	m := w.machine
	if m == nil {
		return
	}
	if w.now().Sub(m.runningAt) > time.Minute {
		m.runningSince = w.now()
	}
	m.runningAt = w.now()
	w.must(w.hub.Joining.NoteRunning(w.ctx))
}

func (w *world) runQuietly() {
	for range pick(w, 5, 12, 12) {
		time.Sleep(55 * time.Second)
		w.noteRunning()
	}
}

func (w *world) unbar() {
	barring := w.known.barring()
	if len(barring) == 0 {
		return
	}
	if _, err := w.hub.Joining.Unbar(w.ctx, operator, string(barring[0])); err != nil {
		w.fail("the Hub has lost a bar: %v", err)
	}
	for _, id := range barring {
		delete(w.known.holders, id)
	}
}

func (w *world) pruneJoined() {
	for pruned, err := range w.hub.Fleet.Prune(w.ctx, operator, fleet.PruneRequest{Unseen: span.Span(time.Second)}) {
		w.must(err)
		w.reach("an agent was pruned")
		w.known.pruned(agentID(pruned.ID))
	}
}

func (w *world) forget() {
	w.runQuietly()
	w.hub.keepUp()
	w.sweep()
	w.must(w.hub.Joining.Forget(w.ctx))
	for id, heard := range w.known.holders {
		if w.known.agents[id].barred || !w.hub.Agent(identity.AgentID(id)).Pruned {
			continue
		}
		if w.now().Sub(heard) < forgetAfter-overlap {
			w.fail("an agent was forgotten %s after it was seen", w.now().Sub(heard))
		}
		w.reach("an agent was forgotten")
		w.known.pruned(id)
	}
}

// approveHost approves a request only if it is for the key that the honest host has ready.
func (w *world) approveHost() {
	if w.machine == nil || w.machine.chip == nil {
		return
	}
	var waiting []enrollment.WaitingAgent
	for request, err := range w.hub.Enrollment.Waiting(w.ctx) {
		w.must(err)
		waiting = append(waiting, request)
	}
	for _, request := range waiting {
		if key := w.honest.pendingKey("return"); key != nil && pki.KeyFingerprint(key.Public()) == request.Key && !request.Approved {
			w.note("    approved")
			w.must(w.hub.Enrollment.ApproveReturn(w.ctx, operator, request.ID, request.Key))
			w.known.approvedKeys[request.Key] = w.now().Add(approvalLife)
		}
	}
}

// update follows the runbook, and a thief may ask before or after the machine has the approved firmware.
func (w *world) update() {
	chip := w.machine.chip
	next := chip.firmware.next()
	w.approveFirmware(next)
	if w.chance(0.5) {
		w.returnAsThief()
	}
	w.reboot(func() { chip.firmware = next })
	if w.chance(0.5) {
		w.returnAsThief()
	}
}

func (w *world) approveFirmware(version firmware) {
	order := enrollment.PCRApprovalRequest{Digest: version.digest(), For: span.Span(approvalLife)}
	order.Cancel = w.now().Before(w.known.approvedFirmware[version]) && w.chance(0.3)
	w.note("    %d, cancelled: %t", version, order.Cancel)
	_, err := w.hub.Enrollment.ApprovePCRs(w.ctx, operator, order)
	w.must(err)
	if w.known.approvedFirmware[version] = w.now().Add(approvalLife); order.Cancel {
		delete(w.known.approvedFirmware, version)
	}
}

// pendingKey is nil unless the slot holds a key that works.
func (h *simulatedHost) pendingKey(slot ports.KeySlot) ports.Key {
	if h.Agent == nil {
		h.start(h.settings)
		defer h.crash()
	}
	pending, err := h.Dir.Pending(slot)
	h.w.must(err)
	if key, err := h.Config.Keys.Open(h.w.ctx, pending.Ref); err == nil {
		return key
	}
	return nil
}

// endJoined lets the faults stop. The operator lifts the bars and approves the host's own request, and touches the
// host only if a limit of the promise applies. Then Scout runs by itself.
func (w *world) endJoined() {
	w.note("calm returns")
	w.flakiness = 0
	w.deliverLate(0.7)
	w.inFlight = nil
	time.Sleep(2 * time.Hour) // a request that has often changed may do so again
	w.hub.keepUp()
	w.honest.crash()
	w.unbar()
	if why := w.excuseJoined(); why != "" {
		w.note("a new image, since %s", why)
		w.reach("excused: " + why)
		for _, id := range slices.Sorted(maps.Keys(w.known.holders)) {
			_, err := w.hub.Fleet.Revoke(w.ctx, operator, string(id))
			w.must(err)
			w.known.agents[id] = agentEntry{barred: true}
		}
		w.unbar()
		w.reimage()
	} else {
		w.reach("unaided")
	}
	w.runAlone()
	w.checkFlags()
}

// excuseJoined gives the limits of the promise to a host with no token.
func (w *world) excuseJoined() string {
	cert := w.honest.certificate()
	if cert == nil || w.known.agents[cert.agent()].barred {
		key := w.honest.pendingKey("join")
		for id := range w.known.holders {
			if key == nil || w.known.grantTo(id, key.Public()) == nil {
				return "another key has its instance"
			}
		}
		return ""
	}
	switch {
	case w.now().After(cert.NotAfter.Add(grace)):
		return "it is past the expiry grace"
	case w.machine.chip == nil && w.known.agents[cert.agent()].origin > cert.origin:
		return "a second key took over, as its rule allows"
	}
	return ""
}
