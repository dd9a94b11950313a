package workloads

import (
	"flag"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"cyphers.example/scout/app/ca"
	"cyphers.example/scout/test/rig/faulty"
	"cyphers.example/scout/test/rig/hubtest"
)

var full = flag.Bool("full", false, "fail each step of the costly scenarios in every manner too")

// scenario is an event that gives a host work. It can be repeated in one world.
type scenario struct {
	name string
	// prepare, if set, runs with no fault.
	prepare func(*world, *host)
	happen  func(*world, *host)
	// requests are the kinds that it must cause.
	requests string
	// costly ones fail each step in one manner, and the next step in another, unless -full is given.
	costly bool
}

func otherRole(w *world, h *host) string {
	if w.known.facts[h.id].role == "web" {
		return "db"
	}
	return "web"
}

func scenarios() []scenario {
	return []scenario{
		{
			name:     "the first fetch",
			happen:   func(w *world, h *host) { w.enroll(h, facts{name: "one", role: "web"}) },
			requests: "info manifest trust certificate",
			costly:   true,
		},
		{
			name:     "a renewal",
			happen:   func(_ *world, h *host) { pass(time.Until(h.Status().Workloads[0].RenewAfter)) },
			requests: "info manifest certificate",
		},
		{
			name:     "an edit that revokes",
			happen:   func(w *world, _ *host) { w.change(func() { w.setRule("shop", "web", true) }) },
			requests: "info manifest trust certificate",
		},
		{
			name:     "an assignment",
			happen:   func(w *world, h *host) { w.change(func() { w.assign(h, "", otherRole(w, h)) }) },
			requests: "info receipt manifest trust certificate",
		},
		{
			name: "a restore that loses an assignment and a certificate",
			prepare: func(w *world, h *host) {
				w.change(w.backUp)
				w.change(func() { w.assign(h, "", otherRole(w, h)) })
			},
			happen:   func(w *world, _ *host) { w.change(func() { w.restore(len(w.backups) - 1) }) },
			costly:   true,
			requests: "info receipt manifest trust certificate",
		},
		{
			name:     "a new workload CA",
			happen:   func(w *world, _ *host) { replace(w, ca.ForWorkloadCA) },
			requests: "info manifest trust certificate",
		},
		{
			name:     "a new token key",
			happen:   func(w *world, _ *host) { replace(w, ca.ForTokens) },
			costly:   true,
			requests: "info manifest trust",
		},
	}
}

// replace waits for nobody, as after the theft of a key.
func replace(w *world, purpose ca.Purpose) {
	w.change(func() {
		w.prepareKey(purpose)
		w.switchKey(purpose)
		w.retireKeys(purpose, true)
	})
}

func TestWorkloadsSurviveEachRequestWriteSyncAndRenameFailing(t *testing.T) {
	for _, s := range scenarios() {
		t.Run(s.name, func(t *testing.T) {
			t.Parallel()
			synctest.Test(t, func(t *testing.T) {
				w := newWorld(t)
				h := w.newHost(facts{name: "one", role: "web"})
				w.change(func() {
					w.setRule("shop", "web", false)
					w.setRule("store", "db", false)
				})
				w.settle()
				requests := &campaign[mishap]{t: t, manners: mishaps, sample: s.costly && !*full}
				for _, request := range strings.Fields(s.requests) {
					requests.failEach(request, 1, func(at int, manner mishap) bool { return s.failRequest(w, h, request, at, manner) })
				}
				writes := &campaign[faulty.Manner]{t: t, manners: faulty.Manners(), sample: requests.sample}
				const stepsOfASave = 4
				writes.failEach("the disk", stepsOfASave, func(at int, manner faulty.Manner) bool { return s.failDisk(w, h, at, manner) })
				t.Logf("%d failed requests, %d failed steps on the disk", requests.struck, writes.struck)
			})
		})
	}
}

type campaign[Manner any] struct {
	t       *testing.T
	manners []Manner
	sample  bool
	struck  int
}

// failEach tries later and later steps, until there are no more.
func (c *campaign[Manner]) failEach(what string, atLeast int, try func(at int, manner Manner) (struck bool)) {
	for at := 1; !c.t.Failed(); at++ {
		before, manners := c.struck, c.manners
		if c.sample {
			manners = manners[c.struck%len(manners):][:1]
		}
		for _, manner := range manners {
			if c.t.Failed() || !try(at, manner) {
				break
			}
			c.struck++
		}
		if c.struck == before {
			if at <= atLeast && !c.t.Failed() {
				c.t.Errorf("only %d steps of %s were failed", at-1, what)
			}
			return
		}
	}
}

func (s scenario) failRequest(w *world, h *host, request string, at int, manner mishap) (struck bool) {
	s.play(w, h, func() {
		w.look(func() {
			count := 0
			h.mishap = func(asked string) mishap {
				if asked != request {
					return none
				}
				if count++; count != at {
					return none
				}
				struck = true
				return manner
			}
		})
	})
	return struck
}

func (s scenario) failDisk(w *world, h *host, at int, manner faulty.Manner) bool {
	disk := &faulty.Disk{FailAt: at, Manner: manner}
	s.play(w, h, func() {
		w.look(func() { w.note("the disk is %s at step %d", manner, at) })
		h.useDisk(disk)
		h.nextDisk = disk
	})
	return disk.Struck()
}

// play has the event meet a fault. The host must come right, and then serve the same through a crash with no Hub.
func (s scenario) play(w *world, h *host, arm func()) {
	if s.prepare != nil {
		s.prepare(w, h)
		w.settle()
	}
	arm()
	s.happen(w, h)
	h.nextDisk = nil
	pass(20 * time.Second)
	w.change(func() {}) // a Hub's loops follow up on what the host has done
	h.rebootIfKilled()
	w.checkAlways()
	w.settle()

	before := h.serving()
	w.net.SetFaults(hubtest.Faults{Down: true})
	h.reboot()
	w.look(func() {
		after := h.serving()
		if len(before) != 1 || len(after) != 1 {
			w.fail("left without: the host served %d identities, and %d after a crash", len(before), len(after))
		}
		for name, svid := range after {
			if before[name].Chain == nil || !svid.Chain[0].Equal(before[name].Chain[0]) {
				w.fail("a crash brought back an earlier certificate for %s", name)
			}
		}
	})
	w.settle()
}
