package main

import (
	"fmt"
	"time"
	"unicode/utf8"

	"github.com/spf13/cobra"

	"cyphers.example/scout/adapters/adminapi/client"
	"cyphers.example/scout/adapters/adminapi/wire"
	"cyphers.example/scout/app/fleet"
	"cyphers.example/scout/cmd/internal/cli"
	"cyphers.example/scout/domain/span"
)

// reportPreview is how many characters of a report fit beside its kind.
const reportPreview = 100

func agentShow() *cobra.Command {
	return adminCommand(&cobra.Command{
		Use:   "show AGENT",
		Short: "Show an agent's record, warnings, reports, certificates and history",
		Long: "Show an agent's record, warnings, reports, latest certificates and recent history.\n" +
			"With --json the reports are whole.\n\n" + agentArgHelp,
		Example: `  scout-hub agent show web-01
  scout-hub agent show web-01 --json | jq .reports`,
		Args: cobra.ExactArgs(1),
	}, func(cmd *cobra.Command, args []string, hub *client.Client) error {
		details, err := client.Call(cmd.Context(), hub, wire.ShowAgent, wire.AgentName{Agent: args[0]})
		if err != nil {
			return err
		}
		if cli.JSON(cmd) { // the description would copy every report
			return cli.PrintJSON(cmd, details)
		}
		return cli.Print(cmd, details, describeAgent(details, time.Now())...)
	})
}

func describeAgent(details fleet.AgentDetails, now time.Time) []fmt.Stringer {
	warnings := cli.Table{{"WARNING", "MESSAGE", "HINT"}}
	for _, warning := range details.Warnings {
		warnings.Row(string(warning.Code), warning.Message, warning.Hint)
	}
	reports := cli.Table{{"REPORT", "RECEIVED", "CONTENT"}}
	for _, report := range details.Reports {
		content := string(report.Body)
		if utf8.RuneCountInString(content) > reportPreview {
			content = fmt.Sprintf("%.*s… (%d bytes)", reportPreview, content, len(content))
		}
		reports.Row(string(report.Kind), span.Relative(report.At, now), content)
	}
	certs := cli.Table{{"CERTIFICATE", "STATE", "ISSUED", "EXPIRES"}}
	for _, cert := range details.Certificates {
		certs.Row(cert.Serial.String(), string(cert.State), span.Relative(cert.IssuedAt, now), span.Relative(cert.NotAfter, now))
	}
	parts := []fmt.Stringer{agentFields(details.Agent, now)}
	for _, table := range []cli.Table{warnings, reports, certs} {
		if len(table) > 1 {
			parts = append(parts, table)
		}
	}
	return append(parts, eventTable(details.History))
}

func agentFields(agent fleet.Agent, now time.Time) cli.Fields {
	fields := cli.Fields{
		{"agent", string(agent.ID)}, {"name", agent.Name}, {"SPIFFE ID", agent.SPIFFEID},
		{"status", shownStatus(agent)}, {"connected", yesOrNo(agent.Connected)}, {"attention", describeAttention(agent)},
	}
	if agent.Stranded != "" {
		fields.Add("", fmt.Sprintf("it needs a recovery token: `scout-hub token create --recover %s`", agent.ID))
	}
	for _, flag := range agent.Flags {
		fields.Add("flag", string(flag)+": see `scout-hub agent unflag --help`")
	}
	fields.Add("last seen", cli.Moment(agent.LastSeen, now))
	fields.Add("enrolled", cli.Moment(agent.EnrolledAt, now))
	if !agent.RevokedAt.IsZero() {
		fields.Add("revoked", cli.Moment(agent.RevokedAt, now))
	}
	fields.Add("expires", cli.Moment(agent.NotAfter, now))
	fields.Add("CA", agent.CA.String())
	fields.Add("host name", agent.Hostname)
	fields.Add("segment", string(agent.Segment))
	fields.Add("location", agent.Location)
	fields.Add("labels", commaList(agent.Labels.Pairs()))
	fields.Add("assigned", describeAssigned(agent.Assigned))
	fields.Add("join rule", string(agent.Joined.Rule))
	fields.Add("instance", string(agent.Joined.Instance))
	if agent.Evidence == fleet.ChipOnly {
		fields.Add("key store", "chip only: "+agent.KeyStore+", weaker than a key made inside the TPM")
	} else if agent.KeyStore != "" {
		// The Hub's evidence comes first, so that the host's claim cannot be mistaken for it.
		fields.Add("key store", fmt.Sprintf("%s: %s", agent.Evidence, agent.KeyStore))
	}
	fields.Add("TPM", agent.Chip.String())
	fields.Add("PCRs", agent.PCRs.String())
	fields.Add("version", agent.Version)
	if agent.PolicyVersion != 0 {
		fields.Add("policy", fmt.Sprint(agent.PolicyVersion))
	}
	return fields
}
