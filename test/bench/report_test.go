package bench

import (
	"flag"
	"fmt"
	"os"
	"testing"
	"text/tabwriter"
	"time"
)

// The targets are for the default sizes.
var (
	rounds   = flag.Int("rounds", 100, "turns that each server takes in a comparison")
	requests = flag.Int("requests", 100, "requests in a turn")
	stored   = flag.Int("stored", 100_000, "agents in the large database")
	scouts   = flag.Int("scouts", 10_000, "Scouts in the large fleet")
	interval = flag.Duration("check-interval", 20*time.Second, "time over which rotations are to spread")
)

// target is a bound on a figure. The zero value is none.
type target struct {
	words string
	bound float64
}

func atMost(bound float64) target  { return target{"at most", bound} }
func atLeast(bound float64) target { return target{"at least", bound} }

func (t target) verdict(value float64) string {
	switch {
	case t.words == "":
		return "\t"
	case t == atMost(t.bound) && value <= t.bound, t == atLeast(t.bound) && value >= t.bound:
		return fmt.Sprintf("%s %g\tmet", t.words, t.bound)
	}
	return fmt.Sprintf("%s %g\tMISSED", t.words, t.bound)
}

var figures []string

// report adds a row to the table that ends the run.
func report(b *testing.B, measure string, value float64, unit string, want target) {
	b.ReportMetric(0, "ns/op") // a whole scenario's duration means nothing
	digits := fmt.Sprintf("%.3g", value)
	if value >= 100 {
		digits = fmt.Sprintf("%.0f", value)
	}
	figures = append(figures, fmt.Sprintf("%s\t%s %s\t%s", measure, digits, unit, want.verdict(value)))
	fmt.Printf("%s: %s %s\n", measure, digits, unit) // the run is long, and may be cut short
}

func TestMain(m *testing.M) {
	defer func() {
		if len(figures) == 0 {
			return
		}
		table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
		fmt.Fprintln(table, "\nMEASURE\tFIGURE\tTARGET\t")
		for _, row := range figures {
			fmt.Fprintln(table, row)
		}
		_ = table.Flush()
	}()
	m.Run()
}

func milliseconds(d time.Duration) float64 { return d.Seconds() * 1000 }
