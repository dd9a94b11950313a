package ca

import (
	"context"
	"slices"
	"time"

	"cyphers.example/scout/ports"
)

// ListedKey describes a signing key of any purpose.
type ListedKey struct {
	Purpose Purpose `json:"purpose"`
	KeyStatus
	// Store is where the Hub that answers keeps the key. It is empty if that Hub lacks it.
	Store ports.KeyKind `json:"store"`
	// NotAfter is zero for a key without a certificate.
	NotAfter time.Time `json:"not_after,omitzero"`
	// Holders names the live Hubs that can sign with the key.
	Holders []string `json:"hubs"`
}

// ListKeys describes every signing key of the deployment, by purpose and oldest first.
func (s *SigningKeys) ListKeys(ctx context.Context) ([]ListedKey, error) {
	if err := s.source.load(ctx); err != nil {
		return nil, err
	}
	hubs, err := s.hubs.Live(ctx)
	if err != nil {
		return nil, err
	}
	var keys []ListedKey
	add := func(name Purpose, list []signingKey) {
		for _, k := range list {
			keys = append(keys, s.describe(name, k, hubs))
		}
	}
	v := s.source.view()
	add(ForCA, v.CAs.all())
	add(ForSigner, v.Signers.all())
	add(ForWorkloadCA, v.workloads.CAs.all())
	add(ForTokens, v.workloads.TokenKeys.all())
	return keys, nil
}

func (s *SigningKeys) describe(name Purpose, k signingKey, hubs []ports.Node) ListedKey {
	listed, id := ListedKey{Purpose: name, KeyStatus: keyStatus(k, hubs), Holders: []string{}}, k.entry().id()
	if chain := k.chain(); len(chain) > 0 {
		listed.NotAfter = chain.NotAfter()
	}
	if ref, err := s.ring.Load(id); err == nil {
		location, _ := s.keys.Locate(ref) // a damaged key file has its own warning
		listed.Store = location.Kind
	}
	for _, hub := range hubs {
		if slices.Contains(hub.Keys, id) {
			listed.Holders = append(listed.Holders, hub.String())
		}
	}
	return listed
}
