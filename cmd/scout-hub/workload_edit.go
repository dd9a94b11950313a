package main

import (
	"fmt"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"cyphers.example/scout/adapters/adminapi/client"
	"cyphers.example/scout/adapters/adminapi/wire"
	"cyphers.example/scout/app/workloads"
	"cyphers.example/scout/cmd/internal/cli"
	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/span"
	"cyphers.example/scout/domain/text"
	"cyphers.example/scout/domain/workload"
)

// nonEmpty refuses an empty value, so that an unset shell variable cannot widen a rule.
func nonEmpty[T ~string](value string) (T, error) {
	if value = strings.TrimSpace(value); value == "" {
		return "", fault.Usage.Errorf("the value is empty").Hint("give one, or leave the flag out")
	}
	return T(value), nil
}

// once is a flag that takes one value. A second would otherwise silently replace the first.
func once[T ~string](target *T) pflag.Value {
	return cli.Value(target, func(value string) (T, error) {
		given, err := nonEmpty[T](value)
		if err == nil && *target != "" && *target != given {
			return "", fault.Usage.Errorf("the flag is given two values").Hint("give it once")
		}
		return given, err
	})
}

// onlyOnCommandLine marks the flags that cmd has so far.
func onlyOnCommandLine(cmd *cobra.Command) {
	cmd.Flags().VisitAll(func(flag *pflag.Flag) { cli.PerInvocation(cmd.Flags(), flag.Name) })
}

// editFlags comes after a command's other flags, and keeps them all out of the config file and the environment.
func editFlags(cmd *cobra.Command, options *workloads.EditOptions) {
	cmd.Flags().BoolVar(&options.DryRun, "dry-run", false, "only show which hosts would gain and lose what")
	cmd.Flags().BoolVar(&options.Revoke, "revoke", false, "also revoke the certificates that this withdraws")
	onlyOnCommandLine(cmd)
}

func workloadAdd() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "add NAME",
		Short: "Give an identity to some callers on some hosts",
		Long: `Give an identity to some callers on some hosts. Pick the hosts and the callers with at least
one flag each; all that are given must hold. The first rule makes the workload CA and the token key.

--path and --dns take {name}, {short_name}, {segment}, {id} and {label.KEY}. Only what a token or
"scout-hub agent set" assigned to a host matches a rule or fills those in.`,
		Example: `  scout-hub workload add shop --segment web --unix-user shop --dns '{name}.example.org'
  scout-hub workload add backup --all-hosts --unit backup.service --path '/backup/{id}' --life 1h`,
		Args: cobra.ExactArgs(1),
	}
	request := workloads.AddRequest{Rule: workload.Rule{Life: span.Span(workload.DefaultLife), KeyType: workload.P256}}
	rule, flags := &request.Rule, cmd.Flags()
	var agent string
	flags.Var(once(&rule.Hosts.Segment), "segment", "hosts in this `segment`")
	flags.Var(cli.Pairs(&rule.Hosts.Labels), "label", "hosts with this `key=value` (repeatable)")
	flags.Var(once(&agent), "agent", "only this `agent`, by id or assigned name; its id is stored")
	flags.BoolVar(&rule.Hosts.Attested, "attested", false, "hosts whose key was made inside a TPM")
	flags.BoolVar(&rule.Hosts.All, "all-hosts", false, "every host")
	flags.Var(once(&rule.Callers.User), "unix-user", "callers that run as this `user`, by name or number")
	flags.Var(once(&rule.Callers.Group), "unix-group", "callers in this `group`, by name or number")
	flags.Var(once(&rule.Callers.Unit), "unit", "callers in this system `unit` of systemd")
	flags.BoolVar(&rule.Callers.Any, "any-caller", false, "every process on those hosts")
	flags.Var(once(&rule.Path), "path", "`path` of the SPIFFE ID (default: /workload/NAME)")
	flags.Var(cli.List(&rule.DNS, nonEmpty[workload.Template]), "dns", "server `name` in the certificate (repeatable)")
	flags.Var(cli.Value(&rule.Life, parseLife), "life", "`time` for which a certificate is valid, from 10s to 90d")
	flags.Var(cli.Choice(&rule.KeyType, workload.P256, workload.P384), "key-type", "`curve` of the key: p256 or p384")
	flags.BoolVar(&request.Replace, "replace", false, "replace the rule of this name, if there is one")
	editFlags(cmd, &request.EditOptions)
	// This comes before the login, which would ask for that user's password.
	cmd.PreRunE = func(cmd *cobra.Command, _ []string) error {
		if cli.OnCommandLine(cmd, "user") && rule.Callers == (workload.Callers{}) {
			return fault.Usage.Errorf("the rule picks no callers: --user is your own login at the Hub").
				Hint("give any of --unix-user, --unix-group and --unit, or else --any-caller")
		}
		return nil
	}
	return adminCommand(cmd, func(cmd *cobra.Command, args []string, hub *client.Client) error {
		if rule.Name = workload.Name(args[0]); agent != "" {
			found, err := client.Call(cmd.Context(), hub, wire.ShowAgent, wire.AgentName{Agent: agent})
			if err != nil {
				return err
			}
			// Any host can report any name.
			if string(found.ID) != agent && found.Assigned.Name != agent {
				return fault.Usage.Errorf("the name %.80q is only reported, by the agent %s", agent, found.ID).
					Hint("if that is the right host, give its id; `scout-hub agent show %s` shows it", found.ID)
			}
			rule.Hosts.Agent = found.ID
		}
		return callAndPrint(cmd, hub, wire.AddWorkload, request, func(outcome workloads.Outcome) fmt.Stringer {
			if warnOfOpenEnrollers(cmd, outcome); outcome.DryRun {
				return describeOutcome(outcome, request.Revoke)
			}
			return cli.Parts{describeOutcome(outcome, request.Revoke), cli.Line("`scout-hub workload show %s` lists its hosts, and says why others are left out.", rule.Name)}
		})
	})
}

