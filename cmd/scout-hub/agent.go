package main

import (
	"fmt"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"cyphers.example/scout/adapters/adminapi/client"
	"cyphers.example/scout/adapters/adminapi/wire"
	"cyphers.example/scout/app/fleet"
	"cyphers.example/scout/cmd/internal/cli"
	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/identity"
)

const agentArgHelp = "AGENT is an agent's id or, if no other has the same, its name."

func agentCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "agent", Short: "See and manage the hosts that have enrolled"}
	cli.AddGroup(cmd, "Find hosts", agentList(), agentShow())
	cli.AddGroup(cmd, "Manage hosts", agentSet(), agentRunCommand(), agentUnflag())
	cli.AddGroup(cmd, "Let hosts back after a firmware update", agentRequests(), agentApprove())
	cli.AddGroup(cmd, "Remove hosts", agentRevoke(), agentPrune())
	return withExamples(cmd)
}

// agentFilterFlags adds --segment and --label. It refuses an empty segment, so that an unset shell
// variable cannot select every agent.
func agentFilterFlags(flags *pflag.FlagSet, segment *identity.Segment, labels *identity.Labels) {
	flags.Var(cli.Value(segment, func(text string) (identity.Segment, error) {
		if text = strings.TrimSpace(text); text == "" {
			return "", fault.Usage.Errorf("the segment is empty").Hint("the default one is named %s", identity.DefaultSegment)
		}
		return identity.ParseSegment(text)
	}), "segment", "only agents in this `segment`")
	flags.Var(cli.Pairs(labels), "label", "only agents with this `key=value` (repeatable)")
	cli.PerInvocation(flags, "segment", "label")
}

func yesOrNo(truth bool) string {
	if truth {
		return "yes"
	}
	return "no"
}

func counted(count int, noun string) string {
	if count != 1 {
		noun += "s"
	}
	return fmt.Sprintf("%d %s", count, noun)
}

func agentRevoke() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "revoke AGENT...",
		Short: "End an agent's identity, permanently",
		Long: `End an agent's identity, permanently. Its connections are cut, its certificates show
in the CRL and OCSP, and its recovery tokens are void.

` + manyAgentsHelp,
		Example: `  scout-hub agent revoke web-01 --reason "stolen laptop"
  scout-hub agent list -q --label site=berlin | scout-hub agent revoke -`,
		Args: cobra.MinimumNArgs(1),
	}
	reason := cmd.Flags().String("reason", "", "`text` for the audit log, which says why")
	onlyOnCommandLine(cmd)
	return adminCommand(cmd, func(cmd *cobra.Command, args []string, hub *client.Client) error {
		return forAgents(cmd, args, func(agent string) (fleet.Agent, error) {
			return client.Call(cmd.Context(), hub, wire.RevokeAgentFor, wire.Revocation{AgentName: wire.AgentName{Agent: agent}, Reason: *reason})
		}, describeChanged("%s (%q) is revoked. To come back, the host needs a new token and `scout enroll --replace`."))
	})
}

func agentUnflag() *cobra.Command {
	return callCommand(&cobra.Command{
		Use:   "unflag AGENT",
		Short: "Clear an agent's flags",
		Long: `Clear an agent's flags. First remove the cause, or the flag comes back:

  clone_suspected        give the copy its own identity, with a new token and "scout enroll --replace"
  too_many_certificates  stop what rotates in a loop on the host, and let its certificates expire
  flooding               stop what floods NATS from the host
  rejoined               check that the host did lose its key; if not, revoke the agent
  shared_instance        find the instance's other agent, and revoke the one that is not the host

` + agentArgHelp,
		Example: "  scout-hub agent unflag web-01",
		Args:    cobra.ExactArgs(1),
	}, wire.UnflagAgent, func(args []string) wire.AgentName { return wire.AgentName{Agent: args[0]} }, describeChanged("%s (%q) is not flagged now."))
}

// describeChanged takes a format for an agent's id and name.
func describeChanged(done string) func(fleet.Agent) fmt.Stringer {
	return func(agent fleet.Agent) fmt.Stringer {
		if agent.Connected && !agent.RevokedAt.IsZero() {
			return cli.Line(done+" A Hub still has it connected: stop any Hub that has lost the database.", agent.ID, agent.Name)
		}
		return cli.Line(done, agent.ID, agent.Name)
	}
}

func agentPrune() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "prune --unseen TIME",
		Short: "Revoke and forget the agents that have long been unseen",
		Long: `Revoke and forget the agents that have been unseen for a time. One that is connected
is never pruned. A pruned host that comes back needs a new token.`,
		Example: `  scout-hub agent prune --unseen 90d --dry-run
  scout-hub agent prune --unseen 90d`,
	}
	var pruning fleet.PruneRequest
	cmd.Flags().Var(cli.Text(&pruning.Unseen), "unseen", "prune those unseen for this `time`, such as 90d")
	cmd.Flags().BoolVar(&pruning.DryRun, "dry-run", false, "only list them")
	cli.PerInvocation(cmd.Flags(), "unseen")
	return adminCommand(cmd, func(cmd *cobra.Command, _ []string, hub *client.Client) error {
		count, err := printAgents(cmd, client.Stream(cmd.Context(), hub, wire.PruneAgents, pruning), false)
		switch {
		case err != nil:
			return err
		case pruning.DryRun:
			return cli.Say(cmd, cli.Line("Would prune %s unseen for %s. Nothing was changed.", counted(count, "agent"), pruning.Unseen))
		}
		return cli.Say(cmd, cli.Line("Pruned %s unseen for %s.", counted(count, "agent"), pruning.Unseen))
	})
}
