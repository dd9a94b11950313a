package cli

import (
	"cmp"
	"fmt"
	"strings"
	"time"
	"unicode"

	"golang.org/x/text/width"

	"cyphers.example/scout/domain/message"
	"cyphers.example/scout/domain/span"
	"cyphers.example/scout/domain/text"
)

// Table is rows of cells in aligned columns, the first row being the heading.
// An empty cell shows as "-", and control characters are spelled out.
type Table [][]string

// Row adds a row.
func (t *Table) Row(cells ...string) { *t = append(*t, cells) }

// narrowColumn is the widest that a column is padded to if aligning it in full would pass the whitespace budget.
const narrowColumn = 24

func shown(cell string) string { return text.Printable(cmp.Or(cell, "-")) }

func (t Table) widths() (widths []int) {
	size := 0
	for _, row := range t {
		for i, cell := range row {
			if i == len(widths) {
				widths = append(widths, 0)
			}
			cell = shown(cell)
			widths[i], size = max(widths[i], columns(cell)), size+len(cell)
		}
	}
	padded := 0
	for i := range len(widths) - 1 { // the last column is not padded
		padded += widths[i]
	}
	if len(t) > 0 && padded > whitespaceBudget(size)/len(t) {
		for i := range widths {
			widths[i] = min(widths[i], narrowColumn)
		}
	}
	return widths
}

func (t Table) String() string {
	widths := t.widths()
	var out strings.Builder
	for _, row := range t {
		for i, cell := range row {
			cell = shown(cell)
			out.WriteString(cell)
			if i < len(row)-1 {
				out.WriteString(strings.Repeat(" ", max(widths[i]-columns(cell), 0)+2))
			}
		}
		out.WriteByte('\n')
	}
	return out.String()
}

// Fields is one record as "name: value" lines. A field without a value is left out.
type Fields [][2]string

// Add adds a field. One without a name continues the field above it.
func (f *Fields) Add(name, value string) { *f = append(*f, [2]string{name, value}) }

func (f Fields) String() string {
	var table Table
	for _, field := range f {
		name, value := field[0]+":", field[1]
		if name == ":" {
			name = " "
		}
		if value != "" {
			table.Row(name, value)
		}
	}
	return table.String()
}

// columns is how wide a terminal draws s.
func columns(s string) (total int) {
	for _, r := range s {
		switch kind := width.LookupRune(r).Kind(); {
		case unicode.In(r, unicode.Mn, unicode.Me, unicode.Cf):
		case kind == width.EastAsianWide, kind == width.EastAsianFullwidth:
			total += 2
		default:
			total++
		}
	}
	return total
}

// Moment is the time in UTC together with Relative: "2027-01-31 09:30:00 UTC (in 46 d)".
func Moment(t, now time.Time) string {
	if t.IsZero() {
		return span.Relative(t, now)
	}
	return fmt.Sprintf("%s UTC (%s)", t.UTC().Format(time.DateTime), span.Relative(t, now))
}

// Findings shows the doctor's findings. It has a row for each, with further lines and the fix beneath it.
func Findings(diagnosis message.Diagnosis) (table Table) {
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
