package packaging

import (
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"cyphers.example/scout/test/rig"
	"cyphers.example/scout/test/rig/programs"
	"cyphers.example/scout/test/rig/softhsm"
	"cyphers.example/scout/test/rig/swtpm"
	"cyphers.example/scout/test/rig/workloadtest"
)

// allowedCalls works a unit's SystemCallFilter= lines out, from systemd's own lists.
func allowedCalls(t *testing.T, program string) map[string]bool {
	allowed := map[string]bool{}
	var apply func(name string, allow bool)
	apply = func(name string, allow bool) {
		if !strings.HasPrefix(name, "@") {
			allowed[name] = allow
			return
		}
		for _, member := range regexp.MustCompile(`(?m)^ +([@\w-]+)$`).FindAllStringSubmatch(run(t, "systemd-analyze", "syscall-filter", name).OK().Stdout, -1) {
			apply(member[1], allow)
		}
	}
	for _, line := range setting(t, program, "SystemCallFilter") {
		names, deny := strings.CutPrefix(line, "~")
		for name := range strings.FieldsSeq(names) {
			apply(name, !deny)
		}
	}
	return allowed
}

// traced starts a program under strace. Stop ends it, and returns all that it called.
func traced(t *testing.T, command programs.Command) (process *programs.Process, stop func() string) {
	trace := filepath.Join(t.TempDir(), "trace")
	command.Args = append([]string{"strace", "-fqq", "-s0", "-o", trace}, command.Args...)
	process = command.Start(t)
	return process, func() string {
		_ = syscall.Kill(-process.PID(), syscall.SIGTERM) // strace waits for the program
		process.Wait().OK()
		return read(trace)
	}
}

func wantWithinSandbox(t *testing.T, program, trace string) {
	t.Helper()
	wantAll(t, trace, " socket(AF_INET", " fsync(")
	allowed := allowedCalls(t, program)
	for _, call := range regexp.MustCompile(`(?m)^\d+ +(\w+)\(`).FindAllStringSubmatch(trace, -1) {
		if !allowed[call[1]] {
			t.Errorf("%s calls %s, which its unit forbids", program, call[1])
			allowed[call[1]] = true
		}
	}
	families := strings.Join(setting(t, program, "RestrictAddressFamilies"), " ") + " "
	for _, socket := range regexp.MustCompile(` socket\((\w+)`).FindAllStringSubmatch(trace, -1) {
		if !strings.Contains(families, socket[1]+" ") {
			t.Fatalf("%s opens a socket of %s, which its unit forbids", program, socket[1])
		}
	}
}

func TestTheProgramsMakeOnlySystemCallsThatTheirUnitsAllow(t *testing.T) {
	t.Parallel()
	rig.Need(t, "strace", "systemd-analyze")
	hub, scout, token, tpm := programs.NewHub(t), programs.NewScout(t), softhsm.New(t), swtpm.StartBlank(t)
	hub.Env, scout.Env = []string{token.Env()}, []string{token.Env()}
	hub.Init("--ca-key-store", string(token.Store()))
	var stopHub func() string
	hub.Process, stopHub = traced(t, hub.Command(serveOn(hub)...))
	hub.AwaitReady()

	socket := filepath.Join(rig.ShortTempDir(t), "workload.sock")
	scout.Env = append(scout.Env, "SCOUT_WORKLOAD_SOCKET="+socket, "DBUS_SYSTEM_BUS_ADDRESS="+workloadtest.StartSystemd(t).Address)
	_, stopScout := traced(t, scout.Command(append([]string{"run", "--key-store", string(token.Store())}, hub.Invite().Flags()...)...))
	rig.Eventually(t, "Scout to connect", func() bool { agents := hub.Agents(); return len(agents) == 1 && agents[0].Connected })
	rig.Eventually(t, "the workload socket to answer", func() bool {
		return strings.Contains(scout.Do("workload", "whoami", "--workload-socket", socket).Stdout, "in no unit")
	})
	scout.Do("rotate", "--key-store", string(tpm.Store())).OK()

	wantWithinSandbox(t, "scout", stopScout())
	wantWithinSandbox(t, "scout-hub", stopHub())
}
