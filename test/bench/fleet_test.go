package bench

import (
	"fmt"
	"net"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"testing"
	"time"

	"cyphers.example/scout/app/agent"
	"cyphers.example/scout/app/ca"
	"cyphers.example/scout/domain/pki"
	"cyphers.example/scout/test/rig"
	"cyphers.example/scout/test/rig/programs"
	"cyphers.example/scout/test/rig/swarm"
)

const revocations = 10

func BenchmarkFleet(b *testing.B) {
	hub := programs.StartHub(b)
	fleet := swarm.New(b, hub.Invite("--uses", strconv.Itoa(*scouts))).Add(*scouts)
	label := fmt.Sprintf("%d connected: ", *scouts)

	revokeSome(b, label+"from `agent revoke` to the cut", hub, fleet)

	ours := restart(b, hub, fleet, func() *programs.Process { return hub.Serve().Process })
	cores := atRest(b, hub, fleet, 2*heartbeat)
	ours.rested(b)
	report(b, label+"the Hub's CPU at rest", cores, "cores", atMost(0.25))
	report(b, label+"the Hub's peak resident", peakResident.mebibytes(b, hub.Process), "MiB", atMost(1024))

	// The Hub goes on enrolling, and the Scouts find the bare server at its NATS port.
	bare := restart(b, hub, fleet, bareServer(b, hub))
	time.Sleep(2 * heartbeat)
	bare.rested(b)

	for name, server := range map[string]*restarted{"the Hub": ours, "the bare server": bare} {
		report(b, label+name+", resident for each Scout", server.kibibytes, "KiB", target{})
		report(b, label+name+", until all are back", server.back.Seconds(), "s", target{})
		report(b, label+name+", CPU until then", server.cpu.Seconds(), "s", target{})
	}
	report(b, label+"resident for each Scout, against the bare server", ours.kibibytes/bare.kibibytes, "×", atMost(1.15))
	report(b, label+"until all are back, against the bare server", ours.back.Seconds()/bare.back.Seconds(), "×", atMost(1.5))
	report(b, label+fmt.Sprintf("the slowest `scout enroll` of %d meanwhile", len(ours.enrollments)), slices.Max(ours.enrollments).Seconds(), "s", target{})
}

// bareServer builds the baseline, and returns what starts it in the Hub's place.
func bareServer(b *testing.B, hub *programs.Hub) func() *programs.Process {
	path, chain := filepath.Join(b.TempDir(), "barenats"), filepath.Join(b.TempDir(), "chain.pem")
	programs.Command{Args: []string{"go", "build", "-o", path, "./barenats"}}.Run(b).OK()
	issuer := programs.JSON[ca.Status](hub.Do("ca", "status", "--json")).CAs[0]
	rig.OK(b, os.WriteFile(chain, pki.EncodeCertificates(issuer.Chain...), 0o600))
	return func() *programs.Process {
		_, port, _ := net.SplitHostPort(hub.NATSAddr)
		public := "tls://" + hub.NATSAddr
		hub.NATSAddr = rig.FreeAddr(b)
		hub.Serve("--public-nats-url", public)
		bare := programs.Command{Args: []string{path, port, chain, filepath.Join(hub.Dir, issuer.KeyFile)}}.Start(b)
		rig.Eventually(b, "the bare server", func() bool { return bare.Output() != "" })
		return bare
	}
}

// atRest watches a Hub that has only heartbeats to answer, and checks that it stored one of each Scout.
func atRest(b *testing.B, hub *programs.Hub, fleet *swarm.Swarm, watch time.Duration) (cores float64) {
	start := time.Now()
	used := cpuDuring(b, hub.Process, func() { time.Sleep(watch) })
	cores = used.Seconds() / time.Since(start).Seconds()
	timeUntil(b, "a heartbeat of each Scout", time.Second, heartbeat, func() bool {
		beating := slices.DeleteFunc(hub.Agents(), func(a programs.Agent) bool { return !a.Connected || a.LastSeen.Before(start) })
		return len(beating) == len(fleet.Scouts)-revocations
	})
	return cores
}

func revokeSome(b *testing.B, label string, hub *programs.Hub, fleet *swarm.Swarm) {
	runtime.GC() // real Scouts share no collector, and this one takes the Hub's cores for seconds
	var took []time.Duration
	for _, scout := range fleet.Scouts[:revocations] {
		took = append(took, revoke(b, hub, scout))
	}
	slices.Sort(took)
	report(b, label+", median", took[revocations/2].Seconds(), "s", target{})
	report(b, label+", slowest of "+strconv.Itoa(revocations), slices.Max(took).Seconds(), "s", atMost(0.25))
}

// revoke counts from the start of the command until the Scout has noticed.
func revoke(b *testing.B, hub *programs.Hub, scout *agent.Agent) time.Duration {
	if !scout.Status().Connected {
		b.Fatal("the Scout to revoke is not connected")
	}
	command := hub.Command("agent", "revoke", string(scout.Status().AgentID)).Start(b)
	defer func() { command.Wait().OK() }()
	return timeUntil(b, "the cut", time.Millisecond, time.Minute, func() bool { return !scout.Status().Connected })
}

// restarted is a server to which a fleet has come back.
type restarted struct {
	*programs.Process
	back, cpu   time.Duration
	enrollments []time.Duration
	// kibibytes is what each Scout adds to the resident memory that the server started with.
	started, kibibytes float64
}

func (r *restarted) rested(b *testing.B) {
	r.kibibytes = (resident.mebibytes(b, r.Process) - r.started) * 1024 / float64(*scouts-revocations)
}

// restart counts from the signal that stops the Hub. Until all are back, new hosts enroll one
// after another, and none may fail.
func restart(b *testing.B, hub *programs.Hub, fleet *swarm.Swarm, start func() *programs.Process) *restarted {
	invitation, stopped := hub.Invite("--uses", "1000"), time.Now()
	hub.Stop().OK()
	timeUntil(b, "all to be cut off", 100*time.Millisecond, time.Minute, func() bool { return fleet.Connected() == 0 })
	r := &restarted{Process: start()}
	r.started = resident.mebibytes(b, r.Process)
	timeUntil(b, "all to be back", time.Second, 15*time.Minute, func() bool {
		began := time.Now()
		programs.NewScout(b).Enroll(invitation).OK()
		r.enrollments = append(r.enrollments, time.Since(began))
		return !slices.ContainsFunc(fleet.Scouts[revocations:], func(scout *agent.Agent) bool { return !scout.Status().Connected })
	})
	r.back, r.cpu = time.Since(stopped), cpuTime(b, r.Process)
	return r
}
