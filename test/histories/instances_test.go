package histories

import (
	"context"
	"crypto"
	"crypto/x509"
	"maps"
	"slices"
	"time"

	"cyphers.example/scout/app/enrollment"
	"cyphers.example/scout/domain/attest"
	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/message"
	"cyphers.example/scout/domain/pki"
)

// The oracle and the witness of joins and of returns by chip.

// byProof stands for the token of a certificate that a join or a return bought.
const byProof token = "a proof"

// instanceKnowledge is what a Hub must know of the machine.
type instanceKnowledge struct {
	// holders are the agents that have the instance, with when each was last let in.
	holders map[agentID]time.Time
	// These say when each approval ends.
	approvedKeys     map[pki.Fingerprint]time.Time
	approvedFirmware map[firmware]time.Time
}

func newInstanceKnowledge() instanceKnowledge {
	return instanceKnowledge{map[agentID]time.Time{}, map[pki.Fingerprint]time.Time{}, map[firmware]time.Time{}}
}

func (k instanceKnowledge) copy() instanceKnowledge {
	return instanceKnowledge{maps.Clone(k.holders), maps.Clone(k.approvedKeys), maps.Clone(k.approvedFirmware)}
}

// barring lists the revoked agents that have the instance.
func (k knowledge) barring() []agentID {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(k.holders)), func(id agentID) bool { return !k.agents[id].barred })
}

// pruned frees the instance, unless the agent was revoked.
func (k knowledge) pruned(id agentID) {
	if !k.agents[id].barred {
		delete(k.holders, id)
	}
	k.agents[id] = agentEntry{barred: true}
}

// grantTo returns a live certificate that a proof has bought for this key, which may therefore ask again.
func (k knowledge) grantTo(id agentID, key crypto.PublicKey) *certificate {
	for _, cert := range k.family(id, candidate, active) {
		if cert.boughtWith == byProof && pki.SameKey(cert.PublicKey, key) {
			return cert
		}
	}
	return nil
}

// witnessContact is for a certificate that was let in.
func (w *world) witnessContact(cert *certificate) {
	if w.machine == nil {
		return
	}
	if _, holds := w.known.holders[cert.agent()]; !holds {
		w.reach("an instance was adopted")
		if len(w.known.barring()) > 0 {
			w.fail("a barred instance was adopted with #%d", cert.number)
		}
	}
	if w.hub.outage == none {
		w.known.holders[cert.agent()] = w.now()
	}
}

// witnessGrant takes in a certificate that a proof bought. Unless its key already had one, judge looks at it first.
func (w *world) witnessGrant(reply message.EnrollReply, judge func(*certificate)) {
	leaf, err := x509.ParseCertificate(der(reply.Certificate))
	w.must(err)
	now, number := w.hubMoment(), len(w.issued)+1
	cert := &certificate{
		Certificate: leaf, number: number, origin: number, ca: w.cas[string(leaf.AuthorityKeyId)],
		boughtWith: byProof, token: token(reply.ReEnrollmentToken), issuedAt: now.wall,
	}
	id := cert.agent()
	if w.known.agents[id].barred {
		w.fail("a revoked or pruned agent got a certificate")
	}
	if earlier := w.known.grantTo(id, leaf.PublicKey); earlier != nil {
		w.reach("a repeated grant")
		if w.certificateOf(leaf) != nil {
			return
		}
		cert.origin = earlier.origin
	} else {
		judge(cert)
		w.known.move(w.known.family(id, active, candidate, retired), revoked, now)
		w.known.agents[id] = agentEntry{origin: cert.origin}
	}
	w.issued = append(w.issued, cert)
	w.known.issued(cert, now)
	w.note("issued #%d to %.8s", cert.number, id)
}

// askToJoin is told whether the request is truly from the machine, with a proof for its own key.
func (w *world) askToJoin(from caller, request message.JoinRequest, genuine bool) (message.EnrollReply, error) {
	return carry(w, "join", from, func() (message.EnrollReply, error) {
		reply, err := w.hub.Enrollment.Join(w.ctx, from.peer(), request)
		barred := len(w.known.barring()) > 0
		switch {
		case !genuine && err == nil:
			w.fail("a stranger joined")
		case !genuine:
			w.reach("a stranger asked")
		case barred && err == nil:
			w.fail("a barred instance joined")
		case barred:
			w.reach("a barred instance asked")
		case err == nil:
			w.witnessGrant(reply, w.judgeJoin)
			if from.host == w.honest && w.honest.certificate() != nil {
				w.reach("the host joined again by itself")
			}
		case fault.CodeOf(err) != fault.JoinRefused:
		case len(w.known.holders) == 0:
			w.fail("a free instance was refused")
		default:
			w.reach("a second key was refused")
		}
		return reply, err
	})
}

