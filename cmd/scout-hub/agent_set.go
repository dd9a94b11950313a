package main

import (
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"cyphers.example/scout/adapters/adminapi/client"
	"cyphers.example/scout/adapters/adminapi/wire"
	"cyphers.example/scout/app/fleet"
	"cyphers.example/scout/cmd/internal/cli"
	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/lineage"
)

const (
	manyAgentsHelp = agentArgHelp + "\n- reads agents from standard input, one a line, as \"scout-hub agent list -q\" prints them."
	maxAgentList   = 64 << 20
)

func agentSet() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "set AGENT...",
		Short: "Assign a name, labels or the segment to agents",
		Long: `Assign a name, labels or the segment to agents. Only assigned facts match a workload rule,
and no host can change them. The segment is part of a host's SPIFFE ID, so --segment only
confirms the one that it has.

` + manyAgentsHelp,
		Example: `  scout-hub agent set web-01 --name web-01 --label role=shop
  scout-hub agent list -q --segment web | scout-hub agent set - --segment web`,
		Args: cobra.MinimumNArgs(1),
	}
	var edit lineage.Edit
	flags := cmd.Flags()
	flags.Var(once(&edit.Name), "name", "assign this `name`")
	flags.Var(once(&edit.Segment), "segment", "assign this `segment`, which the host must have")
	flags.Var(cli.Pairs(&edit.Labels), "label", "assign this `key=value` (repeatable)")
	flags.Var(cli.List(&edit.Unlabel, nonEmpty[string]), "unlabel", "remove the label with this `key` (repeatable)")
	flags.Var(once(&edit.Location), "location", "set the `location`")
	onlyOnCommandLine(cmd)
	return adminCommand(cmd, func(cmd *cobra.Command, args []string, hub *client.Client) error {
		if err := edit.Check(); err != nil {
			return err
		}
		// Hosts with one name would get each other's certificates from a rule with {name}.
		if edit.Name != "" && (len(args) > 1 || args[0] == "-") {
			return fault.Usage.Errorf("--name would give several agents the same name").Hint("name one agent at a time, as an argument")
		}
		return forAgents(cmd, args, func(agent string) (fleet.Agent, error) {
			return client.Call(cmd.Context(), hub, wire.SetAgent, wire.AgentEdit{Agent: agent, Edit: edit})
		}, func(agent fleet.Agent) fmt.Stringer { return cli.Line("%s (%q) has %s.", agent.ID, agent.Name, edit) })
	})
}

// forAgents changes each agent that the arguments name. One that is refused does not stop the rest. Under --json,
// it prints an object for a single argument that is not "-", and otherwise an array of those that it changed.
func forAgents(cmd *cobra.Command, args []string, change func(string) (fleet.Agent, error), describe func(fleet.Agent) fmt.Stringer) error {
	if len(args) == 1 && args[0] != "-" {
		agent, err := change(args[0])
		if err != nil {
			return err
		}
		return cli.Print(cmd, agent, describe(agent))
	}
	names, err := agentArgs(cmd, args)
	if err != nil {
		return err
	}
	var changed []fleet.Agent
	var failure error
	for _, name := range names {
		agent, err := change(name)
		if err != nil {
			failure = err
			fmt.Fprint(cmd.ErrOrStderr(), cli.Line("%s: %v", name, err))
			if fault.KindOf(err) != fault.Usage { // the rest would fail the same way
				break
			}
			continue
		}
		changed = append(changed, agent)
		if err := cli.Say(cmd, describe(agent)); err != nil {
			return err
		}
	}
	if cli.JSON(cmd) {
		err = cli.PrintJSON(cmd, changed)
	} else if len(names) == 0 {
		err = cli.Say(cmd, cli.Line("No agent was named. Nothing was changed."))
	}
	if failure != nil {
		return fault.KindOf(failure).Errorf("%d of %s were not changed: %w", len(names)-len(changed), counted(len(names), "agent"), failure).
			Hint("%s", fault.HintOf(failure))
	}
	return err
}

// agentArgs replaces "-" with the lines of standard input.
func agentArgs(cmd *cobra.Command, args []string) ([]string, error) {
	names := slices.DeleteFunc(slices.Clone(args), func(arg string) bool { return arg == "-" })
	if len(names) == len(args) {
		return names, nil
	}
	content, err := readInput(cmd, "-", maxAgentList)
	for _, line := range strings.FieldsFunc(string(content), func(r rune) bool { return r == '\n' || r == '\r' }) {
		if line = strings.TrimSpace(line); line != "" {
			names = append(names, line)
		}
	}
	return names, err
}

// printAgentIDs is `agent list -q`.
func printAgentIDs(cmd *cobra.Command, hub *client.Client, filter fleet.Filter) error {
	var ids []string
	for agent, err := range client.Stream(cmd.Context(), hub, wire.ListAgents, filter) {
		if err != nil {
			return err // before any output, so that a pipe does not act on half the list
		}
		ids = append(ids, string(agent.ID))
	}
	if len(ids) == 0 {
		return cli.Print(cmd, ids)
	}
	return cli.Print(cmd, ids, cli.Line("%s", strings.Join(ids, "\n")))
}

func describeAssigned(assigned lineage.Binding) string {
	if assigned.IsEmpty() {
		return "nothing: the name, the segment and the labels are only reported"
	}
	return commaList(slices.Concat(named("name", assigned.Name), named("segment", string(assigned.Segment)), assigned.Labels.Pairs()))
}
