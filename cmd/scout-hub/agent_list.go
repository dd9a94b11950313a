package main

import (
	"iter"
	"reflect"
	"time"

	"github.com/spf13/cobra"

	"cyphers.example/scout/adapters/adminapi/client"
	"cyphers.example/scout/adapters/adminapi/wire"
	"cyphers.example/scout/app/fleet"
	"cyphers.example/scout/cmd/internal/cli"
	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/lineage"
	"cyphers.example/scout/domain/span"
	"cyphers.example/scout/ports"
)

func agentList() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "list",
		Short: "List the agents",
		Long: `List the agents. The table is sorted by name, and --json and -q by id.

--attention picks those that are stranded (they cannot come back without a recovery token), waiting
for approval, expired, flagged, overdue to rotate, silent for five heartbeats, or warned.`,
		Example: `  scout-hub agent list
  scout-hub agent list --attention --wide
  scout-hub agent list --offline --expiring 7d --sort expires
  scout-hub agent list --segment web --label site=berlin --status active --json`,
	}
	var filter fleet.Filter
	var store ports.KeyKind
	flags := cmd.Flags()
	agentFilterFlags(flags, &filter.Segment, &filter.Labels)
	flags.Var(cli.Choice(&filter.Status, lineage.StatusActive, lineage.StatusExpired, lineage.StatusRevoked),
		"status", "only agents with this `status`: active, expired or revoked")
	flags.Var(once(&filter.Search), "search", "only agents with this `text` in their name, host name, id, location or a label")
	flags.BoolVar(&filter.Offline, "offline", false, "only agents that are neither connected nor revoked")
	flags.Var(cli.Value(&filter.Expiring, func(text string) (span.Span, error) {
		within, err := span.Parse(text)
		return max(within, span.Span(time.Millisecond)), err // 0 would be no filter
	}), "expiring", "only agents whose certificate ends within this `time`, or has ended")
	flags.Var(once(&filter.Version), "version", "only agents that report this `version`")
	flags.Var(cli.Choice(&store, ports.FileKey, ports.TPMKey, ports.SealedKey, ports.PKCS11Key),
		"key-store", "only agents whose key is in this `store`: file, tpm, tpm-sealed or pkcs11")
	flags.BoolVar(&filter.Attention, "attention", false, "only agents that need attention")
	flags.Var(cli.Choice(&filter.Sort, fleet.SortKeys()...), "sort", "sort by this `key`: "+commaList(fleet.SortKeys()))
	wide := flags.Bool("wide", false, "also show the version, the key store, the PCRs and the labels")
	quiet := flags.BoolP("quiet", "q", false, "print only their ids")
	onlyOnCommandLine(cmd)
	return adminCommand(cmd, func(cmd *cobra.Command, _ []string, hub *client.Client) error {
		if filter.KeyStore = string(store); *quiet {
			return printAgentIDs(cmd, hub, filter)
		}
		count, err := printAgents(cmd, listAgents(cmd, hub, filter), *wide)
		switch filter.Sort = ""; {
		case err != nil || count > 0:
			return err
		case !reflect.ValueOf(filter).IsZero():
			return cli.Say(cmd, cli.Line("No agent matches."))
		}
		return cli.Say(cmd, cli.Line("No agents yet. `scout-hub token create` prints the line that enrolls one."))
	})
}

// listAgents sorts a table by name. A Hub of the first release refuses that, and is asked again for its own order.
func listAgents(cmd *cobra.Command, hub *client.Client, filter fleet.Filter) iter.Seq2[fleet.Agent, error] {
	unsorted := client.Stream(cmd.Context(), hub, wire.ListAgents, filter)
	if cli.JSON(cmd) || filter.Sort != "" {
		return unsorted
	}
	filter.Sort = fleet.ByName
	return func(yield func(fleet.Agent, error) bool) {
		for agent, err := range client.Stream(cmd.Context(), hub, wire.ListAgents, filter) {
			if fault.KindOf(err) == fault.Usage {
				unsorted(yield)
				return
			}
			if !yield(agent, err) {
				return
			}
		}
	}
}

func printAgents(cmd *cobra.Command, agents iter.Seq2[fleet.Agent, error], wide bool) (int, error) {
	heading := []string{"ID", "NAME", "SEGMENT", "STATUS", "CONNECTED", "LAST SEEN", "EXPIRES", "ATTENTION"}
	if wide {
		heading = append(heading, "VERSION", "KEY STORE", "PCRS", "LABELS")
	}
	return cli.PrintPages(cmd, agents, heading, func(agent fleet.Agent) []string {
		now := time.Now()
		return []string{
			string(agent.ID), agent.Name, string(agent.Segment), shownStatus(agent), yesOrNo(agent.Connected),
			span.Relative(agent.LastSeen, now), span.Relative(agent.NotAfter, now), describeAttention(agent),
			agent.Version, agent.KeyStore, agent.PCRs.String(), commaList(agent.Labels.Pairs()),
		}[:len(heading)]
	})
}

// shownStatus keeps a host that cannot come back from looking active.
func shownStatus(agent fleet.Agent) string {
	if agent.Stranded != "" {
		return string(fleet.Stranded)
	}
	return string(agent.Status)
}

// describeAttention leaves out what the status says, and spells out the flags and the warnings.
func describeAttention(agent fleet.Agent) string {
	var words []string
	if agent.Stranded != "" {
		words = append(words, agent.Stranded)
	}
	for _, concern := range agent.Attention {
		if concern == fleet.Waiting || concern == fleet.Overdue || concern == fleet.Silent {
			words = append(words, string(concern))
		}
	}
	for _, flag := range agent.Flags {
		words = append(words, string(flag))
	}
	if len(agent.Warnings) > 0 {
		words = append(words, counted(len(agent.Warnings), "warning"))
	}
	return commaList(words)
}
