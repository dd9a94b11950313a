// Package defaults checks that a program accepts every default that its help states.
package defaults

import (
	"fmt"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"cyphers.example/scout/test/rig"
)

// stated finds a default that is a value, and not a description such as "the host name".
var stated = regexp.MustCompile(`\(default:? ([^ ,)]+)(?:\)|, or )|(\w+) \(the default\)`)

// Check gives each default by flag, environment and config file. Build returns a new command tree, and
// the function that runs it. No command does its work.
func Check(t *testing.T, build func() (*cobra.Command, func(args []string) int)) {
	checked := 0
	var visit func(cmd *cobra.Command, path []string)
	visit = func(cmd *cobra.Command, path []string) {
		for _, child := range cmd.Commands() {
			visit(child, append(path[:len(path):len(path)], child.Name()))
		}
		cmd.Flags().VisitAll(func(flag *pflag.Flag) {
			value := flag.DefValue
			if match := stated.FindStringSubmatch(flag.Usage); match != nil {
				value = match[1] + match[2]
			}
			if value != "" && value != "[]" && cmd.RunE != nil {
				checked++
				t.Run(strings.Join(path, " ")+" --"+flag.Name, func(t *testing.T) { give(t, build, path, flag, value) })
			}
		})
	}
	root, _ := build()
	if visit(root, nil); checked == 0 {
		t.Fatal("no flag has a default")
	}
}

func give(t *testing.T, build func() (*cobra.Command, func([]string) int), path []string, flag *pflag.Flag, value string) {
	run := func(source string, args ...string) (program string) {
		root, execute := build()
		cmd, _, err := root.Find(path)
		rig.OK(t, err)
		cmd.Args, cmd.PreRunE, cmd.RunE = nil, nil, func(*cobra.Command, []string) error { return nil }
		var said strings.Builder
		root.SetOut(io.Discard)
		root.SetErr(&said)
		if execute(append(path[:len(path):len(path)], args...)) != 0 {
			t.Errorf("%s is refused as %s: %s", value, source, &said)
		} else if got := cmd.Flags().Lookup(flag.Name).Value.String(); value == "off" && got != "" {
			t.Errorf("off as %s became the address %q", source, got)
		}
		return root.Name()
	}
	program := run("a flag", "--config", os.DevNull, "--"+flag.Name+"="+value)
	if _, only := flag.Annotations["cli_per_invocation"]; only || value == "false" {
		return
	}
	key, config := strings.ReplaceAll(flag.Name, "-", "_"), filepath.Join(t.TempDir(), "config.toml")
	rig.OK(t, os.WriteFile(config, fmt.Appendf(nil, "%s = %q\n", key, value), 0o600))
	run("a config key", "--config", config)
	t.Setenv(strings.ToUpper(strings.ReplaceAll(program, "-", "_")+"_"+key), value)
	run("a variable", "--config", os.DevNull)
}
