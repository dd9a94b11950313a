package histories

import (
	"os"
	"path/filepath"
	"time"

	"cyphers.example/scout/app/agent"
	"cyphers.example/scout/app/enrollment"
	"cyphers.example/scout/domain/identity"
	"cyphers.example/scout/test/rig/faulty"
	"cyphers.example/scout/test/rig/hosttest"
)

// simulatedHost is the real Scout on the world's clock and network, with what the oracle knows of it.
type simulatedHost struct {
	*hosttest.Host
	w    *world
	skew time.Duration
	// settings are what it enrolled with. They change only with a new token.
	settings agent.Settings
	// unredeemed is a token that has not yet bought the host a certificate. Until it has, the
	// service is stopped, and `scout enroll` is run again and again.
	unredeemed *enrollment.CreatedToken

	keyLost  bool
	keysSent []publicKey
	lostKeys map[publicKey]bool
}

func (w *world) newHost() *simulatedHost {
	h := &simulatedHost{Host: hosttest.New(w.t, agent.Settings{}), w: w, lostKeys: map[publicKey]bool{}}
	h.Config.Hub, h.Config.Broker, h.Config.CRLs = h, h, w.hub
	h.Config.Now, h.Config.Uptime = func() time.Time { return w.now().Add(h.skew) }, w.uptime
	return h
}

func (h *simulatedHost) start(settings agent.Settings) {
	settings.DataDir = h.Config.DataDir
	h.Config.Settings = settings
	h.Restart()
}

func (h *simulatedHost) crash() {
	if h != nil {
		h.Crash()
	}
}

// killed reports whether the process died at a step on the disk. What it does from then on has no effect.
func (h *simulatedHost) killed() bool { return h.Disk.Manner == faulty.Killed && h.Disk.Struck() }

// risk does work that may meet a fault at any step on the disk.
func (h *simulatedHost) risk(work func() error) error {
	fault := &faulty.Disk{}
	if h.w.chance(h.w.flakiness) {
		fault.FailAt, fault.Manner = 1+h.w.dice.IntN(28), pick(h.w, faulty.Killed, faulty.Killed, faulty.Refused, faulty.Lied)
	}
	h.UseDisk(fault)
	err := work()
	if fault.FailAt > 0 && fault.Struck() {
		h.w.note("    the disk: %s at %q", fault.Manner, fault.Steps()[fault.FailAt-1])
		h.w.reach("a fault on the disk")
	}
	if err != nil {
		h.w.note("    Scout: %v", err)
	}
	if h.killed() {
		h.crash()
	}
	h.UseDisk(&faulty.Disk{})
	return err
}

// do has the service do some work, and starts it if need be.
func (h *simulatedHost) do(work func(*agent.Agent) error) error {
	if h.unredeemed != nil {
		return h.enroll()
	}
	if h.Agent == nil {
		h.start(h.settings)
		if err := h.risk(h.open); err != nil || h.Agent == nil {
			h.crash()
			return err
		}
	}
	return h.risk(func() error { return work(h.Agent) })
}

// open is the start of the service, at which a host with a rule and no certificate joins.
func (h *simulatedHost) open() error {
	if h.settings.Join == "" {
		return h.Open(h.w.ctx)
	}
	_, err := h.Enroll(h.w.ctx)
	return err
}

// enroll runs `scout enroll`, with --replace if the host has had an identity.
func (h *simulatedHost) enroll() error {
	h.w.note("    scout enroll")
	settings := agent.Settings{HubURL: h.unredeemed.HubURL, Pins: h.unredeemed.Pins, Token: h.unredeemed.Token, Profile: identity.Profile{Name: "host"}}
	h.crash()
	h.start(settings)
	defer h.crash()
	err := h.risk(func() error {
		if h.settings.Token != "" {
			return h.Replace(h.w.ctx)
		}
		_, err := h.Enroll(h.w.ctx)
		return err
	})
	if cert := h.certificate(); cert != nil && cert.boughtWith == token(settings.Token) {
		h.settings, h.unredeemed, h.keyLost = settings, nil, false
	} else if cert != nil && h.settings.Token == "" {
		h.w.fail("enrolled with another token than its own")
	}
	return err
}

// certificate is the one that the next start would find.
func (h *simulatedHost) certificate() *certificate { return h.w.certificateOf(h.Stored().Cert) }

func (h *simulatedHost) losePendingKeys() {
	pending, err := filepath.Glob(filepath.Join(h.Config.DataDir, ".pending-*"))
	h.w.must(err)
	for _, file := range pending {
		h.w.must(os.Remove(file))
		h.w.reach("a pending key was lost")
	}
	for _, key := range h.keysSent {
		h.lostKeys[key] = true
	}
}

func (h *simulatedHost) loseKey() {
	h.crash()
	h.keyLost = true
	h.w.must(os.RemoveAll(filepath.Join(h.Config.DataDir, "agent.key")))
}

// copy is a machine made from an image of this one.
func (h *simulatedHost) copy() *simulatedHost {
	twin := h.w.newHost()
	twin.settings, twin.unredeemed = h.settings, h.unredeemed
	h.w.must(os.CopyFS(twin.Config.DataDir, os.DirFS(h.Config.DataDir)))
	return twin
}
