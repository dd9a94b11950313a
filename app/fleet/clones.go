package fleet

import (
	"context"
	"log/slog"
	"maps"
	"slices"
	"time"

	"cyphers.example/scout/app/records"
	"cyphers.example/scout/domain/audit"
	"cyphers.example/scout/domain/identity"
	"cyphers.example/scout/domain/lineage"
	"cyphers.example/scout/domain/message"
	"cyphers.example/scout/domain/pki"
)

const (
	maxProcesses = 16
	// maxReappearances is how many may be queued. Dropping one is harmless, since a clone keeps reappearing.
	maxReappearances = 1024
)

// processes tracks which Scout processes send heartbeats for one agent.
type processes struct {
	started []message.ProcessID // oldest first; all but the last were replaced
	latest  message.ProcessID
}

// observe notes a heartbeat's process, and reports whether a replaced process has reappeared.
func (p *processes) observe(id message.ProcessID) (reappeared bool) {
	previous := p.latest
	p.latest = id
	place := slices.Index(p.started, id)
	if place < 0 {
		p.started = append(p.started[max(0, len(p.started)+1-maxProcesses):], id)
		return false
	}
	return id != previous && place < len(p.started)-1
}

type reappearance struct {
	agent   identity.AgentID
	process message.ProcessID
}

// DetectClones checks a heartbeat for signs of a clone. Every Hub of a cluster gets every heartbeat, since the
// copies may be connected to different Hubs. It does not block.
func (s *Service) DetectClones(agent identity.AgentID, body []byte) {
	from := s.senders.get(agent)
	beat, ok := from.readHeartbeat(body)
	if !ok {
		return
	}
	if s.Workloads != nil {
		s.Workloads.Heard(agent, beat)
	}
	s.compareReceipt(agent, beat.ReceiptVersion)
	s.noteExporter(agent, beat)
	from.mu.Lock()
	defer from.mu.Unlock()
	if from.processes.observe(beat.Process) {
		select {
		case s.reappearances <- reappearance{agent, beat.Process}:
		default:
		}
	}
}

// suspicion is a first reappearance, which may be only a message that was delayed across a restart.
type suspicion struct {
	at time.Time
	// revision is that of the agent's record. Clearing the flag on any Hub changes it, so an earlier suspicion
	// cannot raise the flag again.
	revision int64
}

// flagClones flags an agent when a replaced process reappears a second time.
func (s *Service) flagClones(ctx context.Context) {
	suspicions := map[reappearance]suspicion{}
	cleanup := time.NewTicker(time.Minute)
	defer cleanup.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-cleanup.C:
			maps.DeleteFunc(suspicions, func(_ reappearance, first suspicion) bool { return time.Since(first.at) > s.retention() })
		case seen := <-s.reappearances:
			revision, err := s.flagIfAt(ctx, seen.agent, suspicions[seen].revision)
			if err != nil {
				slog.Debug("cannot check a possible clone yet", "agent", seen.agent, "error", err)
				continue
			}
			suspicions[seen] = suspicion{at: time.Now(), revision: revision}
		}
	}
}

// flagIfAt flags the agent if its record has the given revision, and returns the revision that it found.
func (s *Service) flagIfAt(ctx context.Context, agent identity.AgentID, revision int64) (found int64, err error) {
	ctx, cancel := context.WithTimeout(ctx, storeTimeout)
	defer cancel()
	err = records.Decide(ctx, s.Store, agent, pki.Serial{}, func(record *lineage.AgentRecord) error {
		if found = record.Agent.Revision; found == revision {
			record.Flag(audit.Origin{Actor: audit.Hub}, "the heartbeats of two processes alternate", s.Now())
		}
		return nil
	})
	return found, err
}
