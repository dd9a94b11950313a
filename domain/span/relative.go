package span

import (
	"fmt"
	"time"
)

// Relative says how far t is from now: "in 46 d", "3 min ago". The zero time is "never".
func Relative(t, now time.Time) string {
	switch distance := t.Sub(now); {
	case t.IsZero():
		return "never"
	case distance >= time.Second:
		return "in " + roundDown(distance)
	case distance <= -time.Second:
		return roundDown(distance.Abs()) + " ago"
	default:
		return "now"
	}
}

// roundDown uses the largest unit of which there are at least two.
func roundDown(d time.Duration) string {
	for _, unit := range []struct {
		size time.Duration
		name string
	}{{Year, "y"}, {Day, "d"}, {time.Hour, "h"}, {time.Minute, "min"}} {
		if d >= 2*unit.size {
			return fmt.Sprintf("%d %s", d/unit.size, unit.name)
		}
	}
	return fmt.Sprintf("%d s", d/time.Second)
}
