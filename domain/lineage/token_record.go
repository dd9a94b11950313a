package lineage

import (
	"cmp"
	"maps"
	"strings"
	"time"

	"cyphers.example/scout/domain/attest"
	"cyphers.example/scout/domain/audit"
	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/identity"
	"cyphers.example/scout/domain/pki"
)

const newTokenHint = "make another with `scout-hub token create`"

// Binding is what a token fixes for the host that uses it. The host chooses what is left empty.
type Binding struct {
	Name    string           `json:"name,omitempty"`
	Segment identity.Segment `json:"segment,omitempty"`
	Labels  identity.Labels  `json:"labels,omitempty"`
}

// apply overrides the profile that a host reported with the binding.
func (b Binding) apply(reported identity.Profile) identity.Profile {
	labels := identity.Labels{}
	maps.Copy(labels, reported.Labels)
	maps.Copy(labels, b.Labels)
	reported.Name, reported.Labels = cmp.Or(b.Name, reported.Name, reported.Hostname), labels
	reported.Segment = cmp.Or(b.Segment, reported.Segment, identity.DefaultSegment)
	return reported
}

// TokenRecord is the Hub's record of an enrollment or recovery token.
type TokenRecord struct {
	ID        TokenID     `json:"id"`
	Digest    Digest      `json:"-"`
	CreatedAt time.Time   `json:"created_at"`
	CreatedBy audit.Actor `json:"created_by"`
	ExpiresAt time.Time   `json:"expires_at"`
	Uses      int         `json:"uses"`
	Used      int         `json:"used"`
	Revoked   bool        `json:"revoked"`
	Binding
	// Recovers is the agent that a recovery token is for.
	Recovers   identity.AgentID `json:"recover,omitempty"`
	RequireTPM bool             `json:"require_tpm,omitempty"`
	// Chip narrows RequireTPM to one TPM.
	Chip attest.Chip `json:"ek_hash,omitzero"`
	// NoEKCert says that the operator vouches for Chip, which then needs no manufacturer's certificate.
	NoEKCert bool `json:"no_ek_cert,omitempty"`
	// AllowSealed lets a key that the TPM only seals meet RequireTPM.
	AllowSealed bool `json:"allow_sealed,omitempty"`
}

// Mint makes a new token, and sets the record's id and digest from it.
func (t *TokenRecord) Mint() Token {
	token := newToken(Enrollment)
	if t.Recovers != "" {
		token = newToken(Recovery)
	}
	t.Digest, t.ID = token.Digest(), token.ID()
	return token
}

// AgentFor returns the id of the agent that this token enrolls with a key. The id is derived from both, so a
// repeated or concurrent request finds the first one's record.
func (t TokenRecord) AgentFor(key pki.Fingerprint) identity.AgentID {
	return cmp.Or(t.Recovers, identity.DeriveAgentID([]byte(string(t.Digest)+key.Hex())))
}

// Check fails unless the token can be spent now.
func (t TokenRecord) Check(now time.Time) error {
	switch {
	case t.Revoked:
		return fault.Denied.Errorf("the token %s was revoked", t.ID).Code(fault.TokenRevoked).Hint(newTokenHint)
	case t.Used >= t.Uses:
		return t.spent()
	case !now.Before(t.ExpiresAt):
		return fault.Denied.Errorf("the token %s expired at %s", t.ID, t.ExpiresAt.UTC().Format(time.RFC3339)).
			Code(fault.TokenExpired).Hint(newTokenHint)
	}
	return nil
}

func (t TokenRecord) spent() error {
	return fault.Denied.Errorf("the token %s is spent", t.ID).Code(fault.TokenSpent).Hint(newTokenHint)
}

// Describe lists what the token binds its agents to.
func (t TokenRecord) Describe() string {
	var bindings []string
	add := func(what, value string) {
		if value != "" {
			bindings = append(bindings, what+" "+value)
		}
	}
	add("recovers", string(t.Recovers))
	add("name", t.Name)
	add("segment", string(t.Segment))
	for _, pair := range t.Labels.Pairs() {
		add("label", pair)
	}
	add("TPM", t.Chip.String())
	if t.RequireTPM && t.Chip.IsZero() {
		add("TPM", "required")
	}
	if t.NoEKCert {
		add("EK certificate", "not needed")
	}
	if t.AllowSealed {
		add("sealed key", "allowed")
	}
	return strings.Join(bindings, ", ")
}

// UnknownToken is the refusal of a token that the Hub never made.
func UnknownToken() error {
	return fault.Denied.Errorf("the token is unknown to this Hub").Code(fault.TokenUnknown).
		Hint("check that it was copied whole, or " + newTokenHint)
}
