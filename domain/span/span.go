// Package span reads and writes lengths of time as people do: 90s, 1h30m, 47d, 2y.
package span

import (
	"regexp"
	"strconv"
	"strings"
	"time"

	"cyphers.example/scout/domain/fault"
)

// Units that package time leaves out. A year is 365 days.
const (
	Day  = 24 * time.Hour
	Year = 365 * Day
)

// Span is a length of time that is never negative. It serves as a flag, and as text in JSON.
type Span time.Duration

var (
	term  = regexp.MustCompile(`^\s*(\d+(?:\.\d+)?)\s*(ms|[ywdhms])`)
	units = map[string]time.Duration{
		"y": Year, "w": 7 * Day, "d": Day, "h": time.Hour, "m": time.Minute, "s": time.Second, "ms": time.Millisecond,
	}
)

// Parse reads one or more terms such as 47d or 1h30m. Only 0 may go without a unit.
func Parse(text string) (Span, error) {
	rest := strings.TrimSpace(text)
	if rest == "0" {
		return 0, nil
	}
	var total float64
	for {
		match := term.FindStringSubmatch(rest)
		if match == nil {
			return 0, fault.Usage.Errorf("%q is not a length of time", text).
				Hint("write a number and a unit (s, m, h, d, w or y), such as 90s, 1h30m or 47d")
		}
		count, err := strconv.ParseFloat(match[1], 64)
		total += count * float64(units[match[2]])
		if err != nil || total > float64(292*Year-time.Second) {
			return 0, fault.Usage.Errorf("%q is too long a time", text).Hint("stay under 292y")
		}
		if rest = rest[len(match[0]):]; rest == "" {
			return Span(time.Duration(total).Round(time.Millisecond)), nil
		}
	}
}

// Duration returns the span as package time's type.
func (s Span) Duration() time.Duration { return time.Duration(s) }

// String writes the span to the millisecond, in the form that Parse reads.
func (s Span) String() string {
	var text strings.Builder
	rest := s.Duration()
	for _, unit := range []string{"d", "h", "m", "s", "ms"} {
		if count := rest / units[unit]; count > 0 {
			text.WriteString(strconv.FormatInt(int64(count), 10) + unit)
			rest %= units[unit]
		}
	}
	if text.Len() == 0 {
		return "0s"
	}
	return text.String()
}

// MarshalText implements encoding.TextMarshaler.
func (s Span) MarshalText() ([]byte, error) { return []byte(s.String()), nil }

// UnmarshalText implements encoding.TextUnmarshaler.
func (s *Span) UnmarshalText(text []byte) (err error) {
	*s, err = Parse(string(text))
	return err
}
