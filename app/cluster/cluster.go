// Package cluster knows which Hubs of a deployment are live, and which features they all have.
package cluster

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/ports"
)

// Level is the feature level of this build. Raise it only together with a migration, which
// keeps the Hubs of lower levels from starting again.
const Level ports.FeatureLevel = 6

// A live Hub announces itself about once a minute, so it can miss two turns.
const liveFor = 3 * time.Minute

// Feature is something that every Hub must know before an operator may configure it.
type Feature struct {
	// Name completes "cannot use …".
	Name  string
	Level ports.FeatureLevel
}

// Hubs is one Hub's view of all the Hubs that share its database.
//
// A row's time is by the clock of the Hub that wrote it, which may be wrong. So it is never
// compared with another clock: a Hub is live until this one has seen its row unchanged for liveFor.
type Hubs struct {
	Store ports.Nodes
	// Self describes this Hub.
	Self func() ports.Node
	// Now should carry a monotonic reading, as time.Now does.
	Now func() time.Time

	mu        sync.Mutex
	firstSeen map[announcement]time.Time
}

type announcement struct {
	hub ports.NodeID
	at  int64
}

// Require fails while a live Hub lacks the feature. Call it before storing anything that uses it.
func (h *Hubs) Require(ctx context.Context, feature Feature) error {
	live, err := h.Live(ctx)
	var older []string
	for _, hub := range live {
		if hub.FeatureLevel < feature.Level {
			older = append(older, fmt.Sprintf("%s (level %d)", hub, hub.FeatureLevel))
		}
	}
	if err != nil || len(older) == 0 {
		return err
	}
	return fault.Usage.Errorf("cannot use %s yet: it needs feature level %d, which these Hubs lack: %s", feature.Name, feature.Level, strings.Join(older, ", ")).
		Code(fault.Conflict).Hint("upgrade or stop them; one that died counts for about 4 minutes. `scout-hub ca status` shows each Hub's level")
}

// Live lists this Hub first, and then the other live ones as they last described themselves.
// It deletes the rows of dead ones, which would otherwise count again after each restart.
func (h *Hubs) Live(ctx context.Context) ([]ports.Node, error) {
	nodes, err := h.Store.Nodes(ctx)
	if err != nil {
		h.Interrupted()
		return nil, err
	}
	self := h.Self()
	live, dead := h.observe(slices.DeleteFunc(nodes, func(n ports.Node) bool { return n.ID == self.ID }))
	if store, ok := h.Store.(ports.DeadNodes); ok {
		for _, node := range dead {
			_ = store.RemoveNode(ctx, node) // the next call tries again
		}
	}
	return append([]ports.Node{self}, live...), nil
}

func (h *Hubs) observe(nodes []ports.Node) (live, dead []ports.Node) {
	h.mu.Lock()
	defer h.mu.Unlock()
	now, before := h.Now(), h.firstSeen
	h.firstSeen = map[announcement]time.Time{}
	for _, node := range nodes {
		last := announcement{node.ID, node.SeenAt.UnixMilli()}
		if h.firstSeen[last] = cmp.Or(before[last], now); now.Sub(h.firstSeen[last]) > liveFor {
			dead = append(dead, node)
		} else {
			live = append(live, node)
		}
	}
	return live, dead
}

// Interrupted restarts the wait for every Hub after a database error, since no Hub can announce itself during an outage.
func (h *Hubs) Interrupted() {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.firstSeen = nil
}
