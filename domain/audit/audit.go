// Package audit describes who did what, when and from where.
package audit

import (
	"fmt"
	"net/netip"
	"time"

	"cyphers.example/scout/domain/identity"
)

// Action names what happened, as subject.verb. Programs filter on it, so it never changes.
type Action string

// Actor is an operator's name, or one of those below. No user name starts with @.
type Actor string

// The actors that are not operators.
const (
	Host Actor = "@host" // whoever is at the other end of the enrollment port or NATS
	Hub  Actor = "@hub"  // the Hub, unasked
)

// Origin is who asked, and from where.
type Origin struct {
	Actor Actor      `json:"actor"`
	Addr  netip.Addr `json:"address,omitzero"`
}

// Event is one line of the audit log. It never holds a secret.
type Event struct {
	At     time.Time `json:"time"`
	Action Action    `json:"action"`
	Origin
	Agent  identity.AgentID `json:"agent_id,omitempty"`
	Detail string           `json:"detail"`
	// Count is above 1 for a refusal that was repeated. At is then the latest time.
	Count int64 `json:"count"`
}

// Did makes an event.
func (o Origin) Did(action Action, now time.Time, format string, args ...any) Event {
	return Event{At: now, Action: action, Origin: o, Detail: fmt.Sprintf(format, args...), Count: 1}
}

// About ties the event to an agent.
func (e Event) About(agent identity.AgentID) Event {
	e.Agent = agent
	return e
}

// Filter picks events. A zero field picks all.
type Filter struct {
	Agent  identity.AgentID
	Actor  Actor
	Action Action
	// Since is inclusive, Until exclusive.
	Since, Until time.Time
	// Limit keeps only so many of the newest.
	Limit int
}
