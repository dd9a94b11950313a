package lineage

import (
	"bytes"
	"crypto/x509"
	"slices"
	"time"

	"cyphers.example/scout/domain/attest"
	"cyphers.example/scout/domain/audit"
	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/identity"
	"cyphers.example/scout/domain/pki"
)

// Overlap is how long a retired certificate may still be about without raising suspicion:
// a request can be in flight, or a connection open, while its successor is first used.
const Overlap = time.Minute

const recoverHint = "`scout-hub token create --recover %s`, then `scout enroll --replace` on the host"

// PresentedCertificate is a certificate shown in a handshake, which has proven that the peer holds its key.
type PresentedCertificate struct {
	Certificate *x509.Certificate
	From        audit.Origin
	// Grace is how long past its expiry the certificate is accepted on this port.
	Grace time.Duration
	// CAs are those that the Hub has not retired.
	CAs []*x509.Certificate
	// JustRetired says that a clock that never steps puts its retirement within the Overlap.
	JustRetired bool
}

// Admit is the one test of both ports: the agent is not revoked, and the certificate is
// active, a candidate or adoptable. Passing counts as use, which makes it the active one.
func (f *AgentRecord) Admit(shown PresentedCertificate, now time.Time) error {
	known := f.find(pki.SerialOf(shown.Certificate))
	if known == nil {
		return f.adopt(shown, now)
	}
	// Equal bytes stand in for verifying the chain, at a hundredth of the cost.
	if !bytes.Equal(known.DER, shown.Certificate.Raw) {
		return UnknownCertificate()
	}
	if err := f.checkNotRevoked(); err != nil {
		return err
	}
	switch {
	case known.State == Revoked:
		return fault.Denied.Errorf("the certificate %s was revoked", known.Serial).Code(fault.CertificateRevoked).
			Hint("the agent was recovered elsewhere; give this host its own identity with `scout enroll --replace`")
	case known.State == Retired:
		if now.Sub(known.EndedAt) > Overlap && !shown.JustRetired {
			f.Flag(shown.From, "the retired certificate "+known.Serial.String()+" was presented", now)
		}
		return superseded(known.Serial)
	case !slices.ContainsFunc(shown.CAs, func(ca *x509.Certificate) bool { return pki.CertificateFingerprint(ca) == known.CA }):
		return fault.Denied.Errorf("the certificate's CA was retired").Code(fault.CertificateUnknown).Hint(recoverHint, f.Agent.ID)
	}
	if err := f.checkNotExpired(shown, now); err != nil {
		return err
	}
	if known.State == Candidate {
		known.State = Active
		f.change.Moved = append(f.change.Moved, *known)
		f.makeCurrent(*known, now)
	}
	return nil
}

// adopt takes back a certificate that this Hub issued after the backup it was restored from.
func (f *AgentRecord) adopt(shown PresentedCertificate, now time.Time) error {
	cert := shown.Certificate
	segment, id, named := identity.AgentOf(identity.URIOf(cert))
	issuer := slices.IndexFunc(shown.CAs, func(ca *x509.Certificate) bool { return pki.CheckScout(cert, ca) == nil })
	adopted := pki.SerialOf(cert)
	if !named || id != f.Agent.ID || issuer < 0 || adopted.Generation() == 0 {
		return UnknownCertificate()
	}
	if err := f.checkNotRevoked(); err != nil {
		return err
	}
	if adopted.Generation() <= f.Agent.Floor {
		return superseded(adopted)
	}
	if err := f.checkNotExpired(shown, now); err != nil {
		return err
	}
	if f.Agent.Revision == 0 {
		f.Agent.Profile, f.Agent.EnrolledAt = identity.Profile{Name: cert.Subject.CommonName, Segment: segment}, now
	}
	f.Agent.Chip, _ = attest.ParseChip(cert.Subject.SerialNumber) // none, unless it was attested
	f.Agent.Floor = adopted.Generation()
	active := record(cert, pki.CertificateFingerprint(shown.CAs[issuer]), Active, now)
	f.add(active)
	f.makeCurrent(active, now)
	f.note(shown.From.Did("agent.adopt", now, "adopted the certificate %s", adopted))
	return nil
}

// makeCurrent retires every live certificate but this one.
func (f *AgentRecord) makeCurrent(active Certificate, now time.Time) {
	for i := range f.Certificates {
		if other := &f.Certificates[i]; other.Live() && other.Serial != active.Serial {
			f.retire(other, now)
		}
	}
	f.Agent.Current, f.Agent.SeenAt = active.Summary, now
}

// checkNotExpired lets a certificate that starts in the future pass: it is from a time when
// the Hub's clock ran ahead, and its holder must be able to replace it.
func (f *AgentRecord) checkNotExpired(shown PresentedCertificate, now time.Time) error {
	end := shown.Certificate.NotAfter
	if !now.After(end.Add(shown.Grace)) {
		return nil
	}
	return fault.Denied.Errorf("the certificate expired at %s, and the Hub's clock says %s",
		end.UTC().Format(time.RFC3339), now.UTC().Format(time.RFC3339)).Code(fault.CertificateExpired).
		Hint("raise the Hub's setting expiry_grace; or "+recoverHint, f.Agent.ID)
}

func superseded(serial pki.Serial) error {
	return fault.Denied.Errorf("the certificate %s has been replaced by a newer one", serial).Code(fault.CertificateRetired).
		Hint("this is a copy or an old snapshot of another host; give it its own identity with `scout enroll --replace`")
}

// UnknownCertificate is the refusal of a certificate that is not this Hub's.
func UnknownCertificate() error {
	return fault.Denied.Errorf("the certificate is not from a CA that this Hub accepts").Code(fault.CertificateUnknown).
		Hint("check the Hub's address, or run `scout enroll --replace` with a new token")
}
