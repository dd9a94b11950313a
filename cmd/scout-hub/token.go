package main

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"cyphers.example/scout/adapters/adminapi/client"
	"cyphers.example/scout/adapters/adminapi/wire"
	"cyphers.example/scout/cmd/internal/cli"
	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/lineage"
)

func tokenCommand() *cobra.Command {
	return group("token", "Manage the tokens that let hosts enroll", tokenCreate(), tokenList(), tokenRevoke())
}

func tokenList() *cobra.Command {
	return managed(&cobra.Command{
		Use:     "list",
		Short:   "List the tokens, oldest first",
		Long:    "List the tokens, oldest first. The Hub keeps only their hashes, so it cannot show a token again.",
		Example: "  scout-hub token list",
	}, func(cmd *cobra.Command, _ []string, hub *client.Client) error {
		grants, err := client.Collect(cmd.Context(), hub, wire.ListTokens, wire.None{})
		if err != nil {
			return err
		}
		if len(grants) == 0 {
			return cli.Print(cmd, grants, cli.Line("No tokens yet. `scout-hub token create` makes one."))
		}
		now := time.Now()
		table := cli.Table{{"ID", "STATE", "USED", "EXPIRES", "CREATED BY", "BINDS"}}
		for _, grant := range grants {
			table.Row(string(grant.ID), tokenState(grant, now), fmt.Sprintf("%d/%d", grant.Used, grant.Uses),
				cli.Relative(grant.ExpiresAt, now), string(grant.CreatedBy), tokenTerms(grant))
		}
		return cli.Print(cmd, grants, table)
	})
}

func tokenState(grant lineage.Grant, now time.Time) string {
	if err := grant.Check(now); err != nil {
		return strings.TrimPrefix(string(fault.CodeOf(err)), "token_")
	}
	return "valid"
}

// tokenTerms says what a token fixes for whoever uses it.
func tokenTerms(grant lineage.Grant) string {
	var terms []string
	add := func(what, value string) {
		if value != "" {
			terms = append(terms, what+" "+value)
		}
	}
	add("recovers", string(grant.Recovers))
	add("name", grant.Name)
	add("segment", string(grant.Segment))
	for _, key := range slices.Sorted(maps.Keys(grant.Labels)) {
		add("label", key+"="+grant.Labels[key])
	}
	add("TPM", grant.Chip.String())
	if grant.RequireTPM && grant.Chip.IsZero() {
		add("TPM", "required")
	}
	return strings.Join(terms, ", ")
}

func tokenRevoke() *cobra.Command {
	return managed(&cobra.Command{
		Use:     "revoke ID",
		Short:   "Void a token",
		Long:    "Void a token, given by its id or as the token itself. Agents that enrolled with it stay.",
		Example: "  scout-hub token revoke 3f9a1c07be52d4e8",
		Args:    cobra.ExactArgs(1),
	}, func(cmd *cobra.Command, args []string, hub *client.Client) error {
		given := strings.TrimSpace(args[0])
		id := lineage.TokenID(strings.ToLower(given))
		if token := lineage.Token(given); token.Kind() != "" {
			id = token.ID()
		}
		grant, err := client.Call(cmd.Context(), hub, wire.RevokeToken, wire.TokenID{ID: id})
		if err != nil {
			return err
		}
		return cli.Print(cmd, grant, cli.Line("Revoked the token %s, with %d of %d uses spent. Agents that enrolled with it stay.", grant.ID, grant.Used, grant.Uses))
	})
}
