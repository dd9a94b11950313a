package faults

import (
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"cyphers.example/scout/domain/pki"
	"cyphers.example/scout/ports"
	"cyphers.example/scout/test/rig"
	"cyphers.example/scout/test/rig/programs"
	"cyphers.example/scout/test/rig/relay"
	"cyphers.example/scout/test/rig/softhsm"
	"cyphers.example/scout/test/rig/swtpm"
)

func TestKillsAtRandomMomentsStrandNoHostAndLoseNoCertificate(t *testing.T) {
	t.Parallel()
	for i, name := range []string{"file", "tpm", "sealed", "pkcs11"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c := &campaign{t: t, rng: random(i), store: "file", restore: func() {}, acknowledged: map[string]bool{}, took: map[string]time.Duration{}}
			switch name {
			case "tpm":
				c.store = swtpm.StartBlank(t).Store()
			case "sealed":
				c.store = swtpm.StartBlank(t).Store("mode=sealed")
			case "pkcs11":
				token := softhsm.New(t)
				c.store, c.env, c.restore = token.Store(), []string{token.Env()}, token.SaveTokenFile()
			}
			c.run(size(8, 500))
		})
	}
}

// campaign takes host after host through enrollment and rotation, on one key store.
type campaign struct {
	t       *testing.T
	rng     *rand.Rand
	store   ports.KeyStore
	env     []string
	restore func()

	hub     *programs.Hub
	network *relay.Relay

	// took is how long each command last ran undisturbed, which is the span that kills aim at.
	took         map[string]time.Duration
	acknowledged map[string]bool
	kills        struct{ rounds, scout, hub, enrolling int }
}

func (c *campaign) run(rounds int) {
	c.hub = programs.NewHub(c.t).Init()
	c.network = relay.New(c.t, c.hub.EnrollAddr)
	c.serve()
	c.host(0) // to time the commands
	hosts := 1
	for ; c.kills.rounds < rounds; hosts++ {
		c.host(5)
	}
	c.checkRecords(hosts)
	c.t.Logf("seed %d: %d rounds (%d in enrollment) killed Scout %d times and the Hub %d times; of %d hosts none was stranded; of %d acknowledged certificates none is missing",
		*seed, c.kills.rounds, c.kills.enrolling, c.kills.scout, c.kills.hub, hosts, len(c.acknowledged))
}

func (c *campaign) serve() { c.hub.Serve("--public-url", "https://"+c.network.Addr) }

// host lets up to so many rounds pile up on each step of one host, which has one token for good.
func (c *campaign) host(most int) {
	rounds := func() int { return min(1+c.rng.IntN(most+1), most) }
	scout := programs.NewScout(c.t)
	scout.Env = c.env
	enroll := slices.Concat([]string{"enroll", "--key-store", string(c.store)}, c.hub.Invite().Flags())
	before := c.kills.rounds
	for n := rounds(); n > 0 && !c.noteCertificate(scout); n-- {
		c.round(scout, enroll)
	}
	c.kills.enrolling += c.kills.rounds - before
	c.undisturbed(scout, enroll)
	for range rounds() {
		c.round(scout, []string{"rotate"})
		c.noteCertificate(scout)
	}

	// Away from NATS at first. A login that the rotation overtook would be refused, and look like a copy's.
	settled := func() bool { return len(must(filepath.Glob(scout.File(".pending-*")))(c.t)) == 0 }
	if !settled() {
		c.await(scout.Run("--nats-url", "tls://"+rig.FreeAddr(c.t)), "the host to finish its rotation unaided", settled)
	}
	c.await(scout.Run(), "the host to connect unaided", func() bool { return strings.Contains(scout.Log(), "msg=connected ") })
	c.undisturbed(scout, []string{"rotate"})
	scout.Do("reset", "--yes").OK() // or the token would fill up
}

// await kills a running Scout once it is done.
func (c *campaign) await(scout *programs.Scout, what string, done func() bool) {
	rig.Eventually(c.t, what, func() bool {
		if scout.Exited() {
			c.t.Fatalf("the host is stranded:\n%s", scout.Log())
		}
		return done()
	})
	c.noteCertificate(scout)
	scout.Kill()
	c.restore()
}

func (c *campaign) undisturbed(scout *programs.Scout, args []string) {
	hasWork := args[0] == "rotate" || !c.noteCertificate(scout)
	start := time.Now()
	scout.Do(args...).OK()
	if hasWork {
		c.took[args[0]] = time.Since(start)
	}
	c.noteCertificate(scout)
}

// round starts a command on a bad network, and kills Scout, the Hub or both while it runs.
// It does not count if the command was over by then.
func (c *campaign) round(scout *programs.Scout, args []string) {
	defer c.network.Heal()
	span := c.took[args[0]] + time.Millisecond
	switch c.rng.IntN(6) {
	case 0:
		c.network.DropReply(1 + c.rng.IntN(6))
	case 1:
		c.network.CutAtRandom(c.rng.Uint64(), 16<<10)
	case 2:
		delay := time.Duration(1+c.rng.IntN(10)) * time.Millisecond
		c.network.Delay(delay)
		span += 10 * delay
	}
	moment, victim := time.Duration(c.rng.Float64()*float64(span)), c.rng.IntN(4)
	command := scout.Command(args...).Start(c.t)
	time.Sleep(moment)
	if command.Exited() {
		return
	}
	c.kills.rounds++
	if victim != 0 {
		command.Kill()
		c.restore()
		c.kills.scout++
	}
	if victim <= 1 {
		c.hub.Kill()
		c.kills.hub++
		c.serve()
	}
	command.Wait()
}

// noteCertificate reports whether the host has one.
func (c *campaign) noteCertificate(scout *programs.Scout) bool {
	content, err := os.ReadFile(scout.File("agent.crt"))
	if err == nil {
		c.acknowledged[pki.SerialOf(must(pki.ParseCertificates(content))(c.t)[0]).String()] = true
	}
	return err == nil
}

// checkRecords also looks for adoption, by which the Hub would heal a loss unseen.
func (c *campaign) checkRecords(hosts int) {
	issued := map[string]bool{}
	for _, e := range events(c.hub) {
		switch e.Action {
		case "agent.enroll", "agent.rotate":
			issued[strings.Fields(e.Detail)[1]] = true
		case "agent.adopt", "agent.flag", "agent.refuse":
			c.t.Errorf("the Hub took an honest host amiss: %+v", e)
		}
	}
	for serial := range c.acknowledged {
		if !issued[serial] {
			c.t.Errorf("a host held the certificate %s, which the Hub lacks", serial)
		}
	}
	if agents := c.hub.Agents(); len(agents) != hosts {
		c.t.Errorf("%d hosts became %d agents", hosts, len(agents))
	}
}
