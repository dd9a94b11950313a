package fleet

import (
	"context"

	"cyphers.example/scout/domain/identity"
	"cyphers.example/scout/domain/lineage"
)

// CloneSuspected is lineage.CloneSuspected.
//
// Deprecated: Use lineage.CloneSuspected.
//
//go:fix inline
const CloneSuspected = lineage.CloneSuspected

// Arrival is an alias of IncomingConn.
//
// Deprecated: Use IncomingConn.
//
//go:fix inline
type Arrival = IncomingConn

// Dossier is an alias of AgentDetails.
//
// Deprecated: Use AgentDetails.
//
//go:fix inline
type Dossier = AgentDetails

// Order is an alias of CommandRequest.
//
// Deprecated: Use CommandRequest.
//
//go:fix inline
type Order = CommandRequest

// Verdict is an alias of CommandStatus.
//
// Deprecated: Use CommandStatus.
//
//go:fix inline
type Verdict = CommandStatus

// Pruning is an alias of PruneRequest.
//
// Deprecated: Use PruneRequest.
//
//go:fix inline
type Pruning = PruneRequest

// AdmitUser calls AuthenticateUser.
//
// Deprecated: Use AuthenticateUser.
//
//go:fix inline
func (s *Service) AdmitUser(ctx context.Context, incoming IncomingConn, name, password string) error {
	return s.AuthenticateUser(ctx, incoming, name, password)
}

// Overhear calls DetectClones.
//
// Deprecated: Use DetectClones.
//
//go:fix inline
func (s *Service) Overhear(agent identity.AgentID, body []byte) {
	s.DetectClones(agent, body)
}
