package lineage

import (
	"bytes"
	"crypto/x509"
	"slices"
	"time"

	"cyphers.example/scout/domain/audit"
	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/identity"
	"cyphers.example/scout/domain/pki"
)

// Overlap is how long a retired certificate may still be presented without raising the clone flag. A request can
// be in flight, or a connection open, while its successor is first used.
const Overlap = time.Minute

const recoverHint = "`scout-hub token create --recover %s`, then `scout enroll --replace` on the host"

// PresentedCertificate is a certificate from a handshake, which proved that the peer holds its key.
type PresentedCertificate struct {
	Certificate *x509.Certificate
	From        audit.Origin
	// Grace is how long past its expiry the certificate is accepted on this port.
	Grace time.Duration
	// CAs are the CAs that the Hub has not retired.
	CAs []*x509.Certificate
	// JustRetired is set if the monotonic clock puts its retirement within the Overlap.
	JustRetired bool
	// Holders lists the agents that have an instance. It is called only to adopt a joined host.
	Holders func(Instance) ([]Agent, error)
}

// Admit is the admission test of both ports: the agent is not revoked, and the certificate is active, a candidate
// or adoptable. A certificate that passes becomes the active one.
func (r *AgentRecord) Admit(presented PresentedCertificate, now time.Time) error {
	known := r.find(pki.SerialOf(presented.Certificate))
	if known == nil {
		return r.adopt(presented, now)
	}
	// Comparing with the stored bytes replaces verifying the chain, at a hundredth of the cost.
	if !bytes.Equal(known.DER, presented.Certificate.Raw) {
		return UnknownCertificate()
	}
	if err := r.checkNotRevoked(); err != nil {
		return err
	}
	switch {
	case known.State == Revoked:
		return fault.Denied.Errorf("the certificate %s was revoked", known.Serial).Code(fault.CertificateRevoked).
			Hint("the agent was recovered elsewhere; give this host its own identity with `scout enroll --replace`")
	case known.State == Retired:
		if now.Sub(known.EndedAt) > Overlap && !presented.JustRetired {
			r.Flag(presented.From, "the retired certificate "+known.Serial.String()+" was presented", now)
		}
		return superseded(known.Serial)
	case !slices.ContainsFunc(presented.CAs, func(ca *x509.Certificate) bool { return pki.CertificateFingerprint(ca) == known.CA }):
		return fault.Denied.Errorf("the certificate's CA was retired").Code(fault.CertificateUnknown).Hint(recoverHint, r.Agent.ID)
	}
	if err := r.checkNotExpired(presented, now); err != nil {
		return err
	}
	if known.State == Candidate {
		known.State = Active
		r.noteKeyInUse(presented.Certificate)
		r.change.Moved = append(r.change.Moved, *known)
		r.makeCurrent(*known, now)
	} else {
		r.followCertificate(*known, presented.Certificate)
	}
	r.withdrawReturn(presented.From, now)
	return nil
}

// adopt accepts a certificate that this Hub issued after the backup that it was restored from.
func (r *AgentRecord) adopt(presented PresentedCertificate, now time.Time) error {
	cert := presented.Certificate
	segment, id, named := identity.AgentOf(identity.URIOf(cert))
	issuer := slices.IndexFunc(presented.CAs, func(ca *x509.Certificate) bool { return pki.CheckScout(cert, ca) == nil })
	adopted := pki.SerialOf(cert)
	if !named || id != r.Agent.ID || issuer < 0 || adopted.Generation() == 0 {
		return UnknownCertificate()
	}
	if err := r.checkNotRevoked(); err != nil {
		return err
	}
	if adopted.Generation() <= r.Agent.Floor {
		if r.wasForgotten(presented, now) {
			r.Flag(presented.From, "the retired certificate "+adopted.String()+" was presented", now)
		}
		return superseded(adopted)
	}
	if err := r.checkNotExpired(presented, now); err != nil {
		return err
	}
	other, err := r.adoptInstance(presented)
	if err != nil {
		return err
	}
	if err := r.Agent.adoptChip(cert); err != nil {
		return err
	}
	if r.Agent.Revision == 0 {
		r.Agent.Profile, r.Agent.EnrolledAt = identity.Profile{Name: pki.NameOf(cert), Segment: segment}, now
	}
	r.Agent.Floor = adopted.Generation()
	active := newCertificate(cert, pki.CertificateFingerprint(presented.CAs[issuer]), Active, now)
	r.add(active)
	r.makeCurrent(active, now)
	r.audit(presented.From.Did("agent.adopt", now, "adopted the certificate %s", adopted))
	if other != "" {
		r.raise(SharedInstance, presented.From, "the agent "+string(other)+" has its instance", now)
	}
	r.withdrawReturn(presented.From, now)
	return nil
}

// makeCurrent retires every live certificate but this one.
func (r *AgentRecord) makeCurrent(active Certificate, now time.Time) {
	for i := range r.Certificates {
		if other := &r.Certificates[i]; other.Live() && other.Serial != active.Serial {
			r.retire(other, now)
		}
	}
	r.Agent.Current, r.Agent.SeenAt = active.Summary, now
}

// checkNotExpired accepts a certificate that is not yet valid. It was issued while the Hub's clock ran ahead, and
// its holder must be able to replace it.
func (r *AgentRecord) checkNotExpired(presented PresentedCertificate, now time.Time) error {
	end := presented.Certificate.NotAfter
	if !now.After(end.Add(presented.Grace)) {
		return nil
	}
	return fault.Denied.Errorf("the certificate expired at %s, and the Hub's clock says %s",
		end.UTC().Format(time.RFC3339), now.UTC().Format(time.RFC3339)).Code(fault.CertificateExpired).
		Hint("raise the Hub's setting expiry_grace; or "+recoverHint, r.Agent.ID)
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
