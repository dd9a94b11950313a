// Package subprocess runs the commands that an operator configures on a host.
package subprocess

import (
	"context"
	"os"
	"os/exec"
	"slices"
	"strings"
	"syscall"
	"time"

	"cyphers.example/scout/domain/text"
)

// maxOutput is how much of a failing command's last output goes into its error.
const maxOutput = 300

// Command runs without a shell, and ends with ctx, as do its children. It is kept from the token and from systemd's
// notification settings. Run returns exec.ErrWaitDelay if it succeeded, and a daemon that it started keeps its output open.
func Command(ctx context.Context, argv []string, env ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, argv[0], argv[1:]...)
	cmd.Env = slices.Concat(slices.DeleteFunc(os.Environ(), func(entry string) bool {
		return strings.HasPrefix(entry, "SCOUT_TOKEN") || strings.HasPrefix(entry, "NOTIFY_SOCKET=") || strings.HasPrefix(entry, "WATCHDOG_")
	}), env)
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }
	cmd.WaitDelay = time.Second
	return cmd
}

// Tail keeps the end of what is written to it.
type Tail []byte

func (t *Tail) Write(p []byte) (int, error) {
	all := append(*t, p...)
	*t = slices.Clone(all[max(len(all)-maxOutput, 0):])
	return len(p), nil
}

// String is empty, or a colon and the output on one line.
func (t Tail) String() string {
	words := strings.Fields(strings.ToValidUTF8(string(t), ""))
	if len(words) == 0 {
		return ""
	}
	return ": " + text.Printable(strings.Join(words, " "))
}
