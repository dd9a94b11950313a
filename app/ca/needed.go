package ca

import (
	"context"
	"slices"

	"cyphers.example/scout/domain/pki"
	"cyphers.example/scout/ports"
)

// NeededKeys lists the keys without which a Hub refuses to start.
func NeededKeys(ctx context.Context, docs ports.Documents) (needed []pki.Fingerprint, err error) {
	doc, err := openRecord(ctx, docs)
	if err != nil {
		return nil, err
	}
	for _, h := range slices.Concat(doc.Get().CAs, doc.Get().Signers) {
		if h.Stage == Current || h.Stage == Former {
			needed = append(needed, h.keyID())
		}
	}
	return needed, nil
}
