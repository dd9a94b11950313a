package main

import (
	"fmt"
	"regexp"
	"strings"

	"github.com/spf13/cobra"

	"cyphers.example/scout/adapters/adminapi/client"
	"cyphers.example/scout/adapters/adminapi/wire"
	"cyphers.example/scout/app/enrollment"
	"cyphers.example/scout/cmd/internal/cli"
	"cyphers.example/scout/domain/attest"
	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/identity"
)

func tokenCreate() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "create",
		Short: "Make a token, and print the command that enrolls a host with it",
		Long: `Make a token, and print the command that enrolls a host with it. The token is
shown only this once. --name, --segment and --label bind whoever uses it.`,
		Example: `  scout-hub token create
  scout-hub token create --ttl 7d --uses 50 --segment web --label site=fra
  scout-hub token create --recover web-01`,
	}
	var order wire.RecoveryRequest
	var requireTPM bool
	flags := cmd.Flags()
	flags.Var(cli.Text(&order.TTL), "ttl", "`time` for which the token works, such as 30m or 7d (default: the setting token_ttl)")
	flags.IntVar(&order.Uses, "uses", 1, "`number` of hosts that can enroll with it")
	flags.StringVar(&order.Name, "name", "", "the agent's `name`")
	flags.Var(cli.Value(&order.Segment, identity.ParseSegment), "segment", "the agent's `segment`")
	flags.Var(cli.Pairs(&order.Labels), "label", "a label of the agent, as `key=value`; repeatable")
	flags.BoolVar(&requireTPM, "require-tpm", false, "enroll only a key proven to have been made inside a TPM")
	flags.Var(cli.Value(&order.Chip, attest.ParseChip), "ek-hash", "enroll only the TPM with this `hash`, which \"scout tpm-info\" prints")
	flags.StringVar(&order.Agent, "recover", "", "give this `agent`, by id or name, a new key under its old id")
	cli.PerInvocation(flags, "ttl", "uses", "name", "segment", "label", "require-tpm", "ek-hash", "recover")

	cmd.PreRunE = func(cmd *cobra.Command, _ []string) error {
		if cli.Given(cmd, "require-tpm") {
			order.RequireTPM = &requireTPM
		}
		return checkOrder(cmd, order)
	}
	return managed(cmd, func(cmd *cobra.Command, _ []string, hub *client.Client) (err error) {
		var invitation enrollment.Invitation
		if order.Agent == "" {
			invitation, err = client.Call(cmd.Context(), hub, wire.CreateToken, order.TokenOrder)
		} else {
			invitation, err = client.Call(cmd.Context(), hub, wire.RecoveryToken, order)
		}
		if err != nil {
			return err
		}
		// Standard output holds the command alone, so that it can be piped to a shell.
		if !cli.JSON(cmd) {
			fmt.Fprintln(cmd.ErrOrStderr(), describeInvitation(invitation))
		}
		return cli.Print(cmd, invitation, cli.Line("%s", enrollLine(invitation)))
	})
}

// checkOrder refuses what the Hub would take for "not given", and so for a wider token than was meant.
func checkOrder(cmd *cobra.Command, order wire.RecoveryRequest) error {
	switch {
	case order.Uses < 1:
		return fault.Usage.Errorf("a token cannot have %d uses", order.Uses).Hint("give --uses 1 or more")
	case cli.Given(cmd, "ttl") && order.TTL == 0:
		return fault.Usage.Errorf("a token with --ttl 0 would never work").Hint("give a time such as 30m or 7d")
	case cli.Given(cmd, "recover") && order.Agent == "":
		return fault.Usage.Errorf("--recover is empty").Hint("give an agent's id or name, from `scout-hub agent list`")
	case cli.Given(cmd, "name") && order.Name == "":
		return fault.Usage.Errorf("--name is empty").Hint("give a name, or leave the flag out to let the host choose")
	}
	return identity.Profile{Name: order.Name, Labels: order.Labels}.Check()
}

func describeInvitation(invitation enrollment.Invitation) fmt.Stringer {
	var fields cli.Fields
	fields.Add("Token id", string(invitation.ID))
	fields.Add("Uses", fmt.Sprint(invitation.Uses))
	fields.Add("Expires", cli.Moment(invitation.ExpiresAt, invitation.CreatedAt))
	fields.Add("Binds", tokenTerms(invitation.Grant))
	return cli.Line("%s\nRun this on the host. The token is shown only this once.", fields)
}

func enrollLine(invitation enrollment.Invitation) string {
	words := []string{
		"scout", "enroll", "--hub-url", invitation.HubURL, "--token", string(invitation.Token),
		"--ca-fingerprint", invitation.CA.String(), "--policy-signer-fp", invitation.Signer.String(),
	}
	if invitation.RequireTPM {
		words = append(words, "--key-store", "tpm")
	}
	if invitation.Recovers != "" {
		words = append(words, "--replace")
	}
	for i, word := range words {
		words[i] = shellWord(word)
	}
	return strings.Join(words, " ")
}

var plainWord = regexp.MustCompile(`^[A-Za-z0-9_./:-]+$`)

// shellWord quotes a word for a POSIX shell, where it needs that.
func shellWord(word string) string {
	if plainWord.MatchString(word) {
		return word
	}
	return "'" + strings.ReplaceAll(word, "'", `'\''`) + "'"
}
