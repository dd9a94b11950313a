package main

import (
	"context"
	"errors"
	"io/fs"
	"os"

	"github.com/spf13/cobra"

	"cyphers.example/scout/adapters/control"
	"cyphers.example/scout/adapters/statedir"
	"cyphers.example/scout/app/agent"
	"cyphers.example/scout/cmd/internal/cli"
	"cyphers.example/scout/domain/fault"
)

const alreadyEnrolled = "This host is already enrolled as %s; no token was used."

func enrollCommand(h *host) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "enroll",
		Short: "Get this host its identity",
		Long: `Enroll makes a key and gets a certificate for it from the Hub. It needs a token, both pins and the
Hub's URL; "scout-hub token create" prints the whole line. With --join, an OIDC token or the TPM
takes the token's place. It is safe to run again: a cut-off
attempt is picked up, and a host that is already enrolled keeps its identity and spends no token.
If the Hub refuses that identity, enroll fails, and --replace enrolls over it.`,
		Example: `  scout enroll --hub-url https://hub.example.org --token-file token.txt \
      --ca-fingerprint sha256:… --policy-signer-fp sha256:…
  scout enroll --join gce --join-command '/usr/local/bin/identity-token {audience}'
  scout enroll --replace --token-file recovery.txt --key-store tpm`,
	}
	token := h.enrollFlags(cmd.Flags())
	replace := cmd.Flags().Bool("replace", false, "enroll over the present identity, even a damaged one")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		ctx := cmd.Context()
		if err := h.prepare(cmd, token, *replace); err != nil {
			return err
		}
		viaRun := func(ctx context.Context, running control.Client) error {
			status, err := running.Status(ctx)
			if err != nil {
				return err
			}
			if status.AgentID == "" {
				return refuseIfRunning(ctx, running)
			}
			if _, err := h.inspect(ctx); err != nil {
				return err
			}
			if err := running.CheckAdmission(ctx); err != nil {
				return explainRefusal(status, err, "stop Scout and ")
			}
			return printOutcome(cmd, status.WithSegment(h.Profile.Segment), alreadyEnrolled)
		}
		if *replace {
			viaRun = refuseIfRunning
		}
		return h.withLock(ctx, viaRun, func(scout *agent.Agent) (err error) {
			fresh := true
			if *replace {
				err = scout.Replace(ctx)
			} else {
				fresh, err = scout.Enroll(ctx)
			}
			switch {
			case err != nil:
				return err
			case fresh:
				return printOutcome(cmd, scout.Status(), "Enrolled as %s. `scout run` keeps it valid and connected.")
			}
			scout.CleanUp(ctx)
			if err := scout.CheckAdmission(ctx); err != nil {
				return explainRefusal(scout.Status(), err, "")
			}
			return printOutcome(cmd, scout.Status(), alreadyEnrolled)
		})
	}
	return cmd
}

// explainRefusal is for an enrolled host that the Hub does not admit. First is what must come before --replace.
func explainRefusal(status agent.Status, err error, first string) error {
	if fault.KindOf(err) != fault.Denied {
		return err
	}
	return fault.Denied.Errorf("this host is enrolled as %s, so no token was used, but the Hub refuses it: %w", status.AgentID, err).
		Hint("to use the token, %srun this again with --replace. The Hub's advice: %s", first, fault.HintOf(err))
}

func resetCommand(h *host) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "reset",
		Short: "Delete this host's identity and its keys",
		Long: `Reset deletes the identity, and its keys wherever they live. The host then needs a new token.
The Hub is not told: use "scout-hub agent revoke" there.`,
		Example: "  scout reset --yes",
	}
	h.exportFlags(cmd.Flags())
	yes := cmd.Flags().Bool("yes", false, "confirm that the identity is to be deleted")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if !*yes {
			return fault.Usage.Errorf("this deletes the identity in %s for good", h.DataDir).Hint("add --yes to go ahead")
		}
		ctx := cmd.Context()
		if err := statedir.CheckDisplaced(h.DataDir); err != nil { // that Scout would put the identity back
			return err
		}
		if _, err := os.Stat(h.DataDir); !errors.Is(err, fs.ErrNotExist) {
			if err := h.withLock(ctx, refuseIfRunning, func(scout *agent.Agent) error { return scout.Reset(ctx) }); err != nil {
				return err
			}
		}
		if h.export.Path != "" {
			if err := h.export.Erase(); err != nil {
				return err
			}
		}
		return cli.Print(cmd, map[string]bool{"enrolled": false}, cli.Line("%s now holds no identity.", h.DataDir))
	}
	return cmd
}
