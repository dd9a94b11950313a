package histories

import (
	"crypto/x509"
	"encoding/pem"
	"slices"
	"time"

	"cyphers.example/scout/domain/audit"
	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/identity"
	"cyphers.example/scout/domain/message"
	"cyphers.example/scout/domain/pki"
)

// The witness holds each of the Hub's answers against the oracle, and then tells the oracle of it.

// caller is the near end of a connection.
type caller struct {
	// cert is nil if none is presented.
	cert *certificate
	pin  pki.Fingerprint
	// host is nil for a thief.
	host *simulatedHost
}

func (w *world) isCopy(from caller) bool { return from.host != w.honest }

func (w *world) certificateOf(cert *x509.Certificate) *certificate {
	if cert == nil {
		return nil
	}
	if i := slices.IndexFunc(w.issued, func(known *certificate) bool { return known.Equal(cert) }); i >= 0 {
		return w.issued[i]
	}
	return nil
}

// witnessVerdict is for a request that does nothing but present a certificate. Allowance is the port's grace.
func (w *world) witnessVerdict(from caller, allowance time.Duration, err error) {
	cert, now := from.cert, w.hubMoment()
	if w.hub.outage == readsFail && cert != nil && (err == nil || fault.KindOf(err) == fault.Denied) {
		w.fail("a verdict without the database: %v", err)
	}
	if cert == nil {
		return
	}
	if w.isCopy(from) && !cert.forged {
		w.cloned[cert.agent()] = true
	}
	if w.known.certificates[cert].deleted {
		w.reach("a deleted certificate turned up")
	}
	if err != nil {
		if w.hub.outage == none && w.known.mustFlag(cert, now) && !w.hub.flagged(cert.agent()) {
			w.fail("the retired #%d turned up, and raised no flag", cert.number)
		}
		return
	}
	if why := w.known.objection(cert, allowance, now); why != "" {
		w.fail("wrongly admitted #%d: %s", cert.number, why)
	}
	if w.known.certificates[cert].standing == unknown {
		w.reach("an adoption")
		w.checkAudited(cert)
	}
	if from.host != nil && from.host == w.twin {
		w.reach("a clone was admitted")
	}
	w.witnessContact(cert)
	w.known.admitted(cert, w.isCopy(from), now)
}

func (w *world) checkAudited(adopted *certificate) {
	for _, err := range w.hub.Store.Events(w.ctx, audit.Filter{Agent: identity.AgentID(adopted.agent()), Action: "agent.adopt"}) {
		w.must(err)
		return
	}
	w.fail("the adoption of #%d is not audited", adopted.number)
}

// witnessReply is for a certificate that was handed out. Any that was presented has been admitted before.
func (w *world) witnessReply(from caller, request message.EnrollRequest, reply message.EnrollReply) {
	now, with := w.hubMoment(), token(request.Token)
	leaf, err := x509.ParseCertificate(der(reply.Certificate))
	w.must(err)
	cert := w.certificateOf(leaf)
	if owed := w.known.owedAgain(with, publicKey(leaf.RawSubjectPublicKeyInfo), w.cas[string(leaf.AuthorityKeyId)], now); owed != nil && cert == nil {
		w.fail("a repeated request got another answer than #%d", owed.number)
	}
	grant, isGrant := w.known.tokens[with]
	switch {
	case isGrant && grant.bought != nil && grant.bought.key() != publicKey(leaf.RawSubjectPublicKeyInfo):
		w.fail("a spent token bought a certificate for another key")
	case isGrant && w.known.agents[grant.recovers].barred:
		w.fail("a revoked agent was recovered")
	case isGrant:
	case from.cert == nil || from.cert.token != with:
		w.fail("a certificate was sold for a token that is void, or not the presented certificate's")
	case w.known.certificates[from.cert].standing != active || w.known.agents[from.cert.agent()].barred:
		w.fail("#%d rotated, and is not active", from.cert.number)
	}
	if cert != nil {
		w.reach("a repeated answer")
		return
	}
	cert = &certificate{
		Certificate: leaf, number: len(w.issued) + 1, origin: len(w.issued) + 1, parent: from.cert,
		ca: w.cas[string(leaf.AuthorityKeyId)], boughtWith: with, token: token(reply.ReEnrollmentToken), issuedAt: now.wall,
	}
	switch {
	case from.cert != nil:
		cert.origin = from.cert.origin
		w.checkLimit(from.cert, now)
		if cert.agent() != from.cert.agent() {
			w.fail("a rotation changed the agent")
		}
	case grant.bought != nil:
		cert.origin = grant.bought.origin
	case grant.recovers != "":
		w.reach("a recovery")
		if cert.agent() != grant.recovers {
			w.fail("a recovery changed the agent")
		}
	}
	if slices.ContainsFunc(w.issued, func(other *certificate) bool { return other.token == cert.token }) {
		w.fail("two certificates have one re-enrollment token")
	}
	w.issued = append(w.issued, cert)
	w.known.issued(cert, now)
	w.note("issued #%d, serial %.14x…", cert.number, leaf.SerialNumber.Bytes()[:7])
}

// checkFlags finds any agent that is flagged although no copy of it ever spoke.
func (w *world) checkFlags() {
	for agent := range w.known.agents {
		if !w.cloned[agent] && w.hub.flagged(agent) {
			w.fail("flagged without a clone")
		}
	}
}

// checkLinks finds any connection that has outlived its certificate.
func (w *world) checkLinks() {
	for _, link := range w.hub.links {
		entry, now := w.known.certificates[link.cert], w.hubMoment()
		ended := entry.standing == revoked || w.known.agents[link.cert.agent()].barred || !slices.Contains(w.known.cas, link.cert.ca) ||
			entry.standing == retired && now.wall.Sub(entry.since.wall) > overlap+time.Second || now.wall.After(link.cert.NotAfter)
		if ended && link.Open() {
			w.fail("#%d is still connected", link.cert.number)
		}
	}
}

func der(text string) []byte {
	block, _ := pem.Decode([]byte(text))
	return block.Bytes
}
