package histories

import (
	"bytes"
	"time"

	"cyphers.example/scout/app/enrollment"
	"cyphers.example/scout/app/fleet"
	"cyphers.example/scout/app/setup"
	"cyphers.example/scout/domain/identity"
	"cyphers.example/scout/domain/pki"
	"cyphers.example/scout/domain/span"
)

var operator = setup.Operator

func pinOf(fingerprint pki.Fingerprint) pin { return pin(fingerprint.String()) }

func last[T any](list []T) T { return list[len(list)-1] }

func (w *world) bootstrap() {
	pins := w.hub.Bootstrap(setup.Choice{}).Pins()
	w.known = knowledge{
		certificates: map[*certificate]entry{}, agents: map[agentID]agentEntry{}, tokens: map[token]tokenEntry{},
		cas: []pin{pinOf(pins.CA)}, signers: []pin{pinOf(pins.Signer)},
	}
	w.cas[string(w.hub.Chain().CA().SubjectKeyId)] = pinOf(pins.CA)
}

// invite gives the honest host a token: one that recovers its agent, if the Hub has that.
func (w *world) invite() {
	var recovers agentID
	if cert := w.honest.certificate(); cert != nil {
		if agent, known := w.known.agents[cert.agent()]; known && !agent.barred {
			recovers = cert.agent()
		}
	}
	const ttl = 90 * day
	order := enrollment.TokenRequest{TTL: span.Span(ttl)}
	var invitation enrollment.CreatedToken
	var err error
	if recovers == "" {
		invitation, err = w.hub.Enrollment.CreateToken(w.ctx, operator, order)
	} else {
		w.note("    a recovery token")
		invitation, err = w.hub.Enrollment.CreateRecoveryToken(w.ctx, operator, identity.AgentID(recovers), order)
	}
	w.must(err)
	w.known.tokens[token(invitation.Token)] = tokenEntry{recovers: recovers, expires: w.hub.Now().Add(ttl).Truncate(time.Millisecond)}
	w.honest.crash()
	w.honest.unredeemed = &invitation
}

func (w *world) revoke() {
	if len(w.issued) == 0 {
		return
	}
	agent := last(w.issued).agent()
	if entry, known := w.known.agents[agent]; known && !entry.barred {
		_, err := w.hub.Fleet.Revoke(w.ctx, operator, string(agent))
		w.must(err)
		w.known.agents[agent] = agentEntry{barred: true}
		w.reach("an agent was revoked")
	}
}

func (w *world) prune() {
	for agent, err := range w.hub.Fleet.Prune(w.ctx, operator, fleet.PruneRequest{Unseen: span.Span(time.Second)}) {
		w.must(err)
		w.known.agents[agentID(agent.ID)] = agentEntry{barred: true}
	}
}

type backup struct {
	archive []byte
	known   knowledge
}

func (w *world) backUp() {
	backups := setup.Backups{Store: w.hub.Store, Ring: w.hub.Ring, Now: w.hub.Now}
	var file bytes.Buffer
	w.must(backups.Write(w.ctx, operator, &file))
	archive, err := setup.OpenArchive(bytes.NewReader(file.Bytes()))
	w.must(err)
	w.must(backups.Stored(w.ctx, operator, archive.Held()))
	w.backups = append(w.backups, backup{file.Bytes(), w.known.clone()})
	w.note("    backup %d", len(w.backups))
}

// restore takes any backup, even one from a past that an earlier restore undid.
func (w *world) restore() {
	w.restoreTo(max(w.dice.IntN(len(w.backups)), w.dice.IntN(len(w.backups))))
}

func (w *world) restoreTo(number int) {
	w.note("    backup %d", number+1)
	archive, err := setup.OpenArchive(bytes.NewReader(w.backups[number].archive))
	w.must(err)
	w.hub.stop()
	w.hub.Wipe()
	_, err = w.hub.Site().Restore(w.ctx, archive)
	w.must(err)
	w.hub.start()
	w.known = w.backups[number].known.clone()
	clear(w.known.tokens)
	clear(w.known.approvedKeys)
	clear(w.known.approvedFirmware)
}

// switchCA goes on from a CA that a restore left prepared.
func (w *world) switchCA() {
	authority := w.hub.Authority
	if !w.known.caPrepared {
		chain := w.hub.NextCA()
		if err := authority.PrepareCA(w.ctx, operator, pki.EncodeCertificates(chain...), nil); err != nil {
			w.refusedUnderAWrongClock(err)
			return
		}
		w.cas[string(chain.CA().SubjectKeyId)] = pinOf(chain.Pin())
		w.known.cas, w.known.caPrepared = append(w.known.cas, pinOf(chain.Pin())), true
	}
	w.backUp()
	if err := authority.SwitchCA(w.ctx, operator); err != nil {
		w.refusedUnderAWrongClock(err)
		return
	}
	w.known.caPrepared, w.switchedTo[last(w.known.cas)] = false, true
	w.reach("the CA was switched")
}

func (w *world) refusedUnderAWrongClock(err error) {
	w.note("    refused: %v", err)
	if w.hub.skew == 0 {
		w.must(err)
	}
}

func (w *world) switchSigner() {
	if !w.known.signerPrepared {
		key, ref := newKey(w)
		w.must(w.hub.PrepareSigner(w.ctx, operator, "", ref))
		w.known.signers, w.known.signerPrepared = append(w.known.signers, pinOf(pki.KeyFingerprint(key.Public()))), true
	}
	w.backUp()
	w.must(w.hub.SwitchSigner(w.ctx, operator))
	w.known.signerPrepared, w.switchedTo[last(w.known.signers)] = false, true
}

// retireCAs does not wait for anybody.
func (w *world) retireCAs() {
	former := len(w.known.cas) - 1
	if w.known.caPrepared {
		former--
	}
	if former > 0 {
		w.must(w.hub.RetireCA(w.ctx, operator, pki.Fingerprint{}, true))
		w.known.cas = w.known.cas[former:]
	}
}
