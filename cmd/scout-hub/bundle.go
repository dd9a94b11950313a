package main

import (
	"github.com/spf13/cobra"

	"cyphers.example/scout/adapters/adminapi/client"
	"cyphers.example/scout/adapters/adminapi/wire"
	"cyphers.example/scout/adapters/sitedir"
	"cyphers.example/scout/cmd/internal/cli"
	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/workload"
)

func bundleCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "bundle",
		Short: "Print the public keys that verify workloads",
		Long: "Print the workload CAs as PEM, the token keys as a JWKS, or both as a SPIFFE bundle. With --site, write all three and " +
			"the OIDC discovery document as static files, to publish at the setting jwt_issuer. Do so again after `key prepare` and `key retire`.",
		Example: `  scout-hub bundle --format pem
  scout-hub bundle --site public/`,
	}
	format := workload.PEM
	cmd.Flags().Var(cli.Choice(&format, workload.PEM, workload.SPIFFE, workload.JWKS), "format", "`format` to print: pem, spiffe or jwks")
	site := cmd.Flags().String("site", "", "`directory` in which to write static files, instead of printing")
	cli.PerInvocation(cmd.Flags(), "format", "site")
	return adminCommand(cmd, func(cmd *cobra.Command, _ []string, hub *client.Client) error {
		if *site != "" && cli.Given(cmd, "format") {
			return fault.Usage.Errorf("--site writes every format").Hint("leave out --format")
		}
		published, err := client.Call(cmd.Context(), hub, wire.ShowBundle, wire.None{})
		if err != nil {
			return err
		}
		if *site != "" {
			files, err := sitedir.Write(*site, published)
			if err != nil {
				return err
			}
			return cli.Print(cmd, map[string][]string{"files": files}, cli.Line("Wrote the files in %s. Publish them at %s.", *site, published.Issuer))
		}
		body, err := published.Encode(format)
		if err != nil {
			return err
		}
		if format == workload.PEM && cli.JSON(cmd) {
			return cli.PrintJSON(cmd, map[string]string{"bundle_pem": string(body)})
		}
		_, err = cmd.OutOrStdout().Write(body)
		return err
	})
}
