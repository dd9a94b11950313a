package joining

import (
	"context"

	"cyphers.example/scout/domain/attest"
	"cyphers.example/scout/domain/join"
	"cyphers.example/scout/domain/lineage"
)

// ErrUnknownRule is the refusal of a rule that does not exist. The name is a stranger's, so it is left out.
var ErrUnknownRule error = lineage.JoinRefusal("there is no such rule")

func (s *Service) rule(ctx context.Context, name lineage.JoinRule) (storedRule, error) {
	rules, err := s.rules(ctx)
	if _, exists := rules[name]; err == nil && !exists {
		err = ErrUnknownRule
	}
	return rules[name], err
}

// GrantByToken returns what a rule gives the holder of a token, and the claims, whose audience the caller must check.
func (s *Service) GrantByToken(ctx context.Context, name lineage.JoinRule, token join.Token) (grant lineage.JoinGrant, claims join.Claims, _ error) {
	rule, err := s.rule(ctx, name)
	if err != nil {
		return grant, claims, err
	}
	if rule.OIDC == nil {
		return grant, claims, lineage.JoinRefusal("the rule takes a TPM, and the host showed an OIDC token")
	}
	if claims, err = s.config.Verifier.Verify(ctx, *rule.OIDC, token); err != nil {
		return grant, claims, err
	}
	grant, err = rule.GrantByToken(claims, s.config.Now())
	grant.Unseen = s.unseen(ctx)
	return grant, claims, err
}

// GrantByChip returns what a rule gives a TPM that has proved itself.
func (s *Service) GrantByChip(ctx context.Context, name lineage.JoinRule, chip attest.Chip, sealed bool) (lineage.JoinGrant, error) {
	rule, err := s.rule(ctx, name)
	if err != nil {
		return lineage.JoinGrant{}, err
	}
	return rule.GrantByChip(rule.listed(chip), sealed)
}
