package bench

import (
	"os"
	"path/filepath"
	"testing"
	"time"

	"cyphers.example/scout/domain/settings"
	"cyphers.example/scout/test/rig"
	"cyphers.example/scout/test/rig/programs"
)

var heartbeat = settings.Defaults().HeartbeatInterval.Duration()

// The process has enrolled and rotated, so it has touched all that a long-lived one would.
func BenchmarkIdleScout(b *testing.B) {
	scout := programs.NewScout(b).Run(programs.StartHub(b).Invite().Flags()...)
	connected := func() bool { return scout.Do("status", "--check").Exit == 0 }
	rig.Eventually(b, "Scout to connect", connected)
	scout.Do("rotate").OK()
	rig.Eventually(b, "Scout to connect again", connected)
	used := cpuDuring(b, scout.Process, func() { time.Sleep(heartbeat) })

	report(b, "idle Scout: resident", resident.mebibytes(b, scout.Process), "MiB", atMost(20))
	report(b, "idle Scout: of that, not pages of files", anonymous.mebibytes(b, scout.Process), "MiB", target{})
	report(b, "idle Scout: CPU a minute", milliseconds(used)/heartbeat.Minutes(), "ms", target{})
	report(b, "idle Scout: stripped binary", float64(rig.Must(os.Stat(filepath.Join(programs.Dir(b), "scout"))).Size())/1e6, "MB", atMost(20))
}
