package ca

import (
	"context"

	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/pki"
	"cyphers.example/scout/ports"
)

// CurrentStore says where a Hub keeps the key of the current CA, or of the current workload CA. Before the
// first workload CA, that is the CA's. It fails with ports.ErrNotFound if there is no deployment.
func CurrentStore(ctx context.Context, docs ports.Documents, keys ports.Keys, ring ports.KeyRing, name Purpose) (ports.KeyLocation, error) {
	doc, err := openRecord(ctx, docs)
	if err != nil {
		return ports.KeyLocation{}, err
	}
	id := doc.Get().CAs.at(Current).id()
	if name == ForWorkloadCA {
		workloads, err := openDocument[workloadRecord](ctx, docs, workloadDocument)
		if err != nil {
			return ports.KeyLocation{}, err
		}
		if current := workloads.Get().CAs.at(Current); current != nil {
			id = current.id()
		}
	}
	return locateKey(keys, ring, id)
}

func locateKey(keys ports.Keys, ring ports.KeyRing, id pki.Fingerprint) (ports.KeyLocation, error) {
	ref, err := ring.Load(id)
	if err != nil {
		return ports.KeyLocation{}, fault.LocalState.Errorf("cannot tell from %s where to make the next key: %w", keyFile(id), err).
			Code(fault.Conflict).Hint("name a key store")
	}
	return keys.Locate(ref)
}
