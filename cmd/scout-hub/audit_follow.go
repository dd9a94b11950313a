package main

import (
	"cmp"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"cyphers.example/scout/adapters/adminapi/client"
	"cyphers.example/scout/adapters/adminapi/wire"
	"cyphers.example/scout/cmd/internal/cli"
	"cyphers.example/scout/domain/audit"
	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/identity"
	"cyphers.example/scout/domain/text"
)

// followRetry is the pause before a follower tries the Hub again.
const followRetry = time.Second

// printEventLines is `audit --after` and `--follow`. It prints each event as it comes, and remembers the last.
func printEventLines(cmd *cobra.Command, login *admin, hub *client.Client, filter wire.EventFilter, follow bool) error {
	filter.After = new(*cmp.Or(filter.After, new(audit.ID)))
	printAll := func(events func(func(audit.Event, error) bool)) error {
		for event, err := range events {
			if err == nil {
				err = cli.PrintLine(cmd, event, eventLine(event))
			}
			if err != nil {
				return err
			}
			*filter.After = event.ID
		}
		return nil
	}
	// The limit is only for the events that are there already.
	if !follow || filter.Limit > 0 {
		if err := printAll(client.Stream(cmd.Context(), hub, wire.ListEvents, filter)); !follow || err != nil {
			return err
		}
		filter.Limit = 0
	}
	if filter.Agent != "" { // a name could come to mean another agent
		if agent, err := client.Call(cmd.Context(), hub, wire.ShowAgent, wire.AgentName{Agent: filter.Agent}); err == nil && !identity.LooksLikeAgentID(filter.Agent) {
			filter.Agent = string(agent.ID)
		}
	}
	var reported string
	login.impatient = true
	for {
		before, err := *filter.After, error(nil)
		if hub == nil {
			hub, err = login.connect(cmd) // a Hub on this host has a new pin after each start
		}
		if err == nil {
			err = printAll(client.Follow(cmd.Context(), hub, wire.FollowEvents, filter))
			hub.Close()
			hub = nil
		}
		switch kind := fault.KindOf(err); {
		case cmd.Context().Err() != nil:
			return nil //nolint:nilerr // Ctrl-C is how a follower ends
		case err != nil && kind != fault.Unreachable && kind != fault.Protocol:
			return kind.Errorf("%w\nto go on from here, add --after %d", err, *filter.After)
		case err != nil && (err.Error() != reported || before != *filter.After):
			reported = err.Error()
			fmt.Fprint(cmd.ErrOrStderr(), cli.Line("trying again after the id %d: %v", *filter.After, err))
		}
		select {
		case <-cmd.Context().Done():
			return nil
		case <-time.After(max(followRetry, fault.RetryAfterOf(err))):
		}
	}
}

// eventLine has columns of fixed widths, since later lines are not known yet.
func eventLine(event audit.Event) fmt.Stringer {
	cells := eventRow(event)
	for i, cell := range cells {
		cells[i] = text.Printable(cmp.Or(cell, "-"))
	}
	return cli.Line("%-6s  %s  %-14s  %-10s  %s", cells[0], cells[1], cells[2], cells[3], strings.Join(cells[4:], "  "))
}
