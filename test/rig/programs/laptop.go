package programs

import (
	"path/filepath"
	"testing"

	"cyphers.example/scout/test/rig"
)

// Password is that of the users that AddUser makes.
const Password = "correct horse battery"

// AddUser adds a user, with the flags of `user add`.
func (h *Hub) AddUser(name string, args ...string) {
	h.t.Helper()
	command := h.Command(append([]string{"user", "add", name, "--password-file", "-"}, args...)...)
	command.Stdin = Password
	command.Run(h.t).OK()
}

// Pin is the current CA's.
func (h *Hub) Pin() string {
	h.t.Helper()
	return JSON[Invitation](h.Do("fingerprint", "--json")).CA
}

// Laptop is an operator's machine, with a config directory of its own and no Hub.
type Laptop struct {
	Home string
	// Env is given to each of its commands.
	Env []string

	t testing.TB
}

// NewLaptop has never logged in.
func NewLaptop(t testing.TB) *Laptop {
	home := rig.ShortTempDir(t)
	return &Laptop{t: t, Home: home, Env: []string{"XDG_CONFIG_HOME=" + filepath.Join(home, "config")}}
}

// Command is a scout-hub command, run in the laptop's home.
func (l *Laptop) Command(args ...string) Command {
	return Command{Args: append([]string{"scout-hub"}, args...), Env: l.Env, Dir: l.Home}
}

// Do runs a scout-hub command.
func (l *Laptop) Do(args ...string) Result {
	l.t.Helper()
	return l.Command(args...).Run(l.t)
}

// Typing is Do with a text on standard input.
func (l *Laptop) Typing(text string, args ...string) Result {
	l.t.Helper()
	command := l.Command(args...)
	command.Stdin = text
	return command.Run(l.t)
}

// LogIn logs in to a Hub as a user that AddUser made.
func (l *Laptop) LogIn(hub *Hub, user string, args ...string) *Laptop {
	l.t.Helper()
	l.Typing(Password, append([]string{"login", hub.AdminAddr, "--ca-fingerprint", hub.Pin(), "--user", user, "--password-file", "-"}, args...)...).OK()
	return l
}
