package lineage

import (
	"crypto/x509"
	"testing"
	"time"

	"github.com/spiffe/go-spiffe/v2/spiffeid"

	"cyphers.example/scout/domain/attest"
	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/pki"
	"cyphers.example/scout/test/rig/forge"
)

// certify issues as a Hub does, since the tests read the mark back.
func (f *fixture) certify(agent Agent, generation pki.Generation) (*x509.Certificate, error) {
	return pki.Issuer{Chain: pki.Chain{f.ca.Cert}, Key: f.ca.Key}.IssueScout(pki.ScoutProfile{
		URI: spiffeid.RequireFromString(agentURI + "one"), Name: "one", Key: forge.Key(f.t).Public(),
		Generation: generation, Life: time.Hour, Chip: agent.Chip.Hex(), Sealed: agent.Sealed,
	}, time.Now())
}

func (f *fixture) proving(chip attest.Chip, sealed bool) IssueRequest {
	request := f.apply(chip)
	request.Sealed, request.Sign = sealed, f.certify
	return request
}

func (f *fixture) wantSealed(sealed bool) {
	f.t.Helper()
	if f.Agent.Chip.IsZero() || f.Agent.Sealed != sealed || f.Agent.KeyMadeInTPM() == sealed {
		f.t.Fatalf("the agent has the chip %q, and Sealed is %v", f.Agent.Chip, f.Agent.Sealed)
	}
}

func TestNoRotationOrRecoveryTurnsAKeyMadeInsideIntoASealedOne(t *testing.T) {
	f, now, chip, token := newFixture(t), time.Now(), attest.ChipOf(forge.Key(t).Public()), liveToken()
	token.RequireTPM = true
	f.expect(errorOf(newFixture(t).Redeem(token, f.proving(chip, true), now)), fault.AttestationFailed)
	token.AllowSealed = true
	active := f.use(f.Redeem(token, f.proving(chip, true), now))
	f.expect(errorOf(f.Rotate(active, f.proving(attest.Chip{}, false), now)), fault.AttestationRequired)
	f.expect(errorOf(f.Rotate(active, f.proving(attest.ChipOf(forge.Key(t).Public()), true), now)), fault.AttestationFailed)

	// A stronger certificate that is never used changes nothing.
	f.expect(errorOf(f.Rotate(active, f.proving(chip, false), now)), "")
	f.wantSealed(true)
	active = f.use(f.Rotate(active, f.proving(chip, true), now))
	f.wantSealed(true)

	spare, err := f.Rotate(active, f.proving(chip, true), now)
	f.expect(err, "")
	active = f.use(f.Rotate(active, f.proving(chip, false), now))
	f.wantSealed(false)
	cert, _ := x509.ParseCertificate(spare.DER)
	f.expect(f.show(cert, now), fault.CertificateRetired)
	f.expect(errorOf(f.Rotate(active, f.proving(chip, true), now)), fault.AttestationFailed)
	token.Recovers = f.Agent.ID // as if made while the agent was sealed
	f.expect(errorOf(f.Redeem(token, f.proving(chip, true), now)), fault.AttestationFailed)
}

func TestAdoptionKeepsASealedKeySealedAndAStrongerOneStrong(t *testing.T) {
	f, chip := newFixture(t), attest.ChipOf(forge.Key(t).Public())
	adopt := func(generation pki.Generation, sealed bool) error {
		cert, err := f.certify(Agent{Chip: chip, Sealed: sealed}, generation)
		f.expect(err, "")
		return f.show(cert, time.Now())
	}
	f.expect(adopt(1, true), "")
	f.wantSealed(true)
	f.expect(adopt(2, false), "")
	f.wantSealed(false)
	f.expect(adopt(3, true), fault.CertificateUnknown)
	f.wantSealed(false)
}

// A Hub of the first release that was cut off may come back after sealed keys are in use.
func TestWhatAnOlderHubWroteOfTheChipGivesWayToTheCertificate(t *testing.T) {
	chip, token, now := attest.ChipOf(forge.Key(t).Public()), liveToken(), time.Now()
	token.RequireTPM, token.AllowSealed = true, true
	for _, c := range []struct {
		sealed bool
		left   attest.Chip
		weaker attest.Chip
		want   fault.Code
	}{
		{sealed: false, left: chip, weaker: chip, want: fault.AttestationFailed},
		{sealed: true, want: fault.AttestationRequired},
	} {
		f := newFixture(t)
		issued, err := f.Redeem(token, f.proving(chip, c.sealed), now)
		active := f.use(issued, err)
		f.AgentRecord = f.Stored()
		f.Agent.Chip, f.Agent.Sealed = c.left, true
		for _, want := range []bool{true, false} {
			f.use(issued, nil)
			if _, changed := f.Change(); changed != want {
				t.Errorf("the change is stored: %t, want %t", changed, want)
			}
			f.AgentRecord = f.Stored()
		}
		f.wantSealed(c.sealed)
		f.expect(errorOf(f.Rotate(active, f.proving(c.weaker, true), now)), c.want)
	}
}
