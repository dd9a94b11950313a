package main

import (
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"cyphers.example/scout/adapters/adminapi/client"
	"cyphers.example/scout/adapters/adminapi/wire"
	"cyphers.example/scout/app/ca"
	"cyphers.example/scout/cmd/internal/cli"
)

func caStatus() *cobra.Command {
	return adminCommand(&cobra.Command{
		Use:     "status",
		Short:   "Show the CAs, the signers and the Hubs, and who is still on an old CA",
		Example: "  scout-hub ca status",
	}, func(cmd *cobra.Command, _ []string, hub *client.Client) error {
		status, err := client.Call(cmd.Context(), hub, wire.ShowAuthority, wire.None{})
		if err != nil {
			return err
		}
		return cli.Print(cmd, status, describeAuthority(status, time.Now())...)
	})
}

// changeAuthority makes a change, and prints the new status and the next step.
func changeAuthority[In any](cmd *cobra.Command, hub *client.Client, route wire.Call[In, ca.Status], in In, next string) error {
	status, err := client.Call(cmd.Context(), hub, route, in)
	if err != nil {
		return err
	}
	return cli.Print(cmd, status, append(describeAuthority(status, time.Now()), cli.Line("%s", next))...)
}

func describeAuthority(status ca.Status, now time.Time) []fmt.Stringer {
	cas, signers := cli.Table{{"CA", "STAGE", "AGENTS", "EXPIRES"}}, cli.Table{{"POLICY SIGNER", "STAGE"}}
	var notes []fmt.Stringer
	for _, key := range status.CAs {
		cas.Row(key.Pin.String(), string(key.Stage), strconv.Itoa(key.Agents), cli.Relative(key.NotAfter, now))
		notes = append(notes, readiness("CA", key.KeyStatus))
		notes = append(notes, stragglers(key, now)...)
	}
	for _, key := range status.Signers {
		signers.Row(key.Pin.String(), string(key.Stage))
		notes = append(notes, readiness("signer", key))
	}
	hubs := cli.Table{{"HUB", "SEEN", "FEATURE LEVEL", "CERTIFICATE SERIALS"}}
	for _, hub := range status.Hubs {
		var serials []string
		for _, serial := range hub.Serials {
			serials = append(serials, serial.String())
		}
		hubs.Row(hub.Name, cli.Relative(hub.SeenAt, now), strconv.Itoa(int(hub.FeatureLevel)), strings.Join(serials, " "))
	}
	for _, warning := range status.Warnings {
		notes = append(notes, cli.Fields{{"warning", warning.Message}, {"hint", warning.Hint}})
	}
	return append([]fmt.Stringer{cas, signers, hubs}, notes...)
}

// readiness says what a switch waits for, and names any Hub that lacks a key in use.
func readiness(kind string, key ca.KeyStatus) cli.Fields {
	if key.Stage != ca.Prepared && len(key.Lacking) == 0 {
		return nil
	}
	backedUp := "no"
	if key.BackedUp {
		backedUp = "yes"
	}
	return cli.Fields{
		{fmt.Sprintf("Key of the %s %s", key.Stage, kind), key.KeyFile},
		{"In a backup", backedUp},
		{"Hubs that cannot sign with it", strings.Join(key.Lacking, ", ")},
	}
}

func stragglers(key ca.IssuerStatus, now time.Time) []fmt.Stringer {
	if len(key.Stragglers) == 0 {
		return nil
	}
	table := cli.Table{{"AGENT", "NAME", "LAST SEEN"}}
	for _, agent := range key.Stragglers {
		table.Row(string(agent.ID), agent.Name, cli.Relative(agent.LastSeen, now))
	}
	parts := []fmt.Stringer{cli.Line("On the %s CA %s:", key.Stage, key.Pin), table}
	if more := key.Agents - len(key.Stragglers); more > 0 {
		parts = append(parts, cli.Line("And %d more. `scout-hub agent list --json` gives each agent's CA.", more))
	}
	return parts
}
