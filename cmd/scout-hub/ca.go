package main

import (
	"context"
	"time"

	"github.com/spf13/cobra"

	"cyphers.example/scout/adapters/adminapi/client"
	"cyphers.example/scout/adapters/adminapi/wire"
	"cyphers.example/scout/adapters/keystore"
	"cyphers.example/scout/cmd/internal/cli"
	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/pki"
	"cyphers.example/scout/ports"
)

func caCommand() *cobra.Command {
	return group("ca", "Make, replace and retire issuing CAs", caCSRCommand(), caPrepare(), caSwitch(), caStatus(), caRetire())
}

func caPrepare() *cobra.Command {
	var rootKey, certFile, keyFile string
	var store ports.KeyStore
	cmd := &cobra.Command{
		Use:   "prepare",
		Short: "Get the next issuing CA ready",
		Long: "Generate the next issuing CA under the root, or try out one that you supply. No host moves until `ca switch`. " +
			"With --root-key the Hub makes the new key and this command signs for it, so the root's key never reaches the Hub.",
		Example: `  scout-hub ca prepare --root-key /media/safe/root.key
  scout-hub ca prepare --ca-cert chain.pem --ca-key issuing.key`,
		PreRunE: func(*cobra.Command, []string) error {
			if (rootKey == "") == (certFile == "") || keyFile != "" && certFile == "" {
				return fault.Usage.Errorf("the next CA is either generated or supplied").
					Hint("give --root-key, or else --ca-cert (with --ca-key, unless `scout-hub ca csr` made the key)")
			}
			return nil
		},
	}
	flags := cmd.Flags()
	flags.StringVar(&rootKey, "root-key", "", "`file` or pkcs11: URI of the root's key, to generate the next CA")
	flags.StringVar(&certFile, "ca-cert", "", "PEM, DER or PKCS#7 `file` of the next CA and its chain, to supply it")
	flags.StringVar(&keyFile, "ca-key", "", "`file` or pkcs11: URI of the key of --ca-cert (default: the key that ca csr made)")
	nextStoreFlag(cmd, &store, "ca-key-store")
	cli.PerInvocation(flags, "root-key", "ca-cert", "ca-key")
	return adminCommand(cmd, func(cmd *cobra.Command, _ []string, hub *client.Client) (err error) {
		var next wire.NextCA
		if rootKey != "" {
			next, err = generateCA(cmd.Context(), hub, rootKey, store)
		} else {
			next, err = readCA(certFile, keyFile)
		}
		if err != nil {
			return err
		}
		return callAndPrint(cmd, hub, wire.PrepareCA, next,
			authorityThen("Prepared the next CA. Give its key file to any other Hub, run `scout-hub backup FILE`, then `scout-hub ca switch`."))
	})
}

// nextStoreFlag is never read from a config, which names the first key's store and not the current key's.
func nextStoreFlag(cmd *cobra.Command, store *ports.KeyStore, name string) {
	keyStoreFlag(cmd.Flags(), store, name, "")
	cmd.Flags().Lookup(name).Usage = "the `store` in which to make the key: file, tpm or a pkcs11: URI (default: that of the current key)"
	cli.PerInvocation(cmd.Flags(), name)
}

func readCA(certFile, keyFile string) (wire.NextCA, error) {
	// Only the certificates are sent, whatever else the file holds.
	certs, err := readChain(certFile)
	if err != nil {
		return wire.NextCA{}, err
	}
	key, err := readKeyText("--ca-key", keyFile)
	return wire.NextCA{Chain: string(pki.EncodeCertificates(certs...)), Key: key}, err
}

func generateCA(ctx context.Context, hub *client.Client, rootKey string, store ports.KeyStore) (wire.NextCA, error) {
	root, err := openRoot(ctx, hub, rootKey)
	if err != nil {
		return wire.NextCA{}, err
	}
	csr, err := client.Call(ctx, hub, wire.RequestCA, wire.NewKey{Store: store})
	if err != nil {
		return wire.NextCA{}, err
	}
	request, err := pki.ParseRequest([]byte(csr.PEM))
	if err != nil {
		return wire.NextCA{}, err
	}
	chain, err := root.IssueCA(request.Key, time.Now())
	return wire.NextCA{Chain: string(pki.EncodeCertificates(chain...))}, err
}

// openRoot finds the key's certificate above one of the deployment's CAs, the latest first.
func openRoot(ctx context.Context, hub *client.Client, rootKey string) (pki.Issuer, error) {
	ref, err := readKeyRef("--root-key", rootKey)
	if err != nil {
		return pki.Issuer{}, err
	}
	key, err := keystore.New().Open(ctx, ref)
	if fault.KindOf(err) == fault.LocalState {
		err = fault.Usage.Errorf("--root-key: %w", err)
	}
	if err != nil {
		return pki.Issuer{}, err
	}
	status, err := client.Call(ctx, hub, wire.ShowAuthority, wire.None{})
	if err != nil {
		return pki.Issuer{}, err
	}
	for i := len(status.CAs) - 1; i >= 0; i-- {
		if chain, err := pki.ChainFor(key.Public(), status.CAs[i].Chain[1:]); err == nil {
			return pki.Issuer{Chain: chain, Key: key}, nil
		}
	}
	return pki.Issuer{}, fault.Usage.Errorf("--root-key is not the key of a root of this deployment").
		Hint("give the root.key that `scout-hub init` wrote; for another root, use `scout-hub ca csr` and --ca-cert")
}

func caSwitch() *cobra.Command {
	return callCommand(&cobra.Command{
		Use:   "switch",
		Short: "Make the prepared CA current, and move the hosts onto it",
		Long: "Publish the succession and make the prepared CA current. It refuses until every live Hub can sign with the new " +
			"key and a backup holds it. Hosts move by themselves, and the old CA serves them until `ca retire`. There is no way back.",
		Example: "  scout-hub ca switch",
	}, wire.SwitchCA, noInput, authorityThen("Switched. Take another backup now. When `scout-hub ca status` shows nobody on the former CA, run `scout-hub ca retire`."))
}

func caRetire() *cobra.Command {
	var retirement wire.Retirement
	cmd := &cobra.Command{
		Use:     "retire [FINGERPRINT]",
		Short:   "Stop serving and accepting a former CA",
		Long:    "Retire the former CA that is named, or all of them. It refuses while an agent is still on one. There is no way back.",
		Example: "  scout-hub ca retire",
		Args: func(cmd *cobra.Command, args []string) (err error) {
			if err = cobra.MaximumNArgs(1)(cmd, args); err == nil && len(args) == 1 {
				retirement.CA, err = pki.ParseFingerprint(args[0])
			}
			return err
		},
	}
	cmd.Flags().BoolVar(&retirement.Force, "force", false, "retire it although agents are on it; each will need a new token")
	cli.PerInvocation(cmd.Flags(), "force")
	return adminCommand(cmd, func(cmd *cobra.Command, _ []string, hub *client.Client) error {
		return callAndPrint(cmd, hub, wire.RetireCA, retirement, authorityThen("Retired. New hosts need an installer or a config with a pin that is still served."))
	})
}
