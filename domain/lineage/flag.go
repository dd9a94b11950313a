package lineage

import (
	"slices"
	"time"

	"cyphers.example/scout/domain/audit"
)

// Flag is something about an agent that an operator should look into. It stays until an operator clears it.
type Flag string

// The flags.
const (
	CloneSuspected      Flag = "clone_suspected"
	TooManyCertificates Flag = "too_many_certificates"
	Flooding            Flag = "flooding"
)

// Flags lists all of the agent's flags.
func (a Agent) Flags() []Flag {
	if a.CloneSuspected {
		return append([]Flag{CloneSuspected}, a.OtherFlags...)
	}
	return a.OtherFlags
}

// Raise flags the agent and audits why, unless it has that flag already or is revoked.
func (r *AgentRecord) Raise(flag Flag, by audit.Origin, why string, now time.Time) {
	if r.Agent.Revision > 0 && !r.Agent.IsRevoked() {
		r.raise(flag, by, why, now)
	}
}

func (r *AgentRecord) raise(flag Flag, by audit.Origin, why string, now time.Time) {
	if slices.Contains(r.Agent.Flags(), flag) {
		return
	}
	if flag == CloneSuspected {
		r.Agent.CloneSuspected = true
		r.audit(by.Did("agent.flag", now, "clone suspected: %s", why))
		return
	}
	r.Agent.OtherFlags = slices.Sorted(slices.Values(append([]Flag{flag}, r.Agent.OtherFlags...)))
	r.audit(by.Did("agent.flag", now, "%s: %s", flag, why))
}

// Flag marks the agent as probably cloned. The live copy keeps working.
func (r *AgentRecord) Flag(by audit.Origin, why string, now time.Time) {
	r.Raise(CloneSuspected, by, why, now)
}

// Unflag clears every flag.
func (r *AgentRecord) Unflag(by audit.Origin, now time.Time) {
	if r.Agent.CloneSuspected {
		r.audit(by.Did("agent.unflag", now, "clone flag cleared"))
	}
	for _, flag := range r.Agent.OtherFlags {
		r.audit(by.Did("agent.unflag", now, "%s flag cleared", flag))
	}
	r.Agent.CloneSuspected, r.Agent.OtherFlags = false, nil
}
