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
	"cyphers.example/scout/ports"
)

// How much of a heartbeat is read, and how much of that is kept.
const (
	maxHeartbeat = 64 << 10
	maxWarnings  = 16
	maxWord      = 64
	maxSentence  = 400
)

// Heartbeat answers a heartbeat and records it. One Hub of a cluster is given each. It does
// not block, and reports false if there is to be no reply.
func (s *Service) Heartbeat(agent identity.AgentID, body []byte) (message.HeartbeatReply, bool) {
	from := s.heard(agent, len(body))
	beat, ok := from.readHeartbeat(body)
	if !ok {
		return message.HeartbeatReply{}, false
	}
	s.sightings.keep(ports.LastHeartbeat{Agent: agent, At: s.Now(), Heartbeat: beat})
	reply := message.HeartbeatReply{Interval: s.Settings().HeartbeatInterval}
	if s.needsPolicy(beat.PolicyVersion) {
		reply.Policy = s.Authority.Policy().Policy
		return reply, from.afford(len(reply.Policy))
	}
	return reply, true
}

// needsPolicy is true of a Scout that is ahead too, so that it warns of it. But versions are times,
// and one of the last minute is from another Hub, which this one is about to follow.
func (s *Service) needsPolicy(held int64) bool {
	own := s.Authority.PolicyVersion()
	return held < own || held > own && s.Now().Sub(time.UnixMilli(held)).Abs() > time.Minute
}

func (h *host) readHeartbeat(body []byte) (message.Heartbeat, bool) {
	if !h.afford(len(body)) {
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

// sightings are the heartbeats not yet stored: the latest of each agent, however long the database is away.
type sightings struct {
	mu     sync.Mutex
	latest map[identity.AgentID]ports.LastHeartbeat
}

func (s *sightings) keep(sighting ports.LastHeartbeat) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.latest == nil {
		s.latest = map[identity.AgentID]ports.LastHeartbeat{}
	}
	s.latest[sighting.Agent] = sighting
}

// take returns them by agent, so that two Hubs' transactions lock rows in one order.
func (s *sightings) take() (taken []ports.LastHeartbeat) {
	s.mu.Lock()
	latest := s.latest
	s.latest = nil
	s.mu.Unlock()
	for _, agent := range slices.Sorted(maps.Keys(latest)) {
		taken = append(taken, latest[agent])
	}
	return taken
}

// putBack keeps those that no newer one has followed.
func (s *sightings) putBack(unstored []ports.LastHeartbeat) {
	older := map[identity.AgentID]ports.LastHeartbeat{}
	for _, sighting := range unstored {
		older[sighting.Agent] = sighting
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	maps.Copy(older, s.latest)
	s.latest = older
}

func (s *Service) storeSightings(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, storeTimeout)
	defer cancel()
	for batch := range slices.Chunk(s.sightings.take(), batchSize) {
		if err := s.Store.Sight(ctx, batch); err != nil {
			slog.Debug("cannot store heartbeats yet", "error", err)
			s.sightings.putBack(batch)
		}
	}
}
