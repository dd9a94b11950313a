package main

import (
	"time"

	"github.com/spf13/pflag"

	"cyphers.example/scout/cmd/internal/cli"
	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/join"
	"cyphers.example/scout/domain/span"
	"cyphers.example/scout/ports"
)

// joinFlags enroll a host with no token.
func (h *host) joinFlags(flags *pflag.FlagSet) {
	h.joinCommand.Limit = span.Span(30 * time.Second)
	flags.Var(cli.Value(&h.Join, join.ParseRuleName), "join", "join `rule` by which to enroll when there is no token")
	flags.Var(cli.Argv(&h.joinCommand.Argv), "join-command", "`command` that prints an OIDC token for {audience}, run without a shell (default: join by TPM)")
	flags.Var(cli.Value(&h.joinCommand.Limit, parseReloadTime), "join-timeout", "`time` after which the join command is killed")
}

func (h *host) checkJoinFlags() error {
	if h.Join == "" && len(h.joinCommand.Argv) > 0 {
		return fault.Usage.Errorf("--join-command needs --join").Hint("name the rule, from `scout-hub join list`")
	}
	return nil
}

// oidcTokens is nil on a host that has no join command.
func (h *host) oidcTokens() ports.OIDCTokenSource {
	if len(h.joinCommand.Argv) == 0 {
		return nil
	}
	return h.joinCommand
}
