package histories

import (
	"crypto/x509"
	"maps"
	"path"
	"slices"
	"time"
)

// The oracle says what a Hub must know, from what was seen on the network and what the operator
// did. It uses none of the product's code, and goes by descent where the product goes by generation.

const (
	day           = 24 * time.Hour
	overlap       = time.Minute
	grace         = 180 * day
	maxCandidates = 16
)

type (
	agentID string
	// token is an enrollment, recovery or re-enrollment token.
	token string
	// publicKey is a SubjectPublicKeyInfo.
	publicKey string
	// pin is the fingerprint of a CA or a signer.
	pin string
)

// certificate is one that was handed out, or forged.
type certificate struct {
	*x509.Certificate
	// number is its place in the order of issue. origin is that of the enrollment or recovery it descends from.
	number, origin int
	parent         *certificate
	ca             pin
	// boughtWith is the request's token, and token the reply's.
	boughtWith, token token
	forged            bool
	issuedAt          time.Time
}

func (c *certificate) agent() agentID { return agentID(path.Base(c.URIs[0].Path)) }
func (c *certificate) key() publicKey { return publicKey(c.RawSubjectPublicKeyInfo) }

func (c *certificate) descendsFrom(other *certificate) bool {
	return c != nil && (c == other || c.parent.descendsFrom(other))
}

type standing string

const (
	unknown   standing = ""
	candidate standing = "candidate"
	active    standing = "active"
	retired   standing = "retired"
	revoked   standing = "revoked"
)

// moment is a time by the Hub's clock, and by one that never steps.
type moment struct{ wall, true time.Time }

type entry struct {
	standing standing
	since    moment
	// used is set once it was admitted, and byCopy if that was for anyone but the honest host.
	used, byCopy bool
	// deleted is set once the Hub has no row of it. That makes it no less dead.
	deleted bool
}

type agentEntry struct {
	barred bool
	// origin is that of the latest enrollment or recovery known.
	origin int
}

type tokenEntry struct {
	recovers agentID
	expires  time.Time
	// bought is the first certificate that it bought.
	bought *certificate
}

// knowledge is all that a backup holds, and a restore takes back.
type knowledge struct {
	certificates map[*certificate]entry
	agents       map[agentID]agentEntry
	tokens       map[token]tokenEntry
	// cas are those that are served, and signers all there have been. Both have the oldest first.
	cas, signers []pin
	// The last of them may be only prepared.
	caPrepared, signerPrepared bool
	instanceKnowledge
}

func (k knowledge) clone() knowledge {
	k.certificates, k.agents, k.tokens = maps.Clone(k.certificates), maps.Clone(k.agents), maps.Clone(k.tokens)
	k.cas, k.signers = slices.Clone(k.cas), slices.Clone(k.signers)
	k.instanceKnowledge = k.copy()
	return k
}

func (k knowledge) family(agent agentID, standings ...standing) (family []*certificate) {
	for cert, entry := range k.certificates {
		if cert.agent() == agent && slices.Contains(standings, entry.standing) {
			family = append(family, cert)
		}
	}
	slices.SortFunc(family, func(a, b *certificate) int { return a.number - b.number })
	return family
}

func (k knowledge) move(certs []*certificate, to standing, now moment) {
	for _, cert := range certs {
		entry := k.certificates[cert]
		entry.standing, entry.since = to, now
		k.certificates[cert] = entry
	}
}

// objection says why a certificate must be refused, if it must.
func (k knowledge) objection(cert *certificate, allowance time.Duration, now moment) string {
	standing, agent := k.certificates[cert].standing, k.agents[cert.agent()]
	switch {
	case cert.forged:
		return "it is forged"
	case agent.barred:
		return "its agent was revoked or pruned"
	case standing == retired || standing == revoked:
		return "it was " + string(standing)
	case !slices.Contains(k.cas, cert.ca):
		return "its CA is not accepted"
	case now.wall.After(cert.NotAfter.Add(allowance)):
		return "it has expired"
	case standing == unknown && cert.origin < agent.origin:
		return "its agent was recovered since"
	}
	for other, entry := range k.certificates {
		if entry.used && other.parent.descendsFrom(cert) {
			return "a successor of it has been used"
		}
	}
	return ""
}

