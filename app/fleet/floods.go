package fleet

import (
	"context"
	"fmt"
	"log/slog"
	"time"

	"cyphers.example/scout/app/records"
	"cyphers.example/scout/domain/audit"
	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/lineage"
	"cyphers.example/scout/domain/pki"
	"cyphers.example/scout/ports"
)

// refusalDelay is how long a client that is held off waits for its refusal, which slows a loop of reconnections.
const refusalDelay = 3 * time.Second

var errHeldOff = fault.Unreachable.Errorf("the client is held off for flooding").Code(fault.Unavailable).Hint("try again later")

// ChargeTraffic counts an admitted connection's traffic, in units that each take about as much CPU as a byte of
// NATS protocol. Negative units correct an estimate. It reports false if the connection's agent or user floods.
func (s *Service) ChargeTraffic(conn ports.Connection, units int64) bool {
	who := s.connections.owner(conn)
	if who == (client{}) { // it has been cut
		return false
	}
	return s.spend(who, "traffic", func(own *allowance, now time.Time) bool {
		return own.traffic.spend(now, time.Duration(units)*trafficCost) <= trafficBurst
	})
}

// NotePublished is called once for a connection, when it has published a message.
func (s *Service) NotePublished(conn ports.Connection) {
	if who := s.connections.owner(conn); who.agent != "" {
		s.spend(who, "connections", func(own *allowance, now time.Time) bool {
			own.connections.spend(now, -connectionCost)
			return own.publishers.spend(now, publisherCost) <= publisherBurst+maxDelay
		})
	}
}

// chargeConnection counts a connection, and may delay it. The client must have proved who it is, or anyone could
// have it held off.
func (s *Service) chargeConnection(ctx context.Context, who client) error {
	var delay time.Duration
	allowed := s.spend(who, "connections", func(own *allowance, now time.Time) bool {
		if who.agent == "" {
			return own.connections.spend(now, loginCost) <= loginBurst
		}
		delay = own.publishers.spend(now, 0) - publisherBurst
		return own.connections.spend(now, connectionCost) <= connectionBurst
	})
	if allowed && delay > 0 {
		pause(ctx, delay)
	}
	return s.refuseIfHeld(ctx, who)
}

// refuseIfHeld changes nothing, so it may be given a name that is not yet proved.
func (s *Service) refuseIfHeld(ctx context.Context, who client) error {
	if !s.allowances.held(who, s.Monotonic()) {
		return nil
	}
	pause(ctx, refusalDelay)
	return errHeldOff
}

func pause(ctx context.Context, length time.Duration) {
	select {
	case <-ctx.Done():
	case <-time.After(length):
	}
}

// spend reports whether a cost is within the client's allowance. If not, the client is cut and held off.
func (s *Service) spend(who client, what string, within func(*allowance, time.Time) bool) bool {
	now := s.Monotonic()
	allowed, hold := s.allowances.spend(who, now, func(own *allowance) bool { return within(own, now) })
	if hold > 0 {
		why := fmt.Sprintf("it exceeded the limit on NATS %s, and is held off for %s", what, hold)
		s.floods.Store(who, why)
		for _, conn := range s.connections.of(who) {
			s.disconnect(conn, why)
		}
	}
	return allowed
}

// recordFloods flags the agents that flooded, and audits the users. What it cannot store waits for the next call.
func (s *Service) recordFloods(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, storeTimeout)
	defer cancel()
	for who, why := range s.floods.Range {
		if err := s.recordFlood(ctx, who.(client), why.(string)); err != nil {
			slog.Debug("cannot record a flood yet", "error", err)
			return
		}
		s.floods.CompareAndDelete(who, why)
	}
}

func (s *Service) recordFlood(ctx context.Context, who client, why string) error {
	hub := audit.Origin{Actor: audit.Hub}
	if who.agent == "" {
		return s.Store.Record(ctx, hub.Did("user.flood", s.Now(), "%s: %s", who.user, why))
	}
	return records.Decide(ctx, s.Store, who.agent, pki.Serial{}, func(record *lineage.AgentRecord) error {
		record.Raise(lineage.Flooding, hub, why, s.Now())
		return nil
	})
}
