package main

import (
	"context"
	"errors"
	"log/slog"
	"os"
	"runtime"
	"runtime/debug"

	"github.com/spf13/cobra"
	"golang.org/x/sync/errgroup"

	adminapi "cyphers.example/scout/adapters/adminapi/server"
	enrollapi "cyphers.example/scout/adapters/enrollapi/server"
	pkiapi "cyphers.example/scout/adapters/pkiapi/server"
	"cyphers.example/scout/app/periodic"
	"cyphers.example/scout/cmd/internal/cli"
	"cyphers.example/scout/cmd/internal/systemd"
	"cyphers.example/scout/domain/span"
)

func serveCommand(users *configUsers) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "serve",
		Short: "Serve enrollment, NATS, the PKI port and the admin API",
		Example: `  scout-hub serve
  scout-hub serve --public-url https://hub.example.org:443 --metrics-addr 127.0.0.1:9744`,
	}
	options := serveFlags(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) (err error) {
		defer func() { err = systemd.Restartable(err) }()
		proxying, err := options.proxying()
		if err != nil {
			return err
		}
		options.firstBoot.options, options.firstBoot.hasUsers = options, len(*users) > 0
		defer func() { options.firstBoot.closePage(err) }()
		storage, err := options.firstBoot.open(cmd)
		if errors.Is(err, context.Canceled) {
			return nil // stopped while it waited for its setup
		} else if err != nil {
			return err
		}
		defer storage.close()
		if err := users.seed(cmd.Context(), storage.store); err != nil {
			return err
		}
		h := &hub{options: options, proxying: proxying, storage: storage}
		defer h.closeListeners()
		if err := h.assemble(cmd); err != nil {
			if h.Authority != nil {
				h.Authority.Leave(cmd.Context())
			}
			return err
		}
		options.firstBoot.started(h)
		return h.serve(cmd.Context())
	}
	return cmd
}

// serve runs every port and loop until ctx ends or one of the ports fails.
func (h *hub) serve(ctx context.Context) error {
	defer runtime.KeepAlive(tuneGC())
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return enrollapi.Serve(ctx, h.listeners.enroll, h.Enrollment, h.Authority.Certificate) })
	group.Go(func() error { return h.broker.Serve(ctx, h.Fleet) })
	group.Go(func() error { return pkiapi.ServeWithWorkloads(ctx, h.listeners.pki, h.Authority, h.issuance) })
	group.Go(func() error { return adminapi.Serve(ctx, h.listeners.admin, h.Services, h.adminCertificates) })
	if h.listeners.local != nil {
		group.Go(func() error { return adminapi.Serve(ctx, h.listeners.local, h.Services, h.adminCertificates) })
	}
	if h.listeners.metrics != nil {
		group.Go(func() error { return h.serveMetrics(ctx) })
	}
	pins := h.Authority.Pins()
	slog.Info("the Hub is ready", "version", cli.Version(), "url", h.Enrollment.URL,
		"enroll", h.listeners.enroll.Addr(), "nats", h.broker.Addr(), "pki", h.listeners.pki.Addr(), "admin", h.listeners.admin.Addr(),
		"ca_fingerprint", pins.CA, "policy_signer_fp", pins.Signer)

	for _, loop := range []func(context.Context){
		h.watch.Run, h.refusals.Run, h.Authority.Run, h.Authority.HostTrust.Run, h.Fleet.Run, h.Upkeep.Run, h.issuance.Run, h.Joining.Run, h.repeatWarnings,
		h.Index.Run, h.AuditLog.Run, h.logEvents,
		func(ctx context.Context) { h.health.Run(ctx, h.watch.Unreachable) },
		func(ctx context.Context) { systemd.Run(ctx, h.watch.Polling) },
	} {
		group.Go(func() error { loop(ctx); return nil })
	}
	return group.Wait()
}

// repeatWarnings logs the warnings about the configuration every day, so that they outlast log rotation.
func (h *hub) repeatWarnings(ctx context.Context) {
	periodic.Every(ctx, span.Day, func() {
		for _, warning := range append(h.Auth.Warnings(), h.Upkeep.Warnings()...) {
			slog.Warn(warning.Message, "code", warning.Code, "hint", warning.Hint)
		}
	})
}

// tuneGC lets the heap grow by a quarter between collections, not double, since a large Hub's heap is nearly all
// long-lived connections. The ballast keeps a small Hub from collecting every few handshakes, which costs a sixth
// more CPU for each enrollment. It is never touched, so it takes no memory.
func tuneGC() (ballast []byte) {
	if os.Getenv("GOGC") == "" {
		debug.SetGCPercent(25)
	}
	return make([]byte, 64<<20)
}
