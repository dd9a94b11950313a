package main

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"cyphers.example/scout/adapters/adminapi/client"
	"cyphers.example/scout/adapters/adminapi/wire"
	"cyphers.example/scout/app/joining"
	"cyphers.example/scout/cmd/internal/cli"
	"cyphers.example/scout/domain/attest"
	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/identity"
	"cyphers.example/scout/domain/join"
	"cyphers.example/scout/domain/lineage"
	"cyphers.example/scout/domain/text"
)

const maxJWKS = 256 << 10

// joinRuleFlags are those of `join add` that are not fields of the rule as they stand.
type joinRuleFlags struct {
	oidc     join.OIDC
	claims   map[string]string
	jwksFile string
	rejoin   bool
}

func joinAdd() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "add NAME",
		Short: "Add a join rule",
		Long: `Add a rule by which hosts enroll with "scout enroll --join NAME" and no token. It takes either OIDC
tokens of one issuer, or the TPMs that "scout-hub join allow" lists. A claim is a top-level name or a
JSON pointer. In --name and in a label's value, {CLAIM} stands for that claim of the host's token.`,
		Example: `  scout-hub join add metal --tpm --segment db
  scout-hub join add gce --oidc-issuer https://accounts.google.com \
      --claim /google/compute_engine/project_id=shop-prod --instance-claim /google/compute_engine/instance_id \
      --segment web --name '{/google/compute_engine/instance_name}' --forget-after 1d`,
		Args: cobra.ExactArgs(1),
	}
	var request joining.AddRequest
	var given joinRuleFlags
	rule, flags := &request.Rule, cmd.Flags()
	flags.StringVar((*string)(&given.oidc.Issuer), "oidc-issuer", "", "take OIDC tokens of the issuer at this https:// `URL`")
	flags.Var(cli.Pairs(&given.claims), "claim", "a string that the token must have, as `CLAIM=value`; repeatable")
	flags.StringVar((*string)(&given.oidc.InstanceClaim), "instance-claim", "", "the `claim` that tells one machine from another")
	flags.StringVar(&given.jwksFile, "jwks-file", "", "`file` with the issuer's keys, which are then never fetched")
	flags.BoolVar(&given.rejoin, "rejoin", false, "let a second key of an instance recover its agent, once that is unseen")
	flags.Var(cli.Text(&given.oidc.RejoinAfter), "rejoin-after", "`time` for which --rejoin needs the agent unseen (default: "+join.DefaultRejoinAfter.String()+")")
	flags.BoolVar(&rule.TPM, "tpm", false, "take the TPMs that are listed for the rule")
	flags.BoolVar(&rule.AllowSealed, "allow-sealed", false, "with --tpm, also take a key that the TPM only seals, which is weaker")
	flags.StringVar(&rule.Assigns.Name, "name", "", "the agent's `name`")
	flags.Var(cli.Value(&rule.Assigns.Segment, identity.ParseSegment), "segment", "the agent's `segment`")
	flags.Var(cli.Pairs(&rule.Assigns.Labels), "label", "a label of the agent, as `key=value`; repeatable")
	flags.Var(cli.Text(&rule.ForgetAfter), "forget-after", "prune the rule's agents once they have been unseen for this `time`")
	flags.BoolVar(&request.Replace, "replace", false, "replace the join rule of that name")
	cli.PerInvocation(flags, "oidc-issuer", "claim", "instance-claim", "jwks-file", "rejoin", "rejoin-after", "tpm", "allow-sealed", "name", "segment", "label", "forget-after")

	cmd.PreRunE = func(cmd *cobra.Command, args []string) (err error) {
		rule.Name = lineage.JoinRule(args[0])
		if rule.OIDC, err = given.read(cmd); err != nil {
			return err
		}
		return cmp.Or(refuseEmpty(cmd, "name", "jwks-file", "rejoin-after", "forget-after"), rule.Check())
	}
	return callCommand(cmd, wire.AddJoinRule, func([]string) joining.AddRequest { return request }, func(added joining.Summary) fmt.Stringer {
		if added.TPM {
			return cli.Line("List its chips with `scout-hub join allow %s`. A host then joins with `scout enroll --join %[1]s --key-store tpm`.", added.Name)
		}
		return cli.Line("A host joins with `scout enroll --join %s --join-command COMMAND`, the Hub's URL and both pins.", added.Name)
	})
}

// refuseEmpty refuses a flag that is given with no value, as from an unset variable. It would be read as absent.
func refuseEmpty(cmd *cobra.Command, names ...string) error {
	for _, name := range names {
		if cli.Given(cmd, name) && cmd.Flags().Lookup(name).Value.String() == "" {
			return fault.Usage.Errorf("--%s is empty", name).Hint("give it a value, or leave it out")
		}
	}
	return nil
}