func (w *world) judgeJoin(cert *certificate) {
	m := w.machine
	heard, holds := w.known.holders[cert.agent()]
	switch {
	case len(w.known.holders) == 0:
		w.reach(map[bool]string{false: "a join by token", true: "a join by chip"}[m.rule.TPM])
		w.known.holders[cert.agent()] = w.now()
		// The same key may have joined before a restore. Neither certificate then replaces the other.
		if i := slices.IndexFunc(w.issued, func(c *certificate) bool { return c.agent() == cert.agent() }); i >= 0 {
			cert.origin = w.issued[i].origin
		}
	case !holds:
		w.fail("a second key made a second agent")
	case m.rule.TPM || m.rule.OIDC.RejoinAfter == 0:
		w.fail("a second key took over, under a rule without --rejoin")
	case w.now().Sub(heard) < rejoinAfter-overlap || w.now().Sub(m.runningSince) < rejoinAfter:
		w.fail("a second key took over an agent that was not unseen for long enough")
	default:
		w.reach("a rejoin")
		w.known.holders[cert.agent()] = w.now()
	}
}

func (w *world) askToReturn(from caller, request message.ReturnRequest) (message.EnrollReply, error) {
	leaf, err := x509.ParseCertificate(request.Claim.Certificate)
	w.must(err)
	old := w.certificateOf(leaf)
	return carry(w, "return", from, func() (message.EnrollReply, error) {
		reply, err := w.hub.Enrollment.Return(w.ctx, from.peer(), request)
		if w.known.agents[old.agent()].barred {
			w.reach("a revoked agent asked to return")
		}
		if err == nil || fault.CodeOf(err) == fault.ApprovalRequired {
			w.noticeAdoption(old)
		}
		if err == nil {
			w.witnessGrant(reply, func(cert *certificate) { w.judgeReturn(old, cert) })
		}
		return reply, err
	})
}

// noticeAdoption is for the certificate in a request to return, which a restored Hub may adopt.
func (w *world) noticeAdoption(old *certificate) {
	if _, err := w.hub.Store.Standing(w.ctx, pki.SerialOf(old.Certificate)); err != nil || w.known.certificates[old].standing != unknown {
		return
	}
	if why := w.known.objection(old, grace, w.hubMoment()); why != "" {
		w.fail("wrongly adopted #%d: %s", old.number, why)
	}
	w.witnessContact(old)
	w.known.admitted(old, false, w.hubMoment())
}

func (w *world) judgeReturn(old, cert *certificate) {
	key := w.machine.chip.find(func(k *chipKey) bool { return pki.SameKey(k.Public(), cert.PublicKey) })
	switch {
	case key == nil:
		w.fail("another chip came back")
	case cert.agent() != old.agent():
		w.fail("a return changed the agent")
	case w.now().Before(w.known.approvedKeys[pki.KeyFingerprint(cert.PublicKey)]):
		w.reach("a return by its own approval")
	case w.now().Before(w.known.approvedFirmware[key.firmware]) && key.hadFirmware && key.hadOldKey && w.known.objection(old, grace, w.hubMoment()) == "":
		w.reach("a return by approved values")
	default:
		w.fail("a host came back unapproved")
	}
}

// ask carries a request whose answer changes nothing.
func ask[Request, Reply any](l *line, what string, request Request, serve func(*enrollment.Service, context.Context, enrollment.Peer, Request) (Reply, error)) (Reply, error) {
	return over(l, func(w *world, from caller) (Reply, error) {
		return carry(w, what, from, func() (Reply, error) { return serve(w.hub.Enrollment, w.ctx, from.peer(), request) })
	})
}

func (l *line) Challenge(_ context.Context, request message.AttestRequest) (attest.Challenge, error) {
	return ask(l, "challenge", request, (*enrollment.Service).Challenge)
}

func (l *line) JoinChallenge(_ context.Context, request message.JoinAttestRequest) (attest.Challenge, error) {
	return ask(l, "challenge", request, (*enrollment.Service).JoinChallenge)
}

func (l *line) ChallengeReturn(_ context.Context, claim attest.ReturnClaim) (attest.ReturnChallenge, error) {
	return ask(l, "challenge", claim, (*enrollment.Service).ChallengeReturn)
}

func (l *line) Join(_ context.Context, request message.JoinRequest) (message.EnrollReply, error) {
	return over(l, func(w *world, from caller) (message.EnrollReply, error) { return w.askToJoin(from, request, true) })
}

func (l *line) Return(_ context.Context, request message.ReturnRequest) (message.EnrollReply, error) {
	return over(l, func(w *world, from caller) (message.EnrollReply, error) { return w.askToReturn(from, request) })
}
