package main

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"

	"github.com/spf13/cobra"

	"cyphers.example/scout/adapters/control"
	"cyphers.example/scout/adapters/keystore"
	"cyphers.example/scout/adapters/statedir"
	"cyphers.example/scout/app/agent"
	"cyphers.example/scout/cmd/internal/cli"
	"cyphers.example/scout/domain/message"
)

func doctorCommand(h *host) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "doctor",
		Short: "Find what is wrong, and say how to fix it",
		Long: `Doctor makes these checks in order: files, key store, clock, certificate, pins, policy and each of the
Hub's ports. It gives every failure its cause and its fix, and exits with the first one's code.
It changes nothing. A running Scout does the tests itself, as its own user and with its own proxy.`,
		Example: `  scout doctor
  scout doctor --json
  scout doctor --hub-url https://hub.example.org --ca-fingerprint sha256:…   # before enrolling`,
	}
	h.hubFlags(cmd.Flags())
	h.segmentFlag(cmd.Flags())
	h.exportFlags(cmd.Flags())
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		diagnosis, err := control.Client{Dir: h.DataDir}.Doctor(cmd.Context(), control.Hub{URL: h.HubURL, Brokers: h.Brokers, Pins: h.Pins, Segment: h.Profile.Segment})
		if err != nil {
			if _, unreadable := statedir.Peek(h.DataDir); errors.Is(err, control.ErrNotRunning) || unreadable != nil {
				err = statedir.CheckDisplaced(h.DataDir)
			}
			diagnosis = h.diagnose(cmd.Context(), agent.Status{}, err)
		}
		return cmp.Or(cli.Print(cmd, diagnosis, cli.Findings(diagnosis)), diagnosis.Err())
	}
	return cmd
}

// diagnose starts again if a rotation has made its findings out of date.
func (h *host) diagnose(ctx context.Context, service agent.Status, serviceFault error) message.Diagnosis {
	config := h.config(nil)
	config.Keys = keystore.Inspecting(h.DataDir)
	for tries := 1; ; tries++ {
		input := agent.DoctorInput{Service: service, ServiceFault: serviceFault, ExportDir: h.export.Path}
		input.Stored, input.Unreadable = statedir.Peek(h.DataDir)
		input.Flaws, input.Unfinished = statedir.Audit(h.DataDir)
		input.ExportFault = h.exporter().Verify(input.Stored)
		diagnosis := agent.Diagnose(ctx, config, input)
		if after, _ := statedir.Peek(h.DataDir); diagnosis.OK || tries == 3 || after.Cert.Equal(input.Stored.Cert) {
			return diagnosis
		}
	}
}

// answerDoctor is the Hub's command. A failure comes with the whole diagnosis.
func (h *host) answerDoctor(ctx context.Context, scout *agent.Agent) (json.RawMessage, error) {
	diagnosis := h.diagnose(ctx, scout.Status(), nil)
	output, err := json.Marshal(diagnosis)
	return output, cmp.Or(err, diagnosis.Err())
}
