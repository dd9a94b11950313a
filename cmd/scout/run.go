package main

import (
	"cmp"
	"context"
	"sync"

	"github.com/spf13/cobra"

	"cyphers.example/scout/adapters/control"
	"cyphers.example/scout/app/agent"
	"cyphers.example/scout/cmd/internal/cli"
	"cyphers.example/scout/cmd/internal/systemd"
	"cyphers.example/scout/domain/identity"
	"cyphers.example/scout/domain/message"
	"cyphers.example/scout/ports"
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
	cmd.Flags().Var(cli.Value(&h.workloadSocket, parseOptionalSocket), "workload-socket", "`path` at which to serve the SPIFFE Workload API (default: off)")
	cmd.Flags().BoolVar(&h.RecoverByChip, "recover-by-chip", false, "if an attested key stops working, prove the TPM and wait for an operator's approval")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if err := h.prepare(cmd, token, false); err != nil {
			return err
		}
		tuneGC()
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
	if h.workloadSocket != "" {
		background.Go(openWorkloadSocket(ctx, h.workloadSocket, scout))
	}
	closeSocket := func() {}
	defer func() { closeSocket() }()
	return scout.Run(ctx, func() {
		h.exporter().WriteCurrent(scout)
		scout.VerifyFiles() // from here on, other commands find this Scout even without its directory
		held := make(chan struct{})
		closeSocket = control.Serve(h.DataDir, service{scout, *h, held})
		background.Go(func() {
			scout.KeepFiles(ctx, func() {
				select {
				case held <- struct{}{}:
				default:
				}
			})
		})
		background.Go(func() { systemd.Run(ctx, scout.Alive) })
	})
}

// service is the running Scout as the control socket sees it.
type service struct {
	*agent.Agent
	host host
	held <-chan struct{}
}

var _ control.Service = service{}

// DirHeld implements control.Service.
func (s service) DirHeld() <-chan struct{} { return s.held }

// Status looks at the files first, so that damage shows at once.
func (s service) Status() agent.Status {
	s.VerifyFiles()
	return s.Agent.Status()
}

// Diagnose prefers the caller's settings, so that an edited config is tested before a restart.
func (s service) Diagnose(ctx context.Context, asked control.Hub) message.Diagnosis {
	h := s.host
	h.HubURL = cmp.Or(asked.URL, h.HubURL)
	h.Pins.CA, h.Pins.Signer = cmp.Or(asked.Pins.CA, h.Pins.CA), cmp.Or(asked.Pins.Signer, h.Pins.Signer)
	h.Profile.Segment = cmp.Or(asked.Segment, h.Profile.Segment)
	if len(asked.Brokers) > 0 {
		h.Brokers = asked.Brokers
	}
	return h.diagnose(ctx, s.Status(), nil)
}

// RotateAs refuses a store that would end the export.
func (s service) RotateAs(ctx context.Context, store ports.KeyStore, profile identity.Profile) error {
	if err := s.host.exporter().CheckStore(store); err != nil {
		return err
	}
	return s.Agent.RotateAs(ctx, store, profile)
}
