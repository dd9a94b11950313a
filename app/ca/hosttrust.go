package ca

import (
	"context"
	"log/slog"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"

	"cyphers.example/scout/app/periodic"
	"cyphers.example/scout/app/state"
	"cyphers.example/scout/domain/hosttrust"
	"cyphers.example/scout/domain/pki"
	"cyphers.example/scout/domain/settings"
	"cyphers.example/scout/domain/span"
	"cyphers.example/scout/domain/workload"
	"cyphers.example/scout/ports"
)

const (
	hostTrustDocument ports.DocumentName = "host_trust"

	hostTrustPoll = 250 * time.Millisecond
	// hostTrustPause follows a renewal that failed, or that read long lists.
	hostTrustPause = 2 * time.Second
)

// hostTrustRecord is the document of the signed bundle and CRLs. All Hubs serve the same ones, even one that lacks a key.
type hostTrustRecord struct {
	// Version is the highest of the bundle's version and the CRLs' numbers.
	Version       int64                 `json:"version"`
	Bundle        workload.SignedBundle `json:"bundle"`
	BundleVersion int64                 `json:"bundle_version"`
	Signer        pki.Fingerprint       `json:"signer"`
	// CAs are those in Bundle, in its order.
	CAs []trustedCA `json:"cas"`
}

// trustedCA has Chain first because that identifies the entry for jsondoc.Rewrite.
type trustedCA struct {
	Chain pki.Chain `json:"chain"`
	Twin  []byte    `json:"twin"`
	// Since is the version of the first bundle that had it.
	Since    int64     `json:"since"`
	CRL      []byte    `json:"crl"`
	SignedAt time.Time `json:"signed_at"`
	Life     span.Span `json:"life"`
}

// HostTrust keeps the bundle and the CRLs that hosts export. It signs nothing until a host has asked for them.
type HostTrust struct {
	source    *Source
	store     Store
	doc       *state.Document[hostTrustRecord]
	crlNumber *state.Document[crlRecord]
	settings  func() settings.Settings
	wanted    atomic.Bool

	renewing *semaphore.Weighted // guards the rest
	// checked is what the document was last compared with, and failed is how that ended.
	checked   hostTrustInputs
	checkedAt time.Time
	failed    error
	long      bool
	// highest is the highest version that this Hub has seen.
	highest int64
	// signed has what this Hub has signed since its start, and when: each CA's CRL, and under the signer's pin the bundle.
	signed map[pki.Fingerprint]time.Time
}

type hostTrustInputs struct {
	changes int64
	life    span.Span
}

func (a *Authority) openHostTrust(ctx context.Context) (*HostTrust, error) {
	doc, err := openDocument[hostTrustRecord](ctx, a.config.Store, hostTrustDocument)
	return &HostTrust{
		source: a.Source, store: a.config.Store, doc: doc, crlNumber: a.crlNumber, settings: a.config.Settings,
		renewing: semaphore.NewWeighted(1), signed: map[pki.Fingerprint]time.Time{},
	}, err
}

// Want has Run make the bundle and the CRLs, if there are none yet.
func (h *HostTrust) Want() { h.wanted.Store(true) }

func (h *HostTrust) inUse() bool { return h.wanted.Load() || h.doc.Version() > 0 }

// Version is that of Cached, or 0 if no host has asked yet.
func (h *HostTrust) Version() int64 { return h.doc.Get().Version }

// Cached returns the bundle and the CRLs as they are. A CRL that cannot be renewed is still served, or a
// lost key would keep hosts from the bundle that replaces it.
func (h *HostTrust) Cached() (hosttrust.Offer, error) {
	r, v := h.doc.Get(), h.source.view()
	if r.Signer != v.signer.id {
		return hosttrust.Offer{}, errCannotSign
	}
	offer := hosttrust.Offer{Version: r.Version, Bundle: r.Bundle, Signer: v.policy.Signer}
	for _, ca := range r.CAs {
		offer.CRLs = append(offer.CRLs, ca.CRL)
	}
	return offer, nil
}

// Latest is Cached with every change made so far, if the database and the keys work. Run logs it if they do not.
func (h *HostTrust) Latest(ctx context.Context) (hosttrust.Offer, error) {
	h.Want()
	ctx, cancel := context.WithTimeout(ctx, publicTimeout)
	defer cancel()
	_ = h.Renew(ctx)
	return h.Cached()
}

// Load notices that another Hub has made the first bundle. Call it after each change in the database.
func (h *HostTrust) Load(ctx context.Context) error {
	if h.inUse() {
		return nil // Run loads it
	}
	return h.doc.Refresh(ctx)
}

// Run keeps the bundle and the CRLs current until ctx ends.
func (h *HostTrust) Run(ctx context.Context) {
	failing := false
	periodic.Every(ctx, hostTrustPoll, func() {
		err := h.Renew(ctx)
		if err != nil && !failing && ctx.Err() == nil {
			slog.Warn("cannot renew the bundle and CRLs that hosts export yet", "error", err)
		}
		failing = err != nil
	})
}

// Renew signs what has changed or aged, and loads what other Hubs have signed. It is cheap while nothing has.
func (h *HostTrust) Renew(ctx context.Context) error {
	if !h.inUse() {
		return nil
	}
	changes, err := h.store.Changes(ctx)
	if err != nil {
		return err
	}
	if err := h.renewing.Acquire(ctx, 1); err != nil {
		return err
	}
	defer h.renewing.Release(1)
	inputs, now := hostTrustInputs{changes, h.settings().CertLifetime}, h.source.now().Round(0)
	pausing := !elapsed(h.checkedAt, now, hostTrustPause) && !now.Before(h.checkedAt)
	if pausing && (h.long || h.failed != nil) || inputs == h.checked && h.failed == nil && !elapsed(h.checkedAt, now, refreshInterval) {
		return h.failed
	}
	// Other hosts need the result too, so finish even if this one has left.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), signTimeout)
	defer cancel()
	err = h.update(ctx, inputs.life.Duration())
	h.checked, h.checkedAt, h.failed = inputs, now, err
	return err
}
