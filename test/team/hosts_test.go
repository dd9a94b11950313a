package team

import (
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"cyphers.example/scout/test/rig"
	"cyphers.example/scout/test/rig/programs"
)

func TestAgentListFindsHostsAndNeverShowsAStrandedOneAsWell(t *testing.T) {
	t.Parallel()
	hub := programs.StartHub(t)
	hub.Do("settings", "set", "cert_lifetime=3d", "heartbeat_interval=1h").OK()
	hub.Enroll("--name", "db-01")
	hub.Do("settings", "set", "cert_lifetime=47d").OK()
	hub.Enroll("--name", "Old")
	hub.Do("agent", "revoke", "Old").OK()
	hub.Connect("--name", "Web-01", "--label", "site=Berlin")
	var version string
	rig.Eventually(t, "a heartbeat", func() bool {
		version = programs.JSON[struct{ Version string }](hub.Do("agent", "show", "Web-01", "--json")).Version
		return version != ""
	})

	rows := func(flags string) (rows [][]string) {
		for line := range strings.Lines(hub.Do(append([]string{"agent", "list"}, strings.Fields(flags)...)...).OK().Stdout) {
			rows = append(rows, strings.Fields(line))
		}
		return rows[1:]
	}
	want := func(flags, want string) {
		t.Helper()
		var names []string
		for _, row := range rows(flags) {
			names = append(names, row[1])
		}
		if got := strings.Join(names, " "); got != want {
			t.Errorf("agent list %s: %q, want %q", flags, got, want)
		}
	}
	for flags, names := range map[string]string{
		"": "db-01 Old Web-01", "--sort enrolled": "Web-01 Old db-01", "--offline": "db-01", "--expiring 7d": "db-01", "--expiring 0": "",
		"--expiring 50d --sort expires": "db-01 Web-01", "--version " + version: "Web-01", "--key-store file": "Web-01", "--key-store tpm": "",
		"--search berlin": "Web-01", "--attention": "",
	} {
		want(flags, names)
	}
	if wide := rows("--wide")[2]; !slices.Contains(wide, version) || !slices.Contains(wide, "file") || !slices.Contains(wide, "site=Berlin") {
		t.Errorf("--wide shows %q", wide)
	}
	if !slices.IsSortedFunc(hub.Agents(), func(a, b programs.Agent) int { return strings.Compare(a.ID, b.ID) }) {
		t.Error("--json is not by id")
	}

	hub.Do("ca", "prepare", "--root-key", filepath.Join(hub.Dir, "root.key")).OK()
	hub.Do("backup", filepath.Join(t.TempDir(), "backup")).OK()
	hub.Do("ca", "switch").OK()
	hub.Do("agent", "command", "Web-01", "rotate").OK()
	rig.Eventually(t, "Web-01 to use the new CA", func() bool {
		return programs.JSON[programs.Invitation](hub.Do("agent", "show", "Web-01", "--json")).CA == hub.Pin()
	})
	hub.Do("ca", "retire", "--force").OK()
	want("--attention", "db-01")
	if row, shown := rows("")[0], hub.Do("agent", "show", "db-01").OK().Stdout; row[3] != "stranded" || !strings.Contains(shown, "its CA was retired") {
		t.Errorf("the list has %q, and show:\n%s", row, shown)
	}
}
