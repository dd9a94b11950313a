package workloads

import (
	"context"
	"fmt"
	"iter"
	"slices"

	"cyphers.example/scout/domain/account"
	"cyphers.example/scout/domain/identity"
	"cyphers.example/scout/domain/lineage"
	"cyphers.example/scout/domain/workload"
	"cyphers.example/scout/ports"
)

// maxEffects bounds a reply. The counts go on past it.
const maxEffects = 10_000

// Outcome is what an edit of the rules did, or would do.
type Outcome struct {
	Version int64           `json:"version"`
	DryRun  bool            `json:"dry_run"`
	Added   []workload.Name `json:"added"`
	Changed []workload.Name `json:"changed"`
	Removed []workload.Name `json:"removed"`
	// Gained and Lost count identities over all hosts. One that changes is both.
	Gained int `json:"gained"`
	Lost   int `json:"lost"`
	// Gains and Losses list the first 10,000 of each.
	Gains  []Holder `json:"gains"`
	Losses []Holder `json:"losses"`
	// RevokedEarlier counts the certificates that earlier edits withdrew, and that this one revokes without changing their rule.
	RevokedEarlier int `json:"revoked_earlier,omitempty"`
	// First is set for a deployment's first rules.
	First bool `json:"first,omitempty"`
	// OpenEnrollers can put a host in any segment, and so give it the identities that this edit adds.
	OpenEnrollers []account.Name `json:"open_enrollers,omitempty"`
}

// Host names an agent for an operator.
type Host struct {
	Agent identity.AgentID `json:"agent_id"`
	Name  string           `json:"name"`
}

func (h Host) String() string { return fmt.Sprintf("the agent %s (%q)", h.Agent, h.Name) }

// Holder is a host with one of its identities.
type Holder struct {
	Host
	Workload workload.Name `json:"workload"`
	SPIFFEID string        `json:"spiffe_id"`
	DNS      []string      `json:"dns"`
}

func holder(agent lineage.Agent, id workload.Identity) Holder {
	return Holder{Host{agent.ID, agent.Name}, id.Name, id.ID.String(), append([]string{}, id.DNS...)}
}

func (o Outcome) isEmpty() bool {
	return len(o.Added)+len(o.Changed)+len(o.Removed)+o.RevokedEarlier == 0
}

// compare checks only the rules that differ, so that one which a Hub's new name has spoiled blocks no other edit.
func (r *Rules) compare(ctx context.Context, old, next workload.Rules) (Outcome, error) {
	o := Outcome{Version: old.Version, Added: []workload.Name{}, Changed: []workload.Name{}, Removed: []workload.Name{}, Gains: []Holder{}, Losses: []Holder{}}
	d := r.Deployment()
	for i := range next.Rules {
		rule := &next.Rules[i]
		switch was := old.Find(rule.Name); {
		case was == nil:
			o.Added = append(o.Added, rule.Name)
		case was.Equal(rule):
			continue
		default:
			o.Changed = append(o.Changed, rule.Name)
		}
		if err := rule.Check(d); err != nil {
			return o, err
		}
	}
	for _, rule := range old.Rules {
		if next.Find(rule.Name) == nil {
			o.Removed = append(o.Removed, rule.Name)
		}
	}
	if o.isEmpty() {
		return o, nil
	}
	before, after := old.Index(), next.Index()
	blank := workload.Facts{ID: "x"}
	if err := checkCount("every host", before.All(blank, d), after.All(blank, d)); err != nil {
		return o, err
	}
	for agent, err := range r.agents(ctx) {
		if err != nil {
			return o, err
		}
		had, has := before.All(FactsOf(agent), d), after.All(FactsOf(agent), d)
		if err := checkCount(Host{agent.ID, agent.Name}.String(), had, has); err != nil {
			return o, err
		}
		had, has = withinLimit(had), withinLimit(has)
		o.Gains = appendMissing(o.Gains, &o.Gained, agent, has, had)
		o.Losses = appendMissing(o.Losses, &o.Lost, agent, had, has)
	}
	return o, nil
}

// checkCount lets a host that a token has put over the limit stay there, so that it blocks no other change.
func checkCount(host string, had, has []workload.Identity) error {
	if len(has) > max(workload.MaxIdentities, len(had)) {
		return workload.TooMany(host, len(has))
	}
	return nil
}

func withinLimit(all []workload.Identity) []workload.Identity {
	return all[:min(len(all), workload.MaxIdentities)]
}

// appendMissing counts and lists those of the identities that are not among the others.
func appendMissing(list []Holder, count *int, agent lineage.Agent, identities, others []workload.Identity) []Holder {
	for _, id := range identities {
		if slices.ContainsFunc(others, id.Equal) {
			continue
		}
		if *count++; len(list) < maxEffects {
			list = append(list, holder(agent, id))
		}
	}
	return list
}

// agents yields those that are not revoked.
func (r *Rules) agents(ctx context.Context) iter.Seq2[lineage.Agent, error] {
	return func(yield func(lineage.Agent, error) bool) {
		for entry, err := range r.config.Store.Members(ctx, ports.AgentFilter{}) {
			if !entry.IsRevoked() && !yield(entry.Agent, err) {
				return
			}
		}
	}
}
