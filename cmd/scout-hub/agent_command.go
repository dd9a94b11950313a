package main

import (
	"encoding/json"
	"fmt"
	"iter"
	"strings"

	"github.com/spf13/cobra"

	"cyphers.example/scout/adapters/adminapi/client"
	"cyphers.example/scout/adapters/adminapi/wire"
	"cyphers.example/scout/app/fleet"
	"cyphers.example/scout/cmd/internal/cli"
	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/message"
	"cyphers.example/scout/domain/span"
	"cyphers.example/scout/domain/text"
)

// maxNamed is how many agents a summary names for each verdict.
const maxNamed = 20

func agentRunCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "command [AGENT] NAME",
		Short: "Have one agent, or many, run ping, status, rotate or doctor",
		Long: `Have one agent, or many, run ping, status, rotate or doctor. The Hub cannot make a host
run anything else. An agent that is not connected has until the timeout to connect.

For many agents it prints a line for each as it answers; --json has their output too.
It exits with 1 if the command failed on any, and otherwise with 3 if any did not answer.

` + agentArgHelp,
		Example: `  scout-hub agent command web-01 doctor
  scout-hub agent command --segment web --label site=berlin rotate --timeout 2m
  scout-hub agent command --all ping`,
		Args: cobra.RangeArgs(1, 2),
	}
	request := fleet.CommandRequest{Timeout: span.Span(fleet.DefaultTimeout)}
	agentFilterFlags(cmd.Flags(), &request.Segment, &request.Labels)
	cmd.Flags().BoolVar(&request.All, "all", false, "every agent that is not revoked")
	cmd.Flags().Var(cli.Text(&request.Timeout), "timeout", "the `time` that each agent has to answer")
	cli.PerInvocation(cmd.Flags(), "all", "timeout")
	return adminCommand(cmd, func(cmd *cobra.Command, args []string, hub *client.Client) error {
		request.Name = message.CommandName(args[len(args)-1])
		if len(args) == 2 {
			request.Agent = args[0]
		}
		tally := commandTally{}
		outcomes := tally.count(client.Stream(cmd.Context(), hub, wire.CommandAgents, request))
		if err := printOutcomes(cmd, request, outcomes); err != nil {
			return err
		}
		return tally.conclude(cmd, request)
	})
}

func printOutcomes(cmd *cobra.Command, request fleet.CommandRequest, outcomes iter.Seq2[fleet.Outcome, error]) error {
	if cli.JSON(cmd) {
		_, err := cli.PrintEach(cmd, outcomes, nil, nil)
		return err
	}
	done := 0
	for outcome, err := range outcomes {
		if done++; err == nil {
			err = cli.Say(cmd, outcomeText(request, outcome, done))
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func outcomeText(request fleet.CommandRequest, outcome fleet.Outcome, done int) fmt.Stringer {
	verdict := strings.ReplaceAll(string(outcome.Verdict), "_", " ")
	if outcome.Error != "" {
		verdict += ": " + text.Printable(outcome.Error)
	}
	if request.Agent == "" {
		return cli.Line("[%d/%d] %s: %s", done, outcome.Of, agentLabel(outcome), verdict)
	}
	var diagnosis message.Diagnosis
	if request.Name == message.Doctor && json.Unmarshal(outcome.Output, &diagnosis) == nil {
		return cli.Line("%s: %s\n\n%s", agentLabel(outcome), verdict, strings.TrimSuffix(cli.Findings(diagnosis).String(), "\n"))
	}
	if outcome.Hint != "" {
		verdict += "\nthe host's hint: " + text.Printable(outcome.Hint)
	}
	if output, err := cli.Indented(outcome.Output); err == nil && len(outcome.Output) > 0 {
		verdict += "\n" + output
	}
	return cli.Line("%s: %s", agentLabel(outcome), verdict)
}

func agentLabel(outcome fleet.Outcome) string {
	return fmt.Sprintf("%s (%q)", outcome.Agent, outcome.Name)
}

// commandTally counts the agents with each verdict, and names the first few.
type commandTally map[fleet.CommandStatus]struct {
	count int
	named []string
}

func (t commandTally) count(outcomes iter.Seq2[fleet.Outcome, error]) iter.Seq2[fleet.Outcome, error] {
	return func(yield func(fleet.Outcome, error) bool) {
		for outcome, err := range outcomes {
			entry := t[outcome.Verdict]
			if entry.count++; entry.count <= maxNamed {
				entry.named = append(entry.named, agentLabel(outcome))
			}
			t[outcome.Verdict] = entry
			if !yield(outcome, err) {
				return
			}
		}
	}
}

func (t commandTally) conclude(cmd *cobra.Command, request fleet.CommandRequest) error {
	done, failed, silent := t[fleet.Done].count, t[fleet.Failed].count, t[fleet.NoAnswer].count
	summary := fmt.Sprintf("%s: %d ok, %d failed, %d did not answer", request.Name, done, failed, silent) +
		t.list("failed", fleet.Failed) + t.list("no answer", fleet.NoAnswer)
	switch {
	case failed > 0:
		return fault.Internal.Errorf("%s", summary).Hint("`scout-hub agent command AGENT doctor` tests each link on a host")
	case silent > 0:
		return fault.Unreachable.Errorf("%s", summary).Hint("raise --timeout, or run `scout doctor` on the host")
	case request.Agent != "":
		return nil
	}
	return cli.Say(cmd, cli.Line("%s", summary))
}

func (t commandTally) list(title string, verdict fleet.CommandStatus) (lines string) {
	for _, name := range t[verdict].named {
		lines += "\n  " + title + ": " + name
	}
	if more := t[verdict].count - maxNamed; more > 0 {
		lines += fmt.Sprintf("\n  %s: %d more", title, more)
	}
	return lines
}
