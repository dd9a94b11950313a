package upkeep

import (
	"context"
	"log/slog"
	"sync"
	"time"

	"cyphers.example/scout/app/periodic"
	"cyphers.example/scout/domain/audit"
	"cyphers.example/scout/domain/identity"
	"cyphers.example/scout/domain/pki"
	"cyphers.example/scout/domain/span"
	"cyphers.example/scout/ports"
)

const (
	sweepInterval = time.Minute
	// clockInterval keeps the retention clock within ports.RetentionLead, even if another Hub stops.
	clockInterval = 30 * time.Second
	// deleteBatch is how many certificates share one transaction.
	deleteBatch = 500
	// restFactor keeps a Hub from spending its time on many expired certificates that must be kept.
	restFactor = 20
)

var hub = audit.Origin{Actor: audit.Hub}

// Run deletes what has passed its age, until ctx ends. It sweeps each minute, and the audit log also at once
// when its retention changes.
func (s *Service) Run(ctx context.Context) {
	var loops sync.WaitGroup
	defer loops.Wait()
	every := func(interval time.Duration, what string, work func() error) {
		loops.Go(func() {
			periodic.Every(ctx, interval, func() {
				if err := work(); err != nil && ctx.Err() == nil {
					slog.Warn("cannot "+what+" yet", "error", err)
				}
			})
		})
	}
	every(sweepInterval, "store the settings that flags give", func() error { return s.seedLaterSettings(ctx) })

	var last, restUntil time.Time
	var swept span.Span
	every(time.Second, "delete old audit events", func() error {
		retention := s.Settings().AuditRetention
		if retention == swept && time.Since(last) < min(sweepInterval, retention.Duration()) {
			return nil
		}
		last, swept = time.Now(), retention
		return s.deleteEvents(ctx, retention)
	})
	if s.retention == nil {
		return
	}
	every(clockInterval, "advance the retention clock", func() error { return s.clock.advance(ctx) })
	every(sweepInterval, "delete expired certificates", func() error {
		began := time.Now()
		if began.Before(restUntil) {
			return nil
		}
		defer func() { restUntil = time.Now().Add(restFactor * time.Since(began)) }()
		return DeleteExpiredCertificates(ctx, s.retention, s.config.Now())
	})
}

func (s *Service) deleteEvents(ctx context.Context, retention span.Span) error {
	now := s.config.Now()
	if s.retention == nil {
		return s.config.Store.ForgetEvents(ctx, now.Add(-retention.Duration()))
	}
	reached, err := s.retention.RetentionTime(ctx, now)
	if err != nil {
		return err
	}
	return s.retention.DeleteEvents(ctx, reached.Add(-retention.Duration()), hub.Did("audit.expire", now, "deleted events older than %s", retention))
}

// DeleteExpiredCertificates deletes the Hubs' expired certificates, and those of agents that have also ended and
// can be kept from adoption.
func DeleteExpiredCertificates(ctx context.Context, store ports.Retention, now time.Time) error {
	reached, err := store.RetentionTime(ctx, now)
	if err != nil {
		return err
	}
	event := hub.Did("cert.expire", now, "deleted expired certificates")
	batch, size := map[identity.AgentID][]pki.Serial{}, 0
	for cert, err := range store.ExpiredCertificates(ctx, reached) {
		if err != nil {
			return err
		}
		batch[cert.Agent] = append(batch[cert.Agent], cert.Serial)
		if size++; size%deleteBatch == 0 {
			if err := deleteCertificates(ctx, store, batch, event); err != nil {
				return err
			}
			clear(batch)
		}
	}
	if err := deleteCertificates(ctx, store, batch, event); err != nil {
		return err
	}
	return store.DeleteHubCertificates(ctx, reached, event)
}

func deleteCertificates(ctx context.Context, store ports.Retention, expired map[identity.AgentID][]pki.Serial, event audit.Event) error {
	var deletions []ports.CertificateDeletion
	for id, serials := range expired {
		record, err := store.Family(ctx, id, pki.Serial{})
		if err != nil {
			return err
		}
		var forgotten []pki.Serial
		for _, serial := range serials {
			if record.Forget(serial) {
				forgotten = append(forgotten, serial)
			}
		}
		if len(forgotten) > 0 {
			deletions = append(deletions, ports.CertificateDeletion{Agent: record.Agent, Serials: forgotten})
		}
	}
	if len(deletions) == 0 {
		return nil
	}
	return store.DeleteCertificates(ctx, deletions, event)
}
