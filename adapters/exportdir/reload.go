package exportdir

import (
	"context"
	"errors"
	"fmt"
	"os/exec"

	"cyphers.example/scout/adapters/internal/subprocess"
	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/span"
	"cyphers.example/scout/domain/text"
)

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
	var output subprocess.Tail
	cmd := subprocess.Command(ctx, c.Argv, "SCOUT_EXPORT_DIR="+dir)
	cmd.Stdout, cmd.Stderr = &output, &output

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
