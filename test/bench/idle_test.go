package bench

import (
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"testing"
	"time"

	"cyphers.example/scout/domain/settings"
	"cyphers.example/scout/test/rig"
	"cyphers.example/scout/test/rig/programs"
)

var heartbeat = settings.Defaults().HeartbeatInterval.Duration()

// releasedScout runs the program as `make build` builds it, since the compiler's flags change its size.
func releasedScout(b *testing.B) *programs.Scout {
	scout := programs.NewScout(b)
	scout.Bin = b.TempDir()
	if out, err := exec.Command("make", "-C", programs.Root(b), "scout", "SCOUT_DIR="+scout.Bin).CombinedOutput(); err != nil {
		b.Fatalf("make: %v\n%s", err, out)
	}
	return scout
}

func BenchmarkIdleScout(b *testing.B) {
	scout := releasedScout(b).Run(programs.StartHub(b).Invite().Flags()...)
	idle(b, "idle Scout", scout, atMost(20), func() {})
	report(b, "Scout's stripped binary", float64(rig.Must(os.Stat(filepath.Join(scout.Bin, "scout"))).Size())/1e6, "MB", atMost(16))
}

func BenchmarkIdleScoutWithWorkloads(b *testing.B) {
	hub, scout, names := programs.StartHub(b), releasedScout(b), []string{"shop", "billing", "mail"}
	for _, name := range names {
		hub.Do("workload", "add", name, "--all-hosts", "--unix-user", strconv.Itoa(os.Getuid()))
	}
	socket := scout.Dir + ".sock"
	scout.Env = append(scout.Env, "DBUS_SYSTEM_BUS_ADDRESS=unix:path=/dev/null/no-bus")
	scout.Run(append(hub.Invite().Flags(), "--workload-socket", socket)...)
	idle(b, "idle Scout with three identities", scout, atMost(22), func() {
		for _, name := range names {
			rig.Eventually(b, "the workload "+name, func() bool {
				return scout.Do("workload", "files", b.TempDir(), "--workload", name, "--workload-socket", socket).Exit == 0
			})
			scout.Do("workload", "jwt", "--audience", "db", "--workload", name, "--workload-socket", socket).OK()
		}
	})
}

// idle measures a Scout that has enrolled, rotated and been used, so it has touched all that a long-lived one would.
func idle(b *testing.B, what string, scout *programs.Scout, want target, use func()) {
	connected := func() bool { return scout.Do("status", "--check").Exit == 0 }
	rig.Eventually(b, "Scout to connect", connected)
	scout.Do("rotate").OK()
	rig.Eventually(b, "Scout to connect again", connected)
	use()
	used := cpuDuring(b, scout.Process, func() { time.Sleep(heartbeat) })

	report(b, what+": resident", resident.mebibytes(b, scout.Process), "MiB", want)
	report(b, what+": of that, not pages of files", anonymous.mebibytes(b, scout.Process), "MiB", target{})
	report(b, what+": CPU a minute", milliseconds(used)/heartbeat.Minutes(), "ms", target{})
}
