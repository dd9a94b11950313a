package main

import (
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"cyphers.example/scout/adapters/adminapi/wire"
	"cyphers.example/scout/app/ca"
	"cyphers.example/scout/cmd/internal/cli"
	"cyphers.example/scout/domain/pki"
	"cyphers.example/scout/domain/span"
)

func caStatus() *cobra.Command {
	return callCommand(&cobra.Command{
		Use:     "status",
		Short:   "Show the CAs, the signers and the Hubs, and who is still on an old CA",
		Example: "  scout-hub ca status",
	}, wire.ShowAuthority, noInput, authorityThen(""))
}

// authorityThen describes the status, followed by the operator's next step, if there is one.
func authorityThen(next string) func(ca.Status) fmt.Stringer {
	return func(status ca.Status) fmt.Stringer {
		parts := describeAuthority(status, time.Now())
		if next != "" {
			parts = append(parts, cli.Line("%s", next))
		}
		return parts
	}
}

func describeAuthority(status ca.Status, now time.Time) cli.Parts {
	cas, signers := cli.Table{{"CA", "STAGE", "AGENTS", "EXPIRES"}}, cli.Table{{"POLICY SIGNER", "STAGE"}}
	var notes []fmt.Stringer
	for _, key := range status.CAs {
		cas.Row(key.Pin.String(), string(key.Stage), strconv.Itoa(key.Agents), span.Relative(key.NotAfter, now))
		notes = append(notes, readiness("CA", key.KeyStatus))
		if key.Stage == ca.Prepared && key.LackingBundle > 0 {
			notes = append(notes, cli.Line("Connected hosts whose bundle.pem does not have it yet: %d.", key.LackingBundle))
		}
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
		hubs.Row(hub.Name, span.Relative(hub.SeenAt, now), strconv.Itoa(int(hub.FeatureLevel)), strings.Join(serials, " "))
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
	return cli.Fields{
		{fmt.Sprintf("Key of the %s %s", key.Stage, kind), key.KeyFile},
		{"In a backup", yesOrNo(key.BackedUp)},
		{"Hubs that cannot sign with it", strings.Join(key.Lacking, ", ")},
	}
}

func stragglers(key ca.IssuerStatus, now time.Time) []fmt.Stringer {
	if len(key.Stragglers) == 0 {
		return nil
	}
	table := cli.Table{{"AGENT", "NAME", "LAST SEEN"}}
	for _, agent := range key.Stragglers {
		table.Row(string(agent.ID), agent.Name, span.Relative(agent.LastSeen, now))
	}
	parts := []fmt.Stringer{cli.Line("On the %s CA %s:", key.Stage, key.Pin), table}
	if more := key.Agents - len(key.Stragglers); more > 0 {
		parts = append(parts, cli.Line("And %d more. `scout-hub agent list --json` gives each agent's CA.", more))
	}
	return parts
}

func certCommand() *cobra.Command {
	return group("cert", "Manage the Hubs' own certificates", certRevoke())
}

func certRevoke() *cobra.Command {
	var target wire.Serial
	return callCommand(&cobra.Command{
		Use:     "revoke SERIAL",
		Short:   "Revoke a Hub's certificate, which that Hub then replaces",
		Long:    "Revoke a Hub's certificate. `scout-hub ca status` shows the serials. For a Scout's, use `scout-hub agent revoke`.",
		Example: "  scout-hub cert revoke 40000000000000b225d50fb7f756338c",
		Args: func(cmd *cobra.Command, args []string) (err error) {
			if err = cobra.ExactArgs(1)(cmd, args); err == nil {
				target.Serial, err = pki.ParseSerial(args[0])
			}
			return err
		},
	}, wire.RevokeCertificate, func([]string) wire.Serial { return target }, func(revoked wire.Serial) fmt.Stringer {
		return cli.Line("Revoked %s. If a running Hub was serving it, that Hub makes a new one.", revoked.Serial)
	})
}
