package workloads

import (
	"context"
	"errors"
	"sync"
	"time"

	"cyphers.example/scout/app/records"
	"cyphers.example/scout/app/state"
	"cyphers.example/scout/domain/audit"
	"cyphers.example/scout/domain/identity"
	"cyphers.example/scout/domain/lineage"
	"cyphers.example/scout/domain/pki"
	"cyphers.example/scout/ports"
)

// changesPerRead bounds how many agents one call of a listener gets.
const changesPerRead = 5000

// AssignmentsStore is what assignments need of the database.
type AssignmentsStore interface {
	ports.AgentRecords
	ports.AssignedAgents
	ports.Documents
}

// Assignments changes what is assigned to agents. The caller has the watch follow Refresh.
type Assignments struct {
	Store AssignmentsStore
	Rules *Rules
	Now   func() time.Time

	telling   sync.Mutex
	told      int64 // the change counter that the listeners know
	listeners []func(context.Context, []lineage.Agent) error
}

// Set applies an operator's edit to an agent.
func (a *Assignments) Set(ctx context.Context, by audit.Origin, id identity.AgentID, edit lineage.Edit) error {
	if err := edit.Check(); err != nil {
		return err
	}
	restores, err := state.ReadRestores(ctx, a.Store)
	if err != nil {
		return err
	}
	if err := a.Rules.CatchUp(ctx); err != nil {
		return err
	}
	rules, d := a.Rules.Current().Index(), a.Rules.Deployment()
	return records.Decide(ctx, a.Store, id, pki.Serial{}, func(record *lineage.AgentRecord) error {
		before, had := record.Agent, rules.All(FactsOf(record.Agent), d)
		if err := record.Assign(edit, restores.Latest(), by, a.Now()); err != nil {
			return err
		}
		a.Rules.revokeLost(record, before, a.Now())
		return checkCount(Host{id, record.Agent.Name}.String(), had, rules.All(FactsOf(record.Agent), d))
	})
}

// OnChange calls listener with the agents whose assignments an operator or a receipt has changed, through any Hub.
// After the start it gets all that were ever changed, and after an error the same again, so it must be idempotent.
func (a *Assignments) OnChange(listener func(context.Context, []lineage.Agent) error) {
	a.telling.Lock()
	defer a.telling.Unlock()
	a.listeners = append(a.listeners, listener)
}

// Refresh tells the listeners of new assignments.
func (a *Assignments) Refresh(ctx context.Context) error {
	a.telling.Lock()
	defer a.telling.Unlock()
	latest, err := a.Store.Changes(ctx)
	if err != nil {
		return err
	}
	if latest < a.told { // a failover has set the counter back
		a.told = 0
	}
	for a.told < latest {
		through := min(a.told+changesPerRead, latest)
		agents, err := a.Store.Assigned(ctx, a.told, through)
		if len(agents) > 0 {
			for _, listener := range a.listeners {
				err = errors.Join(err, listener(ctx, agents))
			}
		}
		if err != nil {
			return err
		}
		a.told = through
	}
	return nil
}
