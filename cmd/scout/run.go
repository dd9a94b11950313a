package main

import (
	"context"
	"sync"

	"github.com/spf13/cobra"

	"cyphers.example/scout/adapters/control"
	"cyphers.example/scout/app/agent"
	"cyphers.example/scout/cmd/internal/cli"
	"cyphers.example/scout/cmd/internal/systemd"
)

func runCommand(h *host) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "run",
		Short: "Keep this host's identity valid, and stay connected to the Hub",
		Long: `Run rotates the certificate when it is due, sends heartbeats and answers the Hub's commands, until
it is told to stop. It waits out whatever can heal, and "scout status" shows what that is.
Given the flags of "scout enroll", it enrolls first, and waits for a Hub that is not there yet.`,
		Example: `  scout run
  scout run --hub-url https://hub.example.org --token-file token.txt \
      --ca-fingerprint sha256:… --policy-signer-fp sha256:…`,
	}
	token := h.enrollFlags(cmd.Flags())
	var metricsAddr string
	cmd.Flags().Var(cli.Value(&metricsAddr, parseMetricsAddr), "metrics-addr", "`address` on which to serve /metrics, /livez and /readyz (default: off)")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if err := h.prepare(cmd, token, false); err != nil {
			return err
		}
		return systemd.Restartable(h.withLock(cmd.Context(), refuseIfRunning, func(scout *agent.Agent) error {
			return h.run(cmd.Context(), scout, metricsAddr)
		}))
	}
	return cmd
}

func (h *host) run(ctx context.Context, scout *agent.Agent, metricsAddr string) error {
	var background sync.WaitGroup
	defer background.Wait()
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	if metricsAddr != "" {
		background.Go(func() { serveMetrics(ctx, metricsAddr, scout) })
	}
	closeSocket := func() {}
	defer func() { closeSocket() }()
	return scout.Run(ctx, func() {
		h.exporter().WriteCurrent(scout)
		closeSocket = control.Serve(h.DataDir, service{scout, *h})
		background.Go(func() { systemd.Run(ctx, scout.Alive) })
	})
}
