package ports

import (
	"context"
	"time"

	"cyphers.example/scout/domain/attest"
	"cyphers.example/scout/domain/audit"
	"cyphers.example/scout/domain/identity"
	"cyphers.example/scout/domain/join"
	"cyphers.example/scout/domain/lineage"
	"cyphers.example/scout/domain/message"
)

// JoinClient is an EnrollClient that can also join.
type JoinClient interface {
	Join(ctx context.Context, request message.JoinRequest) (message.EnrollReply, error)
	JoinChallenge(ctx context.Context, request message.JoinAttestRequest) (attest.Challenge, error)
}

// OIDCTokenSource gets a host a token from its provider.
type OIDCTokenSource interface {
	Token(ctx context.Context, audience join.Audience) (join.Token, error)
}

// OIDCVerifier checks the signatures of OIDC tokens.
type OIDCVerifier interface {
	// Verify returns the claims of a token that the rule's issuer signed. Its error is a lineage.JoinRefusal,
	// or of kind fault.Unreachable while the issuer's keys cannot be had.
	Verify(ctx context.Context, rule join.OIDC, token join.Token) (join.Claims, error)
	// CheckJWKS fails unless the text is a key set with a usable key, and no secret.
	CheckJWKS(jwks string) error
}

// Instances finds the agents that joined.
type Instances interface {
	// Holders lists the agents that have an instance, revoked and pruned ones too. An attested agent has its chip.
	Holders(ctx context.Context, instance lineage.Instance) ([]lineage.Agent, error)
	// NoteContact sets an agent's ContactAt.
	NoteContact(ctx context.Context, id identity.AgentID, now time.Time) error
}

// Bars keeps the instances that revoked agents bar.
type Bars interface {
	// Barring lists the revoked agents that have an instance or a chip, by id.
	Barring(ctx context.Context) ([]lineage.Agent, error)
	// Unbar takes an instance from its revoked agents, or fails with ErrNotFound.
	Unbar(ctx context.Context, instance lineage.Instance, event audit.Event) error
}

// RunningTime knows for how long Hubs have been running.
type RunningTime interface {
	// NoteRunning records that a Hub runs. If the last record is further from now than gap, the count starts again.
	NoteRunning(ctx context.Context, now time.Time, gap time.Duration) error
	// RunningSince is when the count started, or now if it would start again.
	RunningSince(ctx context.Context, now time.Time, gap time.Duration) (time.Time, error)
}
