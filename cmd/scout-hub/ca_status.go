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
	return managed(&cobra.Command{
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

// changeAuthority makes a change, and prints where it leaves things and what comes next.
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
	for _, one := range status.CAs {
		cas.Row(one.Pin.String(), string(one.Stage), strconv.Itoa(one.Agents), cli.Relative(one.NotAfter, now))
		notes = append(notes, readiness("CA", one.KeyStatus))
		notes = append(notes, stragglers(one, now)...)
	}
	for _, one := range status.Signers {
		signers.Row(one.Pin.String(), string(one.Stage))
		notes = append(notes, readiness("signer", one))
	}
	hubs := cli.Table{{"HUB", "SEEN", "CERTIFICATE SERIALS"}}
	for _, hub := range status.Hubs {
		var serials []string
		for _, serial := range hub.Serials {
			serials = append(serials, serial.String())
		}
		hubs.Row(hub.Name, cli.Relative(hub.SeenAt, now), strings.Join(serials, " "))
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

func stragglers(one ca.IssuerStatus, now time.Time) []fmt.Stringer {
	if len(one.Stragglers) == 0 {
		return nil
	}
	table := cli.Table{{"AGENT", "NAME", "LAST SEEN"}}
	for _, agent := range one.Stragglers {
		table.Row(string(agent.ID), agent.Name, cli.Relative(agent.LastSeen, now))
	}
	parts := []fmt.Stringer{cli.Line("On the %s CA %s:", one.Stage, one.Pin), table}
	if more := one.Agents - len(one.Stragglers); more > 0 {
		parts = append(parts, cli.Line("And %d more. `scout-hub agent list --json` gives each agent's CA.", more))
	}
	return parts
}
