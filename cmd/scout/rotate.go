package main

import (
	"cmp"
	"context"

	"github.com/spf13/cobra"

	"cyphers.example/scout/adapters/control"
	"cyphers.example/scout/adapters/statedir"
	"cyphers.example/scout/app/agent"
	"cyphers.example/scout/cmd/internal/cli"
	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/ports"
)

func rotateCommand(h *host) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "rotate",
		Short: "Replace the key and certificate now",
		Long: `Rotate gets a new key and certificate for the same agent. If it fails, the old ones stay in use.
A running Scout does the work and reconnects without a restart. It takes the name, location and labels
that are given here, and keeps its other settings.`,
		Example: `  scout rotate
  scout rotate --key-store tpm`,
	}
	var store ports.KeyStore
	h.hubFlags(cmd.Flags())
	h.profileFlags(cmd.Flags())
	h.exportFlags(cmd.Flags())
	keyStoreFlag(cmd.Flags(), &store, "`store` to move the identity to: file, tpm, or a pkcs11: URI")
	// The config's key_store is for a first key, and must not undo a later move.
	cli.PerInvocation(cmd.Flags(), "key-store")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		ctx := cmd.Context()
		if err := cmp.Or(h.Profile.Check(), h.checkExportFlags(), h.exporter().CheckStore(store)); err != nil {
			return err
		}
		var status agent.Status
		err := h.withIdentity(ctx,
			func(ctx context.Context, running control.Client) (err error) {
				var applied bool
				if status, applied, err = running.RotateAs(ctx, store, h.Profile); err != nil || applied {
					return err
				}
				return h.checkProfileStored()
			},
			func(scout *agent.Agent) error {
				err := scout.Rotate(ctx, store)
				status = scout.Status()
				return err
			})
		if err != nil {
			return err
		}
		return printOutcome(cmd, status, "%s has a new key and certificate.")
	}
	return cmd
}

// checkProfileStored follows a rotation by an older Scout, which sends only the profile that it started with.
func (h *host) checkProfileStored() error {
	stored, err := statedir.Peek(h.DataDir)
	if err != nil || !agent.ProfileChanged(h.Profile, stored.State) {
		return err
	}
	return fault.Usage.Errorf("the running Scout is an older release: it has rotated, but without this name, location or labels").
		Hint("restart it (`systemctl restart scout`), and run this again")
}
