package histories

import (
	"context"
	"fmt"
	"math/rand/v2"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"
)

// world is one history's Hub, hosts, network and clocks. It lives in a synctest bubble.
type world struct {
	t    *testing.T
	ctx  context.Context
	dice *rand.Rand
	// flakiness is the chance that a request or a disk meets a fault.
	flakiness float64
	// mu orders the requests of a Scout that runs by itself. Until the ending nothing does.
	mu sync.Mutex

	born time.Time
	// skipped is time that passed with every machine asleep, which no timer notices.
	skipped atomic.Int64

	hub          *simulatedHub
	honest, twin *simulatedHost
	backups      []backup
	inFlight     []latecomer
	// machine is nil unless the honest host joins with no token.
	machine *machine

	known  knowledge
	issued []*certificate
	// cas has the pin for each subject key id.
	cas map[string]pin
	// cloned are the agents for which anyone but the honest host has spoken.
	cloned map[agentID]bool
	// switchedTo are the CAs and signers that were current at some time, remembered or not.
	switchedTo map[pin]bool

	trace   []string
	reached map[string]bool
}

func (w *world) now() time.Time        { return time.Now().Round(0).Add(time.Duration(w.skipped.Load())) }
func (w *world) uptime() time.Duration { return w.now().Sub(w.born) }
func (w *world) hubMoment() moment     { return moment{wall: w.hub.Now(), true: w.now()} }

func (w *world) chance(p float64) bool { return p > 0 && w.dice.Float64() < p }

func pick[T any](w *world, from ...T) T { return from[w.dice.IntN(len(from))] }

func (w *world) note(format string, args ...any) {
	line, _, _ := strings.Cut(fmt.Sprintf(format, args...), "\n")
	if last := len(w.trace) - 1; last < 0 || w.trace[last] != line {
		w.trace = append(w.trace, line)
	}
}

// reach counts a situation, so that a run can show that its histories covered it.
func (w *world) reach(what string) { w.reached[what] = true }

// fail reports a broken promise, with the history that led to it.
func (w *world) fail(format string, args ...any) {
	if !w.t.Failed() {
		w.t.Errorf("broken promise: %s\n%s", fmt.Sprintf(format, args...), strings.Join(w.trace, "\n"))
	}
}

// must is for the test's own steps.
func (w *world) must(err error) {
	w.t.Helper()
	if err != nil {
		w.t.Fatalf("%v\n%s", err, strings.Join(w.trace, "\n"))
	}
}
