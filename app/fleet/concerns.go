package fleet

import (
	"crypto/x509"
	"slices"
	"time"

	"cyphers.example/scout/domain/lineage"
	"cyphers.example/scout/domain/pki"
	"cyphers.example/scout/ports"
)

// Concern is a reason for which an agent needs attention. A revoked agent has none.
type Concern string

// The concerns.
const (
	Stranded Concern = "stranded" // it cannot come back unaided
	Waiting  Concern = "waiting"  // it has asked to come back by its TPM
	Expired  Concern = "expired"
	Flagged  Concern = "flagged"
	Overdue  Concern = "overdue" // it should have rotated by now
	Silent   Concern = "silent"  // its heartbeats have stopped
	Warned   Concern = "warned"  // its last heartbeat had warnings
)

// Concerns lists them, gravest first.
func Concerns() []Concern {
	return []Concern{Stranded, Waiting, Expired, Flagged, Overdue, Silent, Warned}
}

// concerns also says why a stranded agent is.
func (s *Service) concerns(entry ports.RegistryEntry, now time.Time) (concerns []Concern, whyStranded string) {
	concerns = []Concern{}
	if entry.IsRevoked() {
		return concerns, ""
	}
	add := func(concern Concern, holds bool) {
		if holds {
			concerns = append(concerns, concern)
		}
	}
	whyStranded = s.whyStranded(entry, now)
	add(Stranded, whyStranded != "")
	add(Waiting, entry.Waiting())
	add(Expired, entry.Status(now) == lineage.StatusExpired)
	add(Flagged, len(entry.Flags()) > 0)
	add(Overdue, entry.Current.RotateAfter(1).Before(now))
	add(Silent, entry.LastSeen().Before(s.silentSince(now)))
	add(Warned, len(entry.Sighting.Heartbeat.Warnings) > 0)
	return concerns, whyStranded
}

func (s *Service) silentSince(now time.Time) time.Time {
	return now.Add(-silentBeats * s.Settings().HeartbeatInterval.Duration())
}

func (s *Service) whyStranded(entry ports.RegistryEntry, now time.Time) string {
	accepted := s.Authority.Accepted()
	switch i := slices.IndexFunc(accepted, func(ca *x509.Certificate) bool { return pki.CertificateFingerprint(ca) == entry.Current.CA }); {
	case i < 0:
		return "its CA was retired"
	case now.After(accepted[i].NotAfter):
		return "its CA has expired"
	case now.After(entry.Current.NotAfter.Add(s.Settings().ExpiryGrace.Duration())):
		return "its certificate has been expired for longer than expiry_grace"
	}
	return ""
}
