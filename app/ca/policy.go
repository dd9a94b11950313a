package ca

import (
	"context"
	"time"

	"cyphers.example/scout/app/state"
	"cyphers.example/scout/domain/audit"
	"cyphers.example/scout/domain/pki"
	"cyphers.example/scout/domain/policy"
	"cyphers.example/scout/domain/span"
)

// policyTimeout covers the database and one signature by a slow device.
const policyTimeout = 20 * time.Second

// policyRecord is the policy document: the rules, and the latest signing of them.
type policyRecord struct {
	Rules   policy.Rules    `json:"rules"`
	Version int64           `json:"version"`
	Signed  policy.Signed   `json:"signed"`
	Signer  pki.Fingerprint `json:"signer"`
}

// Rules are those of the policy in force.
func (a *Authority) Rules() policy.Rules { return a.view.Load().policy.content.Rules }

// policyDue reports whether this Hub should sign the policy again. Its own last signing paces
// it, so that Hubs whose clocks disagree do not answer each other's at once.
func (a *Authority) policyDue(stored policyRecord) bool {
	v, now := a.view.Load(), a.config.Now()
	switch held := v.policy.content; {
	case stored.Signer != v.signer.id:
		return true
	case stored.Version < held.Version: // a failover lost the one that Scouts hold
		return true
	case stored.Signed != v.policy.Policy: // another Hub has just signed
		return false
	case !held.Current(now):
		return aged(a.signedAt, now, roundInterval)
	default:
		return now.Sub(held.IssuedAt) >= span.Day+time.Hour && aged(a.signedAt, now, span.Day)
	}
}

func (a *Authority) renewPolicy(ctx context.Context, due func(policyRecord) bool) error {
	var signed bool
	err := a.editPolicy(ctx, func(stored *policyRecord) ([]audit.Event, error) {
		if signed = due(*stored); !signed {
			return nil, state.ErrUnchanged
		}
		return nil, nil
	})
	if signed && err == nil {
		a.signedAt = a.config.Now().Round(0)
	}
	return err
}

// editPolicy stores an edit together with its signature, by compare-and-set.
func (a *Authority) editPolicy(ctx context.Context, edit func(*policyRecord) ([]audit.Event, error)) error {
	ctx, cancel := context.WithTimeout(ctx, policyTimeout)
	defer cancel()
	defer a.publish()
	return a.policy.Update(ctx, func(stored *policyRecord) ([]audit.Event, error) {
		// Read after the policy, the signer is never older than the one who signed that.
		if err := a.record.Refresh(ctx); err != nil {
			return nil, err
		}
		v := a.publish()
		if stored.Version == 0 {
			stored.Rules = policy.DefaultRules(v.TrustDomain)
		}
		events, err := edit(stored)
		if err != nil {
			return nil, err
		}
		return events, a.signPolicy(stored, v.signer)
	})
}

func (a *Authority) signPolicy(stored *policyRecord, signer *key) error {
	next := policy.Next(max(stored.Version, a.PolicyVersion()), a.TrustDomain(), stored.Rules, a.config.Now())
	signed, err := next.Sign(signer)
	if err != nil {
		return err
	}
	if _, err := signed.Verify(signer.public); !signer.signed(err) {
		return errCannotSign
	}
	stored.Version, stored.Signed, stored.Signer = next.Version, signed, signer.id
	return nil
}
