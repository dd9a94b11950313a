package policy_test

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/go-jose/go-jose/v4"
	"github.com/spiffe/go-spiffe/v2/spiffeid"

	"cyphers.example/scout/domain/pki"
	"cyphers.example/scout/domain/policy"
	"cyphers.example/scout/test/rig"
	"cyphers.example/scout/test/rig/forge"
)

func TestAnAddressListIsOnlyWhatItsSignerSignedAsOne(t *testing.T) {
	key, td := forge.Key(t), spiffeid.RequireTrustDomainFromString("scout.internal")
	sign := func(hub string, urls ...string) policy.SignedAddresses {
		return rig.Must(policy.Addresses{TrustDomain: td, Hub: hub, IssuedAt: time.Now(), URLs: urls}.Sign(key))
	}
	good, other := sign("a", "https://new.test:7443"), sign("a", "https://other.test:7443")
	list, signer, err := good.Verify()
	if err != nil || signer != pki.KeyFingerprint(key.Public()) || list.TrustDomain != td || !slices.Equal(list.URLs, []string{"https://new.test:7443"}) {
		t.Fatalf("got %+v from %s: %v", list, signer, err)
	}
	if _, err := policy.Signed(good).Verify(key.Public()); err == nil {
		t.Error("it passes as a policy")
	}
	pins := policy.Pins{Signer: signer}
	if progress, _ := pins.Follow(nil, []policy.Succession{policy.Succession(good)}); progress.Pins != pins || len(progress.Successions) > 0 {
		t.Error("it passes as a succession")
	}

	payload := rig.Must(jose.ParseSignedCompact(string(good), []jose.SignatureAlgorithm{jose.ES384})).UnsafePayloadWithoutVerification()
	retyped := rig.Must(rig.Must(jose.NewSigner(jose.SigningKey{Algorithm: jose.ES384, Key: key}, nil)).
		Sign([]byte(strings.Replace(string(payload), "hub_addresses", "something_else", 1))))
	for name, bad := range map[string]policy.SignedAddresses{
		"a policy":          policy.SignedAddresses(rig.Must(policy.Next(0, td, policy.DefaultRules(td), time.Now()).Sign(key))),
		"a succession":      policy.SignedAddresses(rig.Must(policy.NewSignerSuccession(forge.Key(t).Public(), key))),
		"another type":      policy.SignedAddresses(rig.Must(retyped.CompactSerialize())),
		"another signature": other[:strings.LastIndex(string(other), ".")] + good[strings.LastIndex(string(good), "."):],
		"no URL":            sign("a"),
		"plain HTTP":        sign("a", "http://new.test:7443"),
		"too many URLs":     sign("a", slices.Repeat(list.URLs, policy.MaxURLs+1)...),
		"too many bytes":    sign(strings.Repeat("a", 8<<10), list.URLs...),
	} {
		if _, _, err := bad.Verify(); err == nil {
			t.Errorf("%s passes as an address list", name)
		}
	}
}
