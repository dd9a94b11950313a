package agent

import (
	"cmp"
	"crypto/sha256"
	"crypto/x509"
	"fmt"
	"maps"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/spiffe/go-spiffe/v2/spiffeid"

	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/identity"
	"cyphers.example/scout/domain/message"
	"cyphers.example/scout/domain/pki"
	"cyphers.example/scout/ports"
)

// maxCommonName is the length to which a certificate shortens a name.
const maxCommonName = 64

// overlay returns a profile with the name, location and labels that another gives.
func overlay(base, given identity.Profile) identity.Profile {
	base.Name, base.Location = cmp.Or(given.Name, base.Name), cmp.Or(given.Location, base.Location)
	if len(given.Labels) > 0 {
		base.Labels = given.Labels
	}
	return base
}

func profileOf(state ports.HostState) identity.Profile {
	return identity.Profile{Name: state.Name, Location: state.Location, Labels: state.Labels}
}

// ProfileChanged reports whether a profile gives another name, location or labels than the Hub was last sent.
// The state has what was sent, not what the Hub made of it, so one rotation always ends the difference.
func ProfileChanged(profile identity.Profile, state ports.HostState) bool {
	next := overlay(profileOf(state), profile)
	return next.Name != state.Name || next.Location != state.Location || !maps.Equal(next.Labels, state.Labels)
}

// profileSlot gives each new profile its own key. The Hub answers a key that it knows with its earlier reply, and
// would not read the profile.
func profileSlot(base ports.KeySlot, profile identity.Profile) ports.KeySlot {
	sum := sha256.Sum256(fmt.Appendf(nil, "%q %q %q", profile.Name, profile.Location, profile.Labels))
	return ports.KeySlot(fmt.Sprintf("%s-as-%x", base, sum[:8]))
}

// sameName reports whether a certificate was issued for this name, perhaps shortened.
func sameName(name string, cert *x509.Certificate) bool {
	commonName, given := cert.Subject.CommonName, pki.NameOf(cert)
	return name == commonName || name == given || utf8.RuneCountInString(commonName) == maxCommonName && strings.HasPrefix(name, given)
}

// name is the one that the Hub gave, which is not the one that was sent if a token binds it.
func (id *verifiedIdentity) name() string {
	if given := pki.NameOf(id.Cert); given != "" && !sameName(id.State.Name, id.Cert) {
		return given
	}
	return id.State.Name
}

func checkSegment(configured identity.Segment, uri spiffeid.ID) error {
	actual, agent, ok := identity.AgentOf(uri)
	if !ok || configured == "" || configured == actual {
		return nil
	}
	return fault.Usage.Errorf("the configured segment is %s, and this host's identity is in %s for good", configured, actual).
		Hint("set the segment to %s and restart Scout; or move the host with a new token and `scout enroll --replace`, and revoke %s", actual, agent)
}

// WithSegment adds the warning for a segment that the reader is configured with, and a running Scout may not be.
func (s Status) WithSegment(configured identity.Segment) Status {
	uri, _ := spiffeid.FromString(s.URI) // a host that is not enrolled has no segment
	told := slices.ContainsFunc(s.Warnings, func(w message.Warning) bool { return w.Code == SegmentDiffers || w.Code == Revoked })
	if err := checkSegment(configured, uri); err != nil && !told {
		s.Warnings = append(slices.Clip(s.Warnings), message.WarningOf(SegmentDiffers, err))
	}
	return s
}
