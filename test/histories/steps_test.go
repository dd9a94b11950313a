package histories

import (
	"math/rand/v2"
	"time"

	"cyphers.example/scout/app/agent"
)

// step is something that can happen.
type step struct {
	name string
	// weight is how often, in the histories that have it at all. share is the part of them that do.
	weight int
	share  float64
	do     func(*world)
}

func steps() []step {
	return []step{
		{"the host rotates", 12, 1, func(w *world) { w.honest.rotate() }},
		{"the host checks", 4, 1, func(w *world) { w.honest.check() }},
		{"the host connects", 4, 1, func(w *world) { w.honest.connect() }},
		{"time passes", 4, 0.8, (*world).wait},
		{"the host crashes", 2, 0.6, func(w *world) { w.honest.crash() }},
		{"the host loses its pending keys", 3, 0.5, func(w *world) { w.honest.losePendingKeys() }},
		{"the host loses its key", 1, 0.2, func(w *world) { w.honest.loseKey() }},
		{"the host gets a new token", 3, 0.5, func(w *world) { w.invite(); _ = w.honest.enroll() }},
		{"the host's clock steps", 2, 0.3, func(w *world) { w.honest.skew = w.skew() }},
		{"the Hub's clock steps", 3, 0.3, func(w *world) { w.stepHub(w.skew()) }},
		{"both clocks step", 3, 0.3, func(w *world) { w.stepHub(w.skew()); w.honest.skew = w.hub.skew }},
		{"the Hub restarts", 1, 0.4, func(w *world) { w.hub.stop(); w.hub.OpenStore(); w.hub.start() }},
		{"a backup", 3, 0.7, (*world).backUp},
		{"a restore", 4, 0.7, (*world).restore},
		{"a revocation", 1, 0.25, (*world).revoke},
		{"a pruning", 1, 0.25, (*world).prune},
		{"a new CA", 2, 0.3, (*world).switchCA},
		{"a new signer", 2, 0.3, (*world).switchSigner},
		{"the former CAs are retired", 1, 0.3, (*world).retireCAs},
		{"a clone", 5, 0.4, (*world).runTwin},
		{"a thief tries the dead certificates", 4, 0.5, (*world).tryTheDead},
		{"a thief tries any certificate", 3, 0.2, onceIssued((*world).steal)},
		{"a thief tries a token alone", 1, 0.15, onceIssued((*world).stealHalf)},
		{"a thief hoards candidates", 1, 0.05, onceIssued((*world).hoard)},
		{"a forgery", 1, 0.3, onceIssued((*world).forge)},
	}
}

const historyLength = 24

// unfold plays a history. Each leaves some sorts of step out, which makes long runs of the others likely.
func (w *world) unfold(seed uint64, steps []step) {
	plan := rand.New(rand.NewPCG(seed, 0))
	var deck []step
	for _, step := range steps {
		if plan.Float64() < step.share {
			for range step.weight {
				deck = append(deck, step)
			}
		}
	}
	w.flakiness = []float64{0, 0.1, 0.2, 0.4}[plan.IntN(4)]
	upkeep := w.planUpkeep(seed)
	for n := range uint64(1 + plan.IntN(2*historyLength)) {
		// Dice of its own keep a step the same when a random serial has changed an earlier one.
		w.dice = rand.New(rand.NewPCG(seed, n+1))
		next := deck[plan.IntN(len(deck))]
		w.note("%s", next.name)
		w.reach(next.name)
		time.Sleep(time.Duration(1+w.dice.IntN(10)) * time.Second)
		w.hub.keepUp()
		w.noteRunning()
		w.deliverLate(0.25)
		upkeep.beforeStep(w)
		next.do(w)
		w.must(w.hub.Fleet.Recheck(w.ctx))
		w.checkLinks()
		w.checkFlags()
		if w.t.Failed() {
			return
		}
	}
	upkeep.afterSteps(w)
}

func onceIssued(do func(*world)) func(*world) {
	return func(w *world) {
		if len(w.issued) > 0 {
			do(w)
		}
	}
}

func (w *world) wait() {
	pause := pick(w, 2*time.Minute, 2*time.Minute, 7*time.Hour, 7*time.Hour, 8*day, 37*day, 37*day, 50*day, 200*day)
	if w.uptime() > 3*365*day { // the CA is not to expire
		pause = min(pause, day)
	}
	w.note("    %s", pause)
	time.Sleep(pause)
}

func (w *world) skew() time.Duration {
	skew := pick(w, 0, 0, 30*time.Second, 50*time.Minute, day, 40*day, 300*day) * pick[time.Duration](w, -1, 1)
	w.note("    to %s", skew)
	return skew
}

func (w *world) stepHub(skew time.Duration) {
	w.hub.skew, w.hub.nextRound = skew, w.now().Add(5*time.Second)
}

func (w *world) runTwin() {
	if w.twin == nil || w.chance(0.2) {
		w.twin.crash()
		w.twin = w.honest.copy()
		w.note("    is made")
		if w.chance(0.3) { // an image that is booted later, if ever
			return
		}
	}
	w.twin.skew = w.honest.skew
	pick(w, w.twin.rotate, w.twin.check, w.twin.connect)()
}

func (h *simulatedHost) rotate() {
	err := h.do(func(scout *agent.Agent) error { return scout.Rotate(h.w.ctx, "") })
	if err == nil && h.w.flakiness == 0 && h.w.known.certificates[h.certificate()].standing != active && h.skew == 0 && h.w.hub.skew == 0 {
		h.w.fail("a new certificate was not used at once")
	}
}

func (h *simulatedHost) check() {
	_ = h.do(func(scout *agent.Agent) error { return scout.Check(h.w.ctx) })
}

// connect leaves the connection open, for the Hub to cut.
func (h *simulatedHost) connect() {
	_ = h.do(func(scout *agent.Agent) error {
		_, err := scout.Connect(h.w.ctx)
		return err
	})
}
