package main

import (
	"fmt"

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
	var request wire.RecoveryRequest
	var requireTPM, allowSealed bool
	flags := cmd.Flags()
	flags.Var(cli.Text(&request.TTL), "ttl", "`time` for which the token works, such as 30m or 7d (default: the setting token_ttl)")
	flags.IntVar(&request.Uses, "uses", 1, "`number` of hosts that can enroll with it")
	flags.StringVar(&request.Name, "name", "", "the agent's `name`")
	flags.Var(cli.Value(&request.Segment, identity.ParseSegment), "segment", "the agent's `segment`")
	flags.Var(cli.Pairs(&request.Labels), "label", "a label of the agent, as `key=value`; repeatable")
	flags.BoolVar(&requireTPM, "require-tpm", false, "enroll only a key proven to have been made inside a TPM")
	flags.Var(cli.Value(&request.Chip, attest.ParseChip), "ek-hash", "enroll only the TPM with this `hash`, which \"scout tpm-info\" prints")
	flags.BoolVar(&request.NoEKCert, "no-ek-cert", false, "vouch for the TPM of --ek-hash, which then needs no manufacturer's certificate")
	flags.BoolVar(&allowSealed, "allow-sealed", false, "with --require-tpm, also enroll a key that the TPM only seals, which is weaker")
	flags.StringVar(&request.Agent, "recover", "", "give this `agent`, by id or name, a new key under its old id")
	cli.PerInvocation(flags, "ttl", "uses", "name", "segment", "label", "require-tpm", "ek-hash", "no-ek-cert", "allow-sealed", "recover")

	cmd.PreRunE = func(cmd *cobra.Command, _ []string) error {
		if cli.Given(cmd, "require-tpm") {
			request.RequireTPM = &requireTPM
		}
		if cli.Given(cmd, "allow-sealed") {
			request.AllowSealed = &allowSealed
		}
		return checkTokenRequest(cmd, request)
	}
	return adminCommand(cmd, func(cmd *cobra.Command, _ []string, hub *client.Client) (err error) {
		var created enrollment.CreatedToken
		if request.Agent == "" {
			created, err = client.Call(cmd.Context(), hub, wire.CreateToken, request.TokenOrder)
		} else {
			created, err = client.Call(cmd.Context(), hub, wire.RecoveryToken, request)
		}
		if err != nil {
			return err
		}
		// Standard output holds the command alone, so that it can be piped to a shell.
		if !cli.JSON(cmd) {
			fmt.Fprintln(cmd.ErrOrStderr(), describeToken(created))
		}
		return cli.Print(cmd, created, cli.Line("%s", created.EnrollCommand()))
	})
}

// checkTokenRequest refuses empty values. The Hub would read them as absent, and make a broader token.
func checkTokenRequest(cmd *cobra.Command, request wire.RecoveryRequest) error {
	switch {
	case request.Uses < 1:
		return fault.Usage.Errorf("a token cannot have %d uses", request.Uses).Hint("give --uses 1 or more")
	case cli.Given(cmd, "ttl") && request.TTL == 0:
		return fault.Usage.Errorf("a token with --ttl 0 would never work").Hint("give a time such as 30m or 7d")
	case cli.Given(cmd, "recover") && request.Agent == "":
		return fault.Usage.Errorf("--recover is empty").Hint("give an agent's id or name, from `scout-hub agent list`")
	case cli.Given(cmd, "name") && request.Name == "":
		return fault.Usage.Errorf("--name is empty").Hint("give a name, or leave the flag out to let the host choose")
	}
	return identity.Profile{Name: request.Name, Labels: request.Labels}.Check()
}

func describeToken(created enrollment.CreatedToken) fmt.Stringer {
	var fields cli.Fields
	fields.Add("Token id", string(created.ID))
	fields.Add("Uses", fmt.Sprint(created.Uses))
	fields.Add("Expires", cli.Moment(created.ExpiresAt, created.CreatedAt))
	fields.Add("Binds", created.Describe())
	return cli.Line("%s\nRun this on the host. The token is shown only this once.", fields)
}
