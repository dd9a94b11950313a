package agent

import (
	"context"
	"slices"
	"time"

	"cyphers.example/scout/domain/message"
)

// A change of the warnings is sent after a pause that starts at minWarningPause, and doubles up to
// maxWarningPause while they keep changing.
const (
	minWarningPause = time.Second
	maxWarningPause = 30 * time.Second
)

// sendHeartbeats sends one at once, at the Hub's interval, and when the identity or the warnings change. An
// unanswered one does not end the connection: NATS has its own pings for that.
func (s *session) sendHeartbeats(ctx context.Context, conn *brokerConn) {
	reach := reachCheck{keeper: s.keeper}
	defer reach.work.Wait()
	early := false // the heartbeat is sent for a change of the warnings
	// The first is brief even if the host is behind, since the Hub's version may have changed.
	for interval, pause, first := defaultHeartbeat, minWarningPause, true; ctx.Err() == nil; first = false {
		id, changed := s.keeper.current.watch()
		warnings := s.health.warnings(id, s.cfg.Now())
		workloads, count := s.keeper.workloads.Held()
		beat := message.Heartbeat{
			Process: s.process, Version: s.cfg.Version, KeyStore: string(id.location.Kind), PCRs: id.location.PCRs, AddressesDigest: s.cfg.addresses.digest(),
			ReceiptVersion: new(s.keeper.receipt.of(id.State.AgentID).Version), HostTrust: s.keeper.trust.versions(id),
			PolicyVersion: id.policy.Version, Warnings: warnings, Brief: first || s.health.hubPolicy.Load() <= id.policy.Version,
			Workloads: workloads, WorkloadCount: count,
		}
		reply := s.sendHeartbeat(ctx, conn, id, early, beat)
		s.keeper.workloads.Heard(reply.Workloads)
		if reply.Interval > 0 {
			interval = min(max(reply.Interval.Duration(), 100*time.Millisecond), time.Hour)
		}
		reach.onHeartbeat(ctx, reply, interval)
		if reply.PolicyVersion > id.policy.Version {
			sleep(ctx, min(interval, minWarningPause), changed) // the next asks for the policy itself
			continue
		}
		sent := time.Now()
		early = s.awaitOtherWarnings(ctx, id, beat, sent.Add(interval), changed)
		if time.Since(sent) >= maxWarningPause {
			pause = minWarningPause
		}
		if early {
			sleep(ctx, time.Until(sent.Add(min(pause, interval))), changed)
			pause = min(2*pause, maxWarningPause)
		}
	}
}

func (s *session) sendHeartbeat(ctx context.Context, conn *brokerConn, id *verifiedIdentity, early bool, beat message.Heartbeat) message.HeartbeatReply {
	ctx, cancel := context.WithTimeout(ctx, answerTimeout)
	defer cancel()
	reply, err := conn.Heartbeat(ctx, beat)
	switch {
	case err != nil:
		s.cfg.Log.Debug("heartbeat not answered", "error", err)
	case s.keeper.current.get().policy.Version != id.policy.Version: // a push has overtaken the reply
	case reply.Policy != "":
		trySend(s.policies, reply.Policy)
	case reply.PolicyVersion != 0:
		s.health.hubHasPolicy(reply.PolicyVersion)
	default: // the Hub's policy is the one in force
		s.health.hubHasPolicy(id.policy.Version)
		if !early { // else the heartbeat that reports a refused push would end its warning
			s.health.record(PolicyRefused, nil)
		}
	}
	return reply
}

// awaitOtherWarnings waits until the codes differ from those sent, or the workloads' bundle, which a key's switch
// waits for. It is false if the next heartbeat is due first.
func (s *session) awaitOtherWarnings(ctx context.Context, id *verifiedIdentity, sent message.Heartbeat, due time.Time, changed <-chan struct{}) bool {
	for time.Now().Before(due) {
		now := s.cfg.Now()
		if !slices.EqualFunc(sent.Warnings, s.health.warnings(id, now), func(a, b message.Warning) bool { return a.Code == b.Code }) {
			return true
		}
		if held, count := s.keeper.workloads.Held(); held.Bundle != sent.Workloads.Bundle || count != sent.WorkloadCount {
			return true
		}
		wait := min(time.Until(due), pollInterval)
		for _, turn := range []time.Time{id.Cert.NotBefore, overdueAfter(id.Cert), id.Cert.NotAfter} {
			if !turn.Before(now) {
				wait = min(wait, turn.Sub(now)+time.Millisecond)
			}
		}
		select {
		case <-time.After(wait):
		case <-s.health.changed:
		case <-changed:
			return false
		case <-ctx.Done():
			return false
		}
	}
	return false
}
