package cli

import (
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	"github.com/spf13/cobra"

	"cyphers.example/scout/domain/fault"
)

func TestTheStrongestSourceWinsWhole(t *testing.T) {
	sources := []string{"default", "overlay", "file", "env", "flag"}
	for strongest, want := range sources {
		t.Run(want, func(t *testing.T) {
			var given bool
			var overlay map[string][]string
			s := sample{action: func(cmd *cobra.Command) error {
				err := Overlay(cmd, "setup", overlay)
				given = Given(cmd, "name")
				return err
			}}
			line := "serve"
			for _, source := range sources[:strongest+1] {
				switch source {
				case "overlay":
					overlay = map[string][]string{"name": {"overlay"}, "host": {"overlay"}, "other": {"x"}}
				case "file":
					s.defaultConfig = saved(t, "name = 'file'\nhost = ['file']")
				case "env":
					t.Setenv("SCOUT_HUB_NAME", "env")
					t.Setenv("SCOUT_HUB_HOST", "env")
				case "flag":
					line += " --name flag --host flag"
				}
			}
			s.run(t, line).want(t, 0)
			if s.name != want || strings.Join(s.hosts, ",") != want || given != (strongest >= 2) {
				t.Errorf("got %q, %q, given %v", s.name, s.hosts, given)
			}
		})
	}
}

func TestAConfigFileAsNotepadSavesIt(t *testing.T) {
	content := `builtin_user = false
uses = 3
ttl = "47d"
host = ["a,b", "東京"]
segment = "for another command"
[label]
"a.b" = "x=y,z"
rack = 7
[[users]]
name = "ada"
role = "admin"
`
	t.Setenv("SCOUT_HUB_CONFIG", saved(t, "\ufeff"+strings.ReplaceAll(content, "\n", "\r\n")))
	var s sample
	s.run(t, "serve").want(t, 0)
	got := fmt.Sprint(s.builtin, s.uses, s.ttl, s.hosts, s.labels, s.users)
	if want := "false 3 47d [a,b 東京] map[a.b:x=y,z rack:7] [{ada admin}]"; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
	s.run(t, "agent show a").want(t, 0) // its required flag is in the file
}

func TestTheEnvironmentRepeatsWithCommasAndEmptyIsUnset(t *testing.T) {
	t.Setenv("SCOUT_HUB_HOST", "a, b\r")
	t.Setenv("SCOUT_HUB_LABEL", "k=v,l=")
	t.Setenv("SCOUT_HUB_NAME", "")
	var s sample
	s.run(t, "serve").want(t, 0)
	if got := fmt.Sprintf("%q %q %s", s.hosts, s.labels, s.name); got != `["a" "b"] map["k":"v" "l":""] default` {
		t.Errorf("got %s", got)
	}
	t.Setenv("SCOUT_HUB_BUILTIN_USER", "nope")
	s.run(t, "serve").want(t, fault.Usage, "SCOUT_HUB_BUILTIN_USER", "neither true nor false")
}

func TestPerInvocationFlagsComeOnlyFromTheCommandLine(t *testing.T) {
	t.Setenv("SCOUT_HUB_YES", "true")
	t.Setenv("SCOUT_HUB_NAME", "env")
	s := sample{defaultConfig: saved(t, "name = 'file'")}
	s.run(t, "serve").want(t, 0)
	if s.yes {
		t.Error("--yes came from the environment")
	}
	s.run(t, "agent show a --segment s").want(t, 0)
	if s.name != "default" {
		t.Errorf("--name came from %s", s.name)
	}
}

func TestABadConfigFileNamesThePlaceAndNoSecret(t *testing.T) {
	for content, words := range map[string]string{
		"name = 'a'\ntokn = 'hunter2'":      `unknown key "tokn" on line 2`,
		"builtin-user = false":              "write it as builtin_user",
		"yes = true":                        `unknown key "yes"`,
		"[server]\nname = 'a'":              `"server" on line 1`,
		"[[users]]\npasword = 'hunter2'":    `pasword" on line 2`,
		"\ntoken = hunter2":                 "line 2",
		"token = 'hunter2'\ntoken = 'more'": "already defined",
		"name = ['a', 'b']":                 "takes a single value",
		"ttl = 47":                          "is not a length of time",
		"[label]\nversion = 1.10":           "put it in quotes",
		"database = 'hunter2'":              "not valid",
	} {
		t.Run(words, func(t *testing.T) {
			path := saved(t, content)
			(&sample{defaultConfig: path}).run(t, "serve").want(t, fault.Usage, path, words)
		})
	}
}

func TestOnlyTheDefaultConfigMayBeMissing(t *testing.T) {
	s := sample{defaultConfig: filepath.Join(t.TempDir(), "absent")}
	s.run(t, "serve").want(t, 0)
	s.run(t, "serve --config "+s.defaultConfig).want(t, fault.Usage, "absent")
}

func FuzzAnyConfigIsTakenOrRefusedAsUsage(f *testing.F) {
	for _, seed := range []string{"", "host = [[1]]", "label = {a = {b = 1}}", "users = 1", "[[name]]", "uses = 1979-05-27", "\xff\xfe["} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, content string) {
		s := sample{defaultConfig: saved(t, content), action: func(*cobra.Command) error { return nil }}
		if got := s.run(t, "serve"); got.code != 0 {
			got.want(t, fault.Usage, s.defaultConfig, "hint: ")
		}
	})
}
