package main

import (
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"cyphers.example/scout/adapters/adminapi/client"
	"cyphers.example/scout/adapters/adminapi/wire"
	"cyphers.example/scout/cmd/internal/cli"
	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/lineage"
	"cyphers.example/scout/domain/span"
)

func tokenCommand() *cobra.Command {
	return group("token", "Manage the tokens that let hosts enroll", tokenCreate(), tokenList(), tokenRevoke())
}

func tokenList() *cobra.Command {
	return adminCommand(&cobra.Command{
		Use:     "list",
		Short:   "List the tokens, oldest first",
		Long:    "List the tokens, oldest first. The Hub keeps only their hashes, so it cannot show a token again.",
		Example: "  scout-hub token list",
	}, func(cmd *cobra.Command, _ []string, hub *client.Client) error {
		now, heading := time.Now(), []string{"ID", "STATE", "USED", "EXPIRES", "CREATED BY", "BINDS"}
		count, err := cli.PrintEach(cmd, client.Stream(cmd.Context(), hub, wire.ListTokens, wire.None{}), heading, func(record lineage.TokenRecord) []string {
			return []string{
				string(record.ID), tokenState(record, now), fmt.Sprintf("%d/%d", record.Used, record.Uses),
				span.Relative(record.ExpiresAt, now), string(record.CreatedBy), record.Describe(),
			}
		})
		if err != nil || count > 0 {
			return err
		}
		return cli.Say(cmd, cli.Line("No tokens yet. `scout-hub token create` makes one."))
	})
}

func tokenState(record lineage.TokenRecord, now time.Time) string {
	if err := record.Check(now); err != nil {
		return strings.TrimPrefix(string(fault.CodeOf(err)), "token_")
	}
	return "valid"
}

func tokenRevoke() *cobra.Command {
	return adminCommand(&cobra.Command{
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
		return callAndPrint(cmd, hub, wire.RevokeToken, wire.TokenID{ID: id}, func(record lineage.TokenRecord) fmt.Stringer {
			return cli.Line("Revoked the token %s, with %d of %d uses spent. Agents that enrolled with it stay.", record.ID, record.Used, record.Uses)
		})
	})
}
