package programs

import (
	"encoding/json"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"cyphers.example/scout/domain/audit"
	"cyphers.example/scout/test/rig"
)

// Hub is a Hub's data directory and ports, and its process once it serves.
type Hub struct {
	*Process
	Dir                                      string
	EnrollAddr, NATSAddr, PKIAddr, AdminAddr string
	// Env is given to each of its commands.
	Env []string
	// Bin is a folder of programs to run in place of this tree's.
	Bin string

	t testing.TB
}

// NewHub picks a directory that does not exist yet, and free ports.
func NewHub(t testing.TB) *Hub {
	t.Helper()
	return &Hub{
		t: t, Dir: filepath.Join(rig.ShortTempDir(t), "hub"),
		EnrollAddr: rig.FreeAddr(t), NATSAddr: rig.FreeAddr(t), PKIAddr: rig.FreeAddr(t), AdminAddr: rig.FreeAddr(t),
	}
}

// StartHub serves a new deployment.
func StartHub(t testing.TB, serveArgs ...string) *Hub {
	t.Helper()
	return NewHub(t).Init().Serve(serveArgs...)
}

// Command is a scout-hub command on this Hub's directory.
func (h *Hub) Command(args ...string) Command {
	return Command{Args: slices.Concat([]string{"scout-hub"}, args, []string{"--data-dir", h.Dir}), Env: h.Env, Bin: h.Bin}
}

// Do runs a scout-hub command on this Hub's directory.
func (h *Hub) Do(args ...string) Result {
	h.t.Helper()
	return h.Command(args...).Run(h.t)
}

// Init makes a deployment for 127.0.0.1.
func (h *Hub) Init(args ...string) *Hub {
	h.t.Helper()
	h.Do(append([]string{"init", "--host", "127.0.0.1"}, args...)...).OK()
	return h
}

// Start starts `serve` on the Hub's ports, and does not wait.
func (h *Hub) Start(args ...string) *Process {
	h.t.Helper()
	h.Process = h.Command(append([]string{
		"serve", "--enroll-addr", h.EnrollAddr, "--nats-addr", h.NATSAddr, "--pki-addr", h.PKIAddr, "--admin-addr", h.AdminAddr,
	}, args...)...).Start(h.t)
	logOnFailure(h.t, "the Hub", h.Process)
	return h.Process
}

// Serve starts `serve` and waits until it is ready.
func (h *Hub) Serve(args ...string) *Hub {
	h.t.Helper()
	h.Start(args...)
	h.AwaitReady()
	return h
}

// AwaitReady waits until the Hub serves.
func (h *Hub) AwaitReady() {
	h.t.Helper()
	rig.Eventually(h.t, "the Hub to be ready", func() bool {
		if h.Exited() {
			h.t.Fatalf("the Hub ended:\n%s", h.Log())
		}
		return strings.Contains(h.Log(), "the Hub is ready")
	})
}

// Invitation is what `token create --json` promises.
type Invitation struct {
	ID        string    `json:"id"`
	Token     string    `json:"token"`
	ExpiresAt time.Time `json:"expires_at"`
	HubURL    string    `json:"hub_url"`
	CA        string    `json:"ca_fingerprint"`
	Signer    string    `json:"policy_signer_fp"`
}

// Flags are those that `scout enroll` needs.
func (i Invitation) Flags() []string {
	return []string{"--hub-url", i.HubURL, "--token", i.Token, "--ca-fingerprint", i.CA, "--policy-signer-fp", i.Signer}
}

// Invite makes a token.
func (h *Hub) Invite(args ...string) Invitation {
	h.t.Helper()
	return JSON[Invitation](h.Do(append([]string{"token", "create", "--json"}, args...)...))
}

// Agent is what `agent list --json` promises.
type Agent struct {
	ID        string    `json:"agent_id"`
	Name      string    `json:"name"`
	SPIFFEID  string    `json:"spiffe_id"`
	Status    string    `json:"status"`
	Version   string    `json:"version"`
	Flags     []string  `json:"flags"`
	Connected bool      `json:"connected"`
	Serial    string    `json:"serial"`
	NotAfter  time.Time `json:"not_after"`
	LastSeen  time.Time `json:"last_seen"`
}

// Agents lists the agents.
func (h *Hub) Agents(args ...string) []Agent {
	h.t.Helper()
	return JSON[[]Agent](h.Do(append([]string{"agent", "list", "--json"}, args...)...))
}

// Agent returns one agent, or the zero value.
func (h *Hub) Agent(id string) Agent {
	h.t.Helper()
	for _, agent := range h.Agents() {
		if agent.ID == id {
			return agent
		}
	}
	return Agent{}
}

// Events lists the audit log, narrowed by the flags of `audit`.
func (h *Hub) Events(filters ...string) []audit.Event {
	h.t.Helper()
	return JSON[[]audit.Event](h.Do(append([]string{"audit", "--json"}, filters...)...))
}

// AwaitConnected waits until the Hub shows an agent as connected, or as not.
func (h *Hub) AwaitConnected(id string, connected bool) {
	h.t.Helper()
	rig.Eventually(h.t, "the Hub to see the connection change", func() bool { return h.Agent(id).Connected == connected })
}

// EventLines reads what `audit --follow --json` has printed, but for a line that is not whole yet.
func EventLines(output string) (events []audit.Event) {
	for line := range strings.Lines(output[:strings.LastIndex(output, "\n")+1]) {
		var event audit.Event
		rig.Check(json.Unmarshal([]byte(line), &event))
		events = append(events, event)
	}
	return events
}
