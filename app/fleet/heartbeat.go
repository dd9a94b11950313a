package fleet

import (
	"context"
	"encoding/json"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"time"

	"cyphers.example/scout/domain/identity"
	"cyphers.example/scout/domain/message"
	"cyphers.example/scout/domain/policy"
	"cyphers.example/scout/ports"
)

// These limit the size of a heartbeat, and of the parts that are stored.
const (
	maxHeartbeat = 64 << 10
	maxWarnings  = 16
	maxWord      = 64
	maxSentence  = 400
)

// maxBriefPolicy takes two seconds at 32 kbit/s.
const maxBriefPolicy = 8 << 10

// Heartbeat records a heartbeat and returns the reply, or false if there is none. Only one Hub of a cluster gets
// each heartbeat. It does not block.
func (s *Service) Heartbeat(agent identity.AgentID, body []byte) (message.HeartbeatReply, bool) {
	from := s.senders.get(agent)
	beat, ok := from.readHeartbeat(body)
	if !ok {
		return message.HeartbeatReply{}, false
	}
	addresses := s.addressesFor(beat.AddressesDigest)
	beat.AddressesDigest, beat.ReceiptVersion = "", nil
	s.heartbeats.keep(ports.LastHeartbeat{Agent: agent, At: s.Now(), Heartbeat: beat})
	if from.isRevoked() { // storeHeartbeats drops the heartbeat, and announces the revocation again
		return message.HeartbeatReply{}, false
	}
	reply := message.HeartbeatReply{Interval: s.Settings().HeartbeatInterval, Addresses: addresses}
	if s.Workloads != nil {
		reply.Workloads = s.Workloads.Versions(agent, beat)
	}
	if s.needsPolicy(beat.PolicyVersion) {
		reply.Policy = s.Authority.Policy().Policy
		if own := s.Authority.PolicyVersion(); beat.Brief && beat.PolicyVersion < own && len(reply.Policy) > maxBriefPolicy {
			reply.Policy, reply.PolicyVersion = "", own
		}
		return reply, from.withinLimit(len(reply.Policy))
	}
	return reply, true
}

// addressesFor returns this Hub's address list, unless the Scout has it or takes none.
func (s *Service) addressesFor(digest string) policy.SignedAddresses {
	if s.Addresses == nil || digest == "" {
		return ""
	}
	if own := s.Addresses(); own.Digest() != digest {
		return own
	}
	return ""
}

// needsPolicy is also true for a Scout whose version is ahead, so that it raises a warning. The exception is a
// version, which is a time, from the last minute: another Hub published it, and this one is about to load it.
func (s *Service) needsPolicy(version int64) bool {
	own := s.Authority.PolicyVersion()
	return version < own || version > own && s.Now().Sub(time.UnixMilli(version)).Abs() > time.Minute
}

func (s *sender) readHeartbeat(body []byte) (message.Heartbeat, bool) {
	if !s.withinLimit(len(body)) {
		return message.Heartbeat{}, false
	}
	return parseHeartbeat(body)
}

func parseHeartbeat(body []byte) (beat message.Heartbeat, ok bool) {
	if len(body) > maxHeartbeat || json.Unmarshal(body, &beat) != nil {
		return message.Heartbeat{}, false
	}
	beat.Process, beat.Version, beat.KeyStore = clip(beat.Process, maxWord), clip(beat.Version, maxWord), clip(beat.KeyStore, maxWord)
	var kept []message.Warning
	for _, w := range beat.Warnings[:min(len(beat.Warnings), maxWarnings)] {
		kept = append(kept, message.Warning{Code: clip(w.Code, maxWord), Message: clip(w.Message, maxSentence), Hint: clip(w.Hint, maxSentence)})
	}
	beat.Warnings = kept
	return beat, true
}

func clip[T ~string](text T, characters int) T { return T(fmt.Sprintf("%.*s", characters, text)) }

// heartbeats holds each agent's latest heartbeat until it is stored, so an outage takes bounded memory.
type heartbeats struct {
	mu     sync.Mutex
	latest map[identity.AgentID]ports.LastHeartbeat
}

func (s *heartbeats) keep(beat ports.LastHeartbeat) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.latest == nil {
		s.latest = map[identity.AgentID]ports.LastHeartbeat{}
	}
	s.latest[beat.Agent] = beat
}

func (s *heartbeats) take() map[identity.AgentID]ports.LastHeartbeat {
	s.mu.Lock()
	defer s.mu.Unlock()
	taken := s.latest
	s.latest = nil
	return taken
}

// putBack restores what take returned, except where a newer heartbeat has arrived.
func (s *heartbeats) putBack(taken map[identity.AgentID]ports.LastHeartbeat) {
	s.mu.Lock()
	defer s.mu.Unlock()
	maps.Copy(taken, s.latest)
	s.latest = taken
}

func (s *Service) storeHeartbeats(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, storeTimeout)
	defer cancel()
	taken := s.heartbeats.take()
	if len(taken) == 0 {
		return
	}
	revoked, err := s.revokedAmong(ctx, slices.Collect(maps.Keys(taken))...)
	for _, agent := range revoked {
		delete(taken, agent)
	}
	if err == nil {
		err = s.Store.Sight(ctx, slices.Collect(maps.Values(taken)))
	}
	if err != nil {
		slog.Debug("cannot store heartbeats yet", "error", err)
		s.heartbeats.putBack(taken)
	}
}
