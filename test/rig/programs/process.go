package programs

import (
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/test/rig"
)

// Command is a command line. The programs are on its PATH, and the test's own SCOUT_ settings, proxies and profiles are not in its environment.
type Command struct {
	Args  []string
	Env   []string
	Stdin string
	Dir   string
	// Bin is a folder of programs to run in place of this tree's.
	Bin string
}

// Process is a started command. It is killed when the test ends.
type Process struct {
	t              testing.TB
	cmd            *exec.Cmd
	stdout, stderr *transcript
	done           chan struct{}
}

// Start starts the command.
func (c Command) Start(t testing.TB) *Process {
	t.Helper()
	path, bin := c.Args[0], c.Bin
	if bin == "" {
		bin = Dir(t)
	}
	if path == "scout" || path == "scout-hub" {
		path = filepath.Join(bin, path)
	}
	p := &Process{t: t, cmd: exec.Command(path, c.Args[1:]...), stdout: newTranscript(), stderr: newTranscript(), done: make(chan struct{})}
	inherited := slices.DeleteFunc(os.Environ(), func(entry string) bool {
		name, _, _ := strings.Cut(strings.ToUpper(entry), "=")
		return strings.HasPrefix(name, "SCOUT_") || strings.HasSuffix(name, "_PROXY") || name == "GOGC"
	})
	p.cmd.Env = slices.Concat(inherited, []string{"PATH=" + bin + ":" + os.Getenv("PATH"), "XDG_CONFIG_HOME=" + filepath.Join(os.DevNull, "none")}, c.Env)
	p.cmd.Dir, p.cmd.Stdin, p.cmd.Stdout, p.cmd.Stderr = c.Dir, strings.NewReader(c.Stdin), p.stdout.file, p.stderr.file
	// Its own group, so that what a script leaves in the background ends with it.
	p.cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGKILL}
	p.cmd.WaitDelay = time.Second // for input that it leaves unread
	if err := p.cmd.Start(); err != nil {
		t.Fatal(err)
	}
	go func() {
		_ = p.cmd.Wait() // the exit code is read from the process state
		_ = syscall.Kill(-p.PID(), syscall.SIGKILL)
		p.stdout.end()
		p.stderr.end()
		close(p.done)
	}()
	t.Cleanup(func() {
		p.Kill()
		if strings.Contains(p.Log(), "WARNING: DATA RACE") || strings.Contains(p.Log(), "\ngoroutine 1 [") {
			t.Errorf("%s crashed or raced:\n%s", c.Args[0], p.Log())
		}
	})
	return p
}

// Run runs the command to its end.
func (c Command) Run(t testing.TB) Result {
	t.Helper()
	return c.Start(t).Wait()
}

// PID returns the process id.
func (p *Process) PID() int { return p.cmd.Process.Pid }

// CPU returns all the time that a process used, once it has ended.
func (p *Process) CPU() time.Duration {
	<-p.done
	return p.cmd.ProcessState.UserTime() + p.cmd.ProcessState.SystemTime()
}

// Log returns the standard error so far.
func (p *Process) Log() string { return p.stderr.String() }

// Output returns the standard output so far.
func (p *Process) Output() string { return p.stdout.String() }

// Exited reports whether the process has ended.
func (p *Process) Exited() bool {
	select {
	case <-p.done:
		return true
	default:
		return false
	}
}

// Wait waits for the process to end by itself.
func (p *Process) Wait() Result {
	p.t.Helper()
	select {
	case <-p.done:
	case <-time.After(2 * rig.Timeout):
		p.t.Fatalf("%s did not end:\n%s", p.cmd, p.Log())
	}
	return Result{t: p.t, command: p.cmd.String(), Stdout: p.Output(), Stderr: p.Log(), Exit: p.cmd.ProcessState.ExitCode()}
}

// Stop sends SIGTERM and waits.
func (p *Process) Stop() Result {
	p.t.Helper()
	_ = p.cmd.Process.Signal(syscall.SIGTERM) // it may have ended
	return p.Wait()
}

// Kill sends SIGKILL and waits.
func (p *Process) Kill() {
	_ = p.cmd.Process.Kill() // it may have ended
	<-p.done
}

// Result is how a command ended.
type Result struct {
	Stdout, Stderr string
	Exit           int

	t       testing.TB
	command string
}

// OK fails the test unless the command succeeded.
func (r Result) OK() Result {
	r.t.Helper()
	return r.Fails(0)
}

// Fails fails the test unless the command exited with this kind's code and its error holds each text.
func (r Result) Fails(kind fault.Kind, texts ...string) Result {
	r.t.Helper()
	if r.Exit != int(kind) || slices.ContainsFunc(texts, func(text string) bool { return !strings.Contains(r.Stderr, text) }) {
		r.t.Fatalf("%s: exit %d, want %d and %q:\n%s%s", r.command, r.Exit, kind, texts, r.Stdout, r.Stderr)
	}
	return r
}

// JSON decodes the output of a command that succeeded.
func JSON[T any](r Result) T {
	r.t.Helper()
	var value T
	if err := json.Unmarshal([]byte(r.OK().Stdout), &value); err != nil {
		r.t.Fatalf("%s: %v:\n%s", r.command, err, r.Stdout)
	}
	return value
}

func logOnFailure(t testing.TB, name string, p *Process) {
	t.Cleanup(func() {
		if log := p.Log(); t.Failed() {
			t.Logf("the end of %s's log:\n%s", name, log[max(len(log)-4000, 0):])
		}
	})
}
