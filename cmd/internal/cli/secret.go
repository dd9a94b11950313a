package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"golang.org/x/term"

	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/text"
)

const (
	maxSecret     = 64 << 10
	standardInput = "-"
)

// Secret is a setting given as --NAME or in the file --NAME-file. For either, "-" means
// standard input.
type Secret struct{ direct, file *pflag.Flag }

// SecretFlags adds --NAME and --NAME-file. What says what it is: "the enrollment token".
func SecretFlags(flags *pflag.FlagSet, name, what string) Secret {
	flags.String(name, "", what+"; - reads it from standard input")
	flags.String(name+"-file", "", "`file` that holds "+what)
	return Secret{direct: flags.Lookup(name), file: flags.Lookup(name + "-file")}
}

// Given reports whether either flag was given. It reads nothing.
func (s Secret) Given() bool { return s.direct.Value.String() != "" || s.file.Value.String() != "" }

// Read returns the secret without surrounding space, or "" if none was given.
// Of the two flags, the one from the stronger source counts.
func (s Secret) Read(cmd *cobra.Command) (string, error) {
	direct, path := s.direct.Value.String(), s.file.Value.String()
	if direct != "" && path != "" && precedence(s.direct) == precedence(s.file) {
		return "", fault.Usage.Errorf("both --%s and --%s are given", s.direct.Name, s.file.Name).Hint("give only one")
	}
	if path == "" || direct != "" && precedence(s.direct) > precedence(s.file) {
		if direct != standardInput {
			return strings.TrimSpace(direct), nil
		}
		path = standardInput
	}
	if path != standardInput {
		return s.readFile(path)
	}
	if tty, ok := terminal(cmd); ok {
		return ask(cmd, tty, s.direct.Name)
	}
	return interruptible(cmd.Context(), func() (string, error) { return s.readAll(cmd.InOrStdin(), "standard input") })
}

// ReadOrAsk is Read, but asks on the terminal for a secret that was not given.
func (s Secret) ReadOrAsk(cmd *cobra.Command, prompt string) (string, error) {
	if s.Given() {
		return s.Read(cmd)
	}
	tty, ok := terminal(cmd)
	if !ok {
		return "", fault.Usage.Errorf("no %s is given, and there is no terminal to ask on", s.direct.Name).
			Hint("use --%s FILE, or --%s - to read standard input", s.file.Name, s.direct.Name)
	}
	return ask(cmd, tty, prompt)
}

// ReadOrAskTwice is ReadOrAsk for a new password, where a typo would lock its owner out.
func (s Secret) ReadOrAskTwice(cmd *cobra.Command, prompt string) (string, error) {
	first, err := s.ReadOrAsk(cmd, prompt)
	if err != nil || s.Given() {
		return first, err
	}
	second, err := s.ReadOrAsk(cmd, "Again")
	if err == nil && first != second {
		return "", fault.Usage.Errorf("the two entries differ").Hint("try again; nothing was changed")
	}
	return second, err
}

func (s Secret) readFile(path string) (string, error) {
	file, err := os.Open(path)
	if err != nil {
		// The path is left out: it is the secret itself if the two flags were mixed up.
		return "", fault.Usage.Errorf("cannot open the file that --%s names: %w", s.file.Name, errors.Unwrap(err)).
			Hint("check the path and who may read it")
	}
	defer file.Close()
	return s.readAll(file, path)
}

func (s Secret) readAll(from io.Reader, where string) (string, error) {
	content, err := io.ReadAll(io.LimitReader(from, maxSecret+1))
	secret := strings.TrimSpace(string(text.Decode(content)))
	refuse := func(why string) (string, error) {
		return "", fault.Usage.Errorf("cannot read the %s from %s: %s", s.direct.Name, where, why).
			Hint("it should hold the %s and nothing else", s.direct.Name)
	}
	switch {
	case err != nil:
		return refuse(err.Error())
	case len(content) > maxSecret:
		return refuse("it is too long")
	case secret == "":
		return refuse("it is empty")
	}
	return secret, nil
}

// ReadFile reads at most limit bytes of the file that an argument names, or of standard input for "-".
func ReadFile(cmd *cobra.Command, path string, limit int64) ([]byte, error) {
	if path == standardInput {
		return io.ReadAll(io.LimitReader(cmd.InOrStdin(), limit))
	}
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return io.ReadAll(io.LimitReader(file, limit))
}

func terminal(cmd *cobra.Command) (fd int, ok bool) {
	file, ok := cmd.InOrStdin().(*os.File)
	if !ok {
		return 0, false
	}
	return int(file.Fd()), term.IsTerminal(int(file.Fd()))
}

func ask(cmd *cobra.Command, tty int, prompt string) (string, error) {
	// An interrupt would otherwise leave the terminal without echo.
	if before, err := term.GetState(tty); err == nil {
		defer func() { _ = term.Restore(tty, before) }()
	}
	fmt.Fprintf(cmd.ErrOrStderr(), "%s: ", text.Printable(prompt))
	defer fmt.Fprintln(cmd.ErrOrStderr())
	return interruptible(cmd.Context(), func() (string, error) {
		typed, err := term.ReadPassword(tty)
		if secret := strings.TrimSpace(string(typed)); err == nil && secret != "" {
			return secret, nil
		}
		return "", fault.Usage.Errorf("nothing was entered")
	})
}

// interruptible lets Ctrl-C end a read that cannot be cancelled.
func interruptible(ctx context.Context, read func() (string, error)) (string, error) {
	var secret string
	done := make(chan error, 1)
	go func() {
		var err error
		secret, err = read()
		done <- err
	}()
	select {
	case err := <-done:
		return secret, err
	case <-ctx.Done():
		return "", fault.Usage.Errorf("interrupted while waiting for input")
	}
}
