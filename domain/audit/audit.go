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
	Host Actor = "@host" // a client of the enrollment port or NATS
	Hub  Actor = "@hub"  // the Hub itself
)

// Origin is who made a request, and from where.
type Origin struct {
	Actor Actor `json:"actor"`
	// ActorName is what an identity provider calls the actor.
	ActorName string     `json:"actor_name,omitempty"`
	Addr      netip.Addr `json:"address,omitzero"`
}

// ID numbers an event. It only rises, and may skip.
type ID int64

// Event is one line of the audit log. It never holds a secret.
type Event struct {
	// ID is set once the event is stored.
	ID ID `json:"id,omitzero"`
	// FirstID is set for an event that was given a new id because its count grew.
	FirstID ID `json:"first_id,omitzero"`

	At     time.Time `json:"time"`
	Action Action    `json:"action"`
	Origin
	Agent  identity.AgentID `json:"agent_id,omitempty"`
	Detail string           `json:"detail"`
	// Count is above 1 for a repeated refusal, or is how many rows were deleted by age. At is then the time of the latest.
	Count int64 `json:"count"`
}

// Did returns an event caused by this origin.
func (o Origin) Did(action Action, now time.Time, format string, args ...any) Event {
	return Event{At: now, Action: action, Origin: o, Detail: fmt.Sprintf(format, args...), Count: 1}
}

// About ties the event to an agent.
func (e Event) About(agent identity.AgentID) Event {
	e.Agent = agent
	return e
}

// Filter selects events. A zero field matches all.
type Filter struct {
	Agent  identity.AgentID
	Actor  Actor
	Action Action
	// Since is inclusive, Until exclusive.
	Since, Until time.Time
	// Limit keeps only this many of the newest events.
	Limit int
}
