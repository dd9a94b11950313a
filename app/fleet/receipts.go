package fleet

import (
	"context"
	"crypto/rand"
	"math/bits"
	"time"

	"cyphers.example/scout/domain/identity"
	"cyphers.example/scout/domain/lineage"
	"cyphers.example/scout/domain/message"
	"cyphers.example/scout/domain/span"
)

// receiptState is what a Hub knows of the receipt of a host that is connected to it.
type receiptState struct {
	// assigned is the version of the agent's assignments.
	assigned int64
	// takesReceipts is set once a heartbeat has named the host's version, which an older Scout's never does.
	takesReceipts bool
	// mismatches counts the heartbeats in a row that named another.
	mismatches uint
}

// NoteAssignments has those of the agents that are connected to this Hub fetch their new receipts.
func (s *Service) NoteAssignments(_ context.Context, agents []lineage.Agent) error {
	for _, agent := range agents {
		s.askForSync(agent.ID, func(state *receiptState) bool {
			changed := state.assigned != agent.AssignmentsVersion()
			state.assigned, state.mismatches = agent.AssignmentsVersion(), 0
			return changed && state.takesReceipts
		})
	}
	return nil
}

// compareReceipt asks at the 1st, 2nd, 4th and 8th heartbeat and so on, since a receipt that the Hub refuses stays.
func (s *Service) compareReceipt(agent identity.AgentID, held *int64) {
	if held == nil {
		return
	}
	s.askForSync(agent, func(state *receiptState) bool {
		state.takesReceipts = true
		if state.mismatches++; *held == state.assigned {
			state.mismatches = 0
		}
		return bits.OnesCount(state.mismatches) == 1
	})
}

// askForSync updates the state of each of the agent's connections, and sends the command if any update says so.
func (s *Service) askForSync(agent identity.AgentID, update func(*receiptState) bool) {
	c, due := &s.connections, false
	c.mu.Lock()
	for _, conn := range c.byClient[client{agent: agent}] {
		if info, listed := c.byConn[conn]; listed {
			due = update(&info.receipt) || due
			c.byConn[conn] = info
		}
	}
	c.mu.Unlock()
	if due {
		_ = s.Bus.Send(agent, message.Command{ // the next heartbeat shows if it was lost
			ID: message.CommandID(rand.Text()), Name: message.SyncReceipt, Deadline: s.Now().Add(time.Minute), Remaining: span.Span(time.Minute),
		})
	}
}
