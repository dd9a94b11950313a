package workloads

import (
	"cmp"
	"crypto/x509"
	"fmt"
	"io/fs"
	"sync/atomic"
	"syscall"
	"testing/synctest"

	"cyphers.example/scout/adapters/statedir"
	"cyphers.example/scout/app/agent"
	"cyphers.example/scout/domain/identity"
	"cyphers.example/scout/domain/workload"
	"cyphers.example/scout/test/rig/faulty"
	"cyphers.example/scout/test/rig/hosttest"
	"cyphers.example/scout/test/rig/hubtest"
)

// host is a real Scout that runs by itself.
type host struct {
	*hosttest.Host
	w     *world
	title string
	// stop is nil while the host is off.
	stop func() error
	// dead is set once the process is killed. What it does from then on has no effect.
	dead atomic.Bool
	// nextDisk, if set, is the disk of the next start.
	nextDisk *faulty.Disk

	// world.mu guards the rest.
	id identity.AgentID
	// enrolled, if set, is told of the agent that its token has bought.
	enrolled func(identity.AgentID)
	// mishap decides what happens to its next request.
	mishap func(request string) mishap
	// promised are the certificates that it had when all was last well, unless an operator has since changed what it gets.
	promised map[workload.Name]*x509.Certificate
	// proven are the assignments of that time, for which it must have a receipt.
	proven receipt
}

// newHost reports a name and a role of its own choice, which must count for nothing.
func (w *world) newHost(assigned facts) *host {
	h := &host{w: w, title: fmt.Sprint("host ", len(w.hosts)+1), mishap: calm}
	h.Host = hosttest.New(w.t, agent.Settings{
		HubURL: "https://" + hubtest.HostName + ":7443", Profile: identity.Profile{Name: "reported", Labels: identity.Labels{"role": "db"}},
	})
	h.Config.Hub, h.Config.Broker, h.Config.CRLs = h, h, w.net
	w.hosts = append(w.hosts, h)
	w.enroll(h, assigned)
	return h
}

func (h *host) String() string { return h.title }

func (h *host) start() {
	h.dead.Store(false)
	h.Restart()
	h.useDisk(cmp.Or(h.nextDisk, &faulty.Disk{}))
	h.stop = h.Start()
	synctest.Wait()
}

// kill gives Scout no chance to save anything.
func (h *host) kill() {
	if h.stop != nil {
		h.dead.Store(true)
		h.w.must(h.stop())
		h.stop = nil
	}
}

func (h *host) reboot() {
	h.kill()
	h.start()
}

func (h *host) killed() bool {
	return h.dead.Load() || h.Disk.Manner == faulty.Killed && h.Disk.Struck()
}

// rebootIfKilled does what systemd would.
func (h *host) rebootIfKilled() {
	if synctest.Wait(); h.stop != nil && h.killed() {
		h.reboot()
	}
}

func (h *host) useDisk(disk *faulty.Disk) {
	h.w.look(func() {
		h.UseDisk(disk)
		h.Dir.Intercept(func(files statedir.Files) statedir.Files { return mortalFiles{files, &h.dead} })
	})
}

func (h *host) snapshot() *workload.Snapshot {
	snapshot, _ := h.Workloads().Workloads()
	return snapshot
}

// serving returns the identities that have a certificate.
func (h *host) serving() map[workload.Name]workload.SVID {
	served := map[workload.Name]workload.SVID{}
	for _, svid := range h.snapshot().SVIDs {
		if svid.Chain != nil {
			served[svid.Name] = svid
		}
	}
	return served
}

// mortalFiles change nothing once the process is dead.
type mortalFiles struct {
	statedir.Files
	dead *atomic.Bool
}

func (f mortalFiles) unlessDead(step func() error) error {
	if f.dead.Load() {
		return syscall.EIO
	}
	return step()
}

func (f mortalFiles) Write(name string, content []byte, mode fs.FileMode) error {
	return f.unlessDead(func() error { return f.Files.Write(name, content, mode) })
}

func (f mortalFiles) Rename(from, to string) error {
	return f.unlessDead(func() error { return f.Files.Rename(from, to) })
}

func (f mortalFiles) Remove(name string) error {
	return f.unlessDead(func() error { return f.Files.Remove(name) })
}
