// Package profile keeps what `scout-hub login` learned of a deployment, in the user's config directory.
package profile

import (
	"encoding/json"
	"os"
	"path/filepath"
	"regexp"
	"time"

	"cyphers.example/scout/adapters/internal/durable"
	"cyphers.example/scout/domain/access"
	"cyphers.example/scout/domain/account"
	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/policy"
	"cyphers.example/scout/ports"
)

// Name tells a user's deployments apart.
type Name string

// Default is the profile that is meant if none is named.
const Default Name = "default"

var nameForm = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9._-]{0,63}$`)

// ParseName refuses what could not be a file's name.
func ParseName(typed string) (Name, error) {
	if !nameForm.MatchString(typed) {
		return "", fault.Usage.Errorf("%.80q is not the name of a profile", typed).Hint("use up to 64 letters, digits, dots, dashes and underscores")
	}
	return Name(typed), nil
}

// Profile is one deployment, and the session that the user has there.
type Profile struct {
	URL string `json:"admin_url"`
	policy.Pins
	// Successions are those that the pins have followed.
	Successions []policy.Succession `json:"successions,omitempty"`
	// CAs, if set, is PEM to trust in place of the CA pin.
	CAs string `json:"cas_pem,omitempty"`
	// SSO is where the user last logged in by single sign-on.
	SSO *access.Provider `json:"sso,omitempty"`

	User account.Name `json:"user"`
	// Session is empty after a logout.
	Session   account.SessionToken `json:"session,omitempty"`
	ExpiresAt time.Time            `json:"session_expires_at,omitzero"`
}

// Path is where a profile is kept.
func (n Name) Path() (string, error) {
	dir, err := os.UserConfigDir()
	if err != nil {
		return "", fault.LocalState.Errorf("there is no directory for profiles: %w", err).Hint("set HOME or XDG_CONFIG_HOME")
	}
	return filepath.Join(dir, "scout-hub", "profiles", string(n)+".json"), nil
}

// Load fails with ports.ErrNotFound, also where the user can have no profiles.
func (n Name) Load() (p Profile, _ error) {
	path, err := n.Path()
	if err != nil {
		return p, ports.ErrNotFound
	}
	info, err := os.Stat(path)
	if err != nil {
		return p, ports.ErrNotFound
	}
	if info.Mode()&0o077 != 0 {
		return p, fault.LocalState.Errorf("other users have access to %s, which holds a session and the Hub's pins", path).
			Hint("delete it and run `scout-hub login`; or, if nobody else can have used it, chmod 600 it")
	}
	content, err := os.ReadFile(path)
	if err != nil {
		return p, explain("read", path, err)
	}
	if json.Unmarshal(content, &p) != nil || p.URL == "" || p.CA.IsZero() {
		return Profile{}, fault.LocalState.Errorf("%s is damaged", path).Hint("delete it, and run `scout-hub login`")
	}
	return p, nil
}

// Save replaces the profile, whole or not at all.
func (n Name) Save(p Profile) error {
	path, err := n.Path()
	if err != nil {
		return err
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return explain("create", filepath.Dir(path), err)
	}
	content, err := json.MarshalIndent(p, "", "  ")
	if err != nil {
		return err
	}
	if err := durable.WriteFile(path, append(content, '\n'), 0o600); err != nil {
		return fault.LocalState.Errorf("%w", err).Hint(elsewhere)
	}
	return nil
}

const elsewhere = "check that path and its disk, or choose another directory with XDG_CONFIG_HOME"

func explain(verb, path string, err error) error {
	return fault.LocalState.Errorf("%w", durable.Explain(verb, path, err)).Hint(elsewhere)
}