func warnOfOpenEnrollers(cmd *cobra.Command, outcome workloads.Outcome) {
	if len(outcome.OpenEnrollers) > 0 {
		fmt.Fprint(cmd.ErrOrStderr(), cli.Line("warning: these enrollers have no limit on segments, so their tokens may lead to this identity: %s\n"+
			"hint: limit each with `scout-hub user set NAME --segment SEGMENT`, or `scout-hub sso set`", commaList(outcome.OpenEnrollers)))
	}
}

// parseLife refuses 0, which the Hub would take for the default.
func parseLife(value string) (span.Span, error) {
	life, err := span.Parse(value)
	if err == nil && life == 0 {
		err = fault.Usage.Errorf("a life of 0 is out of range").Hint("give one from %s to %s", span.Span(workload.MinLife), span.Span(workload.MaxLife))
	}
	return life, err
}

func workloadRemove() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "remove NAME",
		Short: "Remove a rule, and withdraw its identity from the hosts",
		Long: `Remove a rule, and withdraw its identity from the hosts. A certificate that a program
already has stays valid until it expires, unless you give --revoke. That also works
after the rule is gone.`,
		Example: "  scout-hub workload remove shop",
		Args:    cobra.ExactArgs(1),
	}
	var options workloads.EditOptions
	editFlags(cmd, &options)
	return callCommand(cmd, wire.RemoveWorkload, func(args []string) workloads.RemoveRequest {
		return workloads.RemoveRequest{Name: workload.Name(args[0]), EditOptions: options}
	}, func(outcome workloads.Outcome) fmt.Stringer { return describeOutcome(outcome, options.Revoke) })
}

