package ca

import (
	"context"
	"errors"
	"slices"

	"cyphers.example/scout/domain/pki"
	"cyphers.example/scout/ports"
)

// A response about several certificates is not cached, so it gets only a part of the signing rate.
const (
	severalPerSecond = 10
	severalBurst     = 50
)

// answerSeveral says "unknown" of a certificate that the CA did not issue. If it issued none, nothing is signed.
func (r *Revocation) answerSeveral(ctx context.Context, ca *issuer, entries []pki.OCSPEntry) ([]byte, error) {
	ctx, cancel := context.WithTimeout(ctx, publicTimeout)
	defer cancel()
	for i, entry := range entries {
		if entry.Serial.IsZero() {
			continue
		}
		status, err := r.lookUp(ctx, entry.Serial)
		if err != nil && !errors.Is(err, ports.ErrNotFound) {
			return nil, err
		}
		entries[i].Issued, entries[i].RevokedAt = err == nil && status.CA == ca.pin, status.RevokedAt
	}
	if !slices.ContainsFunc(entries, func(e pki.OCSPEntry) bool { return e.Issued }) {
		return nil, errUnknownSerial
	}
	if !r.several.Allow() {
		return nil, errThrottled
	}
	signed, err := r.signOCSP(ca, func(i pki.Issuer) (pki.Status, error) { return i.SignOCSPEntries(entries, r.source.now()) })
	return signed.DER, err
}
