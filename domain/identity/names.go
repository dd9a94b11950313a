// Package identity says what an agent is called, what it may say of itself, and when
// its certificate is due for rotation.
package identity

import (
	"crypto/sha256"
	"encoding/base32"
	"regexp"
	"strings"
	"unicode/utf8"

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
