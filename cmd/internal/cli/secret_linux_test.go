package cli

import (
	"context"
	"fmt"
	"io"
	"os"
	"strings"
	"testing"

	"github.com/spf13/cobra"
	"golang.org/x/sys/unix"

	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/test/rig"
)

func TestASecretReadsTheSameFromAnywhere(t *testing.T) {
	for _, flags := range []string{"--token s3", "--token -", "--token-file -", "--token-file " + saved(t, "\xff\xfes\x003\x00\r\x00\n\x00")} {
		s := sample{stdin: strings.NewReader(" s3 \r\n")}
		s.run(t, "serve "+flags).want(t, 0)
		if s.token != "s3" {
			t.Errorf("%s: got %q", flags, s.token)
		}
	}
}

func TestTheStrongerOfASecretsTwoFlagsCounts(t *testing.T) {
	s := sample{defaultConfig: saved(t, "token_file = '/absent'")}
	t.Setenv("SCOUT_HUB_TOKEN", "env\n")
	for line, want := range map[string]string{"serve": "env", "serve --token-file " + saved(t, "flag"): "flag"} {
		s.run(t, line).want(t, 0)
		if s.token != want {
			t.Errorf("got %q, want %q", s.token, want)
		}
	}
}

func TestAnUnusableSecretIsRefusedUnspoken(t *testing.T) {
	for flags, words := range map[string]string{
		"--token hunter2 --token-file f":   "give only one",
		"--token-file hunter2":             "no such file",
		"--token-file " + saved(t, "\r\n"): "it is empty",
		"--token-file /dev/zero":           "too long",
	} {
		new(sample).run(t, "serve "+flags).want(t, fault.Usage, words)
	}
}

func openTerminal(t *testing.T) (keyboard, tty *os.File, echoes func() bool) {
	keyboard, err := os.OpenFile("/dev/ptmx", os.O_RDWR|unix.O_NOCTTY, 0)
	if err != nil {
		t.Fatal(err)
	}
	_ = unix.IoctlSetPointerInt(int(keyboard.Fd()), unix.TIOCSPTLCK, 0)
	number, err := unix.IoctlGetInt(int(keyboard.Fd()), unix.TIOCGPTN)
	if err != nil {
		t.Fatal(err)
	}
	if tty, err = os.OpenFile(fmt.Sprint("/dev/pts/", number), os.O_RDWR|unix.O_NOCTTY, 0); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { keyboard.Close(); tty.Close() })
	return keyboard, tty, func() bool {
		state, err := unix.IoctlGetTermios(int(tty.Fd()), unix.TCGETS)
		return err == nil && state.Lflag&unix.ECHO != 0
	}
}

func TestANewPasswordIsAskedTwiceOnATerminal(t *testing.T) {
	var s sample
	s.action = func(cmd *cobra.Command) (err error) {
		s.token, err = s.secret.ReadOrAskTwice(cmd, "Password")
		return err
	}
	keyboard, tty, _ := openTerminal(t)
	s.stdin = tty
	fmt.Fprint(keyboard, "hunter2\nhunter3\nhunter2\nhunter2\n")
	s.run(t, "serve").want(t, fault.Usage, "differ")
	s.run(t, "serve").want(t, 0, "Password: \nAgain: \n")
	if s.token != "hunter2" {
		t.Errorf("got %q", s.token)
	}
	s.stdin = io.MultiReader()
	s.run(t, "serve").want(t, fault.Usage, "no terminal", "--token-file")
}

func TestAnInterruptedPromptTurnsEchoBackOn(t *testing.T) {
	_, tty, echoes := openTerminal(t)
	ctx, interrupt := context.WithCancel(t.Context())
	s := sample{stdin: tty}
	s.action = func(cmd *cobra.Command) error {
		cmd.SetContext(ctx)
		_, err := s.secret.ReadOrAsk(cmd, "Password")
		return err
	}
	done := make(chan outcome)
	go func() { done <- s.run(t, "serve") }()
	rig.Eventually(t, "echo to go off", func() bool { return !echoes() })
	interrupt()
	(<-done).want(t, fault.Usage, "interrupted")
	if !echoes() {
		t.Error("echo stayed off")
	}
}
