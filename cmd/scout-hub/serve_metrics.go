package main

import (
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"cyphers.example/scout/adapters/metrics"
	"cyphers.example/scout/cmd/internal/cli"
	"cyphers.example/scout/domain/lineage"
	"cyphers.example/scout/domain/message"
	"cyphers.example/scout/ports"
)

func (h *hub) serveMetrics(ctx context.Context) error {
	r := metrics.NewRegistry("scout_hub", cli.Version())
	counts := func() ports.AgentCounts { return h.Fleet.Snapshot(ctx).Census }

	metrics.GaugeBy(r, "scout_hub_agents", "Agents of the deployment.", "status", func() map[lineage.Status]int { return counts().ByStatus })
	metrics.Gauge(r, "scout_hub_agents_overdue", "Agents that should have rotated by now.", func() int { return counts().Overdue })
	metrics.Gauge(r, "scout_hub_agents_silent", "Agents whose heartbeats have stopped.", func() int { return counts().Silent })
	metrics.Gauge(r, "scout_hub_agents_clone_suspected", "Agents with the clone flag.", func() int { return counts().Flagged })
	metrics.GaugeBy(r, "scout_hub_agents_flagged", "Agents with each flag.", "flag", func() map[lineage.Flag]int {
		now := counts()
		byFlag := map[lineage.Flag]int{lineage.CloneSuspected: now.Flagged, lineage.TooManyCertificates: 0, lineage.Flooding: 0, lineage.Rejoined: 0, lineage.SharedInstance: 0}
		maps.Copy(byFlag, now.ByFlag)
		return byFlag
	})
	metrics.Gauge(r, "scout_hub_agents_waiting", "Agents that have asked to come back by their TPM.", h.countWaiting(ctx))
	metrics.Gauge(r, "scout_hub_connected_scouts", "Scouts connected to this Hub.", func() int { return h.Fleet.Snapshot(ctx).Scouts })
	metrics.Gauge(r, "scout_hub_cluster_peers", "Other Hubs that this one is joined with.", h.broker.Peers)

	metrics.Counter(r, "scout_hub_enrollments_total", "Enrollments and recoveries answered.", h.Enrollment.Enrollments)
	metrics.Counter(r, "scout_hub_rotations_total", "Rotations answered.", h.Enrollment.Rotations)
	h.declareJoinMetrics(r)
	h.declareIssuanceMetrics(r)
	metrics.Counter(r, "scout_hub_refusals_total", "Tokens, certificates and logins refused.", h.refusals.Total)
	metrics.Counter(r, "scout_hub_signing_failures_total", "Signatures that a CA's or the signer's key failed to make.",
		func() int64 { return h.Authority.Snapshot().SigningFailures })
	metrics.Timestamp(r, "scout_hub_ca_expiry_timestamp_seconds", "When the current CA's chain ends.",
		func() time.Time { return h.Authority.Snapshot().CAExpiry })
	metrics.Gauge(r, "scout_hub_ready", "1 while this Hub can enroll and revoke.", func() int {
		if h.ready(ctx) != nil {
			return 0
		}
		return 1
	})
	metrics.GaugeBy(r, "scout_hub_warning", "1 for each warning that stands.", "code", func() map[message.WarningCode]int {
		return message.WarningGauges(slices.Concat(h.Authority.Warnings(), h.health.Warnings(), h.Auth.Warnings(), h.Upkeep.Warnings()))
	})

	return metrics.Serve(ctx, h.listeners.metrics, r, h.ready)
}

// ready says whether this Hub can enroll and revoke now.
func (h *hub) ready(context.Context) error {
	if err := h.health.Ready(); err != nil {
		return err
	}
	if h.watch.Unreachable() {
		return errors.New("the database is unavailable")
	}
	return h.Authority.Ready()
}
