package workloads

import (
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"cyphers.example/scout/app/ca"
	"cyphers.example/scout/domain/workload"
	"cyphers.example/scout/test/rig/faulty"
	"cyphers.example/scout/test/rig/hubtest"
)

const (
	defaultSeeds  = 8
	historyLength = 40
)

var (
	firstSeed = flag.Uint64("from", 1, "the first seed")
	seeds     = flag.Uint64("seeds", defaultSeeds, "how many histories to run")
	keepGoing = flag.Bool("keep-going", false, "go on after a history has failed")
)

// mustReach keeps a change to the steps or their weights from making the default run miss these situations.
var mustReach = []string{
	"an assignment", "a revocation", "a recovery", "a rule was removed", "an edit that revokes", "a revoked certificate is on a host's CRL",
	"a restore", "a receipt was taken", "a restore changed the workload CAs", "an identity outlasted the restore that lost it",
	"retire workload-ca", "retire jwt", "a retirement was refused", "a new CA and signer of the Hub",
}

func TestRandomHistoriesGiveEachServiceItsNamesAndNoOthers(t *testing.T) {
	t.Parallel()
	reached := map[string]int{}
	for seed := *firstSeed; seed < *firstSeed+*seeds && (*keepGoing || !t.Failed()); seed++ {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				h := &history{world: newWorld(t)}
				h.unfold(seed)
				h.look(func() {
					for situation := range h.reached {
						reached[situation]++
					}
				})
			})
		})
	}
	var summary strings.Builder
	for _, situation := range slices.Sorted(maps.Keys(reached)) {
		fmt.Fprintf(&summary, "\n%6d  %s", reached[situation], situation)
	}
	t.Logf("histories with:%s", &summary)

	oneSeedOnly := strings.Contains(flag.Lookup("test.run").Value.String(), "/")
	if t.Failed() || oneSeedOnly || *firstSeed != 1 || *seeds < defaultSeeds {
		return
	}
	for _, situation := range mustReach {
		if reached[situation] == 0 {
			t.Errorf("no history had this, so they prove nothing about it: %s", situation)
		}
	}
}

// history is a world in which dice choose what happens. Scouts have jitter of their own, so a seed fixes the steps,
// and not quite the order of the requests.
type history struct {
	*world
	dice *rand.Rand
}

func pick[T any](dice *rand.Rand, from ...T) T { return from[dice.IntN(len(from))] }

func (h *history) anyHost() *host         { return pick(h.dice, h.hosts...) }
func (h *history) anyName() string        { return pick(h.dice, "", "ant", "bee", "cat") }
func (h *history) anyRole() string        { return pick(h.dice, "", "web", "db") }
func (h *history) anyRule() workload.Name { return pick[workload.Name](h.dice, "shop", "logs", "mail") }
func (h *history) coin() bool             { return h.dice.IntN(2) == 0 }

// step is something that can happen.
type step struct {
	// weight is how often, in the histories that have it at all. share is the part of them that do.
	weight int
	share  float64
	do     func()
}

func (h *history) steps() []step {
	onHub := func(do func()) func() { return func() { h.change(do) } }
	return []step{
		{4, 1, onHub(h.editRule)},
		{4, 1, onHub(func() { h.onListed(func(host *host) { h.assign(host, h.anyName(), h.anyRole()) }) })},
		{1, 0.7, onHub(func() { h.onListed(h.revoke) })},
		{2, 0.8, onHub(h.backUp)},
		{3, 0.8, h.restoreAny},
		{4, 0.7, onHub(func() { h.advanceKey(ca.ForWorkloadCA) })},
		{4, 0.6, onHub(func() { h.advanceKey(ca.ForTokens) })},
		{1, 0.7, onHub(h.switchHubKeys)},
		{1, 0.5, onHub(func() { h.reach("the Hub restarts"); h.restartHub() })},
		{1, 0.7, h.enrollAgain},
		{2, 0.8, h.switchPower},
		{2, 0.8, h.crash},
		{1, 0.6, h.cutNetwork},
		{3, 0.8, h.spoil},
		{2, 1, h.wait},
		{4, 1, h.settle},
	}
}

