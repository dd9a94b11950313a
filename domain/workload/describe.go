package workload

import (
	"slices"
	"strings"
)

// Describe lists the conditions, for people.
func (h Hosts) Describe() string {
	if h.All {
		return "all"
	}
	words := slices.Concat(named("segment", string(h.Segment)), h.Labels.Pairs(), named("agent", string(h.Agent)))
	if h.Attested {
		words = append(words, "attested")
	}
	return strings.Join(words, ", ")
}

// Describe lists the conditions, for people.
func (c Callers) Describe() string {
	if c.Any {
		return "any"
	}
	return strings.Join(slices.Concat(named("user", c.User), named("group", c.Group), named("unit", c.Unit)), ", ")
}

// named is nothing for an empty value.
func named(what, value string) []string {
	if value == "" {
		return nil
	}
	return []string{what + " " + value}
}
