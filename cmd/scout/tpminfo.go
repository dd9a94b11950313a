package main

import (
	"cmp"
	"strings"

	"github.com/spf13/cobra"

	"cyphers.example/scout/adapters/keystore/tpm"
	"cyphers.example/scout/cmd/internal/cli"
	"cyphers.example/scout/ports"
)

func tpmInfoCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "tpm-info",
		Short: "Show what this host's TPM can do",
		Long: `Tpm-info prints the modes that the chip can serve, and the hash that "scout-hub token create --ek-hash"
takes to tie a token to it. It changes nothing.`,
		Example: `  scout tpm-info
  scout tpm-info --key-store 'tpm:?device=/dev/tpmrm1'`,
	}
	var store ports.KeyStore
	keyStoreFlag(cmd.Flags(), &store, "tpm `store` that names the device (default: this host's TPM)")
	var ekCertFile string
	ekCertFlag(cmd.Flags(), &ekCertFile)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if !strings.HasPrefix(string(store), "tpm") {
			store = "" // the config's key_store is about another kind of device
		}
		supplied, err := readEKCert(ekCertFile)
		if err != nil {
			return err
		}
		info, err := tpm.InspectWith(cmd.Context(), store, supplied)
		if err != nil {
			return err
		}
		var modes []string
		for _, mode := range info.Modes {
			modes = append(modes, string(mode))
		}
		var fields cli.Fields
		fields.Add("device", info.Device)
		fields.Add("manufacturer", info.Manufacturer)
		fields.Add("modes", cmp.Or(strings.Join(modes, ", "), "none"))
		fields.Add("EK hash", info.EKHash.String())
		fields.Add("EK issuer", info.EKIssuer)
		for _, warning := range info.Warnings {
			fields.Add("warning", warning)
		}
		return cli.Print(cmd, info, fields)
	}
	return cmd
}
