package sqlstore

import (
	"context"
	"iter"

	"cyphers.example/scout/domain/audit"
	"cyphers.example/scout/domain/lineage"
	"cyphers.example/scout/ports"
)

const tokenColumns = `id, digest, created_at, created_by, expires_at, uses, used, revoked, binding, recovers, require_tpm, chip`

func grantFields(g *lineage.TokenRecord) []any {
	return []any{
		asText(&g.ID), asText(&g.Digest), asTime(&g.CreatedAt), asText(&g.CreatedBy), asTime(&g.ExpiresAt),
		asInt(&g.Uses), asInt(&g.Used), &g.Revoked, asJSON(&g.Binding), asText(&g.Recovers), &g.RequireTPM, asParsed(&g.Chip),
	}
}

// AddToken implements ports.Tokens.
func (s *Store) AddToken(ctx context.Context, g lineage.TokenRecord, event audit.Event) error {
	return s.writeAll(ctx, do(`INSERT INTO tokens (`+tokenColumns+`) VALUES (`+placeholders(1, 12)+`)`,
		text(g.ID), text(g.Digest), g.CreatedAt.UnixMilli(), text(g.CreatedBy), g.ExpiresAt.UnixMilli(),
		int64(g.Uses), int64(g.Used), g.Revoked, jsonText(g.Binding), textOrNull(g.Recovers), g.RequireTPM, g.Chip.String(),
	), insertEvent(event))
}

// Token implements ports.Tokens.
func (s *Store) Token(ctx context.Context, digest lineage.Digest) (lineage.TokenRecord, error) {
	return lookupOne(ctx, s, grantFields, `SELECT `+tokenColumns+` FROM tokens WHERE digest = $1`, text(digest))
}

type tokenRow struct {
	grant lineage.TokenRecord
	seq   int64
}

func (r *tokenRow) fields() []any { return append(grantFields(&r.grant), &r.seq) }

// Tokens implements ports.Tokens.
func (s *Store) Tokens(ctx context.Context) iter.Seq2[lineage.TokenRecord, error] {
	return func(yield func(lineage.TokenRecord, error) bool) {
		for row, err := range pages(func(last tokenRow) ([]tokenRow, error) {
			return scan(ctx, s, (*tokenRow).fields, `SELECT `+tokenColumns+`, seq FROM tokens WHERE seq > $1 ORDER BY seq`+onePage, last.seq)
		}) {
			if !yield(row.grant, err) {
				return
			}
		}
	}
}

// RevokeToken implements ports.Tokens.
func (s *Store) RevokeToken(ctx context.Context, id lineage.TokenID, event audit.Event) error {
	return s.writeIf(ctx, do(`UPDATE tokens SET revoked = TRUE WHERE id = $1`, text(id)), ports.ErrNotFound, insertEvent(event))
}
