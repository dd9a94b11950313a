package state

import (
	"context"
	"errors"

	"cyphers.example/scout/domain/identity"
	"cyphers.example/scout/domain/lineage"
	"cyphers.example/scout/domain/pki"
	"cyphers.example/scout/ports"
)

// Decide reads an agent's family, lets decide work on it, and stores the change. After a
// lost race it starts again, so a decision always rests on what it replaces. If decide
// fails, nothing is stored.
func Decide(ctx context.Context, store ports.Families, id identity.AgentID, presented pki.Serial, decide func(*lineage.Family) error) error {
	family, err := store.Family(ctx, id, presented)
	if err != nil {
		return err
	}
	return DecideFrom(ctx, store, family, presented, decide)
}

// DecideFrom is Decide for a family that was read a moment ago. If it has changed since, that is a lost race.
func DecideFrom(ctx context.Context, store ports.Families, family lineage.Family, presented pki.Serial, decide func(*lineage.Family) error) error {
	for {
		if err := decide(&family); err != nil {
			return err
		}
		change, changed := family.Change()
		if !changed {
			return nil
		}
		err := store.Commit(ctx, change)
		if !errors.Is(err, ports.ErrConflict) {
			return err
		}
		if family, err = store.Family(ctx, family.Agent.ID, presented); err != nil {
			return err
		}
	}
}
