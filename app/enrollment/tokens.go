package enrollment

import (
	"cmp"
	"context"
	"errors"
	"iter"
	"strings"
	"time"

	"cyphers.example/scout/app/cluster"
	"cyphers.example/scout/domain/attest"
	"cyphers.example/scout/domain/audit"
	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/identity"
	"cyphers.example/scout/domain/lineage"
	"cyphers.example/scout/domain/pki"
	"cyphers.example/scout/domain/policy"
	"cyphers.example/scout/domain/span"
	"cyphers.example/scout/domain/text"
	"cyphers.example/scout/ports"
)

const maxUses = 10_000_000

var chipsFeature = cluster.Feature{Name: "--allow-sealed and --no-ek-cert", Level: 3}

// TokenRequest asks for a token. The zero value gives one that works once and has the default lifetime.
type TokenRequest struct {
	TTL  span.Span `json:"ttl,omitzero"`
	Uses int       `json:"uses,omitzero"`
	lineage.Binding
	// RequireTPM is off by default, except in the recovery of an attested agent.
	RequireTPM *bool       `json:"require_tpm,omitempty"`
	Chip       attest.Chip `json:"ek_hash,omitzero"`
	NoEKCert   bool        `json:"no_ek_cert,omitempty"`
	// AllowSealed is off by default, except in the recovery of a sealed agent.
	AllowSealed *bool `json:"allow_sealed,omitempty"`
}

// CreatedToken is a new token, with all else that a host needs to enroll. The token is shown only this once.
type CreatedToken struct {
	Grant
	Token  lineage.Token `json:"token"`
	HubURL string        `json:"hub_url"`
	policy.Pins
	// PCRs is the selection that a recovered agent's new key should keep.
	PCRs attest.PCRs `json:"pcrs,omitzero"`
}

// KeepingPCRs adds the selection of the agent's old key, unless the request lets it leave the TPM.
func (t CreatedToken) KeepingPCRs(selection attest.PCRs, request TokenRequest) CreatedToken {
	if request.RequireTPM == nil || *request.RequireTPM {
		t.PCRs = selection
	}
	return t
}

// Grant names the record that CreatedToken embeds. The field's name is part of the API.
type Grant = lineage.TokenRecord

// CreateToken makes an enrollment token.
func (s *Service) CreateToken(ctx context.Context, by audit.Origin, request TokenRequest) (CreatedToken, error) {
	return s.createToken(ctx, by, request, lineage.Agent{})
}

// CreateRecoveryToken makes a recovery token, which gives an agent a new key under its old id.
func (s *Service) CreateRecoveryToken(ctx context.Context, by audit.Origin, id identity.AgentID, request TokenRequest) (CreatedToken, error) {
	found, err := s.Store.Family(ctx, id, pki.Serial{})
	switch {
	case err != nil:
		return CreatedToken{}, err
	case found.Agent.Revision == 0:
		return CreatedToken{}, fault.Usage.Errorf("there is no agent %s", id).Code(fault.NotFound).Hint("see `scout-hub agent list`")
	case found.Agent.IsRevoked():
		return CreatedToken{}, fault.Usage.Errorf("the agent %s was revoked, which is final", id).Code(fault.Conflict).
			Hint("give the host a new identity: a plain token, and `scout enroll --replace`")
	case request.Uses > 1 || request.Name != "" || request.Segment != "" || len(request.Labels) > 0:
		return CreatedToken{}, badRequest("a recovery token works once, and the agent keeps its name, segment and labels").
			Hint("leave out --uses, --name, --segment and --label")
	case found.Agent.KeyMadeInTPM() && request.AllowSealed != nil && *request.AllowSealed:
		return CreatedToken{}, fault.Usage.Errorf("the key of %s was made inside a TPM, and no recovery replaces it with a sealed one", id).Code(fault.Conflict).
			Hint("leave out --allow-sealed; if its new chip lacks P-384, give the host a new identity")
	}
	return s.createToken(ctx, by, request, found.Agent)
}

