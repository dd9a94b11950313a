package ports

import (
	"context"
	"errors"
	"iter"
	"time"

	"cyphers.example/scout/domain/audit"
	"cyphers.example/scout/domain/identity"
	"cyphers.example/scout/domain/lineage"
	"cyphers.example/scout/domain/pki"
)

// A working store returns these errors. Any other error means "try again", never "unknown". A write is durable
// when it returns, and is stored with its events or not at all.
var (
	ErrNotFound = errors.New("not found")
	// ErrConflict means that someone else wrote first. Read again and decide again.
	ErrConflict = errors.New("changed by someone else")
)

// ErrUnavailable is wrapped by the error of a store that cannot be reached. That error is worded for operators.
var ErrUnavailable = errors.New("unavailable")

// AgentRecords keeps agents and their certificates.
type AgentRecords interface {
	// Family returns an agent with its live certificates, oldest first, and the presented one
	// if it is that agent's, all as of one moment. An unknown agent has only its ID set.
	Family(ctx context.Context, id identity.AgentID, presented pki.Serial) (lineage.AgentRecord, error)
	// Commit stores a change whole, or fails with ErrConflict.
	Commit(ctx context.Context, change lineage.Change) error
}

// Tokens keeps enrollment and recovery tokens.
type Tokens interface {
	AddToken(ctx context.Context, token lineage.TokenRecord, event audit.Event) error
	// Token fails with ErrNotFound.
	Token(ctx context.Context, digest lineage.Digest) (lineage.TokenRecord, error)
	// Tokens lists all tokens, oldest first.
	Tokens(ctx context.Context) iter.Seq2[lineage.TokenRecord, error]
	// RevokeToken fails with ErrNotFound.
	RevokeToken(ctx context.Context, id lineage.TokenID, event audit.Event) error
}

// DocumentName names one of the Hub's versioned documents.
type DocumentName string

// Document is JSON with a version. One that was never written has version 0.
type Document struct {
	Version int64
	Body    []byte
}

// Documents keeps what every Hub holds a copy of: users, settings, the policy, the CAs.
type Documents interface {
	Document(ctx context.Context, name DocumentName) (Document, error)
	// PutDocument stores the next version after doc.Version, or fails with ErrConflict.
	PutDocument(ctx context.Context, name DocumentName, doc Document, events ...audit.Event) error
	// Changes is a counter that moves with every document written and every revocation.
	Changes(ctx context.Context) (int64, error)
}

// Audit keeps the audit log.
type Audit interface {
	Record(ctx context.Context, events ...audit.Event) error
	// Tally is Record for refusals. Events in the same hour that differ only in their time share one row, which
	// has the sum of their counts and the latest time.
	Tally(ctx context.Context, events ...audit.Event) error
	// Events lists what matches, oldest first.
	Events(ctx context.Context, filter audit.Filter) iter.Seq2[audit.Event, error]
	// ForgetEvents deletes the events from before a time.
	ForgetEvents(ctx context.Context, before time.Time) error
}
