package policy_test

import (
	"encoding/base64"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/spiffe/go-spiffe/v2/spiffeid"

	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/pki"
	"cyphers.example/scout/domain/policy"
	"cyphers.example/scout/domain/span"
	"cyphers.example/scout/test/rig"
	"cyphers.example/scout/test/rig/forge"
)

var (
	domain = spiffeid.RequireTrustDomainFromString("scout.internal")
	today  = time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)
)

func issued(at time.Time) policy.Policy {
	return policy.Next(0, domain, policy.DefaultRules(domain), at)
}

func TestAnExactRuleWinsThenTheLongestPrefixOfWholeSegments(t *testing.T) {
	const agent = "spiffe://scout.internal/agent"
	rules := policy.Rules{{Resource: agent + "/edge/*"}, {Resource: agent + "/edge/a"}, {Resource: agent + "/*"}}
	for uri, want := range map[string]policy.Pattern{
		agent + "/edge/a": agent + "/edge/a", agent + "/edge/ab": agent + "/edge/*", agent + "/edges/a": agent + "/*",
		agent: "", agent + "s/a": "", "spiffe://other.internal/agent/edge/a": "",
	} {
		if got := rules.For(spiffeid.RequireFromString(uri)).Resource; got != want {
			t.Errorf("%s: the rule for %q, want %q", uri, got, want)
		}
	}
	if (policy.Rule{}).Accepts(spiffeid.RequireFromPath(domain, "/hub")) {
		t.Error("no rule accepted the Hub")
	}
}

func TestEachRevocationCheckAllowsWhatItShould(t *testing.T) {
	for check, want := range map[policy.RevocationCheck][3]bool{
		policy.Required: {true, false, false}, policy.SoftFail: {true, false, true}, policy.NoCheck: {true, true, true},
		"from-a-later-release": {true, false, false},
	} {
		if got := [3]bool{check.Allows(pki.Good), check.Allows(pki.Revoked), check.Allows(pki.Undetermined)}; got != want {
			t.Errorf("%s allows good, revoked, undetermined: %v", check, got)
		}
	}
}

func TestMalformedAndAmbiguousRulesAreRefused(t *testing.T) {
	good := policy.DefaultRules(domain)[0]
	if err := (policy.Rules{good}).Check(); err != nil {
		t.Fatal(err)
	}
	for name, rules := range map[string]policy.Rules{
		"twice":            {good, good},
		"no check":         {{Resource: good.Resource}},
		"wildcard in name": {{Resource: "spiffe://scout.internal/agent/a*", RevocationCheck: policy.Required}},
		"bad peer":         {{Resource: good.Resource, Accept: []policy.Pattern{"hub"}, RevocationCheck: policy.Required}},
	} {
		if err := rules.Check(); fault.KindOf(err) != fault.Usage {
			t.Errorf("%s: %v", name, err)
		}
	}
}

func TestOnlyTheSignersES384SignatureVerifies(t *testing.T) {
	signer := forge.Key(t)
	signed := rig.Must(issued(today).Sign(signer))
	if got, err := signed.Verify(signer.Public()); err != nil || got.Version != today.UnixMilli() {
		t.Fatalf("got version %d, %v", got.Version, err)
	}
	parts, later := strings.Split(string(signed), "."), strings.Split(string(rig.Must(issued(today.Add(time.Hour)).Sign(signer))), ".")
	long := issued(today)
	long.Rules = policy.Rules{{Resource: policy.Pattern(strings.Repeat("a", policy.MaxSize))}}
	large, _ := long.Sign(signer) // it is signed all the same
	for name, forged := range map[string]policy.Signed{
		"another signer":  rig.Must(issued(today).Sign(forge.Key(t))),
		"another payload": policy.Signed(parts[0] + "." + later[1] + "." + parts[2]),
		"alg none":        policy.Signed(base64.RawURLEncoding.EncodeToString([]byte(`{"alg":"none"}`)) + "." + parts[1] + "."),
		"a succession":    policy.Signed(rig.Must(policy.NewSignerSuccession(forge.Key(t).Public(), signer))),
		"too large":       large,
	} {
		if _, err := forged.Verify(signer.Public()); err == nil {
			t.Errorf("%s verified", name)
		}
	}
}

func TestAPolicyNeverRollsBack(t *testing.T) {
	held := issued(today)
	with := func(p policy.Policy, edit func(*policy.Policy)) policy.Policy { edit(&p); return p }
	runaway := with(held, func(p *policy.Policy) { p.Version *= 2 })
	month := today.Add(31 * span.Day)
	for name, c := range map[string]struct {
		held, offered policy.Policy
		now           time.Time
		taken, older  bool
	}{
		"the first":                  {policy.Policy{}, held, today, true, false},
		"the same again":             {held, held, today, true, false},
		"a higher version":           {held, policy.Next(held.Version, domain, nil, today), today, true, false},
		"a lower version":            {held, issued(today.Add(-time.Second)), today, false, true},
		"other rules, same version":  {held, with(held, func(p *policy.Policy) { p.Rules = nil }), today, false, true},
		"later, while held is good":  {runaway, issued(today.Add(span.Day)), today.Add(span.Day), false, true},
		"later, once held has ended": {runaway, issued(month), month, true, false},
		"earlier, once held ended":   {held, with(issued(today.Add(-time.Second)), func(p *policy.Policy) { p.ExpiresAt = month.Add(span.Day) }), month, false, true},
		"expired":                    {policy.Policy{}, held, month, false, false},
		"not yet valid":              {held, issued(month), today, false, false},
		"by a clock 50 min behind":   {policy.Policy{}, held, today.Add(-50 * time.Minute), true, false},
		"for another trust domain":   {held, policy.Next(held.Version, spiffeid.RequireTrustDomainFromString("other.org"), nil, today), today, false, false},
	} {
		err := policy.CheckUpdate(c.held, c.offered, domain, c.now)
		if (err == nil) != c.taken || strings.Contains(fmt.Sprint(err), "not newer") != c.older {
			t.Errorf("%s: %v", name, err)
		}
	}
}

func FuzzPolicy(f *testing.F) {
	signer := forge.Key(f)
	f.Add(string(rig.Must(issued(today).Sign(signer))))
	f.Fuzz(func(t *testing.T, compact string) {
		if p, err := policy.Signed(compact).Verify(signer.Public()); err == nil && p.Version != today.UnixMilli() {
			t.Errorf("a policy that was never signed verified: %+v", p)
		}
	})
}
