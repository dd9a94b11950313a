package enrollment

import (
	"cmp"
	"context"
	"errors"
	"iter"
	"time"

	"cyphers.example/scout/domain/attest"
	"cyphers.example/scout/domain/audit"
	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/identity"
	"cyphers.example/scout/domain/lineage"
	"cyphers.example/scout/domain/pki"
	"cyphers.example/scout/domain/policy"
	"cyphers.example/scout/domain/span"
	"cyphers.example/scout/ports"
)

const maxUses = 10_000_000

// TokenRequest asks for a token. The zero order gives one that works once, for the default time.
type TokenRequest struct {
	TTL  span.Span `json:"ttl,omitzero"`
	Uses int       `json:"uses,omitzero"`
	lineage.Binding
	// RequireTPM is by default off, except in the recovery of an attested agent.
	RequireTPM *bool       `json:"require_tpm,omitempty"`
	Chip       attest.Chip `json:"ek_hash,omitzero"`
}

// CreatedToken is a new token, with all else that a host needs to enroll. The token is shown only this once.
type CreatedToken struct {
	Grant
	Token  lineage.Token `json:"token"`
	HubURL string        `json:"hub_url"`
	policy.Pins
}

// Grant names the record that CreatedToken embeds. The field's name is part of the API.
type Grant = lineage.TokenRecord

// CreateToken makes an enrollment token.
func (s *Service) CreateToken(ctx context.Context, by audit.Origin, order TokenRequest) (CreatedToken, error) {
	return s.mint(ctx, by, order, lineage.Agent{})
}

// CreateRecoveryToken makes a recovery token, which gives an agent a new key under its old id.
func (s *Service) CreateRecoveryToken(ctx context.Context, by audit.Origin, id identity.AgentID, order TokenRequest) (CreatedToken, error) {
	family, err := s.Store.Family(ctx, id, pki.Serial{})
	switch {
	case err != nil:
		return CreatedToken{}, err
	case family.Agent.Revision == 0:
		return CreatedToken{}, fault.Usage.Errorf("there is no agent %s", id).Code(fault.NotFound).Hint("see `scout-hub agent list`")
	case family.Agent.IsRevoked():
		return CreatedToken{}, fault.Usage.Errorf("the agent %s was revoked, which is final", id).Code(fault.Conflict).
			Hint("give the host a new identity: a plain token, and `scout enroll --replace`")
	case order.Uses > 1 || order.Name != "" || order.Segment != "" || len(order.Labels) > 0:
		return CreatedToken{}, badOrder("a recovery token works once, and the agent keeps its name, segment and labels").
			Hint("leave out --uses, --name, --segment and --label")
	}
	return s.mint(ctx, by, order, family.Agent)
}

func (s *Service) mint(ctx context.Context, by audit.Origin, order TokenRequest, recovers lineage.Agent) (CreatedToken, error) {
	now := s.Now().UTC().Truncate(time.Millisecond)
	grant := lineage.TokenRecord{
		CreatedAt: now, CreatedBy: by.Actor, ExpiresAt: now.Add(cmp.Or(order.TTL, s.Settings().TokenTTL).Duration()),
		Uses: cmp.Or(order.Uses, 1), Binding: order.Binding, Recovers: recovers.ID,
		RequireTPM: !order.Chip.IsZero() || !recovers.Chip.IsZero(), Chip: order.Chip,
	}
	if order.RequireTPM != nil {
		grant.RequireTPM = *order.RequireTPM
	}
	if err := s.checkGrant(grant); err != nil {
		return CreatedToken{}, err
	}
	token := grant.Mint()
	event := by.Did("token.create", now, "%s token %s: uses %d, until %s", token.Kind(), grant.ID, grant.Uses, grant.ExpiresAt.Format(time.RFC3339))
	if err := s.Store.AddToken(ctx, grant, event.About(grant.Recovers)); err != nil {
		return CreatedToken{}, err
	}
	return CreatedToken{Grant: grant, Token: token, HubURL: s.URL, Pins: s.Authority.Pins()}, nil
}

func (s *Service) checkGrant(grant lineage.TokenRecord) error {
	switch {
	case grant.Uses < 1 || grant.Uses > maxUses:
		return badOrder("a token cannot have %d uses", grant.Uses).Hint("use from 1 to %d", maxUses)
	case !grant.RequireTPM && !grant.Chip.IsZero():
		return badOrder("only attestation can prove a chip").Hint("leave out --ek-hash or --require-tpm=false")
	case grant.RequireTPM && s.TPMRoots == nil:
		return badOrder("this Hub trusts no TPM manufacturer, so no host could use the token").
			Hint("start `scout-hub serve` with --tpm-roots FILE")
	}
	return identity.Profile{Name: grant.Name, Segment: grant.Segment, Labels: grant.Labels}.Check()
}

// Tokens lists the records of all tokens, oldest first.
func (s *Service) Tokens(ctx context.Context) iter.Seq2[lineage.TokenRecord, error] {
	return s.Store.Tokens(ctx)
}

// ErrNoSuchToken does not echo the id, since that may be the token itself.
var ErrNoSuchToken = fault.Usage.Errorf("no token has that id").Code(fault.NotFound).Hint("`scout-hub token list` shows the ids")

// RevokeToken voids a token. Agents that it made stay.
func (s *Service) RevokeToken(ctx context.Context, by audit.Origin, id lineage.TokenID) error {
	err := s.Store.RevokeToken(ctx, id, by.Did("token.revoke", s.Now(), "token %s", id))
	if errors.Is(err, ports.ErrNotFound) {
		return ErrNoSuchToken
	}
	return err
}

func badOrder(format string, args ...any) *fault.Error {
	return fault.Usage.Errorf(format, args...).Code(fault.Malformed)
}
