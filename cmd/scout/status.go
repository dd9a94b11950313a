package main

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"cyphers.example/scout/adapters/control"
	"cyphers.example/scout/adapters/statedir"
	"cyphers.example/scout/app/agent"
	"cyphers.example/scout/cmd/internal/cli"
	"cyphers.example/scout/domain/message"
	"cyphers.example/scout/domain/span"
)

func statusCommand(h *host) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "status",
		Short: "Show this host's identity and health",
		Long:  `Status asks the running Scout, or reads the files if there is none. It needs neither the key nor the Hub.`,
		Example: `  scout status
  scout status --check --json`,
	}
	h.hubFlags(cmd.Flags())
	h.segmentFlag(cmd.Flags())
	h.exportFlags(cmd.Flags())
	check := cmd.Flags().Bool("check", false, "fail unless Scout is running, connected and free of warnings")
	cli.PerInvocation(cmd.Flags(), "check")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		status, err := h.status(cmd.Context())
		if err != nil {
			return err
		}
		if err := cli.Print(cmd, status, identityFields(status), workloadFields(status), healthFields(status)); err != nil || !*check {
			return err
		}
		return status.Healthy()
	}
	return cmd
}

func (h *host) status(ctx context.Context) (agent.Status, error) {
	status, err := control.Client{Dir: h.DataDir}.Status(ctx)
	if !errors.Is(err, control.ErrNotRunning) {
		return status.WithSegment(h.Profile.Segment), err
	}
	if err := statedir.CheckDisplaced(h.DataDir); err != nil {
		return agent.Status{}, err
	}
	scout, err := h.inspect(ctx)
	if err != nil {
		return agent.Status{}, err
	}
	scout.InspectWorkloads(statedir.PeekWorkloads(h.DataDir))
	status = scout.Status()
	id, _ := scout.Identity()
	if err := h.exporter().Verify(id); err != nil {
		status.Warnings = append(status.Warnings, message.WarningOf(agent.ExportFailed, err))
	}
	return status, nil
}

// printOutcome shows the identity under a headline, which takes the agent's id.
func printOutcome(cmd *cobra.Command, status agent.Status, headline string) error {
	return cli.Print(cmd, status, cli.Line(headline, status.AgentID), identityFields(status), warningFields(status))
}

func identityFields(status agent.Status) (fields cli.Fields) {
	if status.AgentID == "" {
		return nil
	}
	now := time.Now()
	fields.Add("agent", string(status.AgentID))
	fields.Add("name", status.Name)
	fields.Add("SPIFFE id", status.URI)
	fields.Add("serial", status.Serial.String())
	fields.Add("expires", cli.Moment(status.NotAfter, now))
	fields.Add("rotates", cli.Moment(status.RotateAfter, now))
	fields.Add("key store", string(status.KeyStore))
	fields.Add("PCRs", status.PCRs.String())
	fields.Add("hub", status.HubURL)
	if status.HubURLInUse != "" && status.HubURLInUse != status.HubURL {
		fields.Add("hub in use", status.HubURLInUse)
	}
	if !status.PolicyExpiresAt.IsZero() {
		fields.Add("policy", fmt.Sprintf("version %d, expires %s", status.PolicyVersion, span.Relative(status.PolicyExpiresAt, now)))
	}
	return fields
}

func workloadFields(status agent.Status) (fields cli.Fields) {
	now := time.Now()
	for _, w := range status.Workloads {
		state := "has no certificate"
		if now.Before(w.NotAfter) {
			state = fmt.Sprintf("expires %s, renews %s", span.Relative(w.NotAfter, now), span.Relative(w.RenewAfter, now))
		} else if !w.NotAfter.IsZero() {
			state = "expired " + span.Relative(w.NotAfter, now)
		}
		fields.Add("workload", fmt.Sprintf("%s, %s, %s", w.Name, w.ID, state))
	}
	if until := status.WorkloadsValidUntil; now.Before(until) {
		fields.Add("margin", "without the Hub, the workloads last until "+cli.Moment(until, now))
	} else if !until.IsZero() {
		fields.Add("margin", "none")
	}
	return fields
}

func healthFields(status agent.Status) cli.Fields {
	state := "not running"
	if status.Connected {
		state = "running and connected"
	} else if status.Running {
		state = "running, not connected"
	}
	return append(cli.Fields{{"scout", state}}, warningFields(status)...)
}

func warningFields(status agent.Status) cli.Fields {
	return append(problemFields("warning", status.Warnings), problemFields("notice", status.Notices)...)
}

func problemFields(kind string, warnings []message.Warning) (fields cli.Fields) {
	for _, warning := range warnings {
		name := kind
		for line := range strings.Lines(string(warning.Code) + ": " + warning.Message) {
			fields.Add(name, strings.TrimSuffix(line, "\n"))
			name = ""
		}
		if warning.Hint != "" {
			fields.Add("", "hint: "+warning.Hint)
		}
	}
	return fields
}
