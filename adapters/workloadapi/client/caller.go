package client

import (
	"context"
	"slices"
	"strings"
	"time"

	"cyphers.example/scout/adapters/workloadapi/internal/wire"
	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/workload"
)

// Caller is what Scout sees of this process. The JSON names are a public contract.
type Caller struct {
	UID    uint32   `json:"uid"`
	GID    uint32   `json:"gid"`
	Groups []uint32 `json:"groups"`
	PID    int32    `json:"pid"`
	Unit   string   `json:"unit,omitempty"`
	// NoUnit says why there is no Unit.
	NoUnit     string      `json:"no_unit,omitempty"`
	Identities []Identity  `json:"identities"`
	OtherRules []OtherRule `json:"other_rules"`
}

// Identity is one that the caller has.
type Identity struct {
	Name workload.Name `json:"name"`
	ID   string        `json:"spiffe_id"`
	DNS  []string      `json:"dns,omitempty"`
	// NotAfter is zero while it has no certificate.
	NotAfter time.Time `json:"not_after,omitzero"`
}

// OtherRule is a rule of this host that gives the caller nothing.
type OtherRule struct {
	Name   workload.Name `json:"name"`
	Reason string        `json:"reason"`
	// Undecided means that Scout could not tell whether it matches.
	Undecided bool `json:"undecided,omitempty"`
}

// Whoami succeeds also for a caller with no identity.
func (c *Client) Whoami(ctx context.Context) (Caller, error) {
	d, err := call[wire.Description](ctx, c, wire.Describe, &wire.Empty{})
	if err != nil {
		return Caller{}, err
	}
	caller := Caller{
		UID: d.Uid, GID: d.Gid, Groups: append([]uint32{}, d.Groups...), PID: d.Pid, Unit: d.Unit, NoUnit: d.NoUnit,
		Identities: []Identity{}, OtherRules: []OtherRule{},
	}
	for _, rule := range d.Rules {
		name := workload.Name(rule.Name)
		if rule.Outcome != wire.Rule_GRANTED {
			caller.OtherRules = append(caller.OtherRules, OtherRule{name, rule.Reason, rule.Outcome != wire.Rule_REFUSED})
			continue
		}
		id := Identity{Name: name, ID: rule.SpiffeId, DNS: rule.Dns}
		if rule.NotAfter != 0 {
			id.NotAfter = time.Unix(rule.NotAfter, 0).UTC()
		}
		caller.Identities = append(caller.Identities, id)
	}
	return caller, nil
}

// Identity returns the caller's identity of that name, or without a name its only one.
// The error is of the kind Denied only when Scout is sure.
func (c *Client) Identity(ctx context.Context, name workload.Name) (Identity, error) {
	caller, err := c.Whoami(ctx)
	if err != nil {
		return Identity{}, err
	}
	if err := caller.Check(name); err != nil {
		return Identity{}, err
	}
	var names []string
	for _, id := range caller.Identities {
		if id.Name == name || len(caller.Identities) == 1 {
			return id, nil
		}
		names = append(names, string(id.Name))
	}
	return Identity{}, fault.Usage.Errorf("this caller has several identities: %s", strings.Join(names, ", ")).Hint("name one with --workload")
}

// Check fails unless the caller has the identity of that name, or without a name any.
func (c Caller) Check(name workload.Name) error {
	if slices.ContainsFunc(c.Identities, func(id Identity) bool { return name == "" || id.Name == name }) {
		return nil
	}
	const hint = "`scout workload whoami` says why; an operator gives an identity with `scout-hub workload add`"
	for _, rule := range c.OtherRules {
		switch {
		case rule.Undecided && (name == "" || rule.Name == name):
			return fault.Unreachable.Errorf("Scout cannot tell whether this caller has the identity %s: %s", rule.Name, rule.Reason).Hint("try again when that is repaired")
		case rule.Name == name:
			return fault.Denied.Errorf("this caller does not have the identity %s: %s", name, rule.Reason).Hint(hint)
		}
	}
	if name != "" {
		return fault.Denied.Errorf("this host has no identity %q", name).Hint(hint)
	}
	return fault.Denied.Errorf("this caller (uid %d) has no identity on this host", c.UID).Hint(hint)
}
