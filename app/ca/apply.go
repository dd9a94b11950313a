package ca

import (
	"context"

	"cyphers.example/scout/domain/audit"
	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/identity"
	"cyphers.example/scout/domain/policy"
	"cyphers.example/scout/ports"
)

const cutOffHint = "give every Scout a rule that accepts %s, or cut them off with --force"

// CurrentRules is Rules, with whatever another Hub has just applied.
func (a *Authority) CurrentRules(ctx context.Context) (policy.Rules, error) {
	err := a.load(ctx)
	return a.Rules(), err
}

// ApplyRules signs a policy with these rules and puts it in force. Unless forced, it refuses
// rules that would cut a Scout off from the Hub.
func (a *Authority) ApplyRules(ctx context.Context, by audit.Origin, rules policy.Rules, force bool) error {
	if rules == nil {
		return fault.Usage.Errorf(`the policy has no "rules"`).Code(fault.Malformed).Hint("start from what `scout-hub policy show` prints")
	}
	if err := rules.Check(); err != nil {
		return err
	}
	how := "applied by force, rules: %d"
	if !force {
		how = "applied, rules: %d"
		if err := a.checkReach(ctx, rules); err != nil {
			return err
		}
	}
	return a.editPolicy(ctx, func(stored *policyRecord) ([]audit.Event, error) {
		stored.Rules = rules
		return []audit.Event{by.Did("policy.apply", a.config.Now(), how, len(rules))}, nil
	})
}

// checkReach goes by the agents that there are or, with none yet, by the first that would enroll.
func (a *Authority) checkReach(ctx context.Context, rules policy.Rules) error {
	domain := a.TrustDomain()
	hub := identity.HubURI(domain)
	var agents, cut int
	var first ports.Member
	for member, err := range a.config.Store.Members(ctx, ports.MemberFilter{}) {
		if err != nil {
			return err
		}
		if member.Barred() {
			continue
		}
		if agents++; !rules.For(identity.AgentURI(domain, member.Segment, member.ID)).Accepts(hub) {
			if cut++; cut == 1 {
				first = member
			}
		}
	}
	switch {
	case cut > 0:
		return fault.Usage.Errorf("these rules would cut off %d of %d Scouts from the Hub, such as %.80q (%s)",
			cut, agents, first.Name, identity.AgentURI(domain, first.Segment, first.ID)).Code(fault.Conflict).Hint(cutOffHint, hub)
	case agents == 0 && !rules.For(identity.AgentURI(domain, identity.DefaultSegment, "new")).Accepts(hub):
		return fault.Usage.Errorf("these rules would cut off a new Scout in the default segment from the Hub").Code(fault.Conflict).Hint(cutOffHint, hub)
	}
	return nil
}
