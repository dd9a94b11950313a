package main

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"cyphers.example/scout/adapters/adminapi/client"
	"cyphers.example/scout/adapters/adminapi/wire"
	"cyphers.example/scout/cmd/internal/cli"
	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/policy"
	"cyphers.example/scout/domain/text"
)

// maxRulesFile leaves room for indentation. The Hub limits the signed policy separately.
const maxRulesFile = 4 * policy.MaxSize

func policyCommand() *cobra.Command {
	return group("policy", "Show or change whom Scouts accept on NATS", policyShow(), policyApply())
}

func policyShow() *cobra.Command {
	return adminCommand(&cobra.Command{
		Use:     "show",
		Short:   "Print the policy's rules, as JSON that apply takes back",
		Example: "  scout-hub policy show > rules.json",
	}, func(cmd *cobra.Command, _ []string, hub *client.Client) error {
		rules, err := client.Call(cmd.Context(), hub, wire.ShowPolicy, wire.None{})
		if err != nil {
			return err
		}
		return cli.PrintJSON(cmd, rules)
	})
}

func policyApply() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "apply FILE",
		Short: "Replace the policy's rules, and push them to every Scout",
		Long: "Replace the policy's rules with those in a file, or with - on standard input. " +
			"It refuses rules that would cut a Scout off from the Hub.",
		Example: "  scout-hub policy apply rules.json",
		Args:    cobra.ExactArgs(1),
	}
	force := cmd.Flags().Bool("force", false, "apply rules although they cut Scouts off from the Hub")
	cli.PerInvocation(cmd.Flags(), "force")
	return adminCommand(cmd, func(cmd *cobra.Command, args []string, hub *client.Client) error {
		rules, err := readRules(cmd, args[0])
		if err != nil {
			return fault.Usage.Errorf("cannot read rules from %s: %w", args[0], err).Hint("start from what `scout-hub policy show` prints")
		}
		return callAndPrint(cmd, hub, wire.ApplyPolicy, wire.NewRules{Rules: rules, Force: *force}, func(applied wire.PolicyVersion) fmt.Stringer {
			return cli.Line("The policy is now at version %d.", applied.Version)
		})
	})
}

func readRules(cmd *cobra.Command, path string) (policy.Rules, error) {
	content, err := cli.ReadFile(cmd, path, maxRulesFile+1)
	if err != nil {
		return nil, err
	} else if len(content) > maxRulesFile {
		return nil, errors.New("it is too large: a signed policy has at most 256 KiB")
	}
	var file wire.Rules
	decoder := json.NewDecoder(bytes.NewReader(text.Decode(content)))
	decoder.DisallowUnknownFields()
	if err := decoder.Decode(&file); err != nil {
		return nil, err
	}
	if _, err := decoder.Token(); !errors.Is(err, io.EOF) {
		return nil, errors.New("something follows the closing brace")
	}
	return file.Rules, nil
}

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
		return callAndPrint(cmd, hub, wire.PrepareSigner, next,
			authorityThen("Prepared the next signer. Give its key file to any other Hub, run `scout-hub backup FILE`, then `scout-hub signer switch`."))
	})
}

func signerSwitch() *cobra.Command {
	return callCommand(&cobra.Command{
		Use:   "switch",
		Short: "Make the prepared policy signer current",
		Long: "Publish the succession and sign the policy with the prepared signer. It refuses until every live Hub can sign " +
			"with the new key and a backup holds it. Hosts follow by themselves. There is no way back.",
		Example: "  scout-hub signer switch",
	}, wire.SwitchSigner, noInput, authorityThen("Switched. Take another backup now."))
}

// readKeyText is readKeyRef for a key that is sent as JSON, which holds only UTF-8.
func readKeyText(flag, pathOrURI string) (string, error) {
	ref, err := readKeyRef(flag, pathOrURI)
	return string(text.Decode(ref)), err
}
