package lineage

import (
	"cmp"
	"crypto/x509"
	"time"

	"cyphers.example/scout/domain/attest"
	"cyphers.example/scout/domain/audit"
	"cyphers.example/scout/domain/identity"
	"cyphers.example/scout/domain/pki"
)

const maxCandidates = 16

// IssueRequest is a request for a certificate, from a host that has proved that it holds the key.
type IssueRequest struct {
	Token   Digest
	Key     pki.Fingerprint
	Profile identity.Profile
	From    audit.Origin
	// CA is the CA to issue from.
	CA pki.Fingerprint
	// MaxCertificates, unless 0, is the number of unexpired certificates past which rotations are slowed.
	// CountUnexpired then counts the agent's, up to a limit.
	MaxCertificates int
	CountUnexpired  func(limit int) (int, error)
	// Prove returns the TPM that holds the key. It is called only if attestation is required.
	Prove func() (attest.Chip, error)
	// Sealed says that the proof is for a key that the TPM only seals.
	Sealed bool
	// PCRs is the selection that the host reports for the key.
	PCRs attest.PCRs
	// Sign issues the certificate. It is called last, once nothing can refuse.
	Sign func(Agent, pki.Generation) (*x509.Certificate, error)
}

// Redeem answers a request that carries an enrollment or recovery token.
func (r *AgentRecord) Redeem(token TokenRecord, req IssueRequest, now time.Time) (Certificate, error) {
	if err := r.checkNotRevoked(); err != nil {
		return Certificate{}, err
	}
	if token.Recovers != "" && req.Profile.Name == req.Profile.Hostname {
		req.Profile.Name = r.Agent.Name // a host that was given no name reports its host name
	}
	// A repeated request succeeds even if the token is expired or spent, or a lost reply would strand the host.
	repeated, fresh := r.findRepeat(req, now)
	switch {
	case repeated && !token.Revoked && fresh != nil:
		return *fresh, nil
	case !repeated || token.Revoked:
		if err := r.spend(token, req, now); err != nil {
			return Certificate{}, err
		}
	}
	if token.Recovers == "" {
		return r.issue(req, 1, "agent.enroll", "token "+string(token.ID), now)
	}
	generation := r.Agent.recoveryGeneration(now)
	if !repeated { // the host may hold the first reply, whose successors must stay adoptable
		r.Agent.Floor = generation
	}
	return r.issue(req, generation, "agent.recover", "token "+string(token.ID), now)
}

// recoveryGeneration uses the time, which puts it above any that was lost in a restore.
func (a *Agent) recoveryGeneration(now time.Time) pki.Generation {
	return max(a.Highest+1, pki.Generation(now.UnixMilli()))
}

func (r *AgentRecord) spend(token TokenRecord, req IssueRequest, now time.Time) (err error) {
	if err := token.Check(now); err != nil {
		return err
	}
	switch stored := r.Agent.Revision > 0; {
	case token.Recovers == "" && stored:
		return token.spent() // this key spent it, and has used its certificate
	case token.Recovers == "":
		r.Agent.Bound, r.Agent.EnrolledAt = token.Binding, now
	case !stored:
		return UnknownToken()
	default:
		r.revokeCertificates(now)
	}
	if err := r.updateProfile(req.Profile); err != nil {
		return err
	}
	// The agent may have moved to a key made inside since its recovery token was made.
	allowSealed := token.AllowSealed && !r.Agent.KeyMadeInTPM()
	r.Agent.Chip, r.Agent.Sealed, r.change.Spend = attest.Chip{}, token.RequireTPM && req.Sealed, token.Digest
	if token.RequireTPM {
		r.Agent.Chip, err = req.prove(token.Chip, allowSealed)
	}
	return err
}

// Rotate answers a request made with a certificate that Admit has passed. A refusal for too many certificates
// may raise a flag, which must be stored.
func (r *AgentRecord) Rotate(active pki.Serial, req IssueRequest, now time.Time) (Certificate, error) {
	// The agent may have been revoked, or may have rotated, since the admission.
	if err := r.checkNotRevoked(); err != nil {
		return Certificate{}, err
	}
	cert := r.find(active)
	if cert == nil || cert.State != Active {
		return Certificate{}, superseded(active)
	}
	if _, fresh := r.findRepeat(req, now); fresh != nil {
		return *fresh, nil
	}
	if err := r.checkLimit(*cert, req, now); err != nil {
		return Certificate{}, err
	}
	if !r.Agent.Chip.IsZero() {
		if _, err := req.prove(r.Agent.Chip, r.Agent.Sealed); err != nil {
			return Certificate{}, err
		}
		req = req.signingAsProven()
	}
	if err := r.updateProfile(req.Profile); err != nil {
		return Certificate{}, err
	}
	return r.issue(req, active.Generation()+1, "agent.rotate", "certificate "+active.String(), now)
}

// findRepeat reports whether this token and key already have a candidate. It returns that candidate if it is from
// the right CA and not yet due for rotation.
func (r *AgentRecord) findRepeat(req IssueRequest, now time.Time) (repeated bool, fresh *Certificate) {
	for _, cert := range r.Certificates {
		if cert.State == Candidate && cert.Token == req.Token && cert.Key == req.Key {
			repeated = true
			if cert.CA == req.CA && !cert.Due(now) {
				fresh = &cert
			}
		}
	}
	return repeated, fresh
}

// updateProfile stores the profile that the host reported. The segment never changes, since it is part of the
// SPIFFE ID. Fields left empty keep their values, since a recovered host has lost them.
func (r *AgentRecord) updateProfile(reported identity.Profile) error {
	reported.Segment, reported.Location = cmp.Or(r.Agent.Segment, reported.Segment), cmp.Or(reported.Location, r.Agent.Location)
	if len(reported.Labels) == 0 {
		reported.Labels = r.Agent.Labels
	}
	profile := r.Agent.withAssigned(reported)
	profile.Name = cmp.Or(profile.Name, r.Agent.Name, string(r.Agent.ID))
	if err := profile.Check(); err != nil {
		return err
	}
	r.Agent.Profile = profile
	return nil
}

func (r *AgentRecord) issue(req IssueRequest, generation pki.Generation, action audit.Action, basis string, now time.Time) (Certificate, error) {
	signed, err := req.Sign(r.Agent, generation)
	if err != nil {
		return Certificate{}, err
	}
	issued := newCertificate(signed, req.CA, Candidate, now)
	issued.Token = req.Token

	var candidates []*Certificate
	hasActive := false
	for i, cert := range r.Certificates {
		hasActive = hasActive || cert.State == Active
		if cert.State == Candidate {
			candidates = append(candidates, &r.Certificates[i])
		}
	}
	if len(candidates) >= maxCandidates {
		r.retire(candidates[0], now)
	}
	r.add(issued)
	if !hasActive {
		r.Agent.Current = issued.Summary
	}
	r.Agent.SeenAt, r.Agent.PCRs = now, req.PCRs
	r.audit(req.From.Did(action, now, "issued %s on %s", issued.Serial, basis))
	return issued, nil
}
