package ports

import (
	"context"
	"iter"
	"time"

	"cyphers.example/scout/domain/account"
	"cyphers.example/scout/domain/audit"
	"cyphers.example/scout/domain/identity"
	"cyphers.example/scout/domain/join"
)

// MaxSessions is how many sessions one name may have. A further one ends the oldest.
const MaxSessions = 100

// UsedIDToken keeps an ID token from a second login, until it is too old for one.
type UsedIDToken struct {
	Digest    string
	KeepUntil time.Time
}

// Sessions keeps operators' sessions. No backup holds them.
type Sessions interface {
	// AddSession also deletes what has expired. It fails with ErrConflict if an ID token is given, and was used before.
	AddSession(ctx context.Context, session account.Session, spend UsedIDToken, event audit.Event) error
	// Session fails with ErrNotFound.
	Session(ctx context.Context, digest account.SessionDigest) (account.Session, error)
	EndSession(ctx context.Context, digest account.SessionDigest, event audit.Event) error
	EndSessionsOf(ctx context.Context, name account.Name) error
}

// IdentityProviders checks the tokens of single sign-on.
type IdentityProviders interface {
	OIDCVerifier
	// CheckIssuer fails unless the issuer's keys can be fetched now.
	CheckIssuer(issuer join.Issuer) error
}

// DocumentSets writes several documents as one.
type DocumentSets interface {
	// PutDocuments is PutDocument for all of the documents, or none.
	PutDocuments(ctx context.Context, docs map[DocumentName]Document, events ...audit.Event) error
}

// EventLog reads the audit log by id. Ids are committed in order, so no event appears behind one that was read.
type EventLog interface {
	// NewestEvent is 0 for an empty log.
	NewestEvent(ctx context.Context) (audit.ID, error)
	// EventsBetween lists the events that match and whose id is above after and at most through, by id.
	// An event has the count that it had when it got its id.
	EventsBetween(ctx context.Context, filter audit.Filter, after, through audit.ID) iter.Seq2[audit.Event, error]
	// RetellEvents gives a new id to each event whose count has grown since it got its last.
	RetellEvents(ctx context.Context) error
}

// ListedAgents reads agents by id.
type ListedAgents interface {
	// MembersAmong returns those of the agents that are stored and not pruned, in any order.
	MembersAmong(ctx context.Context, ids []identity.AgentID) ([]RegistryEntry, error)
}
