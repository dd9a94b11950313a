package exportdir

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"syscall"
	"time"

	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/span"
	"cyphers.example/scout/domain/text"
)

// maxOutput is how much of a failing command's last output goes into the warning.
const maxOutput = 300

// Command tells other programs that the files have been switched. Without an Argv it does nothing.
type Command struct {
	Argv  []string
	Limit span.Span
}

func (c Command) run(parent context.Context, dir string) error {
	if len(c.Argv) == 0 {
		return nil
	}
	ctx, cancel := context.WithTimeout(parent, c.Limit.Duration())
	defer cancel()
	var output tail
	cmd := exec.CommandContext(ctx, c.Argv[0], c.Argv[1:]...)
	cmd.Env, cmd.Stdout, cmd.Stderr = environment(dir), &output, &output
	// Its own group, so that the timeout ends its children too.
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }
	// A daemon that it starts may keep the output open.
	cmd.WaitDelay = time.Second

	err := cmd.Run()
	switch {
	case err == nil || errors.Is(err, exec.ErrWaitDelay):
		return nil
	case parent.Err() != nil:
		err = parent.Err()
	case ctx.Err() != nil:
		err = fmt.Errorf("it did not end within %s (--reload-timeout)", c.Limit)
	}
	// The arguments are left out, since they may hold a secret.
	return fault.LocalState.Errorf("the reload command %s failed: %w%s", text.Printable(c.Argv[0]), err, output).
		Hint("try it by hand as Scout's user; the new identity is exported and in use, and `scout run` tries the command again")
}

// environment keeps the token and systemd's notification settings from the command.
func environment(dir string) []string {
	inherited := slices.DeleteFunc(os.Environ(), func(entry string) bool {
		return strings.HasPrefix(entry, "SCOUT_TOKEN") || strings.HasPrefix(entry, "NOTIFY_SOCKET=") || strings.HasPrefix(entry, "WATCHDOG_")
	})
	return append(inherited, "SCOUT_EXPORT_DIR="+dir)
}

// tail keeps the end of what is written to it.
type tail []byte

func (t *tail) Write(p []byte) (int, error) {
	all := append(*t, p...)
	*t = slices.Clone(all[max(len(all)-maxOutput, 0):])
	return len(p), nil
}

func (t tail) String() string {
	words := strings.Fields(strings.ToValidUTF8(string(t), ""))
	if len(words) == 0 {
		return ""
	}
	return ": " + text.Printable(strings.Join(words, " "))
}
