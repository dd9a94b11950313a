package baddays

import (
	"os"
	"path/filepath"
	"slices"
	"testing"

	"cyphers.example/scout/test/rig"
	"cyphers.example/scout/test/rig/programs"
)

// answers waits until a running Scout has answered a command, which it can do only over NATS.
func answers(hub *programs.Hub, scout *programs.Scout) {
	hub.Do("agent", "command", scout.Status().AgentID, "ping", "--timeout", rig.Timeout.String()).OK()
}

// copyOf is a machine image with this data directory in it.
func copyOf(t *testing.T, scout *programs.Scout) *programs.Scout {
	t.Helper()
	other := programs.NewScout(t)
	programs.Command{Args: []string{"cp", "-a", scout.Dir, other.Dir}}.Run(t).OK()
	return other
}

func backUp(t *testing.T, hub *programs.Hub) string {
	t.Helper()
	file := filepath.Join(t.TempDir(), "hub.backup")
	hub.Do("backup", file).OK()
	return file
}

// loseAndRestore destroys the Hub and brings a backup in its place. It does not serve yet.
func loseAndRestore(t *testing.T, hub *programs.Hub, file string) programs.Result {
	t.Helper()
	hub.Kill()
	rig.OK(t, os.RemoveAll(hub.Dir))
	return hub.Do("restore", file).OK()
}

type record struct {
	programs.Agent
	Segment      string `json:"segment"`
	Chip         string `json:"ek_hash"`
	Evidence     string `json:"key_store_evidence"`
	Certificates []struct{ Serial, State string }
}

func show(hub *programs.Hub, id string) record {
	return programs.JSON[record](hub.Do("agent", "show", id, "--json"))
}

type event struct {
	Agent  string `json:"agent_id"`
	Detail string `json:"detail"`
}

func events(hub *programs.Hub, action string) []event {
	return programs.JSON[[]event](hub.Do("audit", "--json", "--action", action))
}

func wantNames(t *testing.T, agents []programs.Agent, want ...string) {
	t.Helper()
	var names []string
	for _, agent := range agents {
		names = append(names, agent.Name)
	}
	if slices.Sort(names); !slices.Equal(names, want) {
		t.Errorf("got the agents %q, want %q", names, want)
	}
}
