// Package checkup shows the doctor's findings to people, the same on the host and at the Hub.
package checkup

import (
	"strings"

	"cyphers.example/scout/cmd/internal/cli"
	"cyphers.example/scout/domain/message"
)

// Table has a row for each finding, with further lines and the fix beneath it.
func Table(diagnosis message.Diagnosis) (table cli.Table) {
	for _, f := range diagnosis.Findings {
		outcome, check := string(f.Outcome), f.Link.Title()
		if f.Outcome == message.Failed {
			outcome = "FAILED"
		}
		lines := strings.Split(f.Detail, "\n")
		if f.Fix != "" {
			lines = append(lines, "fix: "+f.Fix)
		}
		for _, line := range lines {
			table.Row(outcome, check, line)
			outcome, check = " ", " "
		}
	}
	return table
}
