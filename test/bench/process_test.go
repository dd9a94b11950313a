package bench

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"cyphers.example/scout/test/rig"
	"cyphers.example/scout/test/rig/programs"
)

// cpuTime is what a process has used so far, in its own code and in the kernel. It adds up the
// threads' nanoseconds, since /proc/PID/stat counts only hundredths of a second.
func cpuTime(b *testing.B, p *programs.Process) (total time.Duration) {
	for _, thread := range rig.Must(filepath.Glob(fmt.Sprintf("/proc/%d/task/*/schedstat", p.PID()))) {
		content, _ := os.ReadFile(thread) // it may have ended
		var used time.Duration
		_, _ = fmt.Sscan(string(content), &used)
		total += used
	}
	if total == 0 {
		b.Fatalf("/proc has no CPU time for the process:\n%s", p.Log())
	}
	return total
}

// cpuDuring is what a process uses while work runs.
func cpuDuring(b *testing.B, p *programs.Process, work func()) time.Duration {
	before := cpuTime(b, p)
	work()
	return cpuTime(b, p) - before
}

// memory names a line of /proc/PID/status.
type memory string

const (
	resident     memory = "VmRSS:"
	peakResident memory = "VmHWM:"
	anonymous    memory = "RssAnon:"
)

func (m memory) mebibytes(b *testing.B, p *programs.Process) float64 {
	_, rest, _ := strings.Cut(string(rig.Must(os.ReadFile(fmt.Sprintf("/proc/%d/status", p.PID())))), string(m))
	var kibibytes float64
	if _, err := fmt.Sscan(rest, &kibibytes); err != nil {
		b.Fatalf("/proc has no %s for the process:\n%s", m, p.Log())
	}
	return kibibytes / 1024
}

// timeUntil is how long done takes to come true, to within a pause.
func timeUntil(b *testing.B, what string, pause, limit time.Duration, done func() bool) time.Duration {
	start := time.Now()
	for ; !done(); time.Sleep(pause) {
		if time.Since(start) > limit {
			b.Fatalf("gave up after %s waiting for: %s", limit, what)
		}
	}
	return time.Since(start)
}
