package main

import (
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"cyphers.example/scout/adapters/adminapi/client"
	"cyphers.example/scout/adapters/adminapi/wire"
	"cyphers.example/scout/app/enrollment"
	"cyphers.example/scout/app/fleet"
	"cyphers.example/scout/cmd/internal/cli"
	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/lineage"
	"cyphers.example/scout/domain/pki"
	"cyphers.example/scout/domain/span"
)

type requestList struct {
	Requests  []enrollment.WaitingAgent `json:"requests"`
	Approvals lineage.PCRApprovals      `json:"approvals"`
}

func agentRequests() *cobra.Command {
	return adminCommand(&cobra.Command{
		Use:   "requests",
		Short: "List the hosts that wait to come back by their TPM",
		Long: `List the hosts whose key no longer works and whose TPM has proven itself, grouped by the PCR
values that they proved. "scout-hub agent approve" lets them back.`,
		Example: "  scout-hub agent requests",
	}, func(cmd *cobra.Command, _ []string, hub *client.Client) error {
		approved, err := client.Call(cmd.Context(), hub, wire.ListPCRApprovals, wire.None{})
		if err != nil {
			return err
		}
		list := requestList{Requests: []enrollment.WaitingAgent{}, Approvals: approved.Approvals}
		for agent, err := range client.Stream(cmd.Context(), hub, wire.ListRequests, wire.None{}) {
			if err != nil {
				return err
			}
			list.Requests = append(list.Requests, agent)
		}
		return cli.Print(cmd, list, list.describe(time.Now())...)
	})
}

func (l requestList) describe(now time.Time) (parts []fmt.Stringer) {
	groups := map[string][]enrollment.WaitingAgent{}
	for _, agent := range l.Requests {
		groups[agent.Digest.String()] = append(groups[agent.Digest.String()], agent)
	}
	for _, digest := range slices.Sorted(maps.Keys(groups)) {
		var values cli.Fields
		agents := groups[digest]
		if digest == "" {
			digest = "none: these keys are bound to no PCR"
		}
		values.Add("PCR values", digest)
		for _, pcr := range agents[0].Values.Selection().List() {
			values.Add(fmt.Sprint("PCR ", pcr), agents[0].Values[pcr])
		}
		values.Add("Waiting", counted(len(agents), "agent"))
		var table cli.Table
		table.Row("ID", "NAME", "WHY", "ASKED", "APPROVED", "KEY")
		for _, agent := range agents {
			table.Row(string(agent.ID), agent.Name, string(agent.Reason), span.Relative(agent.AskedAt, now), yesOrNo(agent.Approved), agent.Key.String())
		}
		parts = append(parts, values, table)
	}
	if len(parts) == 0 {
		parts = append(parts, cli.Line("No host is waiting."))
	}
	for _, approval := range l.Approvals {
		parts = append(parts, cli.Line("%s approved %s until %s.", approval.By, approval.Digest, cli.Moment(approval.Until, now)))
	}
	return parts
}

func agentApprove() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "approve [AGENT...]",
		Short: "Let hosts back that have proven their TPM",
		Long: `Let hosts back that "scout-hub agent requests" lists. Each recovers its own id when it next asks.
Whoever boots another system on such a machine can ask too, so know why its key failed.

With --pcrs, approve every host that proves those values, now or in the time given. That covers only
the reason pcrs_changed: the host has also proven its old key, and kept its selection of PCRs.

` + manyAgentsHelp,
		Example: `  scout-hub agent approve web-01
  scout-hub agent approve --pcrs sha256:… --for 7d
  scout-hub agent approve --pcrs sha256:… --cancel`,
		Args: cobra.ArbitraryArgs,
	}
	var values enrollment.PCRApprovalRequest
	var key pki.Fingerprint
	cmd.Flags().Var(cli.Text(&values.Digest), "pcrs", "approve the PCR values with this `digest`")
	cmd.Flags().Var(cli.Text(&values.For), "for", "`time` for which --pcrs holds, such as 7d")
	cmd.Flags().BoolVar(&values.Cancel, "cancel", false, "end the approval of --pcrs")
	cmd.Flags().Var(cli.Text(&key), "key", "approve only if the agent asks for the key with this `fingerprint`")
	cli.PerInvocation(cmd.Flags(), "pcrs", "for", "cancel", "key")
	return adminCommand(cmd, func(cmd *cobra.Command, args []string, hub *client.Client) error {
		switch {
		case cli.Given(cmd, "key") && key.IsZero():
			return fault.Usage.Errorf("--key is empty").Hint("copy it from `scout-hub agent requests`")
		case len(args) > 0 && values == enrollment.PCRApprovalRequest{}:
			return forAgents(cmd, args, func(agent string) (fleet.Agent, error) {
				return client.Call(cmd.Context(), hub, wire.ApproveAgent, wire.AgentApproval{Agent: agent, Key: key})
			}, describeChanged("%s (%q) is approved, and comes back when it next asks."))
		case len(args) > 0 || !key.IsZero() || values.Digest.IsZero() || values.Cancel == (values.For != 0):
			return fault.Usage.Errorf("approve takes either agents or PCR values").
				Hint("give AGENT..., or --pcrs DIGEST with either --for TIME or --cancel")
		}
		return callAndPrint(cmd, hub, wire.ApprovePCRs, values, func(wire.PCRApprovals) fmt.Stringer {
			if values.Cancel {
				return cli.Line("%s is no longer approved. The hosts that came back stay.", values.Digest)
			}
			return cli.Line("%s is approved for %s. Hosts that prove it come back when they next ask.", values.Digest, values.For)
		})
	})
}
