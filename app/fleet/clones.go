package fleet

import (
	"context"
	"log/slog"
	"maps"
	"slices"
	"time"

	"cyphers.example/scout/app/state"
	"cyphers.example/scout/domain/audit"
	"cyphers.example/scout/domain/identity"
	"cyphers.example/scout/domain/lineage"
	"cyphers.example/scout/domain/message"
	"cyphers.example/scout/domain/pki"
)

const (
	maxProcesses = 16
	// maxComebacks may wait to be judged. One that is dropped is no loss, as a clone keeps coming back.
	maxComebacks = 1024
)

// processes follows which runs of Scout speak for one agent.
type processes struct {
	started []message.ProcessID // in the order first heard; all but the last were replaced
	latest  message.ProcessID
}

// hear reports whether a replaced process has come back, after another spoke.
func (p *processes) hear(id message.ProcessID) (cameBack bool) {
	previous := p.latest
	p.latest = id
	place := slices.Index(p.started, id)
	if place < 0 {
		p.started = append(p.started[max(0, len(p.started)+1-maxProcesses):], id)
		return false
	}
	return id != previous && place < len(p.started)-1
}

type comeback struct {
	agent   identity.AgentID
	process message.ProcessID
}

// DetectClones looks at a heartbeat for signs of a clone. Every Hub of a cluster is given each,
// since the copies may be connected to different ones. It does not block.
func (s *Service) DetectClones(agent identity.AgentID, body []byte) {
	from := s.heard(agent, len(body))
	beat, ok := from.readHeartbeat(body)
	if !ok {
		return
	}
	from.mu.Lock()
	defer from.mu.Unlock()
	if from.processes.hear(beat.Process) {
		select {
		case s.comebacks <- comeback{agent, beat.Process}:
		default:
		}
	}
}

// suspicion is a first comeback, which may be only a message that was late across a restart.
type suspicion struct {
	at time.Time
	// revision is that of the agent's record. Clearing the flag moves it, on whichever Hub,
	// so nothing from before then can raise the flag again.
	revision int64
}

// judgeComebacks flags an agent when a replaced process comes back a second time.
func (s *Service) judgeComebacks(ctx context.Context) {
	suspicions := map[comeback]suspicion{}
	tidy := time.NewTicker(time.Minute)
	defer tidy.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-tidy.C:
			maps.DeleteFunc(suspicions, func(_ comeback, first suspicion) bool { return time.Since(first.at) > s.memory() })
		case back := <-s.comebacks:
			revision, err := s.flagIfAt(ctx, back.agent, suspicions[back].revision)
			if err != nil {
				slog.Debug("cannot judge a possible clone yet", "agent", back.agent, "error", err)
				continue
			}
			suspicions[back] = suspicion{at: time.Now(), revision: revision}
		}
	}
}

// flagIfAt flags the agent if its record is at a revision, and returns the one that it found.
func (s *Service) flagIfAt(ctx context.Context, agent identity.AgentID, revision int64) (found int64, err error) {
	ctx, cancel := context.WithTimeout(ctx, storeTimeout)
	defer cancel()
	err = state.Decide(ctx, s.Store, agent, pki.Serial{}, func(family *lineage.AgentRecord) error {
		if found = family.Agent.Revision; found == revision {
			family.Flag(audit.Origin{Actor: audit.Hub}, "the heartbeats of two processes alternate", s.Now())
		}
		return nil
	})
	return found, err
}
