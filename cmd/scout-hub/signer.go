package main

import (
	"github.com/spf13/cobra"

	"cyphers.example/scout/adapters/adminapi/client"
	"cyphers.example/scout/adapters/adminapi/wire"
	"cyphers.example/scout/cmd/internal/cli"
	"cyphers.example/scout/domain/text"
)

func signerCommand() *cobra.Command {
	return group("signer", "Replace the policy signer", signerPrepare(), signerSwitch())
}

func signerPrepare() *cobra.Command {
	var next wire.NextSigner
	cmd := &cobra.Command{
		Use:     "prepare",
		Short:   "Get the next policy signer ready",
		Long:    "Make the next policy signer's key, or take one that you supply. No host moves until `signer switch`.",
		Example: "  scout-hub signer prepare",
	}
	keyFile := cmd.Flags().String("signer-key", "", "`file` or pkcs11: URI of a P-384 key to use, instead of making one")
	cli.PerInvocation(cmd.Flags(), "signer-key")
	nextStoreFlag(cmd, &next.Store, "signer-key-store")
	return adminCommand(cmd, func(cmd *cobra.Command, _ []string, hub *client.Client) (err error) {
		if next.Key, err = readKeyText("--signer-key", *keyFile); err != nil {
			return err
		}
		return changeAuthority(cmd, hub, wire.PrepareSigner, next,
			"Prepared the next signer. Give its key file to any other Hub, run `scout-hub backup FILE`, then `scout-hub signer switch`.")
	})
}

func signerSwitch() *cobra.Command {
	return adminCommand(&cobra.Command{
		Use:   "switch",
		Short: "Make the prepared policy signer current",
		Long: "Publish the succession and sign the policy with the prepared signer. It refuses until every live Hub can sign " +
			"with the new key and a backup holds it. Hosts follow by themselves. There is no way back.",
		Example: "  scout-hub signer switch",
	}, func(cmd *cobra.Command, _ []string, hub *client.Client) error {
		return changeAuthority(cmd, hub, wire.SwitchSigner, wire.None{}, "Switched. Take another backup now.")
	})
}

// readKeyText is readKeyRef for a key that is sent as JSON, which holds only UTF-8.
func readKeyText(flag, pathOrURI string) (string, error) {
	ref, err := readKeyRef(flag, pathOrURI)
	return string(text.Decode(ref)), err
}
