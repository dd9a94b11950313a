package firstboot

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"testing"

	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/test/rig"
	"cyphers.example/scout/test/rig/programs"
)

func TestAtTheTopOfRootsVolumeTheHintNamesASubdirectoryThatWorks(t *testing.T) {
	t.Parallel()
	if os.Geteuid() != 0 {
		t.Skip("only root can become another user")
	}
	rig.Need(t, "setpriv")
	hub, top := programs.StartHub(t), rig.ShortTempDir(t)
	rig.OK(t, os.Chmod(top, 0o755))
	// The other user may not reach the folder in which the programs are built.
	programs.Command{Args: []string{"install", programs.Dir(t) + "/scout", programs.Dir(t) + "/scout-hub", top}}.Run(t).OK()
	for _, mode := range []os.FileMode{0o775 | os.ModeSetgid, 0o755, 0o777} {
		for program, args := range map[string][]string{
			"scout":     append([]string{"enroll"}, hub.Invite().Flags()...),
			"scout-hub": {"init", "--host", "127.0.0.1"},
		} {
			volume := rig.Must(os.MkdirTemp(top, "v"))
			rig.OK(t, os.Mkdir(filepath.Join(volume, "lost+found"), 0o700))
			rig.OK(t, os.Chown(volume, 0, 4102))
			rig.OK(t, os.Chmod(volume, mode))
			run := func(dir string) programs.Result {
				user := []string{"setpriv", "--reuid", "4101", "--regid", "4101", "--groups", "4102", filepath.Join(top, program)}
				return programs.Command{Args: slices.Concat(user, args, []string{"--data-dir", dir}), Dir: top}.Run(t)
			}
			inside := filepath.Join(volume, program)
			refusal := run(volume).Fails(fault.LocalState, "--data-dir "+inside)
			if asRoot := regexp.MustCompile("`(install .*)`").FindStringSubmatch(refusal.Stderr); asRoot != nil {
				programs.Command{Args: []string{"sh", "-c", asRoot[1]}}.Run(t).OK()
			}
			run(inside).OK()
		}
	}
}
