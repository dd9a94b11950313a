package lineage

import (
	"slices"
	"time"

	"cyphers.example/scout/domain/audit"
	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/pki"
)

// AgentRecord is an agent with the certificates that a decision needs: the live ones, oldest
// first, and the one presented. Its methods decide, and gather what must be stored.
type AgentRecord struct {
	Agent        Agent
	Certificates []Certificate

	change Change
}

// Change returns what the decisions so far need stored, and whether there is anything.
// It may hold something after a refusal too.
func (f *AgentRecord) Change() (Change, bool) {
	change := f.change
	change.Agent = f.Agent
	return change, len(change.Events)+len(change.Moved)+len(change.Added) > 0
}

// Stored returns the agent and its live certificates as they stand once the change is stored.
func (f *AgentRecord) Stored() AgentRecord {
	stored := AgentRecord{Agent: f.Agent, Certificates: slices.DeleteFunc(slices.Clone(f.Certificates), func(c Certificate) bool { return !c.Live() })}
	if _, changed := f.Change(); changed {
		stored.Agent.Revision++
	}
	return stored
}

// Revoke ends the agent and all its certificates, for good.
func (f *AgentRecord) Revoke(by audit.Origin, now time.Time) {
	if f.Agent.IsRevoked() {
		return
	}
	f.Agent.RevokedAt, f.change.VoidRecovery = now, true
	f.revokeCertificates(now)
	f.note(by.Did("agent.revoke", now, "revoked with all its certificates"))
}

// Flag marks the agent as probably cloned. The live copy keeps working.
func (f *AgentRecord) Flag(by audit.Origin, why string, now time.Time) {
	if f.Agent.Revision > 0 && !f.Agent.CloneSuspected && !f.Agent.IsRevoked() {
		f.Agent.CloneSuspected = true
		f.note(by.Did("agent.flag", now, "clone suspected: %s", why))
	}
}

// Unflag clears the clone flag.
func (f *AgentRecord) Unflag(by audit.Origin, now time.Time) {
	if f.Agent.CloneSuspected {
		f.Agent.CloneSuspected = false
		f.note(by.Did("agent.unflag", now, "clone flag cleared"))
	}
}

func (f *AgentRecord) checkNotRevoked() error {
	if f.Agent.IsRevoked() {
		return fault.Denied.Errorf("the agent %s was revoked", f.Agent.ID).Code(fault.AgentRevoked).
			Hint("give the host a new identity: `scout enroll --replace` with a new token")
	}
	return nil
}

func (f *AgentRecord) revokeCertificates(now time.Time) {
	f.change.RevokeAt = now
	for i := range f.Certificates {
		f.Certificates[i].State, f.Certificates[i].EndedAt = Revoked, now
	}
}

func (f *AgentRecord) find(serial pki.Serial) *Certificate {
	if i := slices.IndexFunc(f.Certificates, func(c Certificate) bool { return c.Serial == serial }); i >= 0 {
		return &f.Certificates[i]
	}
	return nil
}

func (f *AgentRecord) add(cert Certificate) {
	f.Certificates = append(f.Certificates, cert)
	f.change.Added = append(f.change.Added, cert)
	f.Agent.Highest = max(f.Agent.Highest, cert.Serial.Generation())
}

func (f *AgentRecord) retire(cert *Certificate, now time.Time) {
	cert.State, cert.EndedAt = Retired, now
	f.change.Moved = append(f.change.Moved, *cert)
}

func (f *AgentRecord) note(event audit.Event) {
	f.change.Events = append(f.change.Events, event.About(f.Agent.ID))
}
