package workloads

import (
	"context"
	"maps"
	"net/url"
	"slices"
	"strings"
	"time"

	"cyphers.example/scout/domain/audit"
	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/pki"
	"cyphers.example/scout/domain/span"
	"cyphers.example/scout/domain/workload"
	"cyphers.example/scout/ports"
)

const hubNamesDocument ports.DocumentName = "hub_names"

// A name stays reserved long after a Hub last used it, since that Hub may only be down.
const announceEvery, reservedFor = span.Day, 100 * span.Day

// hubNames holds the names that Hubs have beyond the deployment's, each with the time when one last said so.
type hubNames struct {
	Names map[string]time.Time `json:"names"`
}

// Deployment returns the trust domain, the names of every Hub and the workload CA.
func (r *Rules) Deployment() workload.Deployment {
	names := slices.Concat(r.config.DeploymentNames, r.config.OwnNames)
	d := workload.Deployment{TrustDomain: r.config.TrustDomain, HubNames: slices.AppendSeq(names, maps.Keys(r.names.Get().Names))}
	if r.config.CA != nil {
		d.CA = r.config.CA()
	}
	return d
}

// CheckCA refuses a workload CA whose name constraints would take an identity from a host.
func (r *Rules) CheckCA(ctx context.Context, next pki.Chain) error {
	if err := r.CatchUp(ctx); err != nil {
		return err
	}
	rules, d := r.Current().Index(), r.Deployment()
	for agent, err := range r.agents(ctx) {
		if err != nil {
			return err
		}
		for _, id := range withinLimit(rules.All(FactsOf(agent), d)) {
			if i := slices.IndexFunc(id.DNS, func(name string) bool { return !next.PermitsDNS(name) }); i >= 0 {
				return fault.Usage.Errorf("the next CA's name constraints do not permit %s, which the workload %s has on %s", id.DNS[i], id.Name, Host{agent.ID, agent.Name}).
					Code(fault.Conflict).Hint("change that rule, or prepare another CA; with --force, the host cannot renew that identity")
			}
		}
	}
	return nil
}

func (r *Rules) announceNames(ctx context.Context) error {
	now, known := r.config.Now().UTC(), r.names.Get().Names
	due := slices.DeleteFunc(slices.Clone(r.config.OwnNames), func(name string) bool {
		return slices.Contains(r.config.DeploymentNames, name) || now.Sub(known[name]) < announceEvery
	})
	if len(due) == 0 {
		return nil
	}
	return r.names.Update(ctx, func(stored *hubNames) ([]audit.Event, error) {
		if stored.Names == nil {
			stored.Names = map[string]time.Time{}
		}
		maps.DeleteFunc(stored.Names, func(_ string, used time.Time) bool { return now.Sub(used) > reservedFor })
		for _, name := range due {
			stored.Names[name] = now
		}
		return nil, nil
	})
}

// hostNames takes names or URLs, and returns names as a certificate would have them.
func hostNames(given []string) (names []string) {
	for _, name := range given {
		if parsed, err := url.Parse(name); err == nil && parsed.Host != "" {
			name = parsed.Hostname()
		}
		if name = strings.TrimSuffix(strings.ToLower(name), "."); name != "" && !slices.Contains(names, name) {
			names = append(names, name)
		}
	}
	return names
}
