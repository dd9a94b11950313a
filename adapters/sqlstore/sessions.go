package sqlstore

import (
	"context"

	"cyphers.example/scout/domain/account"
	"cyphers.example/scout/domain/audit"
	"cyphers.example/scout/ports"
)

const sessionColumns = `digest, name, full_name, role, login, created_at, expires_at`

// AddSession implements ports.Sessions.
func (s *Store) AddSession(ctx context.Context, session account.Session, spend ports.UsedIDToken, event audit.Event) error {
	// A Hub whose clock is far ahead must not end the others' sessions, or free an ID token for a second login.
	reached, err := s.RetentionTime(ctx, event.At)
	if err != nil {
		return err
	}
	var steps []statement
	if spend.Digest != "" {
		steps = append(steps, do(`INSERT INTO used_id_tokens (digest, keep_until) VALUES ($1, $2) ON CONFLICT DO NOTHING`,
			spend.Digest, spend.KeepUntil.UnixMilli()).orRefuse(ports.ErrConflict))
	}
	return s.writeAll(ctx, append(steps,
		do(`DELETE FROM used_id_tokens WHERE keep_until < $1`, reached.UnixMilli()),
		do(`DELETE FROM sessions WHERE expires_at < $1`, reached.UnixMilli()),
		do(`INSERT INTO sessions (`+sessionColumns+`) VALUES (`+placeholders(1, 7)+`)`, text(session.Digest), text(session.Name),
			text(session.FullName), text(session.Role), text(session.Login), session.CreatedAt.UnixMilli(), session.ExpiresAt.UnixMilli()),
		do(`DELETE FROM sessions WHERE name = $1 AND seq <= (SELECT seq FROM sessions WHERE name = $1 ORDER BY seq DESC LIMIT 1 OFFSET $2)`,
			text(session.Name), int64(ports.MaxSessions)),
		insertEvent(event),
	)...)
}

// Session implements ports.Sessions.
func (s *Store) Session(ctx context.Context, digest account.SessionDigest) (account.Session, error) {
	return lookupOne(ctx, s, func(v *account.Session) []any {
		return []any{asText(&v.Digest), asText(&v.Name), &v.FullName, asText(&v.Role), asText(&v.Login), asTime(&v.CreatedAt), asTime(&v.ExpiresAt)}
	}, `SELECT `+sessionColumns+` FROM sessions WHERE digest = $1`, text(digest))
}

// EndSession implements ports.Sessions.
func (s *Store) EndSession(ctx context.Context, digest account.SessionDigest, event audit.Event) error {
	return s.writeAll(ctx, do(`DELETE FROM sessions WHERE digest = $1`, text(digest)), insertEvent(event))
}

// EndSessionsOf implements ports.Sessions.
func (s *Store) EndSessionsOf(ctx context.Context, name account.Name) error {
	return s.writeAll(ctx, do(`DELETE FROM sessions WHERE name = $1`, text(name)))
}
