package identity

import (
	"crypto/x509"
	"strings"

	"github.com/spiffe/go-spiffe/v2/spiffeid"

	"cyphers.example/scout/domain/fault"
)

// DefaultTrustDomain is the trust domain of a deployment that names none.
const DefaultTrustDomain = "scout.internal"

const hubPath = "/hub"

// ParseTrustDomain reads a trust domain, with or without spiffe://.
func ParseTrustDomain(text string) (spiffeid.TrustDomain, error) {
	domain, err := spiffeid.TrustDomainFromString(strings.ToLower(strings.TrimSpace(text)))
	if err != nil {
		return domain, fault.Usage.Errorf("%.80q is not a trust domain: %w", text, err).
			Hint("use a name such as %s", DefaultTrustDomain)
	}
	return domain, nil
}

// HubURI is the name of every Hub in a trust domain.
func HubURI(domain spiffeid.TrustDomain) spiffeid.ID {
	return spiffeid.RequireFromPath(domain, hubPath)
}

// IsHub reports whether a name is a Hub's.
func IsHub(uri spiffeid.ID) bool { return uri.Path() == hubPath }

// AgentURI is an agent's name. It is zero if the segment or id cannot be part of one.
func AgentURI(domain spiffeid.TrustDomain, segment Segment, id AgentID) spiffeid.ID {
	uri, _ := spiffeid.FromSegments(domain, "agent", string(segment), string(id))
	return uri
}

// AgentOf takes an agent's name apart.
func AgentOf(uri spiffeid.ID) (segment Segment, id AgentID, ok bool) {
	parts := strings.Split(uri.Path(), "/")
	if len(parts) != 4 || parts[1] != "agent" || !isWord(parts[2]) || !isWord(parts[3]) {
		return "", "", false
	}
	return Segment(parts[2]), AgentID(parts[3]), true
}

// URIOf returns a certificate's SPIFFE name. It is zero unless there is exactly one URI.
func URIOf(cert *x509.Certificate) spiffeid.ID {
	if len(cert.URIs) != 1 {
		return spiffeid.ID{}
	}
	uri, _ := spiffeid.FromURI(cert.URIs[0])
	return uri
}