// unfold plays a history. Each leaves some sorts of step out, which makes long runs of the others likely.
func (h *history) unfold(seed uint64) {
	h.dice = rand.New(rand.NewPCG(seed, 0))
	var deck []step
	for _, next := range h.steps() {
		if h.dice.Float64() < next.share {
			deck = append(deck, slices.Repeat([]step{next}, next.weight)...)
		}
	}
	h.newHost(facts{name: "one", role: "web"})
	h.newHost(facts{name: "two"})
	h.newHost(facts{})
	h.change(h.backUp)
	h.change(func() { h.setRule("shop", "", false) })
	h.change(h.backUp)
	h.settle()
	for n := range uint64(historyLength) {
		if h.t.Failed() {
			return
		}
		h.dice = rand.New(rand.NewPCG(seed, n+1)) // so that jitter in one step changes no other
		pick(h.dice, deck...).do()
		pass(pick(h.dice, 0, time.Second, 10*time.Second))
		for _, host := range h.hosts {
			host.rebootIfKilled()
		}
		h.checkAlways()
	}
	for _, host := range h.hosts {
		if host.stop == nil {
			host.start()
		}
	}
	h.settle()
	h.loseAnEdit()
	// As the manual says, an edit ends whatever a restore has left in dispute.
	h.change(func() { h.setRule("last", "", false) })
	h.settle()
}

// loseAnEdit is a sequence that too seldom comes about by chance.
func (h *history) loseAnEdit() {
	h.change(h.backUp)
	h.change(func() { h.setRule("lost", "", false) })
	h.settle()
	h.change(func() { h.restore(len(h.backups) - 1) })
	pass(time.Minute)
	h.settle()
}

func (h *history) onListed(do func(*host)) {
	if host := h.anyHost(); h.listed(host) {
		do(host)
	}
}

func (h *history) editRule() {
	name, role, revoke, remove := h.anyRule(), h.anyRole(), h.coin(), h.coin()
	if _, exists := h.known.rules[name]; exists && remove {
		h.removeRule(name, revoke)
	} else {
		h.setRule(name, role, revoke && exists)
	}
}

// advanceKey takes the next step in replacing a key.
func (h *history) advanceKey(purpose ca.Purpose) {
	known, _ := h.keysFor(purpose)
	switch retire, force := h.dice.IntN(4) > 0, h.coin(); {
	case known.current == "":
	case len(known.former) > 0 && retire:
		h.retireKeys(purpose, force)
	case known.prepared == "":
		h.prepareKey(purpose)
	default:
		h.switchKey(purpose)
	}
}

// restoreAny does not bring revoked agents back: their hosts enroll anew.
func (h *history) restoreAny() {
	var revoked []*host
	h.change(func() {
		before := h.known.barred
		h.restore(max(h.dice.IntN(len(h.backups)), h.dice.IntN(len(h.backups))))
		revoked = slices.DeleteFunc(slices.Clone(h.hosts), func(host *host) bool { return !before[host.id] && !h.known.barred[host.id] })
	})
	for _, host := range revoked {
		h.net.SetFaults(hubtest.Faults{})
		h.enroll(host, facts{name: h.anyName(), role: h.anyRole()})
	}
}

func (h *history) enrollAgain() {
	host, assigned := h.anyHost(), facts{name: h.anyName(), role: h.anyRole()}
	h.net.SetFaults(hubtest.Faults{})
	var listed bool
	if h.look(func() { listed = h.listed(host) }); listed {
		h.recover(host)
	} else {
		h.enroll(host, assigned)
	}
}

func (h *history) switchPower() {
	host := h.anyHost()
	h.look(func() { h.note("%s is switched on: %t", host, host.stop == nil) })
	if host.stop == nil {
		host.start()
	} else {
		host.kill()
	}
}

func (h *history) crash() {
	host := h.anyHost()
	h.look(func() { h.note("%s crashes", host) })
	host.reboot()
}

func (h *history) cutNetwork() {
	h.look(func() { h.reach("the Hub is unreachable") })
	h.net.SetFaults(hubtest.Faults{Down: true})
}

// spoil has a host's requests and its disk fail now and then, until calm returns.
func (h *history) spoil() {
	host, dice := h.anyHost(), rand.New(rand.NewPCG(h.dice.Uint64(), 0))
	disk := &faulty.Disk{FailAt: 1 + h.dice.IntN(16), Manner: pick(h.dice, faulty.Manners()...)}
	h.look(func() {
		h.note("%s gets a bad network, and a disk that is %s at step %d", host, disk.Manner, disk.FailAt)
		host.mishap = func(string) mishap {
			if dice.IntN(4) > 0 {
				return none
			}
			return pick(dice, mishaps...)
		}
	})
	if host.stop != nil {
		host.useDisk(disk)
	}
}

func (h *history) wait() {
	pause := pick(h.dice, time.Minute, life/10, life/3, life/3, life+time.Minute)
	h.look(func() { h.note("%s pass", pause) })
	pass(pause)
}
