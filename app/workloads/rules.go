// Package workloads keeps what operators decide about workloads: the rules, and the facts assigned to hosts.
package workloads

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/spiffe/go-spiffe/v2/spiffeid"

	"cyphers.example/scout/app/cluster"
	"cyphers.example/scout/app/state"
	"cyphers.example/scout/domain/audit"
	"cyphers.example/scout/domain/lineage"
	"cyphers.example/scout/domain/pki"
	"cyphers.example/scout/domain/workload"
	"cyphers.example/scout/ports"
)

const rulesDocument ports.DocumentName = "workloads"

var rulesFeature = cluster.Feature{Name: "workloads", Level: 3}

// RulesStore is what the rules need of the database.
type RulesStore interface {
	ports.Documents
	ports.Registry
	ports.WorkloadCertificates
	DocumentVersion(ctx context.Context, name ports.DocumentName) (int64, error)
}

// RulesConfig holds the dependencies of Rules. All but OwnNames and CA are required.
type RulesConfig struct {
	Store       RulesStore
	TrustDomain spiffeid.TrustDomain
	// DeploymentNames are the Hub's names from the bootstrap. OwnNames are this Hub's, as names or URLs.
	DeploymentNames, OwnNames []string
	Hubs                      *cluster.Hubs
	// MakeKeys makes the workload CA and the token key, unless they exist.
	MakeKeys func(context.Context, audit.Origin) error
	// CA gives the workload CA, or nil while there is none.
	CA  func() pki.Chain
	Now func() time.Time
}

// Rules keeps the deployment's workload rules, and answers from memory.
type Rules struct {
	config   RulesConfig
	document *state.Document[rulesRecord]
	names    *state.Document[hubNames]
	loading  sync.Mutex

	telling   sync.Mutex
	told      int64 // the version that the listeners know
	listeners []func(context.Context, Edit) error
}

type rulesRecord struct {
	workload.Rules
	// Revoked holds, for each rule whose last edit asked for revocation, the version of that edit.
	Revoked map[workload.Name]int64 `json:"revoked,omitempty"`
}

// Edit tells a listener of new rules.
type Edit struct {
	Rules workload.Rules
	// Revoke names the rules that were changed or removed with --revoke. Those of their certificates that Rules
	// would not issue again are to be revoked.
	Revoke []workload.Name
}

// OpenRules reads the rules, and makes this Hub's names known to the others. The caller has the watch follow Refresh.
func OpenRules(ctx context.Context, config RulesConfig) (_ *Rules, err error) {
	config.DeploymentNames, config.OwnNames = hostNames(config.DeploymentNames), hostNames(config.OwnNames)
	r := &Rules{config: config}
	if r.document, err = state.Open(ctx, config.Store, rulesDocument, func() rulesRecord { return rulesRecord{} }); err != nil {
		return nil, err
	}
	if r.names, err = state.Open(ctx, config.Store, hubNamesDocument, func() hubNames { return hubNames{} }); err != nil {
		return nil, err
	}
	_ = r.announceNames(ctx) // a Hub starts on a database that takes no writes, and Refresh tries again
	return r, nil
}

// Current returns the rules, which are shared and must not be changed.
func (r *Rules) Current() workload.Rules { return r.document.Get().Rules }

// For returns the identities that the current rules give an agent.
func (r *Rules) For(agent lineage.Agent) []workload.Identity {
	if agent.IsRevoked() {
		return nil
	}
	return r.Current().For(FactsOf(agent), r.Deployment())
}

// FactsOf returns what is assigned to an agent. Its AssignmentsVersion numbers them.
func FactsOf(agent lineage.Agent) workload.Facts {
	return workload.Facts{ID: agent.ID, Name: agent.Bound.Name, Segment: agent.Bound.Segment, Labels: agent.Bound.Labels, Attested: agent.KeyMadeInTPM()}
}

// OnEdit calls listener after each edit, whichever Hub made it, and once after the start if there ever was one.
// Edits that follow each other closely may come as one. After an error it is called again, so it must be idempotent.
func (r *Rules) OnEdit(listener func(context.Context, Edit) error) {
	r.telling.Lock()
	defer r.telling.Unlock()
	r.listeners = append(r.listeners, listener)
}

// Refresh loads what other Hubs have changed, and tells the listeners.
func (r *Rules) Refresh(ctx context.Context) error {
	if err := errors.Join(r.names.Refresh(ctx), r.document.Refresh(ctx)); err != nil {
		return err
	}
	return errors.Join(r.tell(ctx), r.announceNames(ctx))
}

func (r *Rules) tell(ctx context.Context) error {
	r.telling.Lock()
	defer r.telling.Unlock()
	current := r.document.Get()
	if current.Version == r.told {
		return nil
	}
	edit := Edit{Rules: current.Rules}
	for _, name := range slices.Sorted(maps.Keys(current.Revoked)) {
		if current.Revoked[name] > r.told {
			edit.Revoke = append(edit.Revoke, name)
		}
	}
	var failed error
	for _, listener := range r.listeners {
		failed = errors.Join(failed, listener(ctx, edit))
	}
	if failed == nil {
		r.told = current.Version
	}
	return failed
}
