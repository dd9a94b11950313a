package histories

import (
	"os"
	"path/filepath"
	"time"

	"cyphers.example/scout/adapters/keystore"
	"cyphers.example/scout/adapters/statedir"
	"cyphers.example/scout/app/agent"
	"cyphers.example/scout/app/enrollment"
	"cyphers.example/scout/domain/identity"
	"cyphers.example/scout/ports"
	"cyphers.example/scout/test/rig/faulty"
)

// host is the real Scout on a real data directory.
type host struct {
	w    *world
	path string
	skew time.Duration
	// config is what it enrolled with. It changes only with a new token.
	config agent.Settings
	// errand is a token that has not yet bought the host a certificate. Until it has, the
	// service is stopped, and `scout enroll` is run again and again.
	errand *enrollment.Invitation

	keyLost  bool
	keysSent []publicKey
	lostKeys map[publicKey]bool

	// These last as long as one process.
	scout *agent.Agent
	dir   *statedir.Dir
	disk  *disk
}

func (w *world) newHost() *host {
	return &host{w: w, path: w.t.TempDir(), lostKeys: map[publicKey]bool{}}
}

// disk lets each piece of work have a fault of its own.
type disk struct {
	statedir.Files
	real  statedir.Files
	fault *faulty.Disk
}

func (d *disk) arm(fault *faulty.Disk) { d.fault, d.Files = fault, fault.Wrap(d.real) }

func (h *host) start(settings agent.Settings) {
	var err error
	h.dir, err = statedir.Open(h.path)
	h.w.must(err)
	h.dir.Intercept(func(files statedir.Files) statedir.Files {
		h.disk = &disk{real: files}
		h.disk.arm(&faulty.Disk{})
		return h.disk
	})
	h.scout = agent.New(agent.Config{
		Settings: settings, Dir: h.dir, Keys: keystore.New(), Hub: h, Broker: h, CRLs: h.w.hub,
		Now: func() time.Time { return h.w.now().Add(h.skew) }, Uptime: h.w.uptime,
	})
}

func (h *host) crash() {
	if h != nil && h.scout != nil {
		h.dir.Close()
		h.scout = nil
	}
}

// killed reports whether the process died at a step on the disk. What it does from then on has no effect.
func (h *host) killed() bool { return h.disk.fault.Manner == faulty.Killed && h.disk.fault.Struck() }

// risk does work that may meet a fault at any step on the disk.
func (h *host) risk(work func() error) error {
	fault := &faulty.Disk{}
	if h.w.chance(h.w.flakiness) {
		fault.FailAt, fault.Manner = 1+h.w.dice.IntN(28), pick(h.w, faulty.Killed, faulty.Killed, faulty.Refused, faulty.Lied)
	}
	h.disk.arm(fault)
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
	h.disk.arm(&faulty.Disk{})
	return err
}

// do has the service do some work, and starts it if need be.
func (h *host) do(work func(*agent.Agent) error) error {
	if h.errand != nil {
		return h.enroll()
	}
	if h.scout == nil {
		h.start(h.config)
		if err := h.risk(func() error { return h.scout.Open(h.w.ctx) }); err != nil || h.scout == nil {
			h.crash()
			return err
		}
	}
	return h.risk(func() error { return work(h.scout) })
}

// enroll runs `scout enroll`, with --replace if the host has had an identity.
func (h *host) enroll() error {
	h.w.note("    scout enroll")
	settings := agent.Settings{HubURL: h.errand.HubURL, Pins: h.errand.Pins, Token: h.errand.Token, Profile: identity.Profile{Name: "host"}}
	h.crash()
	h.start(settings)
	defer h.crash()
	err := h.risk(func() error {
		if h.config.Token != "" {
			return h.scout.Replace(h.w.ctx)
		}
		_, err := h.scout.Enroll(h.w.ctx)
		return err
	})
	if cert := h.certificate(); cert != nil && cert.boughtWith == token(settings.Token) {
		h.config, h.errand, h.keyLost = settings, nil, false
	} else if cert != nil && h.config.Token == "" {
		h.w.fail("enrolled with another token than its own")
	}
	return err
}

func (h *host) stored() ports.HostIdentity {
	stored, err := statedir.Peek(h.path)
	h.w.must(err)
	return stored
}

// certificate is the one that the next start would find.
func (h *host) certificate() *certificate { return h.w.certificateOf(h.stored().Cert) }

func (h *host) losePendingKeys() {
	pending, err := filepath.Glob(filepath.Join(h.path, ".pending-*"))
	h.w.must(err)
	for _, file := range pending {
		h.w.must(os.Remove(file))
		h.w.reach("a pending key was lost")
	}
	for _, key := range h.keysSent {
		h.lostKeys[key] = true
	}
}

func (h *host) loseKey() {
	h.crash()
	h.keyLost = true
	h.w.must(os.RemoveAll(filepath.Join(h.path, "agent.key")))
}

// copy is a machine made from an image of this one.
func (h *host) copy() *host {
	twin := h.w.newHost()
	twin.config, twin.errand = h.config, h.errand
	h.w.must(os.CopyFS(twin.path, os.DirFS(h.path)))
	return twin
}
