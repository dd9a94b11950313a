package enrollment

import (
	"crypto/x509"
	"maps"
	"slices"
	"sync"
	"time"

	"cyphers.example/scout/domain/lineage"
	"cyphers.example/scout/domain/pki"
)

// admissionMemory covers the time between a host's request for its manifest and those for its certificates.
const admissionMemory = 5 * time.Second

// admissions remembers the agents that were just admitted, by their certificates. A remembered agent may be out of
// date, so it serves only for a write that the store refuses at any other revision.
type admissions struct {
	mu     sync.Mutex
	recent map[pki.Fingerprint]admission
	swept  time.Time
}

type admission struct {
	agent lineage.Agent
	at    time.Time
}

func justAdmitted(agent lineage.Agent) admission { return admission{agent, time.Now()} }

func (a admission) stale() bool { return time.Since(a.at) > admissionMemory }

func (a *admissions) remember(cert *x509.Certificate, admitted admission) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.recent == nil {
		a.recent = map[pki.Fingerprint]admission{}
	}
	if time.Since(a.swept) > admissionMemory {
		a.swept = time.Now()
		maps.DeleteFunc(a.recent, func(_ pki.Fingerprint, old admission) bool { return old.stale() })
	}
	a.recent[pki.CertificateFingerprint(cert)] = admitted
}

// take also forgets the agent. It checks again what can change at the same revision: the time, and the accepted CAs.
func (a *admissions) take(cert *x509.Certificate, cas []*x509.Certificate, now time.Time) (admission, bool) {
	if cert == nil {
		return admission{}, false
	}
	presented := pki.CertificateFingerprint(cert)
	a.mu.Lock()
	found, ok := a.recent[presented]
	delete(a.recent, presented)
	a.mu.Unlock()
	return found, ok && !found.stale() && !now.After(cert.NotAfter) &&
		slices.ContainsFunc(cas, func(ca *x509.Certificate) bool { return pki.CertificateFingerprint(ca) == found.agent.Current.CA })
}