func (s *Service) createToken(ctx context.Context, by audit.Origin, request TokenRequest, recovers lineage.Agent) (CreatedToken, error) {
	now := s.Now().UTC().Truncate(time.Millisecond)
	record := lineage.TokenRecord{
		CreatedAt: now, CreatedBy: by.Actor, ExpiresAt: now.Add(cmp.Or(request.TTL, s.Settings().TokenTTL).Duration()),
		Uses: cmp.Or(request.Uses, 1), Binding: request.Binding, Recovers: recovers.ID,
		RequireTPM: !request.Chip.IsZero() || !recovers.Chip.IsZero(), Chip: request.Chip, NoEKCert: request.NoEKCert,
	}
	if request.RequireTPM != nil {
		record.RequireTPM = *request.RequireTPM
	}
	record.AllowSealed = *cmp.Or(request.AllowSealed, new(record.RequireTPM && recovers.Sealed))
	if err := s.checkToken(record); err != nil {
		return CreatedToken{}, err
	}
	if s.Hubs != nil && (record.AllowSealed || record.NoEKCert) {
		if err := s.Hubs.Require(ctx, chipsFeature); err != nil {
			return CreatedToken{}, err
		}
	}
	token := record.Mint()
	event := by.Did("token.create", now, "%s token %s: uses %d, until %s%s", token.Kind(), record.ID, record.Uses, record.ExpiresAt.Format(time.RFC3339), waivers(record))
	if err := s.Store.AddToken(ctx, record, event.About(record.Recovers)); err != nil {
		return CreatedToken{}, err
	}
	return CreatedToken{Grant: record, Token: token, HubURL: s.URL, Pins: s.Authority.Pins()}, nil
}

// waivers tells the audit log which parts of the proof a token does without.
func waivers(record lineage.TokenRecord) (text string) {
	if record.NoEKCert {
		text += ", vouching for the TPM " + record.Chip.String()
	}
	if record.AllowSealed {
		text += ", allowing a sealed key"
	}
	return text
}

func (s *Service) checkToken(record lineage.TokenRecord) error {
	switch {
	case record.Uses < 1 || record.Uses > maxUses:
		return badRequest("a token cannot have %d uses", record.Uses).Hint("use from 1 to %d", maxUses)
	case !record.RequireTPM && !record.Chip.IsZero():
		return badRequest("only attestation can prove a chip").Hint("leave out --ek-hash or --require-tpm=false")
	case record.NoEKCert && record.Chip.IsZero():
		return badRequest("--no-ek-cert vouches for one chip, and none is named").Hint("add --ek-hash with the hash that `scout tpm-info` prints on the host")
	case record.AllowSealed && !record.RequireTPM:
		return badRequest("a token that needs no TPM takes a sealed key already, without proof").Hint("add --require-tpm, or leave out --allow-sealed")
	case record.RequireTPM && s.TPMRoots == nil && !record.NoEKCert:
		return badRequest("this Hub trusts no TPM manufacturer, so no host could use the token").
			Hint("start `scout-hub serve` with --tpm-roots FILE, or vouch for one chip with --ek-hash and --no-ek-cert")
	}
	return identity.Profile{Name: record.Name, Segment: record.Segment, Labels: record.Labels}.Check()
}

// Tokens lists the records of all tokens, oldest first.
func (s *Service) Tokens(ctx context.Context) iter.Seq2[lineage.TokenRecord, error] {
	return s.Store.Tokens(ctx)
}

// ErrNoSuchToken does not echo the id, since that may be the token itself.
var ErrNoSuchToken = fault.Usage.Errorf("no token has that id").Code(fault.NotFound).Hint("`scout-hub token list` shows the ids")

// RevokeToken revokes a token. The agents that it enrolled are not affected.
func (s *Service) RevokeToken(ctx context.Context, by audit.Origin, id lineage.TokenID) error {
	err := s.Store.RevokeToken(ctx, id, by.Did("token.revoke", s.Now(), "token %s", id))
	if errors.Is(err, ports.ErrNotFound) {
		return ErrNoSuchToken
	}
	return err
}

func badRequest(format string, args ...any) *fault.Error {
	return fault.Usage.Errorf(format, args...).Code(fault.Malformed)
}

// EnrollCommand is the shell command that enrolls a host with the token.
func (t CreatedToken) EnrollCommand() string {
	words := []string{
		"scout", "enroll", "--hub-url", t.HubURL, "--token", string(t.Token),
		"--ca-fingerprint", t.CA.String(), "--policy-signer-fp", t.Signer.String(),
	}
	if t.RequireTPM || t.PCRs != 0 {
		words = append(words, "--key-store", t.tpmStore())
	}
	if t.Recovers != "" {
		words = append(words, "--replace")
	}
	for i, word := range words {
		words[i] = text.ShellWord(word)
	}
	return strings.Join(words, " ")
}

// tpmStore seals the key only where the chip cannot make it, and only if the token takes that.
func (t CreatedToken) tpmStore() string {
	var options []string
	if t.AllowSealed || !t.RequireTPM {
		options = append(options, "mode=auto")
	}
	if t.PCRs != 0 {
		options = append(options, "pcrs="+t.PCRs.String())
	}
	return strings.TrimSuffix("tpm:?"+strings.Join(options, "&"), ":?")
}
