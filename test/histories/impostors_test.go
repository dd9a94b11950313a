package histories

import (
	"crypto"

	"cyphers.example/scout/domain/join"
	"cyphers.example/scout/domain/message"
	"cyphers.example/scout/domain/pki"
	"cyphers.example/scout/test/rig"
)

// The parties other than the honest host that ask to join, or to return.

func csrOf(key crypto.Signer) string { return string(rig.Must(pki.NewRequest("thief", key))) }

func (w *world) audienceOf(key crypto.Signer) join.Audience {
	return join.AudienceFor(w.hub.Pins().CA, pki.KeyFingerprint(key.Public()))
}

func (w *world) joinRequestBy(chip *chip) message.JoinRequest {
	key := chip.newKey()
	challenge, err := w.hub.Enrollment.JoinChallenge(w.ctx, caller{}.peer(), message.JoinAttestRequest{Rule: ruleName, Evidence: rig.Must(key.Evidence(w.ctx))})
	w.must(err)
	return message.JoinRequest{Rule: ruleName, CSR: csrOf(key), Proof: rig.Must(key.Answer(w.ctx, challenge))}
}

// joinWithSecondKey is another process on the machine, which gets a true proof for a key of its own.
func (w *world) joinWithSecondKey() {
	var request message.JoinRequest
	if m := w.machine; m.chip != nil {
		request = w.joinRequestBy(m.chip)
	} else {
		key, _ := newKey(w)
		request = message.JoinRequest{Rule: ruleName, CSR: csrOf(key), OIDCToken: m.tokenOf("ours", w.audienceOf(key))}
	}
	if _, err := w.askToJoin(caller{}, request, true); err == nil && w.chance(0.5) {
		_ = w.present(last(w.issued))
	}
}

// otherChip shows its own endorsement key, or the machine's.
func (w *world) otherChip() *chip {
	other := newChip()
	other.firmware, other.claimed = w.machine.chip.firmware, pick(w, other.claimed, w.machine.chip.claimed)
	return other
}

// joinAsStranger has another chip, a token of another project, or one of the machine's for another key.
func (w *world) joinAsStranger() {
	m := w.machine
	if m.chip != nil {
		_, _ = w.askToJoin(caller{}, w.joinRequestBy(w.otherChip()), false)
		return
	}
	key, _ := newKey(w)
	victim, _ := newKey(w)
	token := pick(w, m.tokenOf("theirs", w.audienceOf(key)), m.tokenOf("ours", w.audienceOf(victim)))
	_, _ = w.askToJoin(caller{}, message.JoinRequest{Rule: ruleName, CSR: csrOf(key), OIDCToken: token}, false)
}

// returnAsThief has the host's certificate, and lacks one of the chip, the disk and the firmware that it claims.
func (w *world) returnAsThief() {
	stored, chip := w.honest.Stored(), w.machine.chip
	if stored.Cert == nil {
		return
	}
	var key *chipKey
	switch w.dice.IntN(3) {
	case 0:
		w.note("    with another chip")
		key, stored.Key = w.otherChip().newKey(), nil
	case 1:
		w.note("    without the disk")
		key, stored.Key = chip.newKey(), nil
	case 2:
		w.note("    under other firmware than it claims")
		key = chip.newKey()
		key.firmware = chip.firmware.next()
	}
	w.reach("a thief asked to return")
	claim, answerer, err := key.ClaimReturn(w.ctx, chip.hash(), stored.Key)
	w.must(err)
	claim.Certificate = stored.Cert.Raw
	if challenge, err := w.hub.Enrollment.ChallengeReturn(w.ctx, caller{}.peer(), claim); err == nil {
		_, _ = w.askToReturn(caller{}, message.ReturnRequest{Claim: claim, Answer: rig.Must(answerer(w.ctx, challenge)), CSR: csrOf(key.private)})
	}
}
