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

// leaf is this Hub's certificate under one CA. It is replaced, never changed.
type leaf struct {
	bare     *tls.Certificate
	signedAt time.Time
	staple   pki.Status
	revoked  bool
}

// Certificate returns this Hub's certificate for a client that names a pin, or none, with its
// chain and, if there is a current one, its staple.
func (a *Authority) Certificate(named pki.Fingerprint) (*tls.Certificate, error) {
	own := a.view.Load().answering(named).leaf.Load()
	if own == nil {
		return nil, errCannotSign
	}
	cert := *own.bare
	if own.staple.Current(a.config.Now()) {
		cert.OCSPStaple = own.staple.DER
	}
	return &cert, nil
}

func (l *leaf) serial() pki.Serial { return pki.SerialOf(l.bare.Leaf) }

func (l *leaf) usable(now time.Time) bool {
	return l != nil && !l.revoked && pki.ValidityOf(l.bare.Leaf).Covers(now)
}

// leafDue reports whether a new leaf would be better than the one held. One that ends with its
// CA cannot be bettered, which keeps a dying CA from filling the database.
func (ca *issuing) leafDue(now time.Time) bool {
	own, end := ca.leaf.Load(), ca.Chain.NotAfter()
	switch {
	case !now.Before(end):
		return false
	case !own.usable(now) || fromTheFuture(own.signedAt, now):
		return true
	}
	return pki.ValidityOf(own.bare.Leaf).Due(now) && own.bare.Leaf.NotAfter.Before(end)
}

func (ca *issuing) stapleDue(now time.Time) bool {
	own := ca.leaf.Load()
	return own.usable(now) && aged(own.staple.SignedAt, now, statusInterval)
}

// renewLeaf returns only the database's errors. A key's show in the warnings.
func (a *Authority) renewLeaf(ctx context.Context, ca *issuing) error {
	storeErr := a.checkLeaf(ctx, ca)
	now, own := a.config.Now(), ca.leaf.Load()
	if ca.key.works() && ca.leafDue(now) && (storeErr == nil || !own.usable(now)) {
		if next, err := a.issueLeaf(ca, now); ca.key.signed(err) {
			if storeErr == nil {
				storeErr = a.recordLeaf(ctx, ca, next)
			}
			// An unrecorded certificate cannot be revoked until checkLeaf records it. Only an outage is worse.
			if storeErr == nil || !own.usable(now) {
				ca.staple(next, now)
				slog.Info("made the Hub's certificate", "serial", next.serial(), "ca", ca.pin, "recorded", storeErr == nil)
			}
		}
	}
	if ca.key.works() && ca.stapleDue(now) {
		ca.staple(*ca.leaf.Load(), now)
	}
	return storeErr
}

// checkLeaf records a leaf that the database lacks, and takes the staple off a revoked one.
func (a *Authority) checkLeaf(ctx context.Context, ca *issuing) error {
	own := ca.leaf.Load()
	if own == nil {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, storeTimeout)
	defer cancel()
	standing, err := a.config.Store.Standing(ctx, own.serial())
	if errors.Is(err, ports.ErrNotFound) {
		return a.recordLeaf(ctx, ca, *own)
	}
	if err == nil && !standing.RevokedAt.IsZero() {
		ca.leaf.Store(&leaf{bare: own.bare, signedAt: own.signedAt, revoked: true})
	}
	return err
}

func (a *Authority) recordLeaf(ctx context.Context, ca *issuing, own leaf) error {
	ctx, cancel := context.WithTimeout(ctx, storeTimeout)
	defer cancel()
	return a.config.Store.AddHubCertificate(ctx, own.bare.Leaf, ca.pin)
}

func (a *Authority) issueLeaf(ca *issuing, now time.Time) (leaf, error) {
	private, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return leaf{}, err
	}
	cert, err := ca.IssueHub(a.TrustDomain(), a.hosts, private.Public(), now)
	if err != nil {
		return leaf{}, err
	}
	bare := &tls.Certificate{Certificate: [][]byte{cert.Raw}, PrivateKey: private, Leaf: cert}
	for _, link := range ca.Chain {
		bare.Certificate = append(bare.Certificate, link.Raw)
	}
	return leaf{bare: bare, signedAt: now.Round(0)}, nil
}

// staple puts a leaf in force, with a fresh staple if one can be signed.
func (ca *issuing) staple(own leaf, now time.Time) {
	if staple, err := ca.SignOCSP(pki.OCSPRequest{Serial: own.serial()}, time.Time{}, now); ca.key.signed(err) {
		own.staple = staple
	}
	ca.leaf.Store(&own)
}

// RevokeCertificate revokes a Hub's certificate, which the Hub that owns it then replaces.
func (a *Authority) RevokeCertificate(ctx context.Context, by audit.Origin, serial pki.Serial) error {
	standing, err := a.config.Store.Standing(ctx, serial)
	switch {
	case errors.Is(err, ports.ErrNotFound):
		return fault.Usage.Errorf("no certificate has the serial %s", serial).Code(fault.NotFound).
			Hint("`scout-hub ca status` shows each Hub's serials")
	case err != nil:
		return err
	case !standing.IsHub:
		return fault.Usage.Errorf("%s is the serial of a Scout's certificate, not of a Hub's", serial).Code(fault.Conflict).
			Hint("revoke the agent with `scout-hub agent revoke AGENT`; `agent list --json` shows the serials")
	case !standing.RevokedAt.IsZero():
		return nil
	}
	event := by.Did("cert.revoke", a.config.Now(), "revoked the Hub certificate %s", serial)
	return a.settle(ctx, a.config.Store.RevokeHubCertificate(ctx, serial, event))
}
