package packaging

import (
	"net"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"cyphers.example/scout/test/rig"
	"cyphers.example/scout/test/rig/programs"
)

var both = []string{"scout", "scout-hub"}

func unitPath(t *testing.T, program string) string {
	return filepath.Join(programs.Root(t), "cmd", program, "packaging", program+".service")
}

// setting returns the value of each line of a unit that sets key.
func setting(t *testing.T, program, key string) (values []string) {
	for line := range strings.Lines(read(unitPath(t, program))) {
		if value, ok := strings.CutPrefix(line, key+"="); ok {
			values = append(values, strings.TrimSpace(value))
		}
	}
	return values
}

func TestTheUnitsHaveALowExposure(t *testing.T) {
	t.Parallel()
	rig.Need(t, "systemd-analyze")
	for _, program := range both {
		run(t, "systemd-analyze", "security", "--offline=true", "--threshold=25", unitPath(t, program)).OK()
	}
}

func TestEachServiceHasItsOwnUserInTheTPMsGroupEvenWhereThereWasNone(t *testing.T) {
	t.Parallel()
	rig.Need(t, "systemd-sysusers")
	h := newFakeRoot(t)
	write(t, h.path("etc/group"), "", 0o644)
	for _, program := range both {
		run(t, "systemd-sysusers", "--root", h.root, filepath.Join(filepath.Dir(unitPath(t, program)), "sysusers.conf")).OK()
		user := strings.Join(setting(t, program, "User"), "")
		if user != program || !regexp.MustCompile(`(?m)^tss:x:\d+:(.*,)?`+user+`(,|$)`).MatchString(read(h.path("etc/group"))) {
			t.Errorf("%s runs as %q, and the groups are:\n%s", program, user, read(h.path("etc/group")))
		}
	}
}

// manager listens as systemd does. Expect passes over other messages.
func manager(t *testing.T) (env []string, expect func(string)) {
	path := filepath.Join(rig.ShortTempDir(t), "notify")
	socket := rig.Must(net.ListenPacket("unixgram", path))
	t.Cleanup(func() { socket.Close() })
	return []string{"NOTIFY_SOCKET=" + path, "WATCHDOG_USEC=300000"}, func(want string) {
		t.Helper()
		_ = socket.SetDeadline(time.Now().Add(rig.Timeout))
		for message := make([]byte, 4096); ; {
			n, _, err := socket.ReadFrom(message)
			if err != nil {
				t.Fatalf("waiting for %s: %v", want, err)
			}
			if string(message[:n]) == want {
				return
			}
		}
	}
}

func TestBothProgramsReportReadinessAndFeedTheWatchdog(t *testing.T) {
	t.Parallel()
	for _, program := range both {
		wantAll(t, read(unitPath(t, program)), "\nType=notify\n", "\nWatchdogSec=")
	}
	hub := programs.NewHub(t).Init()
	env, hubSays := manager(t)
	hub.Env = env
	hub.Start()
	hubSays("READY=1")
	scout := hub.Enroll()
	hubSays("WATCHDOG=1")
	hubSays("WATCHDOG=1")
	go hub.Stop()
	hubSays("STOPPING=1")
	hub.Wait().OK()

	// With the Hub unreachable, so that an outage neither holds up a boot nor gets Scout killed.
	env, scoutSays := manager(t)
	socket := filepath.Join(rig.ShortTempDir(t), "workload.sock")
	scout.Env = append([]string{"SCOUT_WORKLOAD_SOCKET=" + socket}, env...)
	scout.Run()
	scoutSays("READY=1")
	rig.Must(net.Dial("unix", socket)).Close()
	if !scout.Status().Running {
		t.Error("Scout was ready before its socket was")
	}
	scoutSays("WATCHDOG=1")
	scoutSays("WATCHDOG=1")
	go scout.Stop()
	scoutSays("STOPPING=1")
	scout.Wait().OK()
}

func TestTheUnitOpensTheWorkloadSocketInADirectoryOfItsOwn(t *testing.T) {
	wantAll(t, read(unitPath(t, "scout")), "\nEnvironment=SCOUT_WORKLOAD_SOCKET=/run/scout/workload.sock\n", "\nRuntimeDirectory=scout\n")
}
