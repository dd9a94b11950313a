package lineage

import (
	"cmp"
	"maps"
	"time"

	"cyphers.example/scout/domain/attest"
	"cyphers.example/scout/domain/audit"
	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/identity"
	"cyphers.example/scout/domain/pki"
)

const newTokenHint = "make another with `scout-hub token create`"

// Binding is what a token fixes for whoever uses it. An empty field is left to the host.
type Binding struct {
	Name    string           `json:"name,omitempty"`
	Segment identity.Segment `json:"segment,omitempty"`
	Labels  identity.Labels  `json:"labels,omitempty"`
}

// apply returns what the host says of itself, with the binding on top.
func (b Binding) apply(said identity.Profile) identity.Profile {
	labels := identity.Labels{}
	maps.Copy(labels, said.Labels)
	maps.Copy(labels, b.Labels)
	said.Name, said.Labels = cmp.Or(b.Name, said.Name, said.Hostname), labels
	said.Segment = cmp.Or(b.Segment, said.Segment, identity.DefaultSegment)
	return said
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
}

// Mint makes the token for a grant, and fills in the grant's id and digest.
func (g *TokenRecord) Mint() Token {
	token := newToken(Enrollment)
	if g.Recovers != "" {
		token = newToken(Recovery)
	}
	g.Digest, g.ID = token.Digest(), token.ID()
	return token
}

// AgentFor is the agent that this token gives a key. The id follows from the two, so a
// repeated or racing request meets the first one's record.
func (g TokenRecord) AgentFor(key pki.Fingerprint) identity.AgentID {
	return cmp.Or(g.Recovers, identity.DeriveAgentID([]byte(string(g.Digest)+key.Hex())))
}

// Check fails unless the token can be spent now.
func (g TokenRecord) Check(now time.Time) error {
	switch {
	case g.Revoked:
		return fault.Denied.Errorf("the token %s was revoked", g.ID).Code(fault.TokenRevoked).Hint(newTokenHint)
	case g.Used >= g.Uses:
		return g.spent()
	case !now.Before(g.ExpiresAt):
		return fault.Denied.Errorf("the token %s expired at %s", g.ID, g.ExpiresAt.UTC().Format(time.RFC3339)).
			Code(fault.TokenExpired).Hint(newTokenHint)
	}
	return nil
}

func (g TokenRecord) spent() error {
	return fault.Denied.Errorf("the token %s is spent", g.ID).Code(fault.TokenSpent).Hint(newTokenHint)
}

// UnknownToken is the refusal of a token that the Hub never made.
func UnknownToken() error {
	return fault.Denied.Errorf("the token is unknown to this Hub").Code(fault.TokenUnknown).
		Hint("check that it was copied whole, or " + newTokenHint)
}
