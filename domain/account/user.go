// Package account says who the operators are, what their roles mean, and which logins are accepted.
package account

import (
	"strings"
	"time"
	"unicode/utf8"

	"golang.org/x/text/unicode/norm"

	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/text"
)

const maxName = 253

// Name is what an operator logs in as.
type Name string

// ParseName checks the name of a stored user.
func ParseName(typed string) (Name, error) {
	name := norm.NFC.String(strings.TrimSpace(typed))
	// The name is not echoed: with a colon, it is probably name:password.
	switch {
	case name == "" || utf8.RuneCountInString(name) > maxName:
		return "", malformed("a user's name has from 1 to %d characters", maxName).Hint("choose one such as alice")
	case strings.HasPrefix(name, "@"):
		return "", malformed("a user's name cannot start with @").Hint("such names are the Hub's own; choose another")
	case strings.Contains(name, ":"):
		return "", malformed("a user's name cannot hold a colon").Hint("HTTP Basic ends the name there; choose another")
	case !plain(name):
		return "", malformed("a user's name cannot hold control characters").Hint("give it as UTF-8 text on one line")
	}
	return Name(name), nil
}

// Role says what a login may do. Roles are not ranked: an enroller cannot see what a viewer can.
type Role string

// The roles.
const (
	Admin    Role = "admin"    // everything
	Enroller Role = "enroller" // enrollment tokens, and nothing else
	Viewer   Role = "viewer"   // reads, but no secrets
)

// ParseRole refuses all but the known roles.
func ParseRole(typed string) (Role, error) {
	switch role := Role(strings.ToLower(strings.TrimSpace(typed))); role {
	case Admin, Enroller, Viewer:
		return role, nil
	}
	return "", malformed("%.80q is not a role", typed).Hint("use admin, enroller or viewer")
}

// User is a stored user, without the password.
type User struct {
	Name Name `json:"name"`
	Role Role `json:"role"`
	// PasswordSetAt is when the user was added, or last got a new password.
	PasswordSetAt time.Time `json:"password_set_at"`
}

// Record is a user as stored.
type Record struct {
	User
	Hash Hash `json:"hash"`
}

// Users are the stored users.
type Users map[Name]Record

func plain(s string) bool { return utf8.ValidString(s) && text.Printable(s) == s }

func malformed(format string, args ...any) *fault.Error {
	return fault.Usage.Errorf(format, args...).Code(fault.Malformed)
}
