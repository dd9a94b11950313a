package main

import (
	"fmt"
	"strconv"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"cyphers.example/scout/adapters/adminapi/wire"
	"cyphers.example/scout/app/auth"
	"cyphers.example/scout/cmd/internal/cli"
	"cyphers.example/scout/domain/access"
	"cyphers.example/scout/domain/account"
	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/identity"
	"cyphers.example/scout/domain/span"
)

const limitsHelp = `--segment, --label, --max-ttl and --max-uses limit an enroller. A limited enroller must give its
tokens a segment, can assign no name and no other label, and sees only its own tokens.`

// limitFlags refuses empty values, which would leave an enroller without that limit.
func limitFlags(flags *pflag.FlagSet, limits *access.Limits) {
	flags.Var(cli.List(&limits.Segments, nonEmpty[identity.Segment]), "segment", "a `segment` that an enroller's tokens may give (repeatable)")
	flags.Var(cli.List(new([]string), func(pair string) (string, error) {
		key, value, paired := strings.Cut(pair, "=")
		if !paired || key == "" {
			return "", fault.Usage.Errorf("%q is not a pair", pair).Hint("write key=value")
		}
		if limits.Labels == nil {
			limits.Labels = map[string][]string{}
		}
		limits.Labels[key] = append(limits.Labels[key], value)
		return pair, nil
	}), "label", "a `key=value` that an enroller's tokens may assign (repeatable)")
	flags.Var(cli.Value(&limits.MaxTTL, func(text string) (span.Span, error) {
		life, err := span.Parse(text)
		if err == nil && life == 0 {
			err = fault.Usage.Errorf("no token can last 0").Hint("give a time such as 1h")
		}
		return life, err
	}), "max-ttl", "the longest `time` that an enroller's token may last")
	flags.Var(cli.Value(&limits.MaxUses, func(text string) (int, error) {
		uses, err := strconv.Atoi(strings.TrimSpace(text))
		if err != nil || uses < 1 {
			return 0, fault.Usage.Errorf("%.80q is not a number of uses", text).Hint("give 1 or more")
		}
		return uses, nil
	}), "max-uses", "the largest `number` of uses that an enroller's token may have")
}

func userSet() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "set NAME",
		Short: "Change a user's role, or an enroller's limits",
		Long:  "Change a user's role, which ends its sessions and connections, or an enroller's limits. A limit that is not given stays.\n\n" + limitsHelp,
		Example: `  scout-hub user set alice --role viewer
  scout-hub user set ci --segment web --label role=shop --max-ttl 1h --max-uses 10`,
		Args: cobra.ExactArgs(1),
	}
	var change auth.UserChange
	var role account.Role
	cmd.Flags().Var(cli.Value(&role, account.ParseRole), "role", "the new `role`: admin, enroller or viewer")
	cmd.Flags().BoolVar(&change.NoLimits, "no-limits", false, "drop the limits that it has now")
	limitFlags(cmd.Flags(), &change.Limits)
	onlyOnCommandLine(cmd)
	cmd.PreRunE = func(*cobra.Command, []string) error {
		if role == "" && !change.NoLimits && change.Limits.IsZero() {
			return fault.Usage.Errorf("nothing to change is given").Hint("give --role, a limit, or --no-limits")
		}
		return nil
	}
	return callCommand(cmd, wire.SetUser, func(args []string) auth.UserChange {
		change.Name, change.Role = args[0], string(role)
		return change
	}, func(user auth.UserDetails) fmt.Stringer {
		if user.Role != account.Enroller {
			return cli.Line("%s has the role %s.", user.Name, user.Role)
		}
		return cli.Line("%s has the role enroller. Limits: %s.\nTokens that it made earlier still work: see `scout-hub token list`.", user.Name, user.Limits)
	})
}
