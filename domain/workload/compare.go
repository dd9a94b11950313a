package workload

import (
	"cmp"
	"maps"
	"slices"

	"cyphers.example/scout/domain/identity"
)

// Find returns the rule with a name, or nil.
func (r Rules) Find(name Name) *Rule {
	if i, found := slices.BinarySearchFunc(r.Rules, name, func(rule Rule, name Name) int { return cmp.Compare(rule.Name, name) }); found {
		return &r.Rules[i]
	}
	return nil
}

// Equal reports whether two rules say the same.
func (r *Rule) Equal(other *Rule) bool {
	a, b := r.Hosts, other.Hosts
	return r.Name == other.Name && r.Callers == other.Callers && r.Path == other.Path && slices.Equal(r.DNS, other.DNS) &&
		r.Life == other.Life && r.KeyType == other.KeyType &&
		a.Segment == b.Segment && a.Agent == b.Agent && a.Attested == b.Attested && a.All == b.All && maps.Equal(a.Labels, b.Labels)
}

// Equal reports whether two identities are the same in every field.
func (id Identity) Equal(other Identity) bool {
	return id.Name == other.Name && id.ID == other.ID && slices.Equal(id.DNS, other.DNS) &&
		id.Callers == other.Callers && id.Life == other.Life && id.KeyType == other.KeyType
}

// Index finds a host's rules without trying them all, for work that goes through the whole fleet.
type Index struct{ byKey map[indexKey][]*Rule }

// indexKey is one condition of a rule. The zero key stands for the rules that have none of these.
type indexKey struct {
	agent        identity.AgentID
	label, value string
	segment      identity.Segment
}

// Index files each rule under its narrowest condition.
func (r Rules) Index() Index {
	byKey := map[indexKey][]*Rule{}
	for i := range r.Rules {
		hosts := r.Rules[i].Hosts
		key := indexKey{segment: hosts.Segment}
		if hosts.Agent != "" {
			key = indexKey{agent: hosts.Agent}
		} else if len(hosts.Labels) > 0 {
			label := slices.Min(slices.Collect(maps.Keys(hosts.Labels)))
			key = indexKey{label: label, value: hosts.Labels[label]}
		}
		byKey[key] = append(byKey[key], &r.Rules[i])
	}
	return Index{byKey}
}

// All is Rules.For without the limit of MaxIdentities.
func (x Index) All(host Facts, d Deployment) (identities []Identity) {
	keys := map[indexKey]bool{{}: true, {agent: host.ID}: true, {segment: host.Segment}: true}
	for label, value := range host.Labels {
		keys[indexKey{label: label, value: value}] = true
	}
	for key := range keys {
		for _, rule := range x.byKey[key] {
			if id, err := rule.For(host, d); err == nil {
				identities = append(identities, id)
			}
		}
	}
	slices.SortFunc(identities, func(a, b Identity) int { return cmp.Compare(a.Name, b.Name) })
	return identities
}
