package account

import (
	"crypto/rand"
	"crypto/sha256"
	"fmt"
	"log/slog"
	"strings"
	"time"

	"cyphers.example/scout/domain/fault"
)

// SessionToken is the bearer token of a session. The Hub keeps only its digest.
type SessionToken string

// LogValue keeps a token out of logs.
func (SessionToken) LogValue() slog.Value { return slog.StringValue("[secret]") }

// SessionDigest finds a session. It cannot be used to log in.
type SessionDigest string

// Digest needs no salt and no stretching, since a token is random.
func (t SessionToken) Digest() SessionDigest {
	return SessionDigest(fmt.Sprintf("%x", sha256.Sum256([]byte(t))))
}

// Session is a session as stored.
type Session struct {
	Digest SessionDigest
	Name   Name
	// FullName is what an identity provider calls the person.
	FullName             string
	Role                 Role
	Login                LoginID
	CreatedAt, ExpiresAt time.Time
}

// maxClockSkew is how far a session's start may lie ahead. Past that, a clock that was set back would prolong it.
const maxClockSkew = 5 * time.Minute

// ErrSessionEnded is the same for every cause, and for a token that never was one.
var ErrSessionEnded = fault.Denied.Errorf("the session has ended").Code(fault.Unauthenticated).Hint("run `scout-hub login`")

// NewSession starts a session for a login.
func NewSession(login Login, now time.Time, life time.Duration) (Session, SessionToken, error) {
	if login.stamp == [sha256.Size]byte{} {
		return Session{}, "", fault.Denied.Errorf("%s gets no session", login.Name).Code(fault.Forbidden).
			Hint("on the Hub's host, run `scout-hub user add NAME`, and log in as that user")
	}
	token, now := SessionToken("scout-session-"+rand.Text()+rand.Text()), now.UTC().Truncate(time.Millisecond)
	return Session{Digest: token.Digest(), Name: login.Name, Role: login.Role, Login: login.ID(), CreatedAt: now, ExpiresAt: now.Add(life)}, token, nil
}

// Current reports whether the session's time has come and not passed.
func (s Session) Current(now time.Time) bool {
	return now.Before(s.ExpiresAt) && now.Add(maxClockSkew).After(s.CreatedAt)
}

// Resume returns the login that a session was started for, if it is still good.
func (d Directory) Resume(session Session, now time.Time) (Login, error) {
	login := d.Users[session.Name].login()
	if session.Name.IsSSO() {
		login = ssoLogin(session.Name, session.Role, d.SSORevision)
	}
	if login.ID() != session.Login || !session.Current(now) {
		return Login{}, ErrSessionEnded
	}
	return login, nil
}

// ssoPrefix has a colon, which no stored user's name can.
const ssoPrefix = "sso:"

// IsSSO reports whether the name is that of someone who came by single sign-on.
func (n Name) IsSSO() bool { return strings.HasPrefix(string(n), ssoPrefix) }

// SSOLogin is the login of a provider's subject. It holds until the settings' revision changes.
func SSOLogin(subject string, role Role, revision int64) Login {
	return ssoLogin(Name(ssoPrefix+subject), role, revision)
}

func ssoLogin(name Name, role Role, revision int64) Login {
	return Login{Name: name, Role: role, stamp: sha256.Sum256(fmt.Append(nil, ssoPrefix, revision))}
}
