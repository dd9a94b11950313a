package operators

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"os"
	"regexp"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"

	"golang.org/x/time/rate"

	"cyphers.example/scout/test/rig"
)

// It is not parallel, since it takes the whole processor.
func TestTwoHundredBadLoginsAtOnceLeaveMemoryAndEnrollmentAlone(t *testing.T) {
	h := startHub(t)
	h.addUser("alice", "admin")

	// Every guess comes from a new loopback address, so that the throttle spares the Hub none.
	// A guesser who is turned away at once waits a second.
	const guessers, guessesEach = 200, 250
	var denied, admitted atomic.Int64
	var flood sync.WaitGroup
	ctx, stop := context.WithCancel(t.Context())
	defer func() { stop(); h.Kill(); flood.Wait() }()
	for i := range guessers {
		flood.Go(func() {
			pace := rate.NewLimiter(1, 1)
			for n := 0; n < guessesEach && pace.Wait(ctx) == nil; n++ {
				from, name := net.IPv4(127, 1, byte(n), byte(i+1)), []string{"alice", "nobody"}[i/2%2]
				var status int
				if i%2 == 0 {
					status, _ = h.whoAmI(from, name, "guess", nil)
				} else if _, err := h.subscriber(from, name, "guess"); err == nil {
					status = http.StatusOK
				}
				switch status {
				case http.StatusOK:
					admitted.Add(1)
				case http.StatusUnauthorized:
					denied.Add(1)
				}
			}
		})
	}
	rig.Eventually(t, "the flood to arrive", func() bool { return denied.Load() >= 5 })
	for range 3 {
		h.Enroll()
	}
	during := denied.Load()
	rig.Eventually(t, "the flood to have outlasted enrollment", func() bool { return denied.Load() > during })

	status := rig.Must(os.ReadFile(fmt.Sprint("/proc/", h.PID(), "/status")))
	peak := rig.Must(strconv.Atoi(string(regexp.MustCompile(`VmHWM:\s+(\d+) kB`).FindSubmatch(status)[1]))) >> 10
	t.Logf("%d MiB at the peak", peak)
	if peak >= 512 || admitted.Load() > 0 {
		t.Errorf("%d MiB at the peak, and %d guesses got in", peak, admitted.Load())
	}
}
