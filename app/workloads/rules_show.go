package workloads

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/kballard/go-shellquote"

	"cyphers.example/scout/domain/lineage"
	"cyphers.example/scout/domain/workload"
)

// Details is a rule, with the hosts that have its identity and those that nearly do.
type Details struct {
	Rule        workload.Rule `json:"rule"`
	Hosts       []Holder      `json:"hosts"`
	NearMatches []NearMatch   `json:"near_matches"`
	// These count all, also after First.
	HostCount      int `json:"host_count"`
	NearMatchCount int `json:"near_match_count"`
}

// First keeps only so many hosts of each list. A limit of 0 keeps all.
func (d Details) First(limit int) Details {
	if limit > 0 {
		d.Hosts, d.NearMatches = d.Hosts[:min(len(d.Hosts), limit)], d.NearMatches[:min(len(d.NearMatches), limit)]
	}
	return d
}

// NearMatch is a host that looks as if a rule picked it, and gets no identity from it.
type NearMatch struct {
	Host
	Reason string `json:"reason"`
}

// Export returns the stored rules, which another Hub may have just changed.
func (r *Rules) Export(ctx context.Context) (workload.Rules, error) {
	err := errors.Join(r.names.Refresh(ctx), r.document.Refresh(ctx))
	rules := r.Current()
	if rules.Rules == nil {
		rules.Rules = []workload.Rule{}
	}
	return rules, err
}

// Show returns a rule's details.
func (r *Rules) Show(ctx context.Context, name workload.Name) (Details, error) {
	rules, err := r.Export(ctx)
	if err != nil {
		return Details{}, err
	}
	rule := rules.Find(name)
	if rule == nil {
		return Details{}, errNoSuchRule(name)
	}
	details, d, index := Details{Rule: *rule, Hosts: []Holder{}, NearMatches: []NearMatch{}}, r.Deployment(), rules.Index()
	for agent, err := range r.agents(ctx) {
		if err != nil {
			return Details{}, err
		}
		reason := ""
		switch id, err := rule.For(FactsOf(agent), d); {
		case errors.Is(err, workload.ErrOtherHosts):
			reason = whyNotPicked(rule.Hosts, agent)
		case err != nil:
			reason = whyNoName(err, agent)
		case slices.ContainsFunc(withinLimit(index.All(FactsOf(agent), d)), id.Equal):
			details.Hosts = append(details.Hosts, holder(agent, id))
		default:
			reason = fmt.Sprintf("it has %d identities with earlier names, which is the limit", workload.MaxIdentities)
		}
		if reason != "" {
			details.NearMatches = append(details.NearMatches, NearMatch{Host{agent.ID, agent.Name}, reason})
		}
	}
	details.HostCount, details.NearMatchCount = len(details.Hosts), len(details.NearMatches)
	return details, nil
}

// Of lists the identities that the rules give an agent.
func (r *Rules) Of(ctx context.Context, agent lineage.Agent) ([]Holder, error) {
	held := []Holder{}
	if err := r.CatchUp(ctx); err != nil || agent.IsRevoked() {
		return held, err
	}
	for _, id := range withinLimit(r.Current().Index().All(FactsOf(agent), r.Deployment())) {
		held = append(held, holder(agent, id))
	}
	return held, nil
}

// whyNotPicked is empty unless the host would be picked if its reports counted, or if its key were attested.
func whyNotPicked(hosts workload.Hosts, agent lineage.Agent) string {
	if !hosts.Match(workload.Facts{ID: agent.ID, Segment: agent.Segment, Labels: agent.Labels, Attested: true}) {
		return ""
	}
	var reasons []string
	if hosts.Segment != "" && agent.Bound.Segment == "" {
		reasons = append(reasons, onlyReported(agent, "segment", string(hosts.Segment)))
	}
	for _, key := range slices.Sorted(maps.Keys(hosts.Labels)) {
		if _, assigned := agent.Bound.Labels[key]; !assigned {
			reasons = append(reasons, onlyReported(agent, "label", key+"="+hosts.Labels[key]))
		}
	}
	if hosts.Attested && agent.Sealed {
		reasons = append(reasons, "its key is sealed, not made inside its TPM: if the chip has P-384, run `scout rotate --key-store tpm` there")
	} else if hosts.Attested && agent.Chip.IsZero() {
		reasons = append(reasons, fmt.Sprintf("its key is not attested: `scout-hub token create --recover %s --require-tpm`", agent.ID))
	}
	return strings.Join(reasons, "; ")
}

func whyNoName(err error, agent lineage.Agent) string {
	field, unassigned := errors.AsType[workload.Unassigned](err)
	key, isLabel := strings.CutPrefix(string(field), "label.")
	switch {
	case !unassigned:
	case field == "segment":
		return onlyReported(agent, "segment", string(agent.Segment))
	case !isLabel:
		return onlyReported(agent, "name", agent.Name)
	case agent.Labels[key] != "":
		return onlyReported(agent, "label", key+"="+agent.Labels[key])
	}
	return err.Error()
}

// onlyReported quotes the value, which the host chose, for the shell that the operator will paste it into.
func onlyReported(agent lineage.Agent, fact, value string) string {
	return fmt.Sprintf("%s %s is only reported: `scout-hub agent set %s --%[1]s %[2]s`", fact, shellquote.Join(value), agent.ID)
}
