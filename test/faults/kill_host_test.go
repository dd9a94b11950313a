package faults

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"cyphers.example/scout/domain/pki"
	"cyphers.example/scout/ports"
	"cyphers.example/scout/test/rig"
	"cyphers.example/scout/test/rig/programs"
	"cyphers.example/scout/test/rig/softhsm"
	"cyphers.example/scout/test/rig/swtpm"
)

// keyDevice is where hosts keep their keys.
type keyDevice struct {
	store ports.KeyStore
	env   []string
	chip  *swtpm.TPM
	// afterKill repairs what a kill does to the emulator, and would not do to a real device.
	afterKill func()
}

func (c *campaign) newDevice(tpmOptions ...string) keyDevice {
	d := keyDevice{store: "file", afterKill: func() {}}
	switch c.store {
	case ports.SealedKey:
		tpmOptions = append(tpmOptions, "mode=sealed")
		fallthrough
	case ports.TPMKey:
		d.chip = swtpm.StartBlank(c.t)
		d.store = d.chip.Store(tpmOptions...)
	case ports.PKCS11Key:
		token := softhsm.New(c.t)
		d.store, d.env, d.afterKill = token.Store(), []string{token.Env()}, token.SaveTokenFile()
	}
	return d
}

// victimHost runs one Scout at a time, and tells the campaign of every certificate that it has held.
type victimHost struct {
	*programs.Scout
	c      *campaign
	device keyDevice
}

func (c *campaign) newHost(device keyDevice, env ...string) *victimHost {
	c.tally.hosts++
	h := &victimHost{programs.NewScout(c.t), c, device}
	h.Env = slices.Concat(device.env, env, []string{"DBUS_SYSTEM_BUS_ADDRESS=unix:path=/dev/null/no-bus"})
	return h
}

func (h *victimHost) start(args ...string) { h.Process = h.Command(args...).Start(h.c.t) }

func (h *victimHost) running() bool { return h.Process != nil && !h.Exited() }

func (h *victimHost) kill() {
	h.Kill()
	h.device.afterKill()
	h.wait()
}

func (h *victimHost) wait() programs.Result {
	result := h.Wait()
	h.c.noteCertificates(h)
	return result
}

func (h *victimHost) mustRun() {
	if h.Exited() {
		h.c.t.Fatalf("the host is stranded: `scout run` has ended:\n%s", h.Log())
	}
}

// await looks more often than rig.Eventually, since the time that it takes is what kills aim at.
func (h *victimHost) await(what string, done func() bool) {
	for deadline := time.Now().Add(rig.Timeout); !done(); time.Sleep(4 * time.Millisecond) {
		if h.mustRun(); time.Now().After(deadline) {
			h.c.t.Fatalf("the host is stranded: it does not %s:\n%s", what, h.Log())
		}
	}
}

// read returns nil for a file that is not there.
func (h *victimHost) read(name string) []byte {
	content, err := os.ReadFile(h.File(name))
	if !errors.Is(err, fs.ErrNotExist) {
		rig.OK(h.c.t, err)
	}
	return content
}

// serial is zero until the host has a certificate.
func (h *victimHost) serial() pki.Serial {
	content := h.read("agent.crt")
	if content == nil {
		return pki.Serial{}
	}
	return pki.SerialOf(must(pki.ParseCertificates(content))(h.c.t)[0])
}

// obtaining is an operation that gives the host another certificate than it has now.
func (h *victimHost) obtaining(kind roundKind, args ...string) operation {
	before := h.serial()
	return operation{kind: kind, args: args, stored: func() bool { return h.serial() != before }}
}

func (h *victimHost) enrolling(kind roundKind, flags ...string) operation {
	return h.obtaining(kind, append([]string{"enroll", "--key-store", string(h.device.store)}, flags...)...)
}

func (h *victimHost) runArgs(flags ...string) []string {
	return append([]string{"run", "--workload-socket", h.socket()}, flags...)
}

// finishRotation keeps Scout away from NATS. A login that the rotation overtook would be refused, and look like a copy's.
func (h *victimHost) finishRotation() {
	settled := func() bool { return len(must(filepath.Glob(h.File(".pending-*")))(h.c.t)) == 0 }
	if !settled() {
		h.start(h.runArgs("--nats-url", h.c.noBroker)...)
		h.await("finish its rotation", settled)
		h.kill()
	}
}

// checkWorks requires that the host connects and gives its services their identities. It leaves Scout stopped.
func (h *victimHost) checkWorks() {
	if !h.running() {
		h.start(h.runArgs()...)
	}
	h.await("connect", func() bool { return strings.Contains(h.Log(), "msg=connected ") })
	h.checkServices()
	h.kill()
}

// checkRotates shows that the host will also outlast its certificate.
func (h *victimHost) checkRotates() { h.c.finish(h, h.obtaining(rotation, "rotate")) }