// admitted takes in that a certificate was let in.
func (k knowledge) admitted(cert *certificate, byCopy bool, now moment) {
	if k.certificates[cert].standing == active {
		return
	}
	k.move(k.family(cert.agent(), active, candidate), retired, now)
	k.certificates[cert] = entry{standing: active, used: true, byCopy: byCopy}
	k.agents[cert.agent()] = agentEntry{origin: cert.origin}
}

// issued takes in a new certificate.
func (k knowledge) issued(cert *certificate, now moment) {
	if grant, isGrant := k.tokens[cert.boughtWith]; isGrant && grant.bought == nil {
		grant.bought = cert
		k.tokens[cert.boughtWith] = grant
		k.move(k.family(cert.agent(), active, candidate, retired), revoked, now)
		k.agents[cert.agent()] = agentEntry{origin: cert.origin}
	}
	if waiting := k.family(cert.agent(), candidate); len(waiting) == maxCandidates {
		k.move(waiting[:1], retired, now)
	}
	k.certificates[cert] = entry{standing: candidate}
}

// owedAgain returns the answer that a repeated request must get, if there is one that is surely not due.
func (k knowledge) owedAgain(with token, key publicKey, ca pin, now moment) *certificate {
	for cert, entry := range k.certificates {
		fresh := now.wall.After(cert.NotBefore) && now.wall.Before(cert.NotAfter.Add(-30*day))
		if entry.standing == candidate && cert.boughtWith == with && cert.key() == key && cert.ca == ca && fresh {
			return cert
		}
	}
	return nil
}

// mustFlag reports whether showing a certificate now is the sure sign of a clone.
func (k knowledge) mustFlag(cert *certificate, now moment) bool {
	entry := k.certificates[cert]
	if entry.deleted && (!now.wall.After(cert.NotAfter) || !slices.Contains(k.cas, cert.ca) || !k.leadsToActive(cert)) {
		return false
	}
	return entry.standing == retired && !k.agents[cert.agent()].barred &&
		now.wall.Sub(entry.since.wall) > overlap+time.Second && now.true.Sub(entry.since.true) > overlap
}

// The limits of the promise. Nothing else excuses a host that needs a new token.

// excuseHolder is for a host that has a certificate and its key.
func (k knowledge) excuseHolder(cert *certificate, signer pin, now moment) string {
	switch {
	case k.agents[cert.agent()].barred:
		return "it was revoked"
	case now.wall.After(cert.NotAfter.Add(grace)):
		return "it is past the expiry grace"
	case !slices.Contains(k.cas, cert.ca):
		return "its CA was retired, or the restored backup lacks it"
	case !slices.Contains(k.signers, signer):
		return "the restored backup lacks its signer"
	case k.takenFrom(cert):
		return "a copy rotated first"
	}
	return ""
}

// takenFrom reports whether a copy has used a certificate that the holder of this one never had.
func (k knowledge) takenFrom(cert *certificate) bool {
	if standing := k.certificates[cert].standing; standing == active || standing == candidate {
		return false
	}
	for other, entry := range k.certificates {
		if entry.byCopy && other.agent() == cert.agent() && other.origin >= cert.origin && !cert.descendsFrom(other) {
			return true
		}
	}
	return false
}

// excuseApplicant is for a host that has a token, and no certificate from it yet.
func (k knowledge) excuseApplicant(with token, ca pin, lost map[publicKey]bool, now moment) string {
	grant, known := k.tokens[with]
	switch {
	case !known:
		return "a restore voided its token"
	case !slices.Contains(k.cas, ca):
		return "its CA was retired"
	case k.agents[grant.recovers].barred || grant.bought != nil && k.agents[grant.bought.agent()].barred:
		return "it was revoked"
	case grant.bought == nil && !now.wall.Before(grant.expires):
		return "its token expired unused"
	case grant.bought == nil:
		return ""
	case lost[grant.bought.key()]:
		return "the first reply was lost with its pending key"
	}
	for other, entry := range k.certificates {
		if entry.byCopy && other.origin == grant.bought.origin {
			return "a copy used its certificate first"
		}
	}
	return ""
}
