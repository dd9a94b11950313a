package cli

import (
	"testing"
	"time"

	"github.com/spf13/cobra"

	"cyphers.example/scout/domain/span"
)

func TestColumnsLineUpInAnyScriptAndHostsTextStaysText(t *testing.T) {
	table := Table{{"NAME", "STATUS"}}
	table.Row("東京-01", "active")
	table.Row("bu\u0308ro", "")
	table.Row("a\n\x1b", "revoked")
	fields := Fields{{"name", "a\tb"}, {"location", ""}, {"labels", "k=v"}}
	fields.Add("", "l=w")
	s := sample{action: func(cmd *cobra.Command) error {
		return Print(cmd, []string{"<a>\u009b\u202e"}, table, Fields{}, fields, Line("%d\a done", 3))
	}}
	for line, want := range map[string]string{
		"serve --json": "[\n  \"<a>\\u009b\\u202e\"\n]\n",
		"serve": "NAME     STATUS\n" +
			"東京-01  active\n" +
			"bu\u0308ro     -\n" +
			`a\n\x1b  revoked` + "\n\n" +
			"name:    a\\tb\nlabels:  k=v\n         l=w\n\n3\\a done\n",
	} {
		if got := s.run(t, line).out; got != want {
			t.Errorf("got:\n%s\nwant:\n%s", got, want)
		}
	}
}

func TestAnEmptyListIsAnEmptyJSONArray(t *testing.T) {
	s := sample{action: func(cmd *cobra.Command) error { return Print(cmd, []user(nil)) }}
	s.run(t, "serve --json").want(t, 0, "[]\n")
}

func TestTimesReadAsPeopleSayThem(t *testing.T) {
	now := time.Date(2027, 1, 1, 9, 0, 0, 0, time.FixedZone("", 3600))
	for distance, want := range map[time.Duration]string{
		0: "now", -90 * time.Second: "90 s ago", -3 * time.Minute: "3 min ago", 47 * time.Hour: "in 47 h",
		47*span.Day - time.Second: "in 46 d", 5 * span.Year: "in 5 y",
	} {
		if got := span.Relative(now.Add(distance), now); got != want {
			t.Errorf("%s: got %q, want %q", distance, got, want)
		}
	}
	if got := Moment(now, now) + ", " + Moment(time.Time{}, now); got != "2027-01-01 08:00:00 UTC (now), never" {
		t.Errorf("got %q", got)
	}
}
