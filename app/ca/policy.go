package ca

import (
	"context"
	"time"

	"cyphers.example/scout/app/state"
	"cyphers.example/scout/domain/audit"
	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/identity"
	"cyphers.example/scout/domain/pki"
	"cyphers.example/scout/domain/policy"
	"cyphers.example/scout/domain/span"
	"cyphers.example/scout/ports"
)

// PolicyPublisher signs and stores the policy: when an operator changes its rules, and before it ages.
type PolicyPublisher struct {
	source   *Source
	agents   ports.Registry
	signedAt time.Time // when this Hub last renewed the policy
}

// policyRecord is the policy document: the rules, and the latest policy signed with them.
type policyRecord struct {
	Rules   policy.Rules    `json:"rules"`
	Version int64           `json:"version"`
	Signed  policy.Signed   `json:"signed"`
	Signer  pki.Fingerprint `json:"signer"`
}

// sign signs the rules, with a version above both the stored one and the one being served.
func (r *policyRecord) sign(signer *localKey, v *view, now, earliest time.Time) error {
	previous := max(r.Version, v.policy.content.Version)
	next := policy.Next(previous, v.TrustDomain, r.Rules, now)
	next.Version = max(previous+1, earliest.UnixMilli())
	signed, err := next.Sign(signer)
	if err != nil {
		return err
	}
	if _, err := signed.Verify(signer.public); !signer.signed(err) {
		return errCannotSign
	}
	r.Version, r.Signed, r.Signer = next.Version, signed, signer.id
	return nil
}

// CurrentRules reads the rules from the database, so it includes what another Hub has just applied.
func (p *PolicyPublisher) CurrentRules(ctx context.Context) (policy.Rules, error) {
	err := p.source.load(ctx)
	return p.source.Rules(), err
}

// ApplyRules signs and publishes a policy with these rules. Unless forced, it refuses
// rules that would cut a Scout off from the Hub.
func (p *PolicyPublisher) ApplyRules(ctx context.Context, by audit.Origin, rules policy.Rules, force bool) error {
	if rules == nil {
		return fault.Usage.Errorf(`the policy has no "rules"`).Code(fault.Malformed).Hint("start from what `scout-hub policy show` prints")
	}
	if err := rules.Check(); err != nil {
		return err
	}
	how := "applied, rules: %d"
	if force {
		how = "applied by force, rules: %d"
	} else if err := p.checkHubAccepted(ctx, rules); err != nil {
		return err
	}
	return p.editPolicy(ctx, func(stored *policyRecord) ([]audit.Event, error) {
		stored.Rules = rules
		return []audit.Event{by.Did("policy.apply", p.source.now(), how, len(rules))}, nil
	})
}

// checkHubAccepted fails unless every agent would accept the Hub. With no agents yet, it tests the first that would enroll.
func (p *PolicyPublisher) checkHubAccepted(ctx context.Context, rules policy.Rules) error {
	const hint = "give every Scout a rule that accepts %s, or cut them off with --force"
	domain := p.source.TrustDomain()
	hub := identity.HubURI(domain)
	var agents, cut int
	var first ports.RegistryEntry
	for agent, err := range p.agents.Members(ctx, ports.AgentFilter{}) {
		if err != nil {
			return err
		}
		if agent.IsRevoked() {
			continue
		}
		if agents++; !rules.For(identity.AgentURI(domain, agent.Segment, agent.ID)).Accepts(hub) {
			if cut++; cut == 1 {
				first = agent
			}
		}
	}
	switch {
	case cut > 0:
		return fault.Usage.Errorf("these rules would cut off %d of %d Scouts from the Hub, such as %.80q (%s)",
			cut, agents, first.Name, identity.AgentURI(domain, first.Segment, first.ID)).Code(fault.Conflict).Hint(hint, hub)
	case agents == 0 && !rules.For(identity.AgentURI(domain, identity.DefaultSegment, "new")).Accepts(hub):
		return fault.Usage.Errorf("these rules would cut off a new Scout in the default segment from the Hub").Code(fault.Conflict).Hint(hint, hub)
	}
	return nil
}

// policyDue reports whether this Hub should sign the policy again. It also waits after its own
// last signature, or Hubs whose clocks disagree would keep replacing each other's policy.
func (p *PolicyPublisher) policyDue(stored policyRecord) bool {
	v, now := p.source.view(), p.source.now()
	switch served := v.policy.content; {
	case stored.Signer != v.signer.id:
		return true
	case stored.Version < served.Version: // a database failover lost the policy that Scouts hold
		return true
	case stored.Signed != v.policy.Policy: // another Hub has just signed
		return false
	case !served.Current(now):
		return elapsed(p.signedAt, now, refreshInterval)
	default:
		return now.Sub(served.IssuedAt) >= span.Day+time.Hour && elapsed(p.signedAt, now, span.Day)
	}
}

func (p *PolicyPublisher) renewPolicy(ctx context.Context, due func(policyRecord) bool) error {
	var signed bool
	err := p.editPolicy(ctx, func(stored *policyRecord) ([]audit.Event, error) {
		if signed = due(*stored); !signed {
			return nil, state.ErrUnchanged
		}
		return nil, nil
	})
	if signed && err == nil {
		p.signedAt = p.source.now().Round(0)
	}
	return err
}

// editPolicy stores an edit together with its signature, by compare-and-set.
func (p *PolicyPublisher) editPolicy(ctx context.Context, edit func(*policyRecord) ([]audit.Event, error)) error {
	ctx, cancel := context.WithTimeout(ctx, signTimeout)
	defer cancel()
	defer p.source.publish()
	return p.source.policy.Update(ctx, func(stored *policyRecord) ([]audit.Event, error) {
		// Read the signer after the policy, so that a replaced signer never overwrites its successor's policy.
		if err := p.source.record.Refresh(ctx); err != nil {
			return nil, err
		}
		v := p.source.publish()
		if stored.Version == 0 {
			stored.Rules = policy.DefaultRules(v.TrustDomain)
		}
		events, err := edit(stored)
		if err != nil {
			return nil, err
		}
		return events, stored.sign(v.signer, p.source.view(), p.source.now(), p.source.earliest())
	})
}
