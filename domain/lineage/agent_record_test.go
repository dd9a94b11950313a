package lineage

// Whole lives are tested against the real store, in package enrollment. These are the
// refusals that take a race or a TPM to reach from there.

import (
	"crypto/x509"
	"errors"
	"math/big"
	"testing"
	"time"

	"cyphers.example/scout/domain/attest"
	"cyphers.example/scout/domain/audit"
	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/identity"
	"cyphers.example/scout/domain/pki"
	"cyphers.example/scout/test/rig/forge"
)

const agentURI = "spiffe://scout.internal/agent/default/"

type fixture struct {
	AgentRecord
	t  *testing.T
	ca forge.Holder
}

func newFixture(t *testing.T) *fixture {
	return &fixture{AgentRecord: AgentRecord{Agent: Agent{ID: "one"}}, t: t, ca: forge.Root(t, "CA")}
}

func (f *fixture) leaf(id identity.AgentID, serial *big.Int) *x509.Certificate {
	return f.ca.Leaf(f.t, agentURI+string(id), x509.ExtKeyUsageClientAuth, func(c *x509.Certificate) { c.SerialNumber = serial }).Cert
}

// apply asks with a new key, which was made in the chip if that is set.
func (f *fixture) apply(chip attest.Chip) IssueRequest {
	return IssueRequest{
		Key: pki.KeyFingerprint(forge.Key(f.t).Public()), CA: pki.CertificateFingerprint(f.ca.Cert),
		Prove: func() (attest.Chip, error) {
			if chip.IsZero() {
				return chip, fault.Denied.Errorf("no proof").Code(fault.AttestationRequired)
			}
			return chip, nil
		},
		Sign: func(agent Agent, generation pki.Generation) (*x509.Certificate, error) {
			return f.leaf(agent.ID, pki.NewSerial(generation).Int()), nil
		},
	}
}

func (f *fixture) show(cert *x509.Certificate, now time.Time) error {
	return f.Admit(PresentedCertificate{Certificate: cert, CAs: []*x509.Certificate{f.ca.Cert}}, now)
}

// use makes a certificate that was just issued the active one.
func (f *fixture) use(issued Certificate, err error) pki.Serial {
	f.t.Helper()
	cert, unreadable := x509.ParseCertificate(issued.DER)
	f.expect(errors.Join(err, unreadable), "")
	f.Agent.Revision++
	f.expect(f.show(cert, time.Now()), "")
	return issued.Serial
}

func (f *fixture) expect(err error, code fault.Code) {
	f.t.Helper()
	if fault.CodeOf(err) != code || (err == nil) != (code == "") {
		f.t.Fatalf("got %v, want the code %q", err, code)
	}
}

func errorOf(_ Certificate, err error) error { return err }

func liveToken() TokenRecord { return TokenRecord{Uses: 1, ExpiresAt: time.Now().Add(time.Hour)} }

func TestARotationIsRefusedIfItsCertificateEndedAfterItsAdmission(t *testing.T) {
	f, now := newFixture(t), time.Now()
	first := f.use(f.Redeem(liveToken(), f.apply(attest.Chip{}), now))
	second := f.use(f.Rotate(first, f.apply(attest.Chip{}), now))
	f.expect(errorOf(f.Rotate(first, f.apply(attest.Chip{}), now)), fault.CertificateRetired)
	f.Revoke(audit.Origin{}, now)
	f.expect(errorOf(f.Rotate(second, f.apply(attest.Chip{}), now)), fault.AgentRevoked)
}

func TestARecoveryTokenMakesNoNewAgent(t *testing.T) {
	f, token := newFixture(t), liveToken()
	token.Recovers = f.Agent.ID
	f.expect(errorOf(f.Redeem(token, f.apply(attest.Chip{}), time.Now())), fault.TokenUnknown)
}

func TestAnAttestedAgentProvesItsOwnChipForEachKey(t *testing.T) {
	f, token, now := newFixture(t), liveToken(), time.Now()
	own, other := attest.ChipOf(forge.Key(t).Public()), attest.ChipOf(forge.Key(t).Public())
	wrong := map[attest.Chip]fault.Code{{}: fault.AttestationRequired, other: fault.AttestationFailed}
	token.RequireTPM, token.Chip = true, own
	for chip, code := range wrong {
		f.expect(errorOf(newFixture(t).Redeem(token, f.apply(chip), now)), code)
	}
	active := f.use(f.Redeem(token, f.apply(own), now))
	for chip, code := range wrong {
		f.expect(errorOf(f.Rotate(active, f.apply(chip), now)), code)
	}
	f.use(f.Rotate(active, f.apply(own), now))
}

func TestOnlyACurrentCertificateThatAHubIssuedToThisAgentIsAdopted(t *testing.T) {
	f, now := newFixture(t), time.Now()
	good := f.leaf(f.Agent.ID, pki.NewSerial(2).Int())
	f.expect(f.show(f.leaf("another", pki.NewSerial(2).Int()), now), fault.CertificateUnknown)
	f.expect(f.show(f.leaf(f.Agent.ID, big.NewInt(77)), now), fault.CertificateUnknown)
	f.expect(f.show(good, good.NotAfter.Add(time.Second)), fault.CertificateExpired)
	if _, changed := f.Change(); changed {
		t.Error("a refusal changed the record")
	}
	f.expect(f.show(good, now), "")
}
