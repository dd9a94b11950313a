package main

import (
	"cmp"
	"fmt"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"cyphers.example/scout/adapters/adminapi/client"
	"cyphers.example/scout/adapters/adminapi/wire"
	"cyphers.example/scout/app/upkeep"
	"cyphers.example/scout/cmd/internal/cli"
	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/settings"
	"cyphers.example/scout/domain/span"
)

func settingsCommand() *cobra.Command {
	return group("settings", "Show or change what applies to every Hub without a restart", settingsShow(), settingsSet())
}

func settingsShow() *cobra.Command {
	return adminCommand(&cobra.Command{
		Use:     "show",
		Short:   "Show the settings",
		Example: "  scout-hub settings show",
	}, func(cmd *cobra.Command, _ []string, hub *client.Client) error {
		return callAndPrint(cmd, hub, wire.ShowSettings, wire.None{}, settingsTable)
	})
}

func settingsSet() *cobra.Command {
	var values upkeep.Changes
	cmd := &cobra.Command{
		Use:   "set NAME VALUE",
		Short: "Change settings",
		Long:  "Change one or more settings, all or none. `scout-hub settings show` lists them.",
		Example: `  scout-hub settings set cert_lifetime 30d
  scout-hub settings set token_ttl=15m audit_retention=2y`,
		Args: func(cmd *cobra.Command, args []string) (err error) {
			if err = cobra.MinimumNArgs(1)(cmd, args); err == nil {
				values, err = parseAssignments(args)
			}
			return err
		},
	}
	for _, setting := range settings.All() {
		cmd.ValidArgs = append(cmd.ValidArgs, string(setting.Name)+"\t"+setting.Meaning)
	}
	cmd.ValidArgs = append(cmd.ValidArgs, string(settings.MaxCertificates().Name)+"\t"+settings.MaxCertificates().Meaning,
		string(settings.JWTLifetime().Name)+"\t"+settings.JWTLifetime().Meaning, string(settings.JWTIssuer)+"\t"+settings.JWTIssuerMeaning,
		string(settings.SessionTTL().Name)+"\t"+settings.SessionTTL().Meaning)
	return adminCommand(cmd, func(cmd *cobra.Command, _ []string, hub *client.Client) error {
		return callAndPrint(cmd, hub, wire.ChangeSettings, values, settingsTable)
	})
}

// parseAssignments reads NAME VALUE and NAME=VALUE, any number of each.
func parseAssignments(args []string) (changes upkeep.Changes, err error) {
	changes.Times = upkeep.Values{}
	given := map[settings.Name]bool{}
	for i := 0; i < len(args); i++ {
		typed, text, joined := strings.Cut(args[i], "=")
		if !joined {
			if i++; i == len(args) {
				return changes, fault.Usage.Errorf("%.80q has no value", typed).Hint("write NAME VALUE or NAME=VALUE, such as token_ttl 15m")
			}
			text = args[i]
		}
		name := settings.Name(strings.ReplaceAll(strings.TrimSpace(typed), "-", "_"))
		if given[name] {
			return changes, fault.Usage.Errorf("%.80q is given twice", name).Hint("give each setting once")
		}
		given[name] = true
		switch count := settings.MaxCertificates(); name {
		case count.Name:
			changes.MaxCertificates, err = count.Parse(text)
		case settings.JWTIssuer:
			changes.JWT.Issuer, err = &text, settings.CheckIssuer(text)
		case settings.JWTLifetime().Name:
			changes.JWT.Lifetime = new(span.Span)
			*changes.JWT.Lifetime, err = span.Parse(text)
		case settings.SessionTTL().Name:
			changes.SessionTTL = new(span.Span)
			*changes.SessionTTL, err = span.Parse(text)
		default:
			changes.Times[name], err = span.Parse(text)
		}
		if err != nil {
			return changes, err
		}
	}
	return changes, nil
}

func settingsTable(current settings.Settings) fmt.Stringer {
	table := cli.Table{{"NAME", "VALUE", "DEFAULT", "MEANING"}}
	for _, setting := range settings.All() {
		table.Row(string(setting.Name), setting.Of(current).String(), span.Span(setting.Default).String(), setting.Meaning)
	}
	if count := settings.MaxCertificates(); current.MaxCertificates != 0 { // an older Hub lacks it
		table.Row(string(count.Name), strconv.Itoa(current.MaxCertificates), strconv.Itoa(count.Default), count.Meaning)
	}
	if life := settings.JWTLifetime(); current.JWTLifetime != 0 {
		table.Row(string(life.Name), current.JWTLifetime.String(), span.Span(life.Default).String(), life.Meaning)
		table.Row(string(settings.JWTIssuer), cmp.Or(current.JWTIssuer, "none"), "none", settings.JWTIssuerMeaning)
	}
	if life := settings.SessionTTL(); current.SessionTTL != 0 {
		table.Row(string(life.Name), current.SessionTTL.String(), span.Span(life.Default).String(), life.Meaning)
	}
	return table
}
