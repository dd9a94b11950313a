package issuance

import (
	"context"
	"encoding/json"
	"errors"
	"log/slog"
	"slices"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"

	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/jsondoc"
	"cyphers.example/scout/domain/pki"
	"cyphers.example/scout/domain/span"
	"cyphers.example/scout/domain/workload"
	"cyphers.example/scout/ports"
)

const (
	crlDocument ports.DocumentName = "workload_crls"

	// recheckInterval is how often the lists are looked at while nothing changes. It also keeps two
	// Hubs whose clocks disagree from replacing each other's lists without pause.
	recheckInterval = time.Minute
	retryInterval   = 2 * time.Second
	renewTimeout    = time.Minute
)

// crlRecord is the document of the signed lists. All Hubs serve the same ones, so that a
// host sees one number wherever it asks, even from a Hub that lacks a key.
type crlRecord struct {
	// Number is the highest of any list so far.
	Number int64       `json:"number"`
	Lists  []signedCRL `json:"lists"`
}

type signedCRL struct {
	CA       pki.Fingerprint `json:"ca"`
	DER      []byte          `json:"der"`
	SignedAt time.Time       `json:"signed_at"`
	Life     span.Span       `json:"life"`
}

func (c signedCRL) status() pki.Status {
	return pki.Status{SignedAt: c.SignedAt, Life: c.Life.Duration()}
}

func (r crlRecord) of(ca pki.Fingerprint) *signedCRL {
	if i := slices.IndexFunc(r.Lists, func(c signedCRL) bool { return c.CA == ca }); i >= 0 {
		return &r.Lists[i]
	}
	return nil
}

// requests is what serving the lists costs, counted in ordinary requests.
func (r crlRecord) requests() int {
	const bytesPerRequest = 256 << 10
	size := 0
	for _, list := range r.Lists {
		size += len(list.DER)
	}
	return min(1+size/bytesPerRequest, burst)
}

// crlSet is a version of the document. It never changes once it is published.
type crlSet struct {
	crlRecord
	stored ports.Document
	// incomplete has the CAs whose lists are known to lack a revocation.
	incomplete map[pki.Fingerprint]bool
}

type crls struct {
	latest atomic.Pointer[crlSet]

	renewing *semaphore.Weighted // guards the rest
	// checked is what the lists were last compared with, and failed is how that ended.
	checked   crlInputs
	checkedAt time.Time
	failed    error
	// signed is when this Hub last stored a list of each CA.
	signed  map[pki.Fingerprint]time.Time
	highest int64
}

type crlInputs struct{ changes, bundle int64 }

func newCRLs() *crls {
	c := &crls{renewing: semaphore.NewWeighted(1), signed: map[pki.Fingerprint]time.Time{}}
	c.latest.Store(&crlSet{})
	return c
}

// RenewCRLs signs the lists that lack a revocation or have aged, and loads those that other Hubs
// have signed. It is cheap while nothing has changed.
func (s *Service) RenewCRLs(ctx context.Context) error {
	changes, err := s.Store.Changes(ctx)
	if err != nil {
		return err
	}
	c := s.crls
	if err := c.renewing.Acquire(ctx, 1); err != nil {
		return err
	}
	defer c.renewing.Release(1)
	inputs, now := crlInputs{changes, s.Authority.BundleVersion()}, s.Now().Round(0)
	if age := now.Sub(c.checkedAt).Abs(); inputs == c.checked && (age < retryInterval || c.failed == nil && age < recheckInterval) {
		return c.failed
	}
	// Others need the lists too, so finish them even if this client has left.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), renewTimeout)
	defer cancel()
	for err = ports.ErrConflict; errors.Is(err, ports.ErrConflict); {
		err = s.renewCRLs(ctx)
	}
	c.checked, c.checkedAt, c.failed = inputs, now, err
	return err
}

