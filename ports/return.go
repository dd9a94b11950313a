package ports

import (
	"context"
	"iter"

	"cyphers.example/scout/domain/attest"
	"cyphers.example/scout/domain/lineage"
	"cyphers.example/scout/domain/message"
)

// PCRApprovalsDocument holds the approved PCR values. A restore drops it.
const PCRApprovalsDocument DocumentName = "pcr_approvals"

// ReturnRequests finds the agents that have asked to come back.
type ReturnRequests interface {
	// Returning lists the agents that are waiting, in the order of their ids.
	Returning(ctx context.Context) iter.Seq2[lineage.Agent, error]
}

// ReturnClient is an EnrollClient that can ask for a return by chip.
type ReturnClient interface {
	ChallengeReturn(ctx context.Context, claim attest.ReturnClaim) (attest.ReturnChallenge, error)
	Return(ctx context.Context, request message.ReturnRequest) (message.EnrollReply, error)
}

// ReturnProver is a Key in a TPM that can take the place of one that no longer works.
type ReturnProver interface {
	// ClaimReturn leaves the claim's certificate to the caller.
	ClaimReturn(ctx context.Context, chip attest.Chip, old KeyRef) (attest.ReturnClaim, ReturnAnswerer, error)
}

// ReturnAnswerer answers the challenge to one claim.
type ReturnAnswerer func(context.Context, attest.ReturnChallenge) (attest.ReturnAnswer, error)
