package fleet

import (
	"context"
	"log/slog"
	"maps"
	"slices"
	"time"

	"golang.org/x/sync/semaphore"

	"cyphers.example/scout/app/periodic"
	"cyphers.example/scout/domain/audit"
	"cyphers.example/scout/domain/identity"
	"cyphers.example/scout/ports"
)

const (
	// A fleet of up to smallFleet is read afresh for each request. A larger one is read again in the background,
	// which takes one part in restFactor of a core, until nobody has asked for indexIdle.
	smallFleet = 500
	restFactor = 20
	indexIdle  = 10 * time.Minute
)

// IndexStore is what the index needs of the database.
type IndexStore interface {
	ports.ListedAgents
	ports.EventLog
}

// Index sorts, pages and counts the fleet. No database index serves a search, or knows who is connected, so it keeps
// a row for each agent in memory while it is in use.
//
// Each request first reads the agents that the audit log has named since the last. So only what has no event, such
// as a heartbeat or the passing of time, waits for the next reading of the whole fleet.
type Index struct {
	fleet *Service
	store IndexStore

	turn     *semaphore.Weighted // guards the rest
	table    *table
	lastUsed time.Time
}

// NewIndex returns an index that holds nothing yet. The caller must call Run.
func NewIndex(fleet *Service, store IndexStore) *Index {
	return &Index{fleet: fleet, store: store, turn: semaphore.NewWeighted(1)}
}

// table is one reading of the fleet, with the changes since.
type table struct {
	rows   []row
	place  map[identity.AgentID]int
	counts counts
	// seen is the last event that it reflects.
	seen audit.ID
	// asOf is when the reading began, by the Hub's clock. due is when the next should, by the monotonic one.
	asOf, due time.Time
}

func (t *table) put(r row) {
	t.remove(r.id)
	t.place[r.id], t.rows = len(t.rows), append(t.rows, r)
	t.counts.add(&r, 1)
}

func (t *table) remove(id identity.AgentID) {
	at, listed := t.place[id]
	if !listed {
		return
	}
	t.counts.add(&t.rows[at], -1)
	last := len(t.rows) - 1
	t.rows[at], t.place[t.rows[last].id] = t.rows[last], at
	t.rows = t.rows[:last]
	delete(t.place, id)
}

func (x *Index) read(ctx context.Context) (*table, error) {
	began := time.Now()
	seen, err := x.store.NewestEvent(ctx)
	if err != nil {
		return nil, err
	}
	t := &table{place: map[identity.AgentID]int{}, counts: newCounts(), seen: seen, asOf: x.fleet.Now()}
	for agent, err := range x.fleet.List(ctx, Filter{}) {
		if err != nil {
			return nil, err
		}
		t.put(rowOf(agent))
	}
	t.due = time.Now().Add(restFactor * time.Since(began))
	return t, nil
}

// use runs work on a table that has caught up with the audit log.
func (x *Index) use(ctx context.Context, work func(*table) error) error {
	if err := x.turn.Acquire(ctx, 1); err != nil {
		return err
	}
	defer x.turn.Release(1)
	x.lastUsed = time.Now()
	newest, err := x.store.NewestEvent(ctx)
	if err != nil {
		return err
	}
	if t := x.table; t == nil || len(t.rows) <= smallFleet || newest < t.seen { // a failover can set the log back
		err = x.replace(ctx)
	} else {
		err = x.catchUp(ctx, t, newest)
	}
	if err != nil {
		return err
	}
	return work(x.table)
}

func (x *Index) replace(ctx context.Context) error {
	fresh, err := x.read(context.WithoutCancel(ctx)) // or a client that gives up would never get an answer
	if err == nil {
		x.table = fresh
	}
	return err
}

func (x *Index) catchUp(ctx context.Context, t *table, newest audit.ID) error {
	if newest == t.seen {
		return nil
	}
	named := map[identity.AgentID]bool{}
	for event, err := range x.store.EventsBetween(ctx, audit.Filter{}, t.seen, newest) {
		if err != nil {
			return err
		}
		if event.Action == "ca.retire" || event.Action == "settings.set" { // they can strand agents that they do not name
			return x.replace(ctx)
		}
		if event.Agent != "" {
			named[event.Agent] = true
		}
	}
	for ids := range slices.Chunk(slices.Collect(maps.Keys(named)), batchSize) {
		if _, err := x.reread(ctx, t, ids); err != nil {
			return err
		}
	}
	t.seen = newest
	return nil
}

// reread returns the agents as they are now, and updates their rows.
func (x *Index) reread(ctx context.Context, t *table, ids []identity.AgentID) ([]Agent, error) {
	agents, err := x.Among(ctx, ids)
	if err != nil {
		return nil, err
	}
	for _, id := range ids {
		t.remove(id)
	}
	for _, agent := range agents {
		t.put(rowOf(agent))
	}
	return agents, nil
}

// Among returns the agents in the order of the ids, without those that are gone.
func (x *Index) Among(ctx context.Context, ids []identity.AgentID) ([]Agent, error) {
	agents := []Agent{}
	entries, err := x.store.MembersAmong(ctx, ids)
	found := make(map[identity.AgentID]*ports.RegistryEntry, len(entries))
	for i := range entries {
		found[entries[i].ID] = &entries[i]
	}
	for _, id := range ids {
		if entry := found[id]; entry != nil {
			agents = append(agents, x.fleet.describe(*entry))
		}
	}
	return agents, err
}

// Run keeps a large fleet's table fresh while it is in use, and drops it afterwards.
func (x *Index) Run(ctx context.Context) {
	periodic.Every(ctx, time.Second, func() {
		due := false
		x.locked(ctx, func() {
			if time.Since(x.lastUsed) > indexIdle {
				x.table = nil
			}
			due = x.table != nil && len(x.table.rows) > smallFleet && time.Now().After(x.table.due)
		})
		if !due {
			return
		}
		fresh, err := x.read(ctx)
		if err != nil {
			slog.Debug("cannot read the fleet again yet", "error", err)
			return
		}
		x.locked(ctx, func() { x.table = fresh })
	})
}

func (x *Index) locked(ctx context.Context, work func()) {
	if x.turn.Acquire(ctx, 1) == nil {
		defer x.turn.Release(1)
		work()
	}
}
