package main

import (
	"testing"

	"github.com/spf13/cobra"

	"cyphers.example/scout/cmd/internal/cli"
	"cyphers.example/scout/test/rig/defaults"
)

func TestEveryStatedDefaultCanBeGiven(t *testing.T) {
	defaults.Check(t, func() (*cobra.Command, func([]string) int) {
		root := rootCommand()
		return root, func(args []string) int { return cli.Run(t.Context(), root, args) }
	})
}
