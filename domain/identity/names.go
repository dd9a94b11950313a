// Package identity says what an agent is called, what it may say of itself, and when
// its certificate is due for rotation.
package identity

import (
	"crypto/sha256"
	"crypto/x509"
	"encoding/base32"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/spiffe/go-spiffe/v2/spiffeid"

	"cyphers.example/scout/domain/fault"
)

// AgentID names one agent for life. It is safe as a token of a NATS subject.
type AgentID string

// Segment is the part of the fleet that an agent belongs to. It is part of its SPIFFE name.
type Segment string

// DefaultSegment is the segment of an agent that names none.
const DefaultSegment Segment = "default"

// ReportKind names one kind of report. The Hub keeps an agent's latest of each.
type ReportKind string

// Lengths are not in the patterns, because a counted repeat would compile to megabytes.
const maxWord, maxAgentID = 63, 253

var (
	word = regexp.MustCompile(`^[A-Za-z0-9_-]+$`)
	// Scout assumes nothing of an id except that it cannot change a subject's meaning.
	subjectToken = regexp.MustCompile(`^[^\s\pC.*>]+$`)
)

// DeriveAgentID makes the id that belongs to a seed.
func DeriveAgentID(seed []byte) AgentID {
	sum := sha256.Sum256(seed)
	return AgentID(strings.ToLower(base32.StdEncoding.EncodeToString(sum[:])[:20]))
}

var derivedID = regexp.MustCompile(`^[a-z2-7]{20}$`)

// LooksLikeAgentID reports whether text has the form that DeriveAgentID gives.
func LooksLikeAgentID(text string) bool { return derivedID.MatchString(text) }

// ParseAgentID checks an id that came from outside.
func ParseAgentID(text string) (AgentID, error) {
	if utf8.RuneCountInString(text) > maxAgentID || !subjectToken.MatchString(text) {
		return "", fault.Usage.Errorf("%.80q is not an agent id", text).Hint("`scout-hub agent list` shows the ids")
	}
	return AgentID(text), nil
}

// ParseSegment reads a segment. Empty text is the default segment.
func ParseSegment(text string) (Segment, error) {
	if text == "" {
		return DefaultSegment, nil
	}
	return parseWord[Segment]("segment", text)
}

// ParseReportKind reads a report kind.
func ParseReportKind(text string) (ReportKind, error) {
	return parseWord[ReportKind]("report kind", text)
}

func isWord(text string) bool { return len(text) <= maxWord && word.MatchString(text) }

func parseWord[T ~string](what, text string) (T, error) {
	if !isWord(text) {
		return "", fault.Usage.Errorf("%.80q is not a %s", text, what).Code(fault.Malformed).
			Hint("use 1 to 63 characters from A-Z, a-z, 0-9, _ and -")
	}
	return T(text), nil
}

// DefaultTrustDomain is the trust domain of a deployment that names none.
const DefaultTrustDomain = "scout.internal"

const hubPath = "/hub"

// maxTrustDomain is the SPIFFE ID standard's limit, which go-spiffe does not check.
const maxTrustDomain = 255

// ParseTrustDomain reads a trust domain, with or without spiffe://.
func ParseTrustDomain(text string) (spiffeid.TrustDomain, error) {
	domain, err := spiffeid.TrustDomainFromString(strings.ToLower(strings.TrimSpace(text)))
	if err == nil && len(domain.Name()) > maxTrustDomain {
		err = fmt.Errorf("it is longer than %d bytes", maxTrustDomain)
	}
	// SPIFFE allows an empty label, but a certificate's URI cannot hold one.
	if err == nil && slices.Contains(strings.Split(domain.Name(), "."), "") {
		err = errors.New("it starts or ends with a dot, or has two in a row")
	}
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
