// Package e2e_test runs the built scout against the built scout-hub, as their users do.
package e2e_test

import (
	"encoding/json"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"cyphers.example/scout/test/rig"
	"cyphers.example/scout/test/rig/programs"
)

func read(t *testing.T, path string) string {
	t.Helper()
	content, err := os.ReadFile(path)
	rig.OK(t, err)
	return string(content)
}

func write(t *testing.T, path, content string) string {
	t.Helper()
	rig.OK(t, os.WriteFile(path, []byte(content), 0o600))
	return path
}

func tempFile(t *testing.T, content string) string {
	t.Helper()
	return write(t, filepath.Join(t.TempDir(), "file"), content)
}

func openssl(t *testing.T, args ...string) string {
	t.Helper()
	rig.Need(t, "openssl")
	return programs.Command{Args: append([]string{"openssl"}, args...)}.Run(t).OK().Stdout
}

// identityOf returns the content of the files that only a commit changes.
func identityOf(t *testing.T, scout *programs.Scout) string {
	t.Helper()
	return read(t, scout.File("agent.key")) + read(t, scout.File("agent.crt")) + read(t, scout.File("ca.crt"))
}

func wroteNothing(t *testing.T, scout *programs.Scout) {
	t.Helper()
	if files, _ := os.ReadDir(scout.Dir); len(files) > 0 {
		t.Errorf("the directory holds %v", files)
	}
}

type state map[string]json.RawMessage

func stateOf(t *testing.T, scout *programs.Scout) (s state) {
	t.Helper()
	rig.OK(t, json.Unmarshal([]byte(read(t, scout.File("state.json"))), &s))
	return s
}

func (s state) text(key string) string { return strings.Trim(string(s[key]), `"`) }

func warningsOf(scout *programs.Scout) (codes []string) {
	for _, warning := range scout.Status().Warnings {
		codes = append(codes, warning.Code)
	}
	return codes
}

func awaitWarning(t *testing.T, scout *programs.Scout, code string) {
	t.Helper()
	rig.Eventually(t, "the warning "+code, func() bool { return slices.Contains(warningsOf(scout), code) })
}

func awaitHealthy(t *testing.T, scout *programs.Scout) {
	t.Helper()
	rig.Eventually(t, "Scout to be healthy", func() bool { return scout.Do("status", "--check").Exit == 0 })
}

// dossier is part of `agent show --json`.
type dossier struct {
	programs.Agent
	Segment, Location string
	Labels            map[string]string
	Reports           []struct {
		Kind string
		Body json.RawMessage
	}
}

func show(hub *programs.Hub, agent string) dossier {
	return programs.JSON[dossier](hub.Do("agent", "show", agent, "--json"))
}

func report(t *testing.T, scout *programs.Scout, kind, body string, args ...string) programs.Result {
	t.Helper()
	command := scout.Command(append([]string{"report", kind}, args...)...)
	command.Stdin = body
	return command.Run(t)
}
