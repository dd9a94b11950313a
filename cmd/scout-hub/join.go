package main

import (
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"cyphers.example/scout/adapters/adminapi/wire"
	"cyphers.example/scout/app/joining"
	"cyphers.example/scout/cmd/internal/cli"
	"cyphers.example/scout/domain/join"
	"cyphers.example/scout/domain/lineage"
	"cyphers.example/scout/domain/span"
)

func joinCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "join", Short: "Let hosts enroll with no secret, by an OIDC token or a listed TPM"}
	cli.AddGroup(cmd, "Manage join rules", joinAdd(), joinList(), joinShow(), joinRemove())
	cli.AddGroup(cmd, "Choose the TPMs that may join", joinAllow(), joinDisallow())
	cli.AddGroup(cmd, "Let revoked instances join again", joinBars(), joinUnbar())
	return withExamples(cmd)
}

func joinRuleName(args []string) wire.JoinRuleName {
	return wire.JoinRuleName{Name: lineage.JoinRule(args[0])}
}

func joinList() *cobra.Command {
	return callCommand(&cobra.Command{
		Use: "list", Short: "List the join rules", Example: "  scout-hub join list",
	}, wire.ListJoinRules, noInput, func(rules []joining.Summary) fmt.Stringer {
		if len(rules) == 0 {
			return cli.Line("No join rules yet. `scout-hub join add` adds one.")
		}
		table := cli.Table{{"NAME", "PROOF", "ASSIGNS", "FORGET AFTER"}}
		for _, rule := range rules {
			table.Row(string(rule.Name), describeProof(rule), describeAssigned(rule.Assigns), spanIfAny(rule.ForgetAfter))
		}
		return table
	})
}

func describeProof(rule joining.Summary) string {
	switch {
	case rule.OIDC != nil:
		return "a token of " + string(rule.OIDC.Issuer)
	case rule.AllowSealed:
		return fmt.Sprintf("a TPM that holds or seals the key (%d listed)", rule.ChipCount)
	}
	return fmt.Sprintf("a TPM that holds the key (%d listed)", rule.ChipCount)
}

func spanIfAny(s span.Span) string {
	if s == 0 {
		return ""
	}
	return s.String()
}

func joinShow() *cobra.Command {
	return callCommand(&cobra.Command{
		Use: "show NAME", Short: "Show a join rule, with its chips", Example: "  scout-hub join show gce", Args: cobra.ExactArgs(1),
	}, wire.ShowJoinRule, joinRuleName, func(details joining.Details) fmt.Stringer {
		fields := cli.Fields{{"rule", string(details.Name)}, {"proof", describeProof(details.Summary)}}
		if details.OIDC != nil {
			describeOIDC(&fields, *details.OIDC)
		}
		fields.Add("assigns", describeAssigned(details.Assigns))
		fields.Add("forget after", spanIfAny(details.ForgetAfter))
		if len(details.Chips) == 0 {
			return fields
		}
		chips := cli.Table{{"EK HASH", "NAME", "LABELS"}}
		for _, chip := range details.Chips {
			chips.Row(chip.Chip.String(), chip.Name, commaList(chip.Labels.Pairs()))
		}
		return cli.Parts{fields, chips}
	})
}

func describeOIDC(fields *cli.Fields, rule join.OIDC) {
	if rule.JWKS != "" {
		fields.Add("keys", "from --jwks-file, and never fetched")
	}
	for _, claim := range slices.Sorted(maps.Keys(rule.Claims)) {
		fields.Add("claim", string(claim)+"="+rule.Claims[claim])
	}
	fields.Add("instance claim", string(rule.InstanceClaim))
	fields.Add("rejoin after", spanIfAny(rule.RejoinAfter))
}

func joinRemove() *cobra.Command {
	return callCommand(&cobra.Command{
		Use: "remove NAME", Short: "Remove a join rule; its agents stay enrolled", Example: "  scout-hub join remove gce", Args: cobra.ExactArgs(1),
	}, wire.RemoveJoinRule, joinRuleName, func(rule joining.Summary) fmt.Stringer {
		return cli.Line("Removed the join rule %s. Its agents stay enrolled.", rule.Name)
	})
}

func joinBars() *cobra.Command {
	return callCommand(&cobra.Command{
		Use: "bars", Short: "List the instances that may not join, because their agents were revoked", Example: "  scout-hub join bars",
	}, wire.ListBars, noInput, func(bars []joining.Bar) fmt.Stringer {
		if len(bars) == 0 {
			return cli.Line("No instance is barred.")
		}
		table := cli.Table{{"AGENT", "NAME", "RULE", "REVOKED", "INSTANCE"}}
		for _, bar := range bars {
			table.Row(string(bar.Agent), bar.Name, string(bar.Rule), span.Relative(bar.RevokedAt, time.Now()), string(bar.Instance))
		}
		return table
	})
}

func joinUnbar() *cobra.Command {
	return callCommand(&cobra.Command{
		Use:     "unbar AGENT",
		Short:   "Let a revoked agent's instance join again, as a new agent",
		Long:    "Let a revoked agent's instance join again, as a new agent. Give the agent's id or name, or the instance's hash.",
		Example: "  scout-hub join unbar web-01",
		Args:    cobra.ExactArgs(1),
	}, wire.Unbar, func(args []string) wire.BarredInstance { return wire.BarredInstance{Instance: args[0]} }, func(bar joining.Bar) fmt.Stringer {
		return cli.Line("The instance of %s may join again, as a new agent.", bar.Agent)
	})
}
