package runbooks

import (
	"testing"

	"cyphers.example/scout/test/rig/manual"
)

func TestTheRunbooks(t *testing.T) {
	t.Parallel()
	page := manual.Open(t, "docs/runbooks.md")
	for name, follow := range map[string]func(*testing.T, *manual.Page){
		"a lost key file":              lostKeyFile,
		"a cleared TPM":                clearedTPM,
		"a clone":                      clone,
		"a clone that rotated first":   cloneThatRotatedFirst,
		"a stolen host":                stolenHost,
		"pruning":                      pruning,
		"past the grace":               pastTheGrace,
		"moving the Hub":               movingTheHub,
		"a reset":                      reset,
		"commands to many":             commandsToMany,
		"a command that fails on some": commandThatFails,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			follow(t, page)
		})
	}
}
