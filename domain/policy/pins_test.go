package policy_test

import (
	"crypto/ecdsa"
	"crypto/x509"
	"encoding/base64"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/go-jose/go-jose/v4"

	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/pki"
	"cyphers.example/scout/domain/policy"
	"cyphers.example/scout/test/rig"
	"cyphers.example/scout/test/rig/forge"
)

// history is a Hub that replaced its CA, then its signer, then its CA again.
type history struct {
	cas     [3]pki.Fingerprint
	signers [2]*ecdsa.PrivateKey
	list    []policy.Succession
}

func newHistory(t testing.TB) history {
	h := history{signers: [2]*ecdsa.PrivateKey{forge.Key(t), forge.Key(t)}}
	for i := range h.cas {
		h.cas[i] = pki.KeyFingerprint(forge.Key(t).Public())
	}
	h.list = []policy.Succession{
		h.move(0, 1, 0), rig.Must(policy.NewSignerSuccession(h.signers[1].Public(), h.signers[0])), h.move(0, 1, 1), h.move(1, 2, 1),
	}
	return h
}

func (h history) move(from, to, signer int) policy.Succession {
	return rig.Must(policy.NewCASuccession(h.cas[from], h.cas[to], h.signers[signer]))
}

func (h history) pins(ca, signer int) policy.Pins {
	return policy.Pins{CA: h.cas[ca], Signer: pki.KeyFingerprint(h.signers[signer].Public())}
}

func TestEveryEarlierPairOfPinsCatchesUp(t *testing.T) {
	h := newHistory(t)
	for _, from := range []policy.Pins{h.pins(0, 0), h.pins(1, 0), h.pins(0, 1), h.pins(1, 1), h.pins(2, 1)} {
		progress, err := from.Follow(nil, h.list)
		if err != nil || progress.Pins != h.pins(2, 1) {
			t.Fatalf("from %v: reached %v, %v", from, progress.Pins, err)
		}
		if !from.LeadTo(progress.Pins, progress.Successions) {
			t.Errorf("from %v: what was stored does not lead to today's pins", from)
		}
		again, err := progress.Pins.Follow(progress.Successions, h.list)
		if err != nil || again.Pins != progress.Pins || !slices.Equal(again.Successions, progress.Successions) {
			t.Errorf("from %v: the same list again changed something: %v", from, err)
		}
	}
}

func TestAHostWhoseRotationFailedFollowsTheSameStepsAgain(t *testing.T) {
	h := newHistory(t)
	stored := rig.Must(h.pins(0, 0).Follow(nil, h.list)).Successions
	if progress, err := h.pins(0, 1).Follow(stored, h.list); err != nil || progress.Pins != h.pins(2, 1) {
		t.Errorf("reached %v, %v", progress.Pins, err)
	}
}

// signedAs is a signer's succession with a good signature, whatever its pins say.
func signedAs(signer *ecdsa.PrivateKey, pins string, next *ecdsa.PrivateKey) policy.Succession {
	encode := func(key *ecdsa.PrivateKey) string {
		return base64.StdEncoding.EncodeToString(rig.Must(x509.MarshalPKIXPublicKey(key.Public())))
	}
	payload := fmt.Sprintf(`{"succession": "signer", %s, "signer_key": %q, "new_key": %q}`, pins, encode(signer), encode(next))
	signed := rig.Must(rig.Must(jose.NewSigner(jose.SigningKey{Algorithm: jose.ES384, Key: signer}, nil)).Sign([]byte(payload)))
	return policy.Succession(rig.Must(signed.CompactSerialize()))
}

func TestASuccessionThatIsNotTheSignersIsSkipped(t *testing.T) {
	h := newHistory(t)
	stranger := forge.Key(t)
	genuine, foreign := strings.Split(string(h.list[0]), "."), strings.Split(string(h.move(0, 1, 1)), ".")
	for name, succession := range map[string]policy.Succession{
		"from another signer":    rig.Must(policy.NewCASuccession(h.cas[0], h.cas[1], stranger)),
		"a stranger's successor": rig.Must(policy.NewSignerSuccession(h.signers[1].Public(), stranger)),
		"a swapped signature":    policy.Succession(genuine[0] + "." + genuine[1] + "." + foreign[2]),
		"for another's place":    signedAs(h.signers[0], `"old": "`+h.pins(0, 1).Signer.String()+`", "new": "`+pki.KeyFingerprint(stranger.Public()).String()+`"`, stranger),
		"with another's key":     signedAs(h.signers[0], `"old": "`+h.pins(0, 0).Signer.String()+`", "new": "`+h.pins(0, 1).Signer.String()+`"`, stranger),
		"starting elsewhere":     h.move(1, 2, 0),
		"a policy":               policy.Succession(rig.Must(issued(today).Sign(h.signers[0]))),
	} {
		progress, err := h.pins(0, 0).Follow(nil, []policy.Succession{succession})
		if err != nil || progress.Pins != h.pins(0, 0) || len(progress.Successions) > 0 {
			t.Errorf("%s: reached %v with %d stored, %v", name, progress.Pins, len(progress.Successions), err)
		}
	}
}

func TestASuccessionThatLeadsBackwardsIsRefused(t *testing.T) {
	h := newHistory(t)
	for name, back := range map[string]policy.Succession{
		"CA":     h.move(2, 0, 1),
		"signer": rig.Must(policy.NewSignerSuccession(h.signers[0].Public(), h.signers[1])),
	} {
		_, byStored := h.pins(2, 1).Follow(h.list, []policy.Succession{back})
		_, byOffered := h.pins(2, 1).Follow(nil, append(slices.Clone(h.list), back))
		if fault.KindOf(byStored) != fault.Trust || fault.KindOf(byOffered) != fault.Trust {
			t.Errorf("%s: got %v and %v", name, byStored, byOffered)
		}
	}
}

func TestStoredPinsNeedAPathFromTheConfigs(t *testing.T) {
	h := newHistory(t)
	forged := []policy.Succession{rig.Must(policy.NewCASuccession(h.cas[0], h.cas[1], forge.Key(t)))}
	for name, c := range map[string]struct{ got, want bool }{
		"the same":             {h.pins(0, 0).LeadTo(h.pins(0, 0), nil), true},
		"only the CA given":    {policy.Pins{CA: h.cas[0]}.LeadTo(h.pins(2, 1), h.list), true},
		"a swapped CA":         {h.pins(0, 0).LeadTo(h.pins(1, 0), nil), false},
		"a swapped signer":     {h.pins(0, 0).LeadTo(h.pins(0, 1), h.list[:1]), false},
		"a forged succession":  {h.pins(0, 0).LeadTo(h.pins(1, 0), forged), false},
		"the config is ahead":  {h.pins(2, 1).LeadTo(h.pins(1, 1), h.list), false},
		"by a replaced signer": {h.pins(0, 1).LeadTo(h.pins(1, 1), h.list[:2]), false},
	} {
		if c.got != c.want {
			t.Errorf("%s: %t", name, c.got)
		}
	}
}

func FuzzSuccession(f *testing.F) {
	h := newHistory(f)
	f.Add(string(h.list[0]))
	f.Add(string(h.list[1]))
	f.Fuzz(func(t *testing.T, compact string) {
		progress, err := h.pins(0, 0).Follow(nil, []policy.Succession{policy.Succession(compact)})
		if err == nil && !slices.Contains([]policy.Pins{h.pins(0, 0), h.pins(1, 0), h.pins(0, 1)}, progress.Pins) {
			t.Errorf("reached %v, which the signer never named", progress.Pins)
		}
	})
}
