package lineage

import (
	"crypto/x509"
	"slices"
	"time"

	"cyphers.example/scout/domain/attest"
	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/identity"
	"cyphers.example/scout/domain/pki"
	"cyphers.example/scout/domain/span"
)

// JoinRule names a join rule.
type JoinRule string

// Instance names a machine that can prove what it is. It is a SHA-256 in hex, and the same under every rule.
type Instance string

// Joined says how an agent joined. It is zero for one that enrolled with a token. A revoked agent that keeps its
// Instance bars it, so no release can revoke without barring.
type Joined struct {
	Rule     JoinRule `json:"rule"`
	Instance Instance `json:"instance"`
}

// JoinedAs reads a host's certificate.
func JoinedAs(cert *x509.Certificate) Joined {
	rule, instance := pki.InstanceOf(cert)
	return Joined{JoinRule(rule), Instance(instance)}
}

// The flags of joined agents.
const (
	Rejoined       Flag = "rejoined"        // a second key took the agent over, as its rule allows
	SharedInstance Flag = "shared_instance" // a restore has left its instance with two agents
)

// JoinGrant is what a rule gives to an instance that has proved itself.
type JoinGrant struct {
	Joined
	Binding Binding
	// Description names the instance in the audit log.
	Description string
	// Chip is the TPM that was proven to hold the key, or with Sealed to seal it.
	Chip   attest.Chip
	Sealed bool
	// RejoinAfter, unless 0, is how long the agent must be unseen before a second key recovers it. Unseen then
	// measures that, and counts only time in which Hubs were running.
	RejoinAfter time.Duration
	Unseen      func(identity.AgentID) (time.Duration, error)
}

// JoinRefusal is the reason for which a join is refused. Only the audit log may hear it.
func JoinRefusal(format string, args ...any) *fault.Error {
	return fault.Denied.Errorf(format, args...).Code(fault.JoinRefused)
}

// AgentFor returns the agent that a key's join is about, given those that have the instance.
func (g JoinGrant) AgentFor(key pki.Fingerprint, holders []Agent) (identity.AgentID, error) {
	derived := identity.DeriveAgentID([]byte("join " + string(g.Instance) + key.Hex()))
	if i := slices.IndexFunc(holders, Agent.IsRevoked); i >= 0 {
		return holders[i].ID, JoinRefusal("%s is barred, since its agent was revoked", g.Description)
	}
	switch {
	case len(holders) == 0 || slices.ContainsFunc(holders, func(a Agent) bool { return a.ID == derived }):
		return derived, nil
	case len(holders) > 1:
		return holders[0].ID, JoinRefusal("a second key for %s, which has %d agents", g.Description, len(holders))
	}
	return holders[0].ID, nil
}

// Join answers a join, on the record of the agent that AgentFor named. Of two that race for a new instance, the
// store takes one.
func (r *AgentRecord) Join(grant JoinGrant, req IssueRequest, now time.Time) (Certificate, error) {
	// This key's earlier agent was pruned or unbarred. The host asks again with a new key.
	if err := r.checkNotRevoked(); err != nil {
		return Certificate{}, err
	}
	req.Token = Digest("join " + grant.Instance)
	basis := "the join rule " + string(grant.Rule) + ", for " + grant.Description
	repeated, fresh := r.findRepeat(req, now)
	switch {
	case fresh != nil:
		return *fresh, nil
	case r.Agent.Revision == 0:
		r.Agent.Joined, r.Agent.Bound, r.Agent.EnrolledAt = grant.Joined, grant.Binding, now
		r.Agent.Chip, r.Agent.Sealed, r.change.Claim = grant.Chip, grant.Sealed, grant.Instance
		if err := r.updateProfile(req.Profile); err != nil {
			return Certificate{}, err
		}
		fallthrough
	case repeated && r.Agent.Highest == 1:
		return r.issue(req, 1, "agent.join", basis, now)
	}
	generation := r.Agent.recoveryGeneration(now)
	if !repeated {
		if err := r.checkRejoin(grant); err != nil {
			return Certificate{}, err
		}
		r.revokeCertificates(now)
		r.Agent.Floor = generation
		r.Raise(Rejoined, req.From, "a second key took over, for "+grant.Description, now)
	}
	return r.issue(req, generation, "agent.rejoin", basis, now)
}

func (r *AgentRecord) checkRejoin(grant JoinGrant) error {
	refuse := func(why string) error {
		return JoinRefusal("a second key for %s, which has an agent%s", grant.Description, why)
	}
	switch {
	case grant.RejoinAfter == 0:
		return refuse("")
	case grant.Rule != r.Agent.Joined.Rule:
		return refuse(" from the rule " + string(r.Agent.Joined.Rule))
	case !r.Agent.Chip.IsZero():
		return refuse(" whose key must be in a TPM")
	}
	unseen, err := grant.Unseen(r.Agent.ID)
	if err == nil && unseen < grant.RejoinAfter {
		return refuse(" that has not been unseen for " + span.Span(grant.RejoinAfter).String())
	}
	return err
}

// adoptInstance takes the instance from a certificate whose agent a restore has lost. It returns another
// agent that has that instance, if any. Neither is refused for that, since either may be the rightful one.
func (r *AgentRecord) adoptInstance(presented PresentedCertificate) (other identity.AgentID, _ error) {
	joined := JoinedAs(presented.Certificate)
	if joined.Instance == "" || r.Agent.Joined.Instance != "" {
		return "", nil
	}
	var holders []Agent
	if presented.Holders != nil {
		var err error
		if holders, err = presented.Holders(joined.Instance); err != nil {
			return "", err
		}
	}
	if slices.ContainsFunc(holders, Agent.IsRevoked) {
		return "", fault.Denied.Errorf("this host's instance is barred, since an agent of it was revoked").Code(fault.AgentRevoked).
			Hint("`scout-hub join unbar %s` lets it back", joined.Instance)
	}
	r.Agent.Joined = joined
	if len(holders) == 0 && presented.Holders != nil {
		r.change.Claim = joined.Instance // a join that comes first must not go unnoticed
	}
	if i := slices.IndexFunc(holders, func(a Agent) bool { return a.ID != r.Agent.ID }); i >= 0 {
		other = holders[i].ID
	}
	return other, nil
}
