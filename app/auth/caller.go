package auth

import (
	"context"
	"net/netip"
	"time"

	"cyphers.example/scout/domain/access"
	"cyphers.example/scout/domain/account"
	"cyphers.example/scout/domain/audit"
)

// Caller is who made a request. It has no name if nobody logged in.
type Caller struct {
	account.Login
	// FullName is what an identity provider calls the person.
	FullName string        `json:"full_name,omitempty"`
	Limits   access.Limits `json:"limits,omitzero"`
	// SessionEnds is zero for a caller who sent a password.
	SessionEnds time.Time    `json:"session_expires_at,omitzero"`
	Origin      audit.Origin `json:"-"`

	session account.SessionDigest
}

// ByPassword is Login for a request.
func (s *Service) ByPassword(ctx context.Context, name, password string, from netip.Addr) (Caller, error) {
	login, err := s.Login(ctx, name, password, from)
	return s.caller(login, account.Session{}, from), err
}

func (s *Service) caller(login account.Login, session account.Session, from netip.Addr) Caller {
	return Caller{
		Login: login, FullName: session.FullName, Limits: s.access.Get().limitsOf(login.Name, login.Role), SessionEnds: session.ExpiresAt,
		Origin: audit.Origin{Actor: audit.Actor(login.Name), ActorName: session.FullName, Addr: from}, session: session.Digest,
	}
}
