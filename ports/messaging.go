package ports

import (
	"cyphers.example/scout/domain/identity"
	"cyphers.example/scout/domain/message"
	"cyphers.example/scout/domain/policy"
)

// Bus sends messages to Scouts, whichever Hub they are connected to. A message may be lost.
type Bus interface {
	// Connected reports whether the agent is listening for commands.
	Connected(agent identity.AgentID) bool
	Send(agent identity.AgentID, command message.Command) error
	// Push sends a policy to every Scout.
	Push(signed policy.Signed) error
}

// Connection is one client's connection to this Hub's broker.
type Connection interface {
	Open() bool
	// Cut closes the connection, if it is still open.
	Cut()
}
