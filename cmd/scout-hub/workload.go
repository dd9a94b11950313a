package main

import (
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"cyphers.example/scout/adapters/adminapi/client"
	"cyphers.example/scout/adapters/adminapi/wire"
	"cyphers.example/scout/app/workloads"
	"cyphers.example/scout/cmd/internal/cli"
	"cyphers.example/scout/domain/workload"
)

func workloadCommand() *cobra.Command {
	return group("workload", "Give identities to the software on hosts",
		workloadAdd(), workloadList(), workloadShow(), workloadRemove(), workloadExport(), workloadApply())
}

func workloadList() *cobra.Command {
	return adminCommand(&cobra.Command{
		Use: "list", Short: "List the workload rules", Example: "  scout-hub workload list",
	}, func(cmd *cobra.Command, _ []string, hub *client.Client) error {
		rules, err := client.Call(cmd.Context(), hub, wire.ListWorkloads, wire.None{})
		if err != nil {
			return err
		}
		if len(rules.Rules) == 0 {
			return cli.Print(cmd, rules.Rules, cli.Line("No workloads yet. `scout-hub workload add` adds one."))
		}
		table := cli.Table{{"NAME", "HOSTS", "CALLERS", "PATH", "LIFE", "DNS"}}
		for _, rule := range rules.Rules {
			table.Row(string(rule.Name), rule.Hosts.Describe(), rule.Callers.Describe(), string(rule.Path), rule.Life.String(), commaList(rule.DNS))
		}
		return cli.Print(cmd, rules.Rules, table)
	})
}

func workloadShow() *cobra.Command {
	return callCommand(&cobra.Command{
		Use:     "show NAME",
		Short:   "Show a rule, the hosts that have its identity, and those that nearly match",
		Example: "  scout-hub workload show shop",
		Args:    cobra.ExactArgs(1),
	}, wire.ShowWorkload, func(args []string) wire.WorkloadName { return wire.WorkloadName{Name: workload.Name(args[0])} }, describeWorkload)
}

func describeWorkload(details workloads.Details) fmt.Stringer {
	rule := details.Rule
	parts := cli.Parts{cli.Fields{
		{"workload", string(rule.Name)}, {"hosts", rule.Hosts.Describe()}, {"callers", rule.Callers.Describe()},
		{"path", string(rule.Path)}, {"DNS", commaList(rule.DNS)}, {"life", rule.Life.String()}, {"key type", string(rule.KeyType)},
	}, cli.Line("No host has this identity. `scout-hub agent list` shows the hosts, and `scout-hub agent show` what is assigned to one.")}
	if len(details.Hosts) > 0 {
		hosts := cli.Table{{"AGENT", "NAME", "SPIFFE ID", "DNS"}}
		for _, host := range details.Hosts {
			hosts.Row(string(host.Agent), host.Name, host.SPIFFEID, commaList(host.DNS))
		}
		parts[1] = hosts
	}
	if len(details.NearMatches) > 0 {
		near := cli.Table{{"LEFT OUT", "NAME", "REASON"}}
		for _, host := range details.NearMatches {
			near.Row(string(host.Agent), host.Name, host.Reason)
		}
		parts = append(parts, near)
	}
	return parts
}

func workloadExport() *cobra.Command {
	return adminCommand(&cobra.Command{
		Use: "export", Short: "Print all rules, as the JSON that apply takes", Example: "  scout-hub workload export > workloads.json",
	}, func(cmd *cobra.Command, _ []string, hub *client.Client) error {
		rules, err := client.Call(cmd.Context(), hub, wire.ListWorkloads, wire.None{})
		if err != nil {
			return err
		}
		return cli.PrintJSON(cmd, rules)
	})
}

// named is nothing for an empty value.
func named(what, value string) []string {
	if value == "" {
		return nil
	}
	return []string{what + " " + value}
}

func commaList[T ~string](items []T) string {
	words := make([]string, len(items))
	for i, item := range items {
		words[i] = string(item)
	}
	return strings.Join(words, ", ")
}
