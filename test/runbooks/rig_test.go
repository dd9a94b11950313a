package runbooks

import (
	"fmt"
	"maps"
	"regexp"
	"strings"
	"testing"

	"cyphers.example/scout/test/rig"
	"cyphers.example/scout/test/rig/manual"
	"cyphers.example/scout/test/rig/programs"
)

// words are a page's, and what a reader puts in their place.
type words = map[string]string

// onHub is a terminal on the Hub. Its own process stands in for the service.
func onHub(t *testing.T, hub *programs.Hub, own words) manual.Shell {
	replace := words{
		"sudo ": "", "sudo -u scout-hub ": "",
		"systemctl start scout-hub": fmt.Sprintf("exec scout-hub serve --enroll-addr %s --nats-addr %s --pki-addr %s --admin-addr %s",
			hub.EnrollAddr, hub.NATSAddr, hub.PKIAddr, hub.AdminAddr),
	}
	maps.Copy(replace, own)
	return manual.Shell{T: t, Env: []string{"SCOUT_HUB_DATA_DIR=" + hub.Dir}, Replace: replace}
}

// onHost is a terminal on a host, where typed answers a prompt.
func onHost(t *testing.T, scout *programs.Scout, typed string) manual.Shell {
	stop := "true"
	if scout.Process != nil && !scout.Exited() {
		stop = fmt.Sprintf("kill %[1]d; while kill -0 %[1]d 2>/dev/null; do sleep 0.05; done", scout.PID())
	}
	return manual.Shell{T: t, Env: []string{"SCOUT_DATA_DIR=" + scout.Dir}, Stdin: typed, Replace: words{
		"sudo ": "", "sudo -u scout ": "", "systemctl stop scout": stop, "systemctl start scout": "exec scout run",
	}}
}

// reenroll follows a block that ends by starting the service, with the token of a printed line.
func reenroll(t *testing.T, page *manual.Page, heading string, scout *programs.Scout, printed programs.Result) {
	t.Helper()
	token := regexp.MustCompile(`--token (\S+)`).FindStringSubmatch(printed.OK().Stdout)
	if token == nil {
		t.Fatalf("no token in:\n%s", printed.Stdout)
	}
	block := page.Start(onHost(t, scout, token[1]+"\n"), heading, 2)
	rig.Eventually(t, "the host to enroll", func() bool {
		if block.Exited() {
			t.Fatalf("the block ended:\n%s", block.Log())
		}
		return strings.Contains(block.Output(), "Enrolled as")
	})
	scout.Process = block
	scout.AwaitConnected(true)
}

// runLine runs the `scout enroll` line that `token create` printed.
func runLine(t *testing.T, scout *programs.Scout, printed programs.Result) programs.Result {
	t.Helper()
	return programs.Command{Args: []string{"sh", "-c", printed.OK().Stdout}, Env: []string{"SCOUT_DATA_DIR=" + scout.Dir}}.Run(t)
}

func answers(hub *programs.Hub, agent string) {
	hub.Do("agent", "command", agent, "ping", "--timeout", rig.Timeout.String()).OK()
}

func copyOf(t *testing.T, scout *programs.Scout) *programs.Scout {
	t.Helper()
	other := programs.NewScout(t)
	programs.Command{Args: []string{"cp", "-a", scout.Dir, other.Dir}}.Run(t).OK()
	return other
}

// shows checks that a command succeeded, and printed each text but those that start with "!".
func shows(t *testing.T, result programs.Result, texts ...string) {
	t.Helper()
	for _, text := range texts {
		if bare, absent := strings.CutPrefix(text, "!"); strings.Contains(result.OK().Stdout, bare) == absent {
			t.Errorf("want %q in:\n%s", text, result.Stdout)
		}
	}
}
