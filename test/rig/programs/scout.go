package programs

import (
	"path/filepath"
	"slices"
	"testing"
	"time"

	"cyphers.example/scout/test/rig"
)

// Scout is a host's data directory, and its process once it runs.
type Scout struct {
	*Process
	Dir string
	// Env is given to each of its commands.
	Env []string
	// Bin is a folder of programs to run in place of this tree's.
	Bin string

	t testing.TB
}

// NewScout picks a directory that does not exist yet.
func NewScout(t testing.TB) *Scout {
	t.Helper()
	return &Scout{t: t, Dir: filepath.Join(rig.ShortTempDir(t), "scout")}
}

// Enroll gives a new host an identity, with a new token.
func (h *Hub) Enroll(args ...string) *Scout {
	h.t.Helper()
	s := NewScout(h.t)
	s.Enroll(h.Invite(), args...).OK()
	return s
}

// Connect enrolls a new host, runs it, and waits until it is connected.
func (h *Hub) Connect(enrollArgs ...string) *Scout {
	h.t.Helper()
	s := h.Enroll(enrollArgs...).Run()
	h.AwaitConnected(s.AwaitConnected(true).AgentID, true)
	return s
}

// Command is a scout command on this host's directory.
func (s *Scout) Command(args ...string) Command {
	return Command{Args: slices.Concat([]string{"scout"}, args, []string{"--data-dir", s.Dir}), Env: s.Env, Bin: s.Bin}
}

// Do runs a scout command on this host's directory.
func (s *Scout) Do(args ...string) Result {
	s.t.Helper()
	return s.Command(args...).Run(s.t)
}

// Enroll runs `scout enroll`.
func (s *Scout) Enroll(invitation Invitation, args ...string) Result {
	s.t.Helper()
	return s.Do(slices.Concat([]string{"enroll"}, invitation.Flags(), args)...)
}

// Run starts `scout run`, and does not wait.
func (s *Scout) Run(args ...string) *Scout {
	s.t.Helper()
	s.Process = s.Command(append([]string{"run"}, args...)...).Start(s.t)
	logOnFailure(s.t, "Scout", s.Process)
	return s
}

// File returns the path of a file in the data directory.
func (s *Scout) File(name string) string { return filepath.Join(s.Dir, name) }

// Status is what `scout status --json` promises.
type Status struct {
	AgentID       string    `json:"agent_id"`
	SPIFFEID      string    `json:"spiffe_id"`
	Serial        string    `json:"serial"`
	NotAfter      time.Time `json:"not_after"`
	RotateAfter   time.Time `json:"rotate_after"`
	PolicyVersion int64     `json:"policy_version"`
	KeyStore      string    `json:"key_store"`
	Connected     bool      `json:"connected"`
	Running       bool      `json:"running"`
	Warnings      []struct{ Code, Message, Hint string }
}

// Status runs `scout status`.
func (s *Scout) Status() Status {
	s.t.Helper()
	return JSON[Status](s.Do("status", "--json"))
}

// AwaitConnected waits until Scout shows itself as connected, or as not. The Hub may know sooner or later.
func (s *Scout) AwaitConnected(connected bool) (status Status) {
	s.t.Helper()
	rig.Eventually(s.t, "Scout to see the connection change", func() bool {
		status = s.Status()
		return status.Connected == connected
	})
	return status
}
