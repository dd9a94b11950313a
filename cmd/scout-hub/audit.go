package main

import (
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"cyphers.example/scout/adapters/adminapi/client"
	"cyphers.example/scout/adapters/adminapi/wire"
	"cyphers.example/scout/cmd/internal/cli"
	"cyphers.example/scout/domain/audit"
	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/span"
)

// tableEvents is how many events a table shows by default.
const tableEvents = 200

func auditCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "audit",
		Short: "List who did what, when and from where",
		Long: `List who did what, when and from where, oldest first.

A time is a span back from now (24h, 7d), a date in UTC (2027-01-31, which takes in
the whole day), or RFC 3339. On the Hub's host, --user picks that user's events.
With --admin-url it is the login, as everywhere, and --actor picks the events.

--follow and --after give each event once, in the order of the ids, and with --json as one line each.
A follower waits out a Hub that is away, and goes on where it was.`,
		Example: `  scout-hub audit --since 24h
  scout-hub audit --agent web-01
  scout-hub audit --user alice --action token.create --until 2027-01-31
  scout-hub audit --follow --after 1234 --json`,
	}
	var filter wire.EventFilter
	flags := cmd.Flags()
	flags.StringVar(&filter.Agent, "agent", "", "only events about this `agent`, by id or name")
	flags.StringVar((*string)(&filter.Actor), "actor", "", "only what this `user` did; also @node, @host, @hub or @unknown")
	flags.StringVar((*string)(&filter.Action), "action", "", "only this `action`, such as token.create")
	flags.Var(timeFlag(&filter.Since, 0), "since", "only events from this `time` on")
	flags.Var(timeFlag(&filter.Until, span.Day), "until", "only events up to this `time`")
	flags.IntVar(&filter.Limit, "limit", 0, fmt.Sprintf("only the newest `N`; 0 is all (default: %d, or all with --json)", tableEvents))
	flags.Var(cli.Value(&filter.After, parseEventID), "after", "only events after the one with this `id`; 0 is all")
	follow := flags.BoolP("follow", "f", false, "go on printing events as they happen")
	onlyOnCommandLine(cmd)
	login := adminFlags(cmd)
	flags.Lookup("user").Usage = "only what the user of this `name` did; with --admin-url, the name to log in as"

	cmd.PreRun = func(*cobra.Command, []string) {
		if login.url == "" && cli.OnCommandLine(cmd, "user") && filter.Actor == "" && !login.password.Given() {
			filter.Actor, login.user = audit.Actor(login.user), ""
		}
	}
	return login.runs(cmd, func(cmd *cobra.Command, _ []string, hub *client.Client) error {
		switch newestOnly := !cli.JSON(cmd) && !cli.Given(cmd, "limit") && filter.After == nil; {
		case *follow && !filter.Until.IsZero():
			return fault.Usage.Errorf("--follow has no end").Hint("leave out --until")
		case *follow || filter.After != nil:
			if newestOnly {
				filter.Limit = tableEvents
			}
			return printEventLines(cmd, login, hub, filter, *follow)
		case newestOnly:
			return printNewestEvents(cmd, hub, filter)
		}
		count, err := cli.PrintEach(cmd, client.Stream(cmd.Context(), hub, wire.ListEvents, filter), eventHeading, eventRow)
		if err != nil || count > 0 {
			return err
		}
		return cli.Say(cmd, eventTable(nil))
	})
}

func printNewestEvents(cmd *cobra.Command, hub *client.Client, filter wire.EventFilter) error {
	filter.Limit = tableEvents + 1
	events, err := client.Collect(cmd.Context(), hub, wire.ListEvents, filter)
	if err != nil {
		return err
	}
	if len(events) > tableEvents {
		events = events[1:]
		defer fmt.Fprintf(cmd.ErrOrStderr(), "These are the newest %d events. --limit 0 shows all.\n", tableEvents)
	}
	return cli.Say(cmd, eventTable(events))
}

var eventHeading = []string{"ID", "TIME (UTC)", "ACTION", "ACTOR", "FROM", "AGENT", "DETAIL"}

func eventTable(events []audit.Event) fmt.Stringer {
	if len(events) == 0 {
		return cli.Line("No events match.")
	}
	table := cli.Table{eventHeading}
	for _, event := range events {
		table.Row(eventRow(event)...)
	}
	return table
}

func eventRow(event audit.Event) []string {
	from, _ := event.Addr.MarshalText() // empty for no address
	detail := event.Detail
	if event.Count > 1 {
		detail = fmt.Sprintf("(%d times) %s", event.Count, detail)
	}
	actor, id := string(event.Actor), ""
	if event.ActorName != "" {
		actor += " (" + event.ActorName + ")"
	}
	if event.ID != 0 { // an older Hub gives none
		id = fmt.Sprint(event.ID)
	}
	return []string{id, event.At.UTC().Format(time.DateTime), string(event.Action), actor, string(from), string(event.Agent), detail}
}

func parseEventID(text string) (*audit.ID, error) {
	id, err := strconv.ParseUint(strings.TrimSpace(text), 10, 63)
	if err != nil {
		return nil, fault.Usage.Errorf("%.80q is not an event's id", text).Hint("give the id of the last event that you have, or 0 for all")
	}
	return new(audit.ID(id)), nil
}

// timeFlag is a flag for a point in time. It adds intoDay to a date that has no time.
func timeFlag(target *time.Time, intoDay time.Duration) pflag.Value {
	return cli.Value(target, func(text string) (time.Time, error) { return parseTime(text, intoDay, time.Now()) })
}

func parseTime(typed string, intoDay time.Duration, now time.Time) (time.Time, error) {
	text := strings.TrimSpace(typed)
	if ago, err := span.Parse(text); err == nil {
		return now.Add(-ago.Duration()), nil
	}
	if day, err := time.Parse(time.DateOnly, text); err == nil {
		return day.Add(intoDay), nil
	}
	for _, layout := range []string{time.RFC3339, time.DateTime} { // the second is what the table shows
		if moment, err := time.Parse(layout, text); err == nil {
			return moment, nil
		}
	}
	return time.Time{}, fault.Usage.Errorf("%.80q is not a time", typed).
		Hint("write a span back from now (24h, 7d), a date (2027-01-31) or RFC 3339 (2027-01-31T09:30:00Z)")
}
