package operators

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"cyphers.example/scout/test/rig"
	"cyphers.example/scout/test/rig/programs"
)

// It is not parallel, since it takes the whole processor.
func TestTwoHundredBadLoginsAtOnceLeaveMemoryAndEnrollmentAlone(t *testing.T) {
	guessers := filepath.Join(t.TempDir(), "guessers")
	programs.Command{Args: []string{"go", "build", "-race=false", "-o", guessers, "./guessers"}}.Run(t).OK()
	h := startHub(t)
	defer h.Kill() // a graceful stop would wait for the queued guesses
	h.addUser("alice", "admin")

	flood := programs.Command{Args: []string{guessers, "-admin", h.AdminAddr, "-nats", h.NATSAddr}, Stdin: string(h.caPEM)}.Start(t)
	outcomes := func() map[string]int {
		counts := map[string]int{}
		for line := range strings.Lines(flood.Output()) {
			counts[strings.TrimSpace(line)]++
		}
		return counts
	}
	defer func() { t.Log("the guesses:", outcomes(), flood.Log()) }()
	denied := func() int { seen := outcomes(); return seen["admin denied"] + seen["nats denied"] }

	rig.Eventually(t, "the flood to arrive", func() bool { seen := outcomes(); return seen["admin denied"] >= 5 && seen["nats denied"] >= 5 })
	for range 3 {
		h.Enroll()
	}
	during := denied()
	rig.Eventually(t, "the flood to have outlasted enrollment", func() bool { return denied() > during })

	status := rig.Must(os.ReadFile(fmt.Sprint("/proc/", h.PID(), "/status")))
	peak := rig.Must(strconv.Atoi(string(regexp.MustCompile(`VmHWM:\s+(\d+) kB`).FindSubmatch(status)[1]))) >> 10
	t.Logf("%d MiB at the peak", peak)
	if admitted := strings.Count(flood.Output(), "admitted"); peak >= 512 || admitted > 0 {
		t.Errorf("%d MiB at the peak, and %d guesses got in", peak, admitted)
	}
}
