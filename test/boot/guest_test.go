package boot

import (
	"bufio"
	"encoding/json"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"cyphers.example/scout/test/rig"
	"cyphers.example/scout/test/rig/programs"
	"cyphers.example/scout/test/rig/swtpm"
)

// patience is the limit on each step. An emulated machine on a loaded one is very slow.
const patience = 4 * rig.Timeout

// guest is a running machine, with a root shell on its second serial port.
type guest struct {
	t       *testing.T
	shell   net.Conn
	replies *bufio.Reader
	// busy is set while the shell owes a reply.
	busy bool
}

// needGuest returns the folder that fetch-guest.sh fills.
func needGuest(t *testing.T) string {
	rig.Need(t, "qemu-system-x86_64", "tar")
	return filepath.Dir(rig.NeedFile(t, filepath.Join(rig.Must(os.UserHomeDir()), ".cache/scout-tools/guest/disk")))
}

// boot starts a machine that has the files in /root. What it writes to its disk is lost when the test ends.
func boot(t *testing.T, system string, tpm *swtpm.TPM, files ...string) *guest {
	dir := rig.ShortTempDir(t)
	tar := []string{"tar", "-cf", filepath.Join(dir, "files.tar")}
	for _, file := range files {
		tar = append(tar, "-C", filepath.Dir(file), filepath.Base(file))
	}
	programs.Command{Args: tar, Bin: dir}.Run(t).OK()

	// The timers of a machine that is starved of time look broken, and its jobs look stuck.
	// With norandmaps, QEMU need not translate the libraries again for each process.
	const kernel = "root=/dev/nvme0n1 rw console=ttyS0 quiet panic=-1 mitigations=off norandmaps nokaslr no_timer_check " +
		"systemd.show_status=error systemd.default_timeout_start_sec=infinity"
	qemu := programs.Command{Bin: dir, Dir: dir, Args: []string{
		"qemu-system-x86_64", "-accel", "tcg", "-machine", "q35", "-m", "1024", "-nodefaults", "-display", "none", "-nic", "none",
		"-kernel", filepath.Join(system, "vmlinuz"), "-append", kernel,
		"-drive", "id=root,if=none,format=raw,snapshot=on,file=" + filepath.Join(system, "disk"),
		"-drive", "id=files,if=none,format=raw,file=files.tar",
		"-device", "nvme,serial=disks", "-device", "nvme-ns,drive=root", "-device", "nvme-ns,drive=files",
		"-chardev", "socket,id=swtpm,path=" + tpm.Socket + ".ctrl", "-tpmdev", "emulator,id=tpm,chardev=swtpm", "-device", "tpm-tis,tpmdev=tpm",
		"-serial", "file:/dev/stdout", "-serial", "unix:shell,server=on",
	}}.Start(t)

	g := &guest{t: t}
	t.Cleanup(func() {
		if t.Failed() {
			t.Logf("the console:\n%s%s", qemu.Output(), qemu.Log())
		}
	})
	rig.Eventually(t, "QEMU to listen", func() bool {
		if qemu.Exited() {
			t.Fatal("QEMU has ended")
		}
		var err error
		g.shell, err = net.Dial("unix", filepath.Join(dir, "shell"))
		return err == nil
	})
	g.replies = bufio.NewReader(g.shell)
	t.Cleanup(func() {
		defer g.shell.Close()
		if t.Failed() && !g.busy {
			// Without the kernel's lines, and without the stacks that the test makes the programs print.
			journal, _ := g.try(`journalctl --no-hostname -o short-monotonic | grep -v -e ' kernel: ' -e 0x -e '\.go:' -e '(\.\.\.)' | tail -n 400`)
			t.Logf("the journal:\n%s", journal)
		}
	})
	g.awaitShell()
	g.run("tar -xf /dev/nvme0n2 --no-same-owner")
	return g
}

func (g *guest) awaitShell() {
	g.t.Helper()
	g.readUntil("the shell is ready")
}

func (g *guest) reboot() {
	g.t.Helper()
	rig.Must(fmt.Fprintln(g.shell, "systemctl reboot"))
	g.awaitShell()
}

// readUntil returns what comes before the mark, and the rest of the mark's line.
func (g *guest) readUntil(mark string) (before, after string) {
	g.t.Helper()
	g.busy = true
	rig.Check(g.shell.SetDeadline(time.Now().Add(patience + time.Minute)))
	for said := ""; ; {
		line, err := g.replies.ReadString('\n')
		said += line
		if err != nil {
			g.t.Fatalf("waiting for %q: %v\n%s", mark, err, said)
		}
		if before, after, found := strings.Cut(said, mark); found {
			g.busy = false
			return strings.TrimSpace(before), strings.TrimSpace(after)
		}
	}
}

// try runs a script until a command fails. One that hangs is ended, so that the journal can still be read.
func (g *guest) try(script string) (output string, exit int) {
	g.t.Helper()
	start := time.Now()
	rig.Must(fmt.Fprintf(g.shell, "timeout -s KILL %.0f sh -ec '%s' </dev/null >/run/output 2>&1; code=$?; cat /run/output; echo \"exit code of the script: $code\"\n",
		patience.Seconds(), strings.ReplaceAll(script, "'", `'\''`)))
	output, code := g.readUntil("exit code of the script:")
	g.t.Logf("%4.1f s, exit %s: %s", time.Since(start).Seconds(), code, script)
	return output, rig.Must(strconv.Atoi(code))
}

// run is try for a script that must succeed.
func (g *guest) run(script string) string {
	g.t.Helper()
	output, exit := g.try(script)
	if exit != 0 {
		g.t.Fatalf("%s: exit %d:\n%s", script, exit, output)
	}
	return output
}

// await repeats a command until it succeeds.
func (g *guest) await(condition string) {
	g.t.Helper()
	g.run("until " + condition + "; do sleep 1; done")
}

// want fails the test unless a script prints each text.
func (g *guest) want(script string, texts ...string) {
	g.t.Helper()
	output := g.run(script) + "\n"
	for _, text := range texts {
		if !strings.Contains(output, text) {
			g.t.Fatalf("%s did not print %q:\n%s", script, text, output)
		}
	}
}

func decode[T any](g *guest, script string) (value T) {
	g.t.Helper()
	output := g.run(script)
	if err := json.Unmarshal([]byte(output), &value); err != nil {
		g.t.Fatalf("%s: %v:\n%s", script, err, output)
	}
	return value
}
