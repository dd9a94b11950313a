package enrollment

import (
	"crypto/x509"
	"slices"
	"time"

	"cyphers.example/scout/domain/lineage"
	"cyphers.example/scout/domain/pki"
)

// admissionMemory covers the time between a host's request for its manifest and those for its certificates.
const admissionMemory = 5 * time.Second

// admissions remembers the agents that were just admitted, by their certificates. A remembered agent may be out of
// date, so it serves only for a write that the store refuses at any other revision.
type admissions struct {
	agents recent[pki.Fingerprint, lineage.Agent]
}

type admission = dated[lineage.Agent]

func (a *admissions) remember(cert *x509.Certificate, admitted admission) {
	a.agents.put(pki.CertificateFingerprint(cert), admitted, admissionMemory)
}

// take also forgets the agent. It checks again what can change at the same revision: the time, and the accepted CAs.
func (a *admissions) take(cert *x509.Certificate, cas []*x509.Certificate, now time.Time) (admission, bool) {
	if cert == nil {
		return admission{}, false
	}
	presented := pki.CertificateFingerprint(cert)
	found, ok := a.agents.get(presented, admissionMemory)
	a.agents.forget(presented)
	return found, ok && !now.After(cert.NotAfter) &&
		slices.ContainsFunc(cas, func(ca *x509.Certificate) bool { return pki.CertificateFingerprint(ca) == found.value.Current.CA })
}
