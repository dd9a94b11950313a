package main

import (
	"cmp"
	"context"
	"os"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"cyphers.example/scout/adapters/control"
	"cyphers.example/scout/app/agent"
	"cyphers.example/scout/cmd/internal/cli"
	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/identity"
	"cyphers.example/scout/domain/message"
	"cyphers.example/scout/domain/span"
	"cyphers.example/scout/domain/text"
)

const reportSources = "name a JSON file, or pipe the JSON in"

type reportOutcome struct {
	Kind   identity.ReportKind `json:"kind"`
	Stored bool                `json:"stored"`
}

func reportCommand(h *host) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "report KIND [FILE]",
		Short: "Send the Hub a JSON report",
		Long: `Report sends up to 256 KiB of JSON, from FILE or standard input, and succeeds once the Hub has stored it.
The Hub keeps the latest report of each kind, and "scout-hub agent show" prints them.`,
		Example: `  echo '{"free_gb": 12}' | scout report disk
  scout report packages packages.json`,
		Args: cobra.RangeArgs(1, 2),
	}
	h.hubFlags(cmd.Flags())
	timeout := span.Span(time.Minute)
	cmd.Flags().Var(cli.Text(&timeout), "timeout", "`time` for which to keep trying")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		kind, err := identity.ParseReportKind(args[0])
		if err != nil {
			return err
		}
		if timeout == 0 {
			return fault.Usage.Errorf("--timeout is 0, which leaves no time to send").Hint("give a time such as 30s")
		}
		body, err := readReport(cmd, args[1:])
		if err = cmp.Or(err, agent.CheckReport(kind, body)); err != nil {
			return err
		}
		err = h.withIdentity(cmd.Context(),
			func(ctx context.Context, running control.Client) error {
				return running.Report(ctx, kind, body, timeout.Duration())
			},
			func(scout *agent.Agent) error {
				ctx, cancel := context.WithTimeout(cmd.Context(), timeout.Duration())
				defer cancel()
				return scout.Report(ctx, kind, body)
			})
		if err != nil {
			return err
		}
		return cli.Print(cmd, reportOutcome{kind, true}, cli.Line("The Hub has stored the %s report.", kind))
	}
	return cmd
}

func readReport(cmd *cobra.Command, file []string) ([]byte, error) {
	if stdin, ok := cmd.InOrStdin().(*os.File); ok && len(file) == 0 && term.IsTerminal(int(stdin.Fd())) {
		return nil, fault.Usage.Errorf("there is no report to send").Hint(reportSources)
	}
	// Enough to exceed the limit even if it is UTF-16, which shrinks by half.
	content, err := cli.ReadFile(cmd, append(file, "-")[0], 2*message.MaxSize+4)
	if err != nil {
		return nil, fault.Usage.Errorf("cannot read the report: %w", err).Hint(reportSources)
	}
	return text.Decode(content), nil
}
