package sqlstore

import (
	"context"
	"iter"

	"cyphers.example/scout/domain/audit"
	"cyphers.example/scout/domain/lineage"
	"cyphers.example/scout/ports"
)

const tokenColumns = `id, digest, created_at, created_by, expires_at, uses, used, revoked, binding, recovers, require_tpm, chip,
	allow_sealed, no_ek_cert`

func tokenFields(t *lineage.TokenRecord) []any {
	return []any{
		asText(&t.ID), asText(&t.Digest), asTime(&t.CreatedAt), asText(&t.CreatedBy), asTime(&t.ExpiresAt),
		&t.Uses, &t.Used, &t.Revoked, asJSON(&t.Binding), asText(&t.Recovers), &t.RequireTPM, asParsed(&t.Chip),
		&t.AllowSealed, &t.NoEKCert,
	}
}

// AddToken implements ports.Tokens.
func (s *Store) AddToken(ctx context.Context, t lineage.TokenRecord, event audit.Event) error {
	return s.writeAll(ctx, do(`INSERT INTO tokens (`+tokenColumns+`) VALUES (`+placeholders(1, 14)+`)`,
		text(t.ID), text(t.Digest), t.CreatedAt.UnixMilli(), text(t.CreatedBy), t.ExpiresAt.UnixMilli(),
		int64(t.Uses), int64(t.Used), t.Revoked, jsonText(t.Binding), textOrNull(t.Recovers), t.RequireTPM, t.Chip.String(),
		t.AllowSealed, t.NoEKCert,
	), insertEvent(event))
}

// Token implements ports.Tokens.
func (s *Store) Token(ctx context.Context, digest lineage.Digest) (lineage.TokenRecord, error) {
	return lookupOne(ctx, s, tokenFields, `SELECT `+tokenColumns+` FROM tokens WHERE digest = $1`, text(digest))
}

type tokenRow struct {
	token lineage.TokenRecord
	seq   int64
}

func (r *tokenRow) fields() []any { return append(tokenFields(&r.token), &r.seq) }

// Tokens implements ports.Tokens.
func (s *Store) Tokens(ctx context.Context) iter.Seq2[lineage.TokenRecord, error] {
	return func(yield func(lineage.TokenRecord, error) bool) {
		for row, err := range pages(func(last tokenRow) ([]tokenRow, error) {
			return scan(ctx, s, (*tokenRow).fields, `SELECT `+tokenColumns+`, seq FROM tokens WHERE seq > $1 ORDER BY seq`+onePage, last.seq)
		}) {
			if !yield(row.token, err) {
				return
			}
		}
	}
}

// RevokeToken implements ports.Tokens.
func (s *Store) RevokeToken(ctx context.Context, id lineage.TokenID, event audit.Event) error {
	return s.writeAll(ctx, do(`UPDATE tokens SET revoked = TRUE WHERE id = $1`, text(id)).orRefuse(ports.ErrNotFound), insertEvent(event))
}
