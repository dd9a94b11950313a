package ca_test

import (
	"fmt"
	"reflect"
	"testing"

	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/identity"
	"cyphers.example/scout/domain/policy"
	"cyphers.example/scout/test/rig"
)

const (
	everyone = "spiffe://scout.internal/agent/*"
	theHub   = "spiffe://scout.internal/hub"
)

func rule(resource string, accept ...policy.Pattern) policy.Rule {
	return policy.Rule{Resource: policy.Pattern(resource), Accept: accept, RevocationCheck: policy.Required}
}

func TestRulesThatCutAScoutOffNeedForce(t *testing.T) {
	h := newHub(t)
	apply := func(force bool, rules ...policy.Rule) error {
		return h.ApplyRules(t.Context(), remote, append(policy.Rules{}, rules...), force)
	}
	fails(t, apply(false), fault.Usage, "a new Scout", "--force")

	web, db, version := h.enroll("web"), h.enroll("db"), h.PolicyVersion()
	butDB := []policy.Rule{rule(everyone, theHub), rule(identity.URIOf(db).String(), "spiffe://scout.internal/other")}
	fails(t, apply(false, butDB...), fault.Usage, "1 of 2", `"db"`)
	fails(t, apply(false, rule("spiffe://scout.internal/agent/web/*", theHub)), fault.Usage, "2 of 2")
	if h.PolicyVersion() != version {
		t.Error("refused rules were signed")
	}
	ok(t, apply(true, butDB...))
	h.revoke(db)
	ok(t, apply(false, rule(identity.URIOf(web).String(), theHub)))
}

func TestBadRulesAreRefusedEvenByForce(t *testing.T) {
	h := newHub(t)
	var huge policy.Rules
	for i := range 3000 {
		huge = append(huge, rule(fmt.Sprint("spiffe://scout.internal/agent/default/", i), theHub))
	}
	before := h.Policy()
	for reason, rules := range map[string]policy.Rules{
		`no "rules"`: nil, "not a SPIFFE name": {rule("*", theHub)}, "two rules": {rule(everyone), rule(everyone)},
		"revocation_check": {{Resource: everyone}}, "the limit is": huge,
	} {
		fails(t, h.ApplyRules(t.Context(), remote, rules, true), fault.Usage, reason)
	}
	if h.Policy() != before || len(h.Warnings()) > 0 {
		t.Errorf("the policy changed, or the Hub warns: %v", h.Warnings())
	}
}

func TestAppliedRulesReachEveryHubAndOutliveARestart(t *testing.T) {
	h := newHub(t)
	other, rules := h.second(), policy.Rules{rule(everyone, theHub, "spiffe://scout.internal/relay")}
	var pushed []policy.Signed
	other.OnPolicy(func(signed policy.Signed) { pushed = append(pushed, signed) })
	ok(t, h.ApplyRules(t.Context(), remote, rules, false))
	if shown := rig.Must(other.CurrentRules(t.Context())); !reflect.DeepEqual(shown, rules) || len(pushed) != 1 || pushed[0] != h.Policy().Policy {
		t.Errorf("the other Hub shows %v, and pushed %d policies", shown, len(pushed))
	}
	version := h.PolicyVersion()
	ok(t, h.open("first"))
	if !reflect.DeepEqual(h.Rules(), rules) || h.PolicyVersion() <= version {
		t.Errorf("after a restart: version %d, with %v", h.PolicyVersion(), h.Rules())
	}
}

func TestThePolicyMovesForwardAfterAFailoverLostItsLatestSigning(t *testing.T) {
	h := newHub(t)
	ctx := t.Context()
	earlier := rig.Must(h.Store.Document(ctx, "policy"))
	ok(t, h.ApplyRules(ctx, remote, h.Rules(), false))
	lost := h.PolicyVersion()
	h.OnPolicy(func(policy.Signed) {
		if h.PolicyVersion() <= lost {
			t.Errorf("pushed version %d to Scouts that hold %d", h.PolicyVersion(), lost)
		}
	})
	earlier.Version = rig.Must(h.Store.Document(ctx, "policy")).Version
	ok(t, h.Store.PutDocument(ctx, "policy", earlier))
	if ok(t, h.Refresh(ctx)); h.PolicyVersion() <= lost {
		t.Errorf("the Hub stays at version %d, and Scouts hold %d", h.PolicyVersion(), lost)
	}
}
