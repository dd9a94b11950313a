package lineage

import (
	"cmp"
	"crypto/x509"
	"time"

	"cyphers.example/scout/domain/attest"
	"cyphers.example/scout/domain/audit"
	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/identity"
	"cyphers.example/scout/domain/pki"
)

const maxCandidates = 16

// IssueRequest is a request for a certificate, from someone who has proven to hold its key.
type IssueRequest struct {
	Token   Digest
	Key     pki.Fingerprint
	Profile identity.Profile
	From    audit.Origin
	// CA is the one to issue from.
	CA pki.Fingerprint
	// Prove returns the TPM that the key was made in. It is called only if that matters.
	Prove func() (attest.Chip, error)
	// Sign issues the certificate. It is called last, once nothing can refuse.
	Sign func(Agent, pki.Generation) (*x509.Certificate, error)
}

// Redeem answers a request that carries an enrollment or recovery token.
func (f *AgentRecord) Redeem(grant TokenRecord, app IssueRequest, now time.Time) (Certificate, error) {
	if err := f.checkNotRevoked(); err != nil {
		return Certificate{}, err
	}
	if grant.Recovers != "" && app.Profile.Name == app.Profile.Hostname {
		app.Profile.Name = f.Agent.Name // the host name is only what a host says when it was given none
	}
	// A repeat outlives the token's expiry and uses, or a lost reply would strand the host.
	repeated, fresh := f.answered(app, now)
	switch {
	case repeated && !grant.Revoked && fresh != nil:
		return *fresh, nil
	case !repeated || grant.Revoked:
		if err := f.spend(grant, app, now); err != nil {
			return Certificate{}, err
		}
	}
	if grant.Recovers == "" {
		return f.issue(app, 1, "agent.enroll", "token "+string(grant.ID), now)
	}
	// The clock lifts it above any generation that a backup may have lost.
	generation := max(f.Agent.Highest+1, pki.Generation(now.UnixMilli()))
	if !repeated { // the host may hold the first answer, whose descendants must stay adoptable
		f.Agent.Floor = generation
	}
	return f.issue(app, generation, "agent.recover", "token "+string(grant.ID), now)
}

func (f *AgentRecord) spend(grant TokenRecord, app IssueRequest, now time.Time) (err error) {
	if err := grant.Check(now); err != nil {
		return err
	}
	switch stored := f.Agent.Revision > 0; {
	case grant.Recovers == "" && stored:
		return grant.spent() // by this key, whose certificate has since been used
	case grant.Recovers == "":
		f.Agent.Bound, f.Agent.EnrolledAt = grant.Binding, now
	case !stored:
		return UnknownToken()
	default:
		f.revokeCertificates(now)
	}
	if err := f.describe(app.Profile); err != nil {
		return err
	}
	f.Agent.Chip, f.change.Spend = attest.Chip{}, grant.Digest
	if grant.RequireTPM {
		f.Agent.Chip, err = app.prove(grant.Chip)
	}
	return err
}

// Rotate answers a request made with a certificate that Admit has passed.
func (f *AgentRecord) Rotate(active pki.Serial, app IssueRequest, now time.Time) (Certificate, error) {
	// A revocation or another rotation may have come between.
	if err := f.checkNotRevoked(); err != nil {
		return Certificate{}, err
	}
	if cert := f.find(active); cert == nil || cert.State != Active {
		return Certificate{}, superseded(active)
	}
	if _, fresh := f.answered(app, now); fresh != nil {
		return *fresh, nil
	}
	if !f.Agent.Chip.IsZero() {
		if _, err := app.prove(f.Agent.Chip); err != nil {
			return Certificate{}, err
		}
	}
	if err := f.describe(app.Profile); err != nil {
		return Certificate{}, err
	}
	return f.issue(app, active.Generation()+1, "agent.rotate", "certificate "+active.String(), now)
}

// answered reports whether this token and key have an unused certificate, and returns one that is still worth having.
func (f *AgentRecord) answered(app IssueRequest, now time.Time) (repeated bool, fresh *Certificate) {
	for _, cert := range f.Certificates {
		if cert.State == Candidate && cert.Token == app.Token && cert.Key == app.Key {
			repeated = true
			if cert.CA == app.CA && !cert.Due(now) {
				fresh = &cert
			}
		}
	}
	return repeated, fresh
}

// describe takes what the host now says of itself. Its segment is part of its name, and stays.
// So does what it leaves unsaid, which a recovered host no longer knows.
func (f *AgentRecord) describe(said identity.Profile) error {
	said.Segment, said.Location = cmp.Or(f.Agent.Segment, said.Segment), cmp.Or(said.Location, f.Agent.Location)
	if len(said.Labels) == 0 {
		said.Labels = f.Agent.Labels
	}
	profile := f.Agent.Bound.apply(said)
	profile.Name = cmp.Or(profile.Name, f.Agent.Name, string(f.Agent.ID))
	if err := profile.Check(); err != nil {
		return err
	}
	f.Agent.Profile = profile
	return nil
}

func (f *AgentRecord) issue(app IssueRequest, generation pki.Generation, action audit.Action, basis string, now time.Time) (Certificate, error) {
	signed, err := app.Sign(f.Agent, generation)
	if err != nil {
		return Certificate{}, err
	}
	issued := record(signed, app.CA, Candidate, now)
	issued.Token = app.Token

	var candidates []*Certificate
	hasActive := false
	for i, cert := range f.Certificates {
		hasActive = hasActive || cert.State == Active
		if cert.State == Candidate {
			candidates = append(candidates, &f.Certificates[i])
		}
	}
	if len(candidates) >= maxCandidates {
		f.retire(candidates[0], now)
	}
	f.add(issued)
	if !hasActive {
		f.Agent.Current = issued.Summary
	}
	f.Agent.SeenAt = now
	f.note(app.From.Did(action, now, "issued %s on %s", issued.Serial, basis))
	return issued, nil
}

// prove returns the key's TPM, which must be the wanted one if that is set.
func (a IssueRequest) prove(wanted attest.Chip) (attest.Chip, error) {
	chip, err := a.Prove()
	if err == nil && !wanted.IsZero() && chip != wanted {
		return attest.Chip{}, fault.Denied.Errorf("the key is in the TPM %s, and must be in %s", chip, wanted).
			Code(fault.AttestationFailed).Hint("`scout tpm-info` prints a chip's hash; a new chip needs a new or a recovery token")
	}
	return chip, err
}
