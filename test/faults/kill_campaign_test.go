package faults

import (
	"cmp"
	"math/rand/v2"
	"testing"
	"time"

	"cyphers.example/scout/ports"
	"cyphers.example/scout/test/rig"
	"cyphers.example/scout/test/rig/programs"
	"cyphers.example/scout/test/rig/relay"
)

// campaign disturbs host after host of one Hub, on one kind of key store.
type campaign struct {
	t      *testing.T
	rng    *rand.Rand
	store  ports.KeyKind
	wanted quota

	hub     *programs.Hub
	network *relay.Relay
	// noBroker is a NATS URL at which nothing listens.
	noBroker string

	// took is how long each operation last ran undisturbed, which is the span that kills aim at.
	took    [roundKinds]timing
	records records
	tally   tally
	charged time.Time
}

// timing is from the start of Scout. For a command, both are the time until it exits.
type timing struct{ stored, over time.Duration }

func newCampaign(t *testing.T, rng *rand.Rand, store ports.KeyKind, wanted quota) *campaign {
	c := &campaign{t: t, rng: rng, store: store, wanted: wanted, hub: programs.NewHub(t).Init(), noBroker: "tls://" + rig.FreeAddr(t), records: newRecords()}
	c.network = relay.New(t, c.hub.EnrollAddr)
	return c
}

func (c *campaign) url() string { return "https://" + c.network.Addr }

func (c *campaign) serve() { c.hub.Serve("--public-url", c.url()) }

func (c *campaign) run(step func()) {
	c.checkWorkloadRecords() // of the hosts that were set up
	c.charged = time.Now()
	for kind, rounds := range c.wanted {
		for steps := 0; c.lacks(kind) > 0 && !c.t.Failed(); steps++ {
			if steps > 50+10*rounds {
				c.t.Fatalf("too few kills land in a %s: %s", kind, c.tally)
			}
			step()
			c.checkWorkloadRecords()
		}
	}
	c.checkHostRecords()
}

// lacks counts the rounds that are still to run. A kind is not covered until a kill has landed in its middle.
func (c *campaign) lacks(kind roundKind) int {
	done := c.tally.kinds[kind]
	if done.middle == 0 {
		return max(c.wanted[kind]-done.rounds(), 1)
	}
	return c.wanted[kind] - done.rounds()
}

// tries picks how many kills may follow each other before the host is left alone.
// There are none until the operation has been timed.
func (c *campaign) tries(kind roundKind) int {
	if c.took[kind].over == 0 {
		return 0
	}
	return 1 + c.rng.IntN(8)
}

// charge counts the time since the last charge as the cost of a kind's rounds.
func (c *campaign) charge(kind roundKind) {
	now := time.Now()
	c.tally.kinds[kind].spent += now.Sub(c.charged)
	c.charged = now
}

// operation is the work that one start of Scout does.
type operation struct {
	kind roundKind
	args []string
	// stored reports whether the result is on the host's disk.
	stored func() bool
	// over is set for `scout run`, which does not exit when the work is done.
	over func() bool
	// outage, if set, is called after the kill and before a dead Hub starts again.
	outage func()
}

// round starts an operation on a bad network, and kills Scout, the Hub or both while it runs. It does not count if the
// operation was over by then. A `scout run` that was not the victim is left running.
func (c *campaign) round(h *victimHost, op operation) {
	defer c.network.Heal()
	// After a return, most of the time is a pause before the workloads are fetched. It gets only some of the kills.
	took := &c.took[op.kind]
	span := []time.Duration{took.stored, took.stored, took.over}[c.rng.IntN(3)] + c.spoilNetwork()
	moment, victim := time.Duration(c.rng.Float64()*float64(span)), c.rng.IntN(4)
	killsScout, killsHub := victim != 0, victim <= 1
	count, dials := &c.tally.kinds[op.kind], c.network.Accepted()
	h.start(op.args...)
	time.Sleep(moment)
	if op.over != nil {
		h.mustRun()
	}
	if h.Exited() || op.over != nil && op.over() {
		count.missed++
		if h.kill(); op.stored() { // or one timing in a stall would make all later kills miss
			*took = timing{min(took.stored, moment), min(took.over, moment)}
		}
		return
	}
	// The dial is read before the kill and the disk after it, so a kill in doubt is not counted as in the middle.
	dialed := c.network.Accepted() > dials
	if killsScout {
		h.kill()
		count.scoutKills++
	}
	if killsHub {
		c.hub.Kill()
		count.hubKills++
	}
	switch {
	case !dialed:
		count.early++
	case op.stored():
		count.late++
	default:
		count.middle++
	}
	if op.outage != nil {
		op.outage()
	}
	if killsHub {
		c.serve()
	}
	if op.over == nil {
		h.wait()
	}
}

// spoilNetwork picks a fault for half of the rounds, and returns about how much longer it makes an operation.
func (c *campaign) spoilNetwork() time.Duration {
	switch c.rng.IntN(6) {
	case 0:
		c.network.DropReply(1 + c.rng.IntN(6))
	case 1:
		c.network.CutAtRandom(c.rng.Uint64(), 16<<10)
	case 2:
		delay := time.Duration(1+c.rng.IntN(10)) * time.Millisecond
		c.network.Delay(delay)
		return 10 * delay
	}
	return 0
}

// disturb runs rounds until the result is stored, Scout outlives one, or the tries are used up.
// Then the operation must succeed with no help.
func (c *campaign) disturb(h *victimHost, op operation) {
	for n := c.tries(op.kind); n > 0 && c.lacks(op.kind) > 0 && !op.stored() && !h.running(); n-- {
		c.round(h, op)
	}
	c.finish(h, op)
}

// finish lets an operation run to its end, and times it if it had work to do.
func (c *campaign) finish(h *victimHost, op operation) {
	timed, began := !h.running() && !op.stored(), time.Now()
	if !h.running() {
		h.start(op.args...)
	}
	var stored time.Duration
	if op.over != nil {
		h.await("store the result of its "+op.kind.String(), op.stored)
		stored = time.Since(began)
		h.await("finish its "+op.kind.String(), op.over)
	} else if result := h.wait(); result.Exit != 0 {
		c.t.Fatalf("the host is stranded: its %s ends with exit %d:\n%s", op.kind, result.Exit, result.Stderr)
	}
	if over := time.Since(began); timed {
		c.took[op.kind] = timing{cmp.Or(stored, over), over}
	}
}
