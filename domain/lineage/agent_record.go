package lineage

import (
	"slices"
	"time"

	"cyphers.example/scout/domain/audit"
	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/pki"
)

// AgentRecord is an agent with the certificates that a decision needs: the live ones, oldest first, and the
// presented one. Its methods make the decisions, and collect what must be stored.
type AgentRecord struct {
	Agent        Agent
	Certificates []Certificate

	change Change
}

// Change returns what must be stored, and whether there is anything. A refusal can cause a change too.
func (r *AgentRecord) Change() (Change, bool) {
	change := r.change
	change.Agent = r.Agent
	return change, len(change.Events)+len(change.Moved)+len(change.Added) > 0
}

// Stored returns the agent and its live certificates as they stand once the change is stored.
func (r *AgentRecord) Stored() AgentRecord {
	stored := AgentRecord{Agent: r.Agent, Certificates: slices.DeleteFunc(slices.Clone(r.Certificates), func(c Certificate) bool { return !c.Live() })}
	if _, changed := r.Change(); changed {
		stored.Agent.Revision++
	}
	return stored
}

// Revoke revokes the agent and all its certificates, permanently.
func (r *AgentRecord) Revoke(by audit.Origin, now time.Time) { r.RevokeFor("", by, now) }

// RevokeFor is Revoke with an operator's reason, if there is one.
func (r *AgentRecord) RevokeFor(reason string, by audit.Origin, now time.Time) {
	if r.Agent.IsRevoked() {
		return
	}
	r.Agent.RevokedAt, r.change.VoidRecovery = now, true
	r.revokeCertificates(now)
	if reason != "" {
		reason = ": " + reason
	}
	r.audit(by.Did("agent.revoke", now, "revoked with all its certificates%s", reason))
}

func (r *AgentRecord) checkNotRevoked() error {
	if r.Agent.IsRevoked() {
		return fault.Denied.Errorf("the agent %s was revoked", r.Agent.ID).Code(fault.AgentRevoked).
			Hint("give the host a new identity: `scout enroll --replace` with a new token")
	}
	return nil
}

func (r *AgentRecord) revokeCertificates(now time.Time) {
	r.change.RevokeAt = now
	for i := range r.Certificates {
		r.Certificates[i].State, r.Certificates[i].EndedAt = Revoked, now
	}
}

func (r *AgentRecord) find(serial pki.Serial) *Certificate {
	if i := slices.IndexFunc(r.Certificates, func(c Certificate) bool { return c.Serial == serial }); i >= 0 {
		return &r.Certificates[i]
	}
	return nil
}

func (r *AgentRecord) add(cert Certificate) {
	r.Certificates = append(r.Certificates, cert)
	r.change.Added = append(r.change.Added, cert)
	r.Agent.Highest = max(r.Agent.Highest, cert.Serial.Generation())
}

func (r *AgentRecord) retire(cert *Certificate, now time.Time) {
	cert.State, cert.EndedAt = Retired, now
	r.change.Moved = append(r.change.Moved, *cert)
}

func (r *AgentRecord) audit(event audit.Event) {
	r.change.Events = append(r.change.Events, event.About(r.Agent.ID))
}
