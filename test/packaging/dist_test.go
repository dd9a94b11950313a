package packaging

import (
	"debug/elf"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/test/rig"
	"cyphers.example/scout/test/rig/dist"
	"cyphers.example/scout/test/rig/programs"
	"cyphers.example/scout/test/rig/softhsm"
)

const release = dist.Version

func TestARelease(t *testing.T) {
	t.Parallel()
	rig.Need(t, "dpkg-deb", "rpm", "systemd-analyze", "man")
	made := dist.Make(t)

	t.Run("installs from source", func(t *testing.T) {
		prefix := filepath.Join(made.DestDir, "opt/scout")
		wantWorkingPrograms(t, prefix)
		wantManuals(t, prefix, "site-functions")
		wantAll(t, read(prefix, "lib/systemd/system/scout.service"), "ExecStart=/opt/scout/bin/scout run")
		wantAll(t, read(prefix, "lib/systemd/system/scout-files@.service"), "ExecStart=/opt/scout/bin/scout workload files ")
	})
	t.Run("installs from the Debian packages", func(t *testing.T) { testDebs(t, made) })
	t.Run("has RPMs", func(t *testing.T) { testRPMs(t, made.Dir) })
	t.Run("has static programs", func(t *testing.T) { testStatic(t, made.Dir) })
	t.Run("has a checksum for each file", func(t *testing.T) {
		checked := programs.Command{Args: []string{"sha256sum", "-c", "SHA256SUMS"}, Dir: made.Dir}.Run(t).OK().Stdout
		if strings.Count(checked, ": OK\n") != 6 {
			t.Error(checked)
		}
	})
}

// wantWorkingPrograms enrolls and connects with a key in a PKCS#11 token, which needs cgo.
func wantWorkingPrograms(t *testing.T, prefix string, hubFlags ...string) *programs.Hub {
	t.Helper()
	hub, scout, token := programs.NewHub(t), programs.NewScout(t), softhsm.New(t)
	installed := func(command programs.Command) programs.Command {
		command.Args[0], command.Dir, command.Env = filepath.Join(prefix, "bin", command.Args[0]), "/", []string{token.Env()}
		return command
	}
	for _, program := range both {
		wantAll(t, run(t, filepath.Join(prefix, "bin", program), "--version").OK().Stdout, " "+release+"\n")
	}
	installed(hub.Command(append([]string{"init", "--host", "127.0.0.1"}, hubFlags...)...)).Run(t).OK()
	hub.Process = installed(hub.Command(append(serveOn(hub), hubFlags...)...)).Start(t)
	hub.AwaitReady()
	installed(scout.Command(append([]string{"enroll", "--key-store", string(token.Store())}, hub.Invite().Flags()...)...)).Run(t).OK()
	installed(scout.Command("run")).Start(t)
	hub.AwaitConnected(scout.Status().AgentID, true)
	return hub
}

func wantManuals(t *testing.T, prefix, zshFolder string) {
	t.Helper()
	for page, flag := range map[string]string{"scout-enroll": "--key-store", "scout-hub-token-create": "--uses"} {
		wantAll(t, run(t, "zcat", filepath.Join(prefix, "share/man/man1", page+".1.gz")).OK().Stdout, flag, release)
	}
	for _, program := range both {
		wantAll(t, read(prefix, "share/zsh", zshFolder, "_"+program), "#compdef "+program+"\n")
		wantAll(t, read(prefix, "share/fish/vendor_completions.d", program+".fish"), "complete -c "+program+" ")
		bash := filepath.Join(prefix, "share/bash-completion/completions", program)
		run(t, "bash", "-ec", `. "$0"; complete -p "$1"`, bash, program).OK()
	}
}

func testDebs(t *testing.T, made dist.Release) {
	h := newFakeRoot(t)
	for _, program := range both {
		deb, control := made.Deb(program), t.TempDir()
		run(t, "dpkg-deb", "-x", deb, h.root).OK()
		run(t, "dpkg-deb", "-e", deb, control).OK()
		config := "/etc/" + program + "/config.toml"
		wantAll(t, read(control, "conffiles"), config)
		wantAll(t, run(t, h.path("usr/bin/"+program), "--help").OK().Stdout, config)
		wantAll(t, read(control, "control"), "Version: 7.8.9~rc1\n", "libc6 (>= 2.")
		testMaintainerScripts(t, program, filepath.Join(control, "postinst"), filepath.Join(control, "prerm"))
	}
	for _, name := range []string{"scout.service", "scout-hub.service", "scout-files@.service"} {
		// Verify looks for the program on this machine.
		unit := strings.Replace(read(h.path("usr/lib/systemd/system"), name), "ExecStart=", "ExecStart="+h.root, 1)
		verify := h.command([]string{"MANPATH=" + h.path("usr/share/man")},
			"systemd-analyze", "verify", "--recursive-errors=no", write(t, filepath.Join(h.tmp, name), unit, 0o644))
		if said := verify.Run(t).OK().Stderr; said != "" {
			t.Errorf("systemd-analyze verify: %s", said)
		}
	}
	wantManuals(t, h.path("usr"), "vendor-completions")
	wantAll(t, read(h.path("usr/share/scout-hub/alerts.yml")), "alert: ScoutRotationOverdue")

	hub := wantWorkingPrograms(t, h.path("usr"), "--config", h.path("etc/scout-hub/config.toml"))
	hub.Do("agent", "list", "--user", "scout", "--password", "scout").Fails(fault.Denied)
}

