package ca

import (
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"errors"
	"log/slog"
	"time"

	"cyphers.example/scout/domain/audit"
	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/pki"
	"cyphers.example/scout/ports"
)

// HubCertificate keeps this Hub's own server certificate and staple current, under each CA.
type HubCertificate struct {
	source  *Source
	store   ports.Revocations
	refresh func(context.Context) error
}

// leaf is this Hub's certificate under one CA. It is replaced, never changed.
type leaf struct {
	cert     *tls.Certificate // without the staple
	signedAt time.Time
	staple   pki.Status
	revoked  bool
}

// Certificate returns this Hub's certificate for a client that names a pin, or none, with its
// chain and, if there is a current one, its staple.
func (h *HubCertificate) Certificate(named pki.Fingerprint) (*tls.Certificate, error) {
	own := h.source.view().caOrCurrent(named).leaf.Load()
	if own == nil {
		return nil, errCannotSign
	}
	cert := *own.cert
	if own.staple.Current(h.source.now()) {
		cert.OCSPStaple = own.staple.DER
	}
	return &cert, nil
}

func (l *leaf) serial() pki.Serial { return pki.SerialOf(l.cert.Leaf) }

func (l *leaf) usable(now time.Time) bool {
	return l != nil && !l.revoked && pki.ValidityOf(l.cert.Leaf).Covers(now)
}

// leafDue reports whether to issue a new leaf. One that already ends with its CA is not renewed,
// or an expiring CA would fill the database with leaves.
func (ca *issuer) leafDue(now time.Time) bool {
	own, end := ca.leaf.Load(), ca.Chain.NotAfter()
	switch {
	case !now.Before(end):
		return false
	case !own.usable(now) || clockWentBack(own.signedAt, now):
		return true
	}
	return pki.ValidityOf(own.cert.Leaf).Due(now) && own.cert.Leaf.NotAfter.Before(end)
}

func (ca *issuer) stapleDue(now time.Time) bool {
	own := ca.leaf.Load()
	return own.usable(now) && elapsed(own.staple.SignedAt, now, resignInterval)
}

// renewLeaf returns only the database's errors. The key's errors show in the warnings.
func (h *HubCertificate) renewLeaf(ctx context.Context, ca *issuer) error {
	storeErr := h.checkLeaf(ctx, ca)
	now, own := h.source.now(), ca.leaf.Load()
	if ca.key.works() && ca.leafDue(now) && (storeErr == nil || !own.usable(now)) {
		if next, err := h.issueLeaf(ca, now); ca.key.signed(err) {
			if storeErr == nil {
				storeErr = h.recordLeaf(ctx, ca, next)
			}
			// An unrecorded certificate cannot be revoked until checkLeaf records it, so serve one only to avoid an outage.
			if storeErr == nil || !own.usable(now) {
				ca.serveLeaf(next, now)
				slog.Info("made the Hub's certificate", "serial", next.serial(), "ca", ca.pin, "recorded", storeErr == nil)
			}
		}
	}
	if ca.key.works() && ca.stapleDue(now) {
		ca.serveLeaf(*ca.leaf.Load(), now)
	}
	return storeErr
}

// checkLeaf records a leaf that the database lacks, and takes the staple off a revoked one.
func (h *HubCertificate) checkLeaf(ctx context.Context, ca *issuer) error {
	own := ca.leaf.Load()
	if own == nil {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, storeTimeout)
	defer cancel()
	status, err := h.store.Standing(ctx, own.serial())
	if errors.Is(err, ports.ErrNotFound) {
		return h.recordLeaf(ctx, ca, *own)
	}
	if err == nil && !status.RevokedAt.IsZero() {
		ca.leaf.Store(&leaf{cert: own.cert, signedAt: own.signedAt, revoked: true})
	}
	return err
}

func (h *HubCertificate) recordLeaf(ctx context.Context, ca *issuer, own leaf) error {
	ctx, cancel := context.WithTimeout(ctx, storeTimeout)
	defer cancel()
	return h.store.AddHubCertificate(ctx, own.cert.Leaf, ca.pin)
}

func (h *HubCertificate) issueLeaf(ca *issuer, now time.Time) (leaf, error) {
	private, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return leaf{}, err
	}
	issued, err := ca.IssueHub(h.source.TrustDomain(), h.source.hosts, private.Public(), now)
	if err != nil {
		return leaf{}, err
	}
	cert := &tls.Certificate{Certificate: [][]byte{issued.Raw}, PrivateKey: private, Leaf: issued}
	for _, link := range ca.Chain {
		cert.Certificate = append(cert.Certificate, link.Raw)
	}
	return leaf{cert: cert, signedAt: now.Round(0)}, nil
}

// serveLeaf starts to serve a leaf, with a fresh staple if one can be signed.
func (ca *issuer) serveLeaf(own leaf, now time.Time) {
	if staple, err := ca.SignOCSP(pki.OCSPRequest{Serial: own.serial()}, time.Time{}, now); ca.key.signed(err) {
		own.staple = staple
	}
	ca.leaf.Store(&own)
}

// RevokeCertificate revokes a Hub's certificate, which the Hub that owns it then replaces.
func (h *HubCertificate) RevokeCertificate(ctx context.Context, by audit.Origin, serial pki.Serial) error {
	status, err := h.store.Standing(ctx, serial)
	switch {
	case errors.Is(err, ports.ErrNotFound):
		return fault.Usage.Errorf("no certificate has the serial %s", serial).Code(fault.NotFound).
			Hint("`scout-hub ca status` shows each Hub's serials")
	case err != nil:
		return err
	case !status.IsHub:
		return fault.Usage.Errorf("%s is the serial of a Scout's certificate, not of a Hub's", serial).Code(fault.Conflict).
			Hint("revoke the agent with `scout-hub agent revoke AGENT`; `agent list --json` shows the serials")
	case !status.RevokedAt.IsZero():
		return nil
	}
	err = h.store.RevokeHubCertificate(ctx, serial, by.Did("cert.revoke", h.source.now(), "revoked the Hub certificate %s", serial))
	if err == nil {
		_ = h.refresh(ctx) // the revocation is stored, and the next refresh loads it
	}
	return err
}
