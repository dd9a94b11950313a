package main

import (
	"cmp"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"cyphers.example/scout/adapters/adminapi/client"
	"cyphers.example/scout/adapters/adminapi/wire"
	"cyphers.example/scout/app/ca"
	"cyphers.example/scout/cmd/internal/cli"
	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/pki"
	"cyphers.example/scout/domain/span"
)

var workloadPurposes = []string{string(ca.ForWorkloadCA), string(ca.ForTokens)}

func keyCommand() *cobra.Command {
	return group("key", "List the signing keys, and replace those for workloads", keyList(), keyPrepare(), keySwitch(), keyRetire())
}

func keyList() *cobra.Command {
	return callCommand(&cobra.Command{
		Use:     "list",
		Short:   "List every signing key, and the Hubs that hold it",
		Example: "  scout-hub key list",
	}, wire.ListKeys, noInput, keysThen(""))
}

// purposeArgs reads a purpose, and then a fingerprint if there is a place for one.
func purposeArgs(purpose *ca.Purpose, pin *pki.Fingerprint) cobra.PositionalArgs {
	return func(_ *cobra.Command, args []string) (err error) {
		if len(args) == 2 && pin != nil {
			*pin, err = pki.ParseFingerprint(args[1])
			args = args[:1]
		}
		if len(args) == 1 {
			*purpose = ca.Purpose(args[0])
		}
		if *purpose != ca.ForWorkloadCA && *purpose != ca.ForTokens {
			return fault.Usage.Errorf("name one purpose: workload-ca or jwt").Hint("`scout-hub ca` and `scout-hub signer` replace the other keys")
		}
		return err
	}
}

func keyPrepare() *cobra.Command {
	var next wire.NextKey
	var certFile, keyFile string
	cmd := &cobra.Command{
		Use:   "prepare PURPOSE",
		Short: "Get the next workload CA or token key ready",
		Long: "Make the next key for workload-ca or jwt, or try out a company's CA for workload-ca, and add it to the bundle. " +
			"It signs nothing until `key switch`, or in a deployment without workloads until the first `workload add`.",
		Example: `  scout-hub key prepare jwt
  scout-hub key prepare workload-ca --ca-cert chain.pem --ca-key issuing.key`,
		Args: purposeArgs(&next.Purpose, nil), ValidArgs: workloadPurposes,
	}
	cmd.Flags().StringVar(&certFile, "ca-cert", "", "PEM, DER or PKCS#7 `file` of the next CA and its chain, to supply it")
	cmd.Flags().StringVar(&keyFile, "ca-key", "", "`file` or pkcs11: URI of the key of --ca-cert (default: the key that ca csr made)")
	cli.PerInvocation(cmd.Flags(), "ca-cert", "ca-key")
	nextStoreFlag(cmd, &next.Store, "key-store")
	return adminCommand(cmd, func(cmd *cobra.Command, _ []string, hub *client.Client) (err error) {
		if certFile != "" {
			next.NextCA, err = readCA(certFile, keyFile)
		} else if keyFile != "" {
			err = fault.Usage.Errorf("--ca-key goes with --ca-cert").Hint("give the CA's certificate and its chain too")
		}
		if err != nil {
			return err
		}
		return callAndPrint(cmd, hub, wire.PrepareKey, next, keysThen(fmt.Sprintf(
			"Prepared the next key. Give its key file to any other Hub, run `scout-hub backup FILE`, then `scout-hub key switch %s`.", next.Purpose)))
	})
}

func keySwitch() *cobra.Command {
	var choice wire.KeySwitch
	cmd := &cobra.Command{
		Use:   "switch PURPOSE",
		Short: "Make the prepared workload CA or token key current",
		Long: "Make the prepared key for workload-ca or jwt current. It refuses until every live Hub can sign with it, a backup holds it, " +
			"and the connected hosts that hold workloads have it in their bundle. The old key stays in the bundle until `key retire`.",
		Example: "  scout-hub key switch workload-ca",
		Args:    purposeArgs(&choice.Purpose, nil), ValidArgs: workloadPurposes,
	}
	cmd.Flags().BoolVar(&choice.Force, "force", false, "switch although connected hosts lack the bundle with the new key, or the new CA does not permit their names")
	cli.PerInvocation(cmd.Flags(), "force")
	return adminCommand(cmd, func(cmd *cobra.Command, _ []string, hub *client.Client) error {
		return callAndPrint(cmd, hub, wire.SwitchKey, choice, keysThen(fmt.Sprintf(
			"Switched. Take another backup now. When all that the former key signed has expired, run `scout-hub key retire %s`.", choice.Purpose)))
	})
}

func keyRetire() *cobra.Command {
	var choice wire.KeyRetirement
	cmd := &cobra.Command{
		Use:   "retire PURPOSE [FINGERPRINT]",
		Short: "Take a former workload CA or token key out of the bundle",
		Long: "Retire the former key that is named, or all of workload-ca or jwt. It refuses while a certificate or a token " +
			"that the key signed is unexpired. There is no way back.",
		Example: "  scout-hub key retire workload-ca",
		Args:    purposeArgs(&choice.Purpose, &choice.Pin), ValidArgs: workloadPurposes,
	}
	cmd.Flags().BoolVar(&choice.Force, "force", false, "retire it although unexpired certificates or tokens depend on it")
	cli.PerInvocation(cmd.Flags(), "force")
	return callCommand(cmd, wire.RetireKey, func([]string) wire.KeyRetirement { return choice },
		keysThen("Retired. Publish `scout-hub bundle` again wherever you keep a copy."))
}

// keysThen describes the keys, followed by the operator's next step, if there is one.
func keysThen(next string) func([]ca.ListedKey) fmt.Stringer {
	return func(keys []ca.ListedKey) fmt.Stringer {
		table := cli.Table{{"PURPOSE", "FINGERPRINT", "STAGE", "STORE", "EXPIRES", "BACKUP", "HUBS"}}
		var notes cli.Parts
		for _, key := range keys {
			expires := "never"
			if !key.NotAfter.IsZero() {
				expires = span.Relative(key.NotAfter, time.Now())
			}
			table.Row(string(key.Purpose), key.Pin.String(), string(key.Stage), cmp.Or(string(key.Store), "-"), expires,
				yesOrNo(key.BackedUp), cmp.Or(strings.Join(key.Holders, ", "), "-"))
			notes = append(notes, readiness(string(key.Purpose), key.KeyStatus))
		}
		if next != "" {
			notes = append(notes, cli.Line("%s", next))
		}
		return append(cli.Parts{table}, notes...)
	}
}
