package service

import (
	"crypto/tls"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/message"
	"cyphers.example/scout/test/rig"
	"cyphers.example/scout/test/rig/programs"
	"cyphers.example/scout/test/rig/swtpm"
)

// exporting is a host whose every command exports to dir.
func exporting(t *testing.T, env ...string) (_ *programs.Scout, dir string) {
	scout, dir := programs.NewScout(t), filepath.Join(rig.ShortTempDir(t), "lib", "export")
	scout.Env = append([]string{"SCOUT_EXPORT_DIR=" + dir}, env...)
	return scout, dir
}

func wantExported(t *testing.T, scout *programs.Scout, dir string) {
	t.Helper()
	for exported, own := range map[string]string{"cert.pem": "agent.crt", "key.pem": "agent.key", "ca.pem": "ca.crt"} {
		if read(filepath.Join(dir, exported)) != read(scout.File(own)) {
			t.Errorf("%s is not %s", exported, own)
		}
	}
}

// otherGroup is one that this process may give files to, and not its own if there is a choice.
func otherGroup() int {
	if os.Geteuid() == 0 {
		return 4711
	}
	others := slices.DeleteFunc(rig.Must(os.Getgroups()), func(id int) bool { return id == os.Getgid() })
	return append(others, os.Getgid())[0]
}

func TestTheExportFollowsTheIdentityFromEnrollmentToReset(t *testing.T) {
	t.Parallel()
	hub := programs.StartHub(t)
	scout, dir := exporting(t)
	strict := scout.Command(append([]string{"enroll"}, hub.Invite().Flags()...)...)
	strict.Args = append([]string{"sh", "-c", `umask 077; exec "$@"`, "sh"}, strict.Args...)
	strict.Run(t).OK()
	wantExported(t, scout, dir)
	for name, want := range map[string]os.FileMode{"..": 0o755, ".": 0o755, "current": 0o755, "cert.pem": 0o644, "ca.pem": 0o644, "key.pem": 0o600} {
		if mode := rig.Must(os.Stat(filepath.Join(dir, name))).Mode().Perm(); mode != want {
			t.Errorf("%s has mode %o, want %o", name, mode, want)
		}
	}

	scout.Env = append(scout.Env, fmt.Sprint("SCOUT_EXPORT_GROUP=", otherGroup()))
	wantOnly(t, doctor(t, scout), "export", fault.LocalState, "does not hold the present identity", "restart")
	awaitHealth(t, scout.Run())
	if key := rig.Must(os.Stat(dir + "/key.pem")); key.Mode() != 0o640 || int(key.Sys().(*syscall.Stat_t).Gid) != otherGroup() {
		t.Errorf("the key has mode %s and group %d", key.Mode(), key.Sys().(*syscall.Stat_t).Gid)
	}

	oldKey := read(dir + "/key.pem")
	scout.Do("rotate").OK()
	wantExported(t, scout, dir)
	rig.Must(tls.LoadX509KeyPair(dir+"/cert.pem", dir+"/key.pem"))
	if all := tree(dir); strings.Contains(all, oldKey) || strings.Contains(all, "re_enrollment_token") {
		t.Error("the old key or the state is in the export")
	}
	if diagnosis := doctor(t, scout); !diagnosis.OK || !slices.Contains(links(diagnosis, message.Passed), "export") {
		t.Errorf("%+v", diagnosis)
	}

	withoutSettings := scout.Command("rotate", "--key-store", "tpm:?mode=sealed&device="+dir+"/no-tpm")
	withoutSettings.Env = nil
	withoutSettings.Run(t).Fails(fault.Usage, "a sealed key cannot be exported")

	scout.Stop().OK()
	scout.Do("rotate").OK()
	wantExported(t, scout, dir)
	write(dir+"/notes", "mine")
	scout.Do("reset", "--yes").OK()
	if left := rig.Must(os.ReadDir(dir)); len(left) != 1 || left[0].Name() != "notes" {
		t.Errorf("reset left %v", left)
	}
}

func TestBadExportSettingsAreRefusedBeforeTheTokenIsSpent(t *testing.T) {
	t.Parallel()
	hub, scout := programs.StartHub(t), programs.NewScout(t)
	invitation, taken, open, fresh := hub.Invite(), t.TempDir(), t.TempDir(), t.TempDir()
	write(taken+"/key.pem", "somebody's key")
	rig.Check(os.Chmod(open, 0o777))
	for reason, flags := range map[string][]string{
		"would be overwritten":       {"--export-dir", taken},
		"any user may write":         {"--export-dir", open},
		"lies in the data directory": {"--export-dir", scout.File("export")},
		"has no group":               {"--export-dir", fresh, "--export-group", "no-such-group"},
		"sealed key cannot be":       {"--export-dir", fresh, "--key-store", string(swtpm.StartBlank(t).Store("mode=sealed"))},
		"need --export-dir":          {"--reload-command", "true"},
		"no shell runs it":           {"--export-dir", fresh, "--reload-command", "true && true"},
		"open quote":                 {"--export-dir", fresh, "--reload-command", "echo 'a"},
		"out of range":               {"--export-dir", fresh, "--reload-timeout", "1h"},
	} {
		scout.Enroll(invitation, flags...).Fails(fault.Usage, reason)
	}
	scout.Enroll(invitation).OK()
	if read(taken+"/key.pem") != "somebody's key" {
		t.Error("a file of somebody else's was overwritten")
	}
}

func TestAnExportThatCannotBeWrittenDoesNotStopAnEnrolledHost(t *testing.T) {
	t.Parallel()
	hub, dir := programs.StartHub(t), t.TempDir()
	scout, inTheWay := hub.Enroll(), write(dir+"/cert.pem", "somebody's")
	before := awaitWarning(t, scout.Run("--export-dir", dir), "export_failed")
	if after := programs.JSON[programs.Status](scout.Do("rotate", "--json")); after.Serial == before.Serial {
		t.Error("it did not rotate")
	}
	rig.Check(os.Remove(inTheWay))
	awaitHealth(t, scout)
	wantExported(t, scout, dir)
}
