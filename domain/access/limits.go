// Package access says what a limited enroller's tokens may assign, and whom single sign-on lets in.
package access

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/identity"
	"cyphers.example/scout/domain/lineage"
	"cyphers.example/scout/domain/span"
)

// Limits bound an enroller's tokens. With any of them set, the enroller is limited.
type Limits struct {
	// Segments are those that it may give. With none, it may give any.
	Segments []identity.Segment `json:"segments,omitempty"`
	// Labels has the values that it may assign for each key. With none, it may assign no label.
	Labels  map[string][]string `json:"labels,omitempty"`
	MaxTTL  span.Span           `json:"max_ttl,omitzero"`
	MaxUses int                 `json:"max_uses,omitzero"`
}

// IsZero reports whether there is no limit.
func (l Limits) IsZero() bool {
	return len(l.Segments) == 0 && len(l.Labels) == 0 && l.MaxTTL == 0 && l.MaxUses == 0
}

// Check refuses limits that no token could meet.
func (l Limits) Check() error {
	if l.MaxUses < 0 {
		return malformed("a token cannot have %d uses", l.MaxUses).Hint("give --max-uses 1 or more")
	}
	for _, segment := range l.Segments {
		if parsed, err := identity.ParseSegment(string(segment)); err != nil || parsed != segment {
			return cmp.Or[error](err, malformed("%.80q is not a segment", segment).Hint("the default one is named %s", identity.DefaultSegment))
		}
	}
	for key, values := range l.Labels {
		for _, value := range values {
			if err := (identity.Labels{key: value}).Check(); err != nil {
				return err
			}
		}
	}
	return nil
}

// With replaces the limits that the change sets, and keeps the others.
func (l Limits) With(change Limits) Limits {
	if len(change.Segments) > 0 {
		l.Segments = change.Segments
	}
	if len(change.Labels) > 0 {
		l.Labels = change.Labels
	}
	l.MaxTTL, l.MaxUses = cmp.Or(change.MaxTTL, l.MaxTTL), cmp.Or(change.MaxUses, l.MaxUses)
	return l
}

// Token is what an enroller asks for.
type Token struct {
	lineage.Binding
	TTL  span.Span
	Uses int
	// Vouches is set if the token takes a TPM that no manufacturer has certified.
	Vouches bool
}

// Exceeded says what a token asks for beyond the limits. It is empty if the token is within them.
func (l Limits) Exceeded(token Token) string {
	switch {
	case l.IsZero():
		return ""
	case token.Name != "":
		return "assign a name"
	case token.Segment == "":
		return "leave the segment to the host"
	case len(l.Segments) > 0 && !slices.Contains(l.Segments, token.Segment):
		return fmt.Sprintf("give the segment %.80q", token.Segment)
	case l.MaxTTL != 0 && token.TTL > l.MaxTTL:
		return "last " + token.TTL.String()
	case l.MaxUses != 0 && token.Uses > l.MaxUses:
		return fmt.Sprintf("have %d uses", token.Uses)
	case token.Vouches: // a software TPM would then meet the rules for attested hosts
		return "vouch for a TPM"
	}
	for _, key := range slices.Sorted(maps.Keys(token.Labels)) {
		if !slices.Contains(l.Labels[key], token.Labels[key]) {
			return fmt.Sprintf("assign the label %.80q", key+"="+token.Labels[key])
		}
	}
	return ""
}

func (l Limits) String() string {
	if l.IsZero() {
		return "none"
	}
	var parts []string
	for _, segment := range l.Segments {
		parts = append(parts, "segment "+string(segment))
	}
	if len(parts) == 0 {
		parts = append(parts, "any segment")
	}
	for _, key := range slices.Sorted(maps.Keys(l.Labels)) {
		for _, value := range l.Labels[key] {
			parts = append(parts, "label "+key+"="+value)
		}
	}
	if l.MaxTTL != 0 {
		parts = append(parts, "up to "+l.MaxTTL.String())
	}
	if l.MaxUses != 0 {
		parts = append(parts, fmt.Sprint("uses up to ", l.MaxUses))
	}
	return strings.Join(parts, ", ")
}

func malformed(format string, args ...any) *fault.Error {
	return fault.Usage.Errorf(format, args...).Code(fault.Malformed)
}
