package lineage

import (
	"fmt"
	"slices"
	"time"

	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/pki"
	"cyphers.example/scout/domain/span"
)

// checkLimit flags an agent that has too many certificates, and gives it one more each check interval.
func (r *AgentRecord) checkLimit(active Certificate, req IssueRequest, now time.Time) error {
	if req.MaxCertificates == 0 {
		return nil
	}
	if held, err := req.CountUnexpired(req.MaxCertificates); err != nil || held < req.MaxCertificates {
		return err
	}
	r.Raise(TooManyCertificates, req.From, fmt.Sprintf("it has reached %d unexpired certificates", req.MaxCertificates), now)
	since, interval := now.Sub(r.Agent.SeenAt), active.CheckInterval()
	if clockWentBack := since < -Overlap; since >= interval || clockWentBack || r.cannotWait(active, now) {
		return nil
	}
	wait := (interval - since + time.Second - 1).Truncate(time.Second)
	return fault.Unreachable.Errorf("this agent has reached %d unexpired certificates, and gets its next in %s", req.MaxCertificates, span.Span(wait)).
		Code(fault.TooManyCertificates).RetryAfter(wait).
		Hint("the current certificate still works; stop whatever rotates in a loop on this host, or raise the Hub's setting max_certificates")
}

// cannotWait reports whether the active certificate must be replaced now. Neither a host that collects candidates
// nor a CA that is about to expire, whose certificates are due from the start, turns this into a loop.
func (r *AgentRecord) cannotWait(active Certificate, now time.Time) bool {
	candidates := slices.DeleteFunc(slices.Clone(r.Certificates), func(c Certificate) bool { return c.State != Candidate })
	dueFromTheStart := active.Token != "" && active.Due(active.IssuedAt)
	return active.Due(now) && !dueFromTheStart && len(candidates) < maxCandidates
}

// Forget reports whether the record of a retired or revoked certificate may be deleted, and raises the floor so
// that the certificate is never adopted.
//
// The floor never passes the active generation. What the Hub issues next is one above that, and must be adoptable
// after a restore. So a retired candidate is kept until a sibling of it is active.
func (r *AgentRecord) Forget(ended pki.Serial) bool {
	if r.Agent.IsRevoked() || r.Agent.Floor >= ended.Generation() {
		return true
	}
	if active := r.activeGeneration(); ended.Generation() > active {
		return false
	}
	r.Agent.Floor = ended.Generation()
	return true
}

// wasForgotten reports whether a certificate at or below the floor seems to be a retired one whose record was
// deleted. Each rotation is a revision, so a larger gap in the generations is a recovery, which revoked it.
func (r *AgentRecord) wasForgotten(presented PresentedCertificate, now time.Time) bool {
	gap := int64(r.activeGeneration() - pki.SerialOf(presented.Certificate).Generation())
	return now.After(presented.Certificate.NotAfter) && 0 <= gap && gap <= r.Agent.Revision
}

// activeGeneration is 0 if no certificate is active.
func (r *AgentRecord) activeGeneration() pki.Generation {
	if i := slices.IndexFunc(r.Certificates, func(c Certificate) bool { return c.State == Active }); i >= 0 {
		return r.Certificates[i].Serial.Generation()
	}
	return 0
}
