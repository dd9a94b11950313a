package main

import (
	"fmt"

	"github.com/spf13/cobra"

	"cyphers.example/scout/adapters/adminapi/client"
	"cyphers.example/scout/adapters/adminapi/wire"
	"cyphers.example/scout/cmd/internal/cli"
	"cyphers.example/scout/domain/pki"
)

func certCommand() *cobra.Command {
	return group("cert", "Manage the Hubs' own certificates", certRevoke())
}

func certRevoke() *cobra.Command {
	var target wire.Serial
	return adminCommand(&cobra.Command{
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
	}, func(cmd *cobra.Command, _ []string, hub *client.Client) error {
		return callAndPrint(cmd, hub, wire.RevokeCertificate, target, func(revoked wire.Serial) fmt.Stringer {
			return cli.Line("Revoked %s. If a running Hub was serving it, that Hub makes a new one.", revoked.Serial)
		})
	})
}