// read returns nil for a rule that names no issuer.
func (f joinRuleFlags) read(cmd *cobra.Command) (*join.OIDC, error) {
	if !cli.Given(cmd, "oidc-issuer") {
		for _, name := range []string{"claim", "instance-claim", "jwks-file", "rejoin", "rejoin-after"} {
			if cli.Given(cmd, name) {
				return nil, fault.Usage.Errorf("--%s goes with --oidc-issuer", name).Hint("give the issuer, or for a --tpm rule leave it out")
			}
		}
		return nil, nil
	}
	rule := f.oidc
	rule.Issuer, rule.Claims = join.Issuer(strings.TrimSpace(string(rule.Issuer))), map[join.Claim]string{}
	for claim, value := range f.claims {
		rule.Claims[join.Claim(claim)] = value
	}
	if f.rejoin {
		rule.RejoinAfter = cmp.Or(rule.RejoinAfter, join.DefaultRejoinAfter)
	} else if cli.Given(cmd, "rejoin-after") {
		return nil, fault.Usage.Errorf("--rejoin-after goes with --rejoin").Hint("add --rejoin, or leave it out")
	}
	if f.jwksFile == "" {
		return &rule, nil
	}
	content, err := readWhole(cmd, f.jwksFile, maxJWKS)
	rule.JWKS = string(text.Decode(content))
	return &rule, err
}

// readWhole refuses a file that is empty, or that the limit would cut short.
func readWhole(cmd *cobra.Command, path string, limit int64) ([]byte, error) {
	content, err := cli.ReadFile(cmd, path, limit+1)
	switch {
	case err != nil:
		return nil, fault.Usage.Errorf("%w", err).Hint("check the path")
	case int64(len(content)) > limit:
		return nil, fault.Usage.Errorf("%s is larger than %d bytes", path, limit).Hint("check that it is the right file")
	case len(text.Decode(content)) == 0:
		return nil, fault.Usage.Errorf("%s is empty", path).Hint("check that it is the right file")
	}
	return content, nil
}

func joinAllow() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "allow NAME",
		Short: "List TPMs that may join by a rule",
		Long: `List one TPM, or all those in a CSV file with the column ek_hash, and any of name and label.KEY.
A bad line changes nothing. A chip that is listed already gets the new name and labels, for its next join.`,
		Example: `  scout-hub join allow metal --file chips.csv
  scout-hub join allow metal --ek-hash sha256:… --name db-01 --label rack=12`,
	}
	var one join.ListedChip
	cmd.Flags().StringVar(&one.Name, "name", "", "the agent's `name`")
	cmd.Flags().Var(cli.Pairs(&one.Labels), "label", "a label of the agent, as `key=value`; repeatable")
	cli.PerInvocation(cmd.Flags(), "name", "label")
	return chipsCommand(cmd, wire.AllowChips, &one)
}

func joinDisallow() *cobra.Command {
	return chipsCommand(&cobra.Command{
		Use:     "disallow NAME",
		Short:   "Take TPMs off a rule's list; their agents stay enrolled",
		Example: "  scout-hub join disallow metal --ek-hash sha256:…",
	}, wire.DisallowChips, new(join.ListedChip))
}

// chipsCommand sends the chips of --file, or else the one that the flags describe.
func chipsCommand(cmd *cobra.Command, route wire.Call[joining.ChipsRequest, joining.ChipsOutcome], one *join.ListedChip) *cobra.Command {
	var request joining.ChipsRequest
	cmd.Flags().Var(cli.Value(&one.Chip, attest.ParseChip), "ek-hash", "the TPM's `hash`, which \"scout tpm-info\" prints")
	file := cmd.Flags().String("file", "", "CSV `file` of TPMs, or - for standard input")
	cli.PerInvocation(cmd.Flags(), "ek-hash", "file")
	cmd.Args = cobra.ExactArgs(1)
	cmd.PreRunE = func(cmd *cobra.Command, args []string) error {
		request = joining.ChipsRequest{Rule: lineage.JoinRule(args[0]), Chips: []join.ListedChip{*one}}
		switch {
		case (*file == "") == one.Chip.IsZero():
			return fault.Usage.Errorf("give either --ek-hash or --file").Hint("`scout tpm-info` prints a chip's hash on its host")
		case *file == "":
			return refuseEmpty(cmd, "name")
		case cli.Given(cmd, "name") || cli.Given(cmd, "label"):
			return fault.Usage.Errorf("--name and --label go with --ek-hash").Hint("in a file, use the columns name and label.KEY")
		}
		content, err := readWhole(cmd, *file, wire.MaxApply)
		if err != nil {
			return err
		}
		if request.Chips, err = join.ParseChips(content); err != nil {
			return fault.Usage.Errorf("%s: %w", *file, err)
		}
		return nil
	}
	return adminCommand(cmd, func(cmd *cobra.Command, _ []string, hub *client.Client) error {
		return callAndPrint(cmd, hub, route, request, func(outcome joining.ChipsOutcome) fmt.Stringer {
			return cli.Line("Changed %d of the rule's entries. It now has %d.", outcome.Changed, outcome.ChipCount)
		})
	})
}