func testMaintainerScripts(t *testing.T, program, postinstall, preremove string) {
	rig.Need(t, "shellcheck")
	run(t, "shellcheck", postinstall, preremove).OK()
	h := newFakeRoot(t)
	for _, tool := range []string{"systemd-sysusers", "systemd-tmpfiles", "scout", "scout-hub"} {
		h.standIn(tool, "")
	}
	want := func(script, argument, calls string) {
		t.Helper()
		h.command(nil, "dash", script, argument).Run(t).OK()
		if got := strings.ReplaceAll(h.calls(), program, "P"); got != calls {
			t.Errorf("%s %s called:\n%s", filepath.Base(script), argument, got)
		}
	}
	const setUp = "systemd-sysusers P.conf\nsystemd-tmpfiles --create P.conf\nsystemctl daemon-reload\n"
	restart, remove := "systemctl try-restart --no-block P.service", "systemctl disable --now P.service\n"
	if program == "scout" {
		restart += " P-files@*.service"
		remove += "systemctl stop P-files@*.service\nsystemctl disable P-files@.service\n"
	}
	want(postinstall, "configure", setUp+restart+"\n")
	for _, upgrade := range []string{"upgrade", "1"} {
		want(preremove, upgrade, "")
	}
	h.standIn("systemctl", "exit 1") // as in a container or a chroot
	want(postinstall, "configure", setUp)
	for _, removal := range []string{"remove", "0"} {
		want(preremove, removal, remove)
	}
}

func testRPMs(t *testing.T, dir string) {
	for _, program := range both {
		files := rig.Must(filepath.Glob(filepath.Join(dir, program+"-7.8.9~rc1-1.*.rpm")))
		query := func(args ...string) string {
			return run(t, slices.Concat([]string{"rpm", "--dbpath", t.TempDir(), "-qp"}, args, files)...).OK().Stdout
		}
		wantAll(t, query("--configfiles"), "/etc/"+program+"/config.toml")
		wantAll(t, query("--scripts"), "systemd-sysusers "+program+".conf", "disable --now "+program+".service")
		wantAll(t, query("--list"), "/usr/bin/"+program+"\n", "/"+program+".service\n", "/"+program+".1.gz\n", "/site-functions/_"+program+"\n")
		wantAll(t, run(t, "rpm", "--dbpath", t.TempDir(), "--checksig", files[0]).OK().Stdout, "digests OK")
		// Not rpm2cpio, which exits 1 since nfpm leaves the archive's headers out of the payload's size.
		root := t.TempDir()
		run(t, "bash", "-o", "pipefail", "-c", `rpm2archive - <"$0" | tar -xzC "$1"`, files[0], root).OK()
		wantAll(t, run(t, filepath.Join(root, "usr/bin", program), "--version").OK().Stdout, " "+release+"\n")
	}
}

func testStatic(t *testing.T, dir string) {
	var flags []string
	for arch, machine := range map[string]elf.Machine{"amd64": elf.EM_X86_64, "arm64": elf.EM_AARCH64} {
		path := filepath.Join(dir, "scout-linux-"+arch)
		file := rig.Must(elf.Open(path))
		defer file.Close()
		if file.Machine != machine || file.Section(".interp") != nil || file.Section(".symtab") != nil {
			t.Errorf("%s is for %s, or is dynamic or not stripped", path, file.Machine)
		}
		// The record of the build's flags is in another section, and would prove nothing.
		constants := string(rig.Must(file.Section(".rodata").Data()))
		if !strings.Contains(constants, "\x00"+release+"\x00") {
			t.Errorf("the version is not linked into %s", path)
		}
		flags = append(flags, "--binary", arch+"="+path)
	}

	hub, h := programs.StartHub(t), newFakeRoot(t)
	h.install(makeInstaller(t, hub, flags...), hub.Invite().Token).OK()
	wantAll(t, h.scout("--version").Run(t).OK().Stdout, " "+release+"\n")
}
