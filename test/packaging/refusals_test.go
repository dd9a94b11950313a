package packaging

import (
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/test/rig"
	"cyphers.example/scout/test/rig/programs"
)

// offlineInstaller is for a Hub that is not running.
func offlineInstaller(t *testing.T) (*programs.Hub, string) {
	t.Helper()
	hub := programs.NewHub(t).Init()
	return hub, makeInstaller(t, hub, "--hub-url", "https://"+hub.EnrollAddr)
}

func (h *fakeRoot) wantUntouched() {
	h.t.Helper()
	for path, description := range h.files() {
		if !strings.HasPrefix(description, "d") {
			h.t.Errorf("%s was left", path)
		}
	}
	if calls := h.calls(); strings.Contains(calls, "systemctl") {
		h.t.Errorf("the calls were:\n%s", calls)
	}
}

func TestADamagedInstallerInstallsNothing(t *testing.T) {
	t.Parallel()
	_, script := offlineInstaller(t)
	whole := read(script)
	middle := len(whole)/2 + strings.Index(whole[len(whole)/2:], "\n") + 1
	digest := strings.Index(whole, "() { echo ") + len("() { echo ")
	for name, damaged := range map[string]string{
		"a changed byte":          whole[:middle] + "!" + whole[middle+1:],
		"a lost line":             whole[:middle] + whole[middle+77:],
		"another checksum":        whole[:digest] + strings.Repeat("0", 64) + whole[digest+64:],
		"cut in the payload":      whole[:middle],
		"cut in the last line":    strings.TrimSuffix(whole, ` "$@"; }`+"\n"),
		"cut before the last one": whole[:strings.LastIndex(whole, "{ main")],
	} {
		t.Run(name, func(t *testing.T) {
			h := newFakeRoot(t)
			h.install(write(t, filepath.Join(h.dir, "damaged.sh"), damaged, 0o644), "token").Fails(fault.LocalState, "damaged", "download it again")
			h.wantUntouched()
		})
	}
}

func TestTheWrongArchitectureInstallsNothing(t *testing.T) {
	t.Parallel()
	_, script := offlineInstaller(t)
	h := newFakeRoot(t)
	h.standIn("uname", `if [ "$1" = -m ]; then echo riscv64; else echo Linux; fi`)
	h.install(script, "token").Fails(fault.Usage, "this host is riscv64", runtime.GOARCH)
	h.wantUntouched()
}

func TestBadFlagsInstallNothingAndNeverShowTheToken(t *testing.T) {
	t.Parallel()
	const token = "the-secret-token"
	_, script := offlineInstaller(t)
	for reason, flags := range map[string][]string{
		"needs a token":              {},
		"shows the token":            {"--token", token},
		"takes only flags":           {token},
		"cannot read the file":       {"--token-file", token},
		"needs a value":              {"--name"},
		"control character":          {"--no-enroll", "--name", "a\nhub_url = 'x'"},
		"unknown flag: --nick":       {"--no-enroll", "--nick", "a"},
		"--segment":                  {"--no-enroll", "--segment", "a b"},
		"no use for --data-dir":      {"--data-dir", "x"},
		"--root names no directory":  {"--root", ""},
		"--export-group is not a gr": {"--export-group", "a b"},
	} {
		t.Run(reason, func(t *testing.T) {
			h := newFakeRoot(t)
			if result := h.install(script, "", flags...).Fails(fault.Usage, reason); strings.Contains(result.Stderr, token) {
				t.Errorf("the token is in %q", result.Stderr)
			}
			h.wantUntouched()
		})
	}
	h := newFakeRoot(t)
	piped := h.command(nil, "dash", "-s", "--", "--root", h.root, "--token-file", "-")
	piped.Stdin = read(script)
	piped.Run(t).Fails(fault.Usage, "standard input is this script")

	write(t, h.path(configPath), "label = [\n'a=1',\n]\n", 0o644)
	h.install(script, "", "--no-enroll", "--label", "b=2").Fails(fault.Usage, "config.toml")
	wantAll(t, read(h.path(configPath)), "label = [\n")
}

func TestAnUnreachableHubStopsTheInstallerAndALaterRunFinishes(t *testing.T) {
	t.Parallel()
	hub, script := offlineInstaller(t)
	h := newFakeRoot(t)
	h.install(script, "token").Fails(fault.Unreachable, hub.EnrollAddr)
	if calls := h.calls(); strings.Contains(calls, "start") || strings.Contains(calls, "enable") {
		t.Errorf("the calls were:\n%s", calls)
	}

	h.standIn("systemctl", `case $1 in is-active | restart) exit 1 ;; esac`)
	h.install(script, hub.Serve().Invite().Token).Fails(fault.Internal, "the service did not start", "journalctl")
	h.install(script, "").OK()
	h.status()
}

func TestOnlyAScoutForItsArchitectureIsCarried(t *testing.T) {
	t.Parallel()
	hub, scout := programs.NewHub(t).Init(), filepath.Join(programs.Dir(t), "scout")
	other := map[string]string{"amd64": "arm64", "arm64": "amd64"}[runtime.GOARCH]
	cut := write(t, filepath.Join(t.TempDir(), "cut"), read(scout)[:1<<20], 0o644)
	for reason, binary := range map[string]string{
		"is not for " + other:        other + "=" + scout,
		"does not know the":          "vax=" + scout,
		"(ELF)":                      runtime.GOARCH + "=" + unitPath(t, "scout"),
		"not a whole":                runtime.GOARCH + "=" + cut,
		"another program than scout": runtime.GOARCH + "=" + rig.Must(os.Executable()),
		"no such file":               runtime.GOARCH + "=" + scout + ".missing",
	} {
		if result := hub.Do("installer", "--hub-url", "https://127.0.0.1", "--binary", binary).Fails(fault.Usage, reason); result.Stdout != "" {
			t.Errorf("%s: a script was printed", reason)
		}
	}
}