func workloadApply() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "apply FILE",
		Short: "Replace all rules with those in a file",
		Long: `Replace all rules with those in a file, or on standard input for -. It holds what
"scout-hub workload export" prints. If one rule is refused, nothing changes.`,
		Example: `  scout-hub workload apply workloads.json --dry-run
  scout-hub workload apply workloads.json`,
		Args: cobra.ExactArgs(1),
	}
	var request workloads.ApplyRequest
	editFlags(cmd, &request.EditOptions)
	return adminCommand(cmd, func(cmd *cobra.Command, args []string, hub *client.Client) error {
		content, err := readInput(cmd, args[0], 4*wire.MaxApply) // indented, and in UTF-16
		if err != nil {
			return err
		}
		if request.Rules, err = workload.ParseRules(content); err != nil {
			return fault.Usage.Errorf("cannot read the rules in %s: %w", args[0], err).Hint("give JSON as `scout-hub workload export` prints it")
		}
		return callAndPrint(cmd, hub, wire.ApplyWorkloads, request, func(outcome workloads.Outcome) fmt.Stringer {
			warnOfOpenEnrollers(cmd, outcome)
			return describeOutcome(outcome, request.Revoke)
		})
	})
}

// readInput returns a file, or standard input for "-", as UTF-8.
func readInput(cmd *cobra.Command, path string, limit int64) ([]byte, error) {
	content, err := cli.ReadFile(cmd, path, limit+1)
	if err != nil {
		return nil, fault.Usage.Errorf("%w", err).Hint("name a file, or - for standard input")
	}
	if int64(len(content)) > limit {
		return nil, fault.Usage.Errorf("%s is larger than %d MiB", path, limit>>20).Hint("check that it is the right file")
	}
	return text.Decode(content), nil
}

func describeOutcome(outcome workloads.Outcome, revoke bool) fmt.Stringer {
	const maxNamed = 5
	verbs := []string{"Added:", "Changed:", "Removed:", "Revoked:"}
	if outcome.DryRun {
		verbs = []string{"Would add:", "Would change:", "Would remove:", "Would revoke:"}
	}
	var done []string
	for i, names := range [][]workload.Name{outcome.Added, outcome.Changed, outcome.Removed} {
		list := commaList(names)
		if len(names) > maxNamed && !outcome.DryRun {
			list = counted(len(names), "workload")
		}
		done = append(done, named(verbs[i], list)...)
	}
	if outcome.RevokedEarlier > 0 {
		done = append(done, fmt.Sprintf("%s %s that earlier edits withdrew", verbs[3], counted(outcome.RevokedEarlier, "certificate")))
	}
	switch {
	case len(done) == 0 && revoke:
		return cli.Line("The rules are that way already. Nothing was changed, and nothing was revoked.")
	case len(done) == 0:
		return cli.Line("The rules are that way already. Nothing was changed.")
	}
	summary := fmt.Sprintf("%s\nIdentities on hosts: %d gained, %d lost.", strings.Join(done, "\n"), outcome.Gained, outcome.Lost)
	switch {
	case outcome.DryRun:
		return cli.Parts{effectsTable(outcome), cli.Line("%s\nThis was a dry run. Nothing was changed.", summary)}
	case outcome.Lost > 0 && revoke:
		summary += " The certificates that the rules do not give any more are revoked."
	case outcome.Lost > 0:
		summary += " Certificates that programs already have stay valid until they expire."
	}
	if outcome.First {
		summary += "\nWorkloads have signing keys of their own. Run `scout-hub backup FILE`, and give any other Hub the files that `scout-hub key list` names."
	}
	return cli.Line("%s", summary)
}

func effectsTable(outcome workloads.Outcome) cli.Table {
	if outcome.Gained+outcome.Lost == 0 {
		return nil
	}
	table := cli.Table{{"AGENT", "NAME", "EFFECT", "WORKLOAD", "SPIFFE ID", "DNS"}}
	for i, holders := range [][]workloads.Holder{outcome.Losses, outcome.Gains} {
		for _, h := range holders {
			table.Row(string(h.Agent), h.Name, []string{"loses", "gains"}[i], string(h.Workload), h.SPIFFEID, commaList(h.DNS))
		}
	}
	if more := outcome.Gained + outcome.Lost - (len(table) - 1); more > 0 {
		table.Row(fmt.Sprintf("and %d more", more))
	}
	return table
}