func (s *Service) renewCRLs(ctx context.Context) error {
	last, err := s.loadCRLs(ctx)
	if err != nil {
		return err
	}
	if err := s.Rules.CatchUp(ctx); err != nil {
		return err
	}
	next := crlRecord{Number: last.Number, Lists: slices.Clone(last.Lists)}
	longest, err := s.longestLife(ctx, s.Rules.Current())
	if err != nil {
		return err
	}
	issuers, incomplete := s.Authority.WorkloadIssuers(), map[pki.Fingerprint]bool{}
	var signed []pki.Fingerprint
	var unsigned error
	for _, issuer := range issuers {
		ca, now := issuer.Chain.Pin(), s.Now()
		revoked, err := s.Store.RevokedWorkloadCertificates(ctx, ca, now)
		if err != nil {
			return err
		}
		incomplete[ca] = lacks(last.of(ca), revoked)
		needed := incomplete[ca] || s.aged(last.of(ca), longest, now)
		// Each Hub also signs at its start, and after a failover that lost a list, so that the number rises above what hosts hold.
		if !needed && !s.crls.signed[ca].IsZero() && last.Number >= s.crls.highest {
			continue
		}
		if len(revoked) >= ports.MaxRevocations {
			slog.Warn("a workload CA's CRL is full, and has only the newest certificates of each agent", "ca", ca,
				"hint", "replace the CA with `scout-hub key prepare workload-ca`, and retire this one")
		}
		number, life := max(next.Number+1, s.crls.highest+1, s.Earliest().UnixMilli()), longest+2*pki.CRLLead(longest)
		status, err := issuer.SignCRLFor(revoked, number, life, now)
		if err != nil {
			if needed {
				unsigned = err
			}
			continue
		}
		next.Lists = append(slices.DeleteFunc(next.Lists, func(c signedCRL) bool { return c.CA == ca }), signedCRL{ca, status.DER, status.SignedAt, span.Span(life)})
		next.Number, signed = number, append(signed, ca)
	}
	s.crls.latest.Store(&crlSet{last.crlRecord, last.stored, incomplete})
	if len(signed) == 0 {
		return unsigned
	}
	// A retired CA's list goes once it has run out. Until then, its CA may be one that this Hub has yet to load.
	next.Lists = slices.DeleteFunc(next.Lists, func(c signedCRL) bool {
		_, accepted := incomplete[c.CA]
		return !accepted && s.Now().After(c.SignedAt.Add(c.Life.Duration()))
	})
	return errors.Join(s.storeCRLs(ctx, next, signed), unsigned)
}

// lacks reports whether there is no list, or one that omits a revocation.
func lacks(list *signedCRL, revoked []pki.Revocation) bool {
	return list == nil || pki.CRLLacks(list.DER, revoked)
}

// aged reports whether a list's dates call for a new one. It waits if another Hub has just replaced this one's.
func (s *Service) aged(list *signedCRL, longest time.Duration, now time.Time) bool {
	if own := s.crls.signed[list.CA]; !list.SignedAt.Equal(own) && now.Sub(own).Abs() < recheckInterval {
		return false
	}
	return !list.status().Current(now) || !list.status().Current(now.Add(longest+pki.CRLLead(longest)))
}

// longestLife covers the certificates that a rule gave before it was shortened or removed.
func (s *Service) longestLife(ctx context.Context, rules workload.Rules) (time.Duration, error) {
	last, err := s.Store.LastWorkloadExpiry(ctx)
	longest := min(max(last.Sub(s.Now()), 0), workload.MaxLife)
	for i := range rules.Rules {
		longest = max(longest, rules.Rules[i].Life.Duration())
	}
	return longest, err
}

// loadCRLs reads the document only if it has changed, since it may be large.
func (s *Service) loadCRLs(ctx context.Context) (*crlSet, error) {
	last := s.crls.latest.Load()
	if version, err := s.Store.DocumentVersion(ctx, crlDocument); err != nil || version == last.stored.Version {
		return last, err
	}
	stored, err := s.Store.Document(ctx, crlDocument)
	if err != nil {
		return nil, err
	}
	last = &crlSet{stored: stored, incomplete: last.incomplete}
	if err := json.Unmarshal(stored.Body, &last.crlRecord); err != nil && stored.Version > 0 {
		return nil, fault.LocalState.Errorf("the database's %s document is damaged: %w", crlDocument, err).Hint("restore a backup with `scout-hub restore`")
	}
	s.crls.latest.Store(last)
	s.crls.highest = max(s.crls.highest, last.Number)
	return last, nil
}

// storeCRLs fails with ports.ErrConflict if another Hub came first, so a later number never has an earlier list.
func (s *Service) storeCRLs(ctx context.Context, next crlRecord, signed []pki.Fingerprint) error {
	last := s.crls.latest.Load()
	body, err := jsondoc.Rewrite(last.stored.Body, next)
	if err != nil {
		return err
	}
	if err := s.Store.PutDocument(ctx, crlDocument, ports.Document{Version: last.stored.Version, Body: body}); err != nil {
		return err
	}
	incomplete := map[pki.Fingerprint]bool{}
	for ca, lacking := range last.incomplete {
		incomplete[ca] = lacking && !slices.Contains(signed, ca)
	}
	for _, ca := range signed {
		s.crls.signed[ca] = next.of(ca).SignedAt
	}
	s.crls.highest = max(s.crls.highest, next.Number)
	s.crls.latest.Store(&crlSet{next, ports.Document{Version: last.stored.Version + 1, Body: body}, incomplete})
	return nil
}
