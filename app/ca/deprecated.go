package ca

import (
	"context"
	"time"

	"cyphers.example/scout/domain/audit"
	"cyphers.example/scout/domain/pki"
	"cyphers.example/scout/ports"
)

// Founding is the former name of NewDeployment.
//
// Deprecated: Use NewDeployment.
//
//go:fix inline
type Founding = NewDeployment

// Found is the former name of Bootstrap.
//
// Deprecated: Use Bootstrap.
//
//go:fix inline
func Found(ctx context.Context, docs ports.Documents, deployment NewDeployment, now time.Time) (bool, error) {
	return Bootstrap(ctx, docs, deployment, now)
}

// NoteBackup is the former name of RecordBackup.
//
// Deprecated: Use RecordBackup.
//
//go:fix inline
func NoteBackup(ctx context.Context, docs ports.Documents, keys []pki.Fingerprint, event audit.Event) error {
	return RecordBackup(ctx, docs, keys, event)
}
