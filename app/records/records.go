// Package records changes the Hub's record of an agent by compare-and-set.
package records

import (
	"context"
	"errors"

	"cyphers.example/scout/domain/identity"
	"cyphers.example/scout/domain/lineage"
	"cyphers.example/scout/domain/pki"
	"cyphers.example/scout/ports"
)

// Decide reads an agent's record, lets decide change it, and stores the result. If another writer
// came first, it starts again with the new record. If decide fails, nothing is stored.
func Decide(ctx context.Context, store ports.AgentRecords, id identity.AgentID, presented pki.Serial, decide func(*lineage.AgentRecord) error) error {
	record, err := store.Family(ctx, id, presented)
	if err != nil {
		return err
	}
	return DecideFrom(ctx, store, record, presented, decide)
}

// DecideFrom is Decide for a record that the caller has already read.
func DecideFrom(ctx context.Context, store ports.AgentRecords, record lineage.AgentRecord, presented pki.Serial, decide func(*lineage.AgentRecord) error) error {
	for {
		if err := decide(&record); err != nil {
			return err
		}
		change, changed := record.Change()
		if !changed {
			return nil
		}
		err := store.Commit(ctx, change)
		if !errors.Is(err, ports.ErrConflict) {
			return err
		}
		if record, err = store.Family(ctx, record.Agent.ID, presented); err != nil {
			return err
		}
	}
}
