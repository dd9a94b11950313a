// Package joincommand gets a host its OIDC token, from a command that the operator names.
package joincommand

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os/exec"
	"regexp"
	"strings"

	"cyphers.example/scout/adapters/internal/subprocess"
	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/join"
	"cyphers.example/scout/domain/span"
	"cyphers.example/scout/domain/text"
)

// maxToken leaves room for the rest of a request.
const maxToken = 32 << 10

var (
	compactJWS = regexp.MustCompile(`^[\w-]+\.[\w-]+\.[\w-]*$`)
	// tokenLike finds what `set -x` or `curl -v` prints of a token, even if its start is cut off.
	tokenLike = regexp.MustCompile(`[\w.-]*[\w-]{40}[\w.-]*`)
)

// Command implements ports.OIDCTokenSource.
type Command struct {
	Argv  []string
	Limit span.Span
}

// Token runs the command. A failure is transient, since a provider may be away, unless the program cannot be run.
func (c Command) Token(parent context.Context, audience join.Audience) (join.Token, error) {
	ctx, cancel := context.WithTimeout(parent, c.Limit.Duration())
	defer cancel()
	argv := make([]string, len(c.Argv))
	for i, word := range c.Argv {
		argv[i] = strings.ReplaceAll(word, "{audience}", string(audience))
	}
	var stdout boundedOutput
	var stderr subprocess.Tail
	cmd := subprocess.Command(ctx, argv, "SCOUT_JOIN_AUDIENCE="+string(audience))
	cmd.Stdout, cmd.Stderr = &stdout, &stderr

	err, kind := cmd.Run(), fault.Unreachable
	token := strings.TrimSpace(string(text.Decode(stdout.kept)))
	switch {
	case stdout.tooLong:
		err = fmt.Errorf("it printed more than %d bytes", maxToken)
	case (err == nil || errors.Is(err, exec.ErrWaitDelay)) && compactJWS.MatchString(token):
		return join.Token(token), nil
	case err == nil || errors.Is(err, exec.ErrWaitDelay):
		err = fmt.Errorf("its output of %d bytes is not a JWT alone", len(token))
	case parent.Err() != nil:
		err = parent.Err()
	case ctx.Err() != nil:
		err = fmt.Errorf("it did not end within %s (--join-timeout)", c.Limit)
	case errors.Is(err, exec.ErrNotFound) || errors.Is(err, fs.ErrNotExist) || errors.Is(err, fs.ErrPermission):
		kind = fault.Usage
	}
	// The arguments and the output are left out, since they may hold a secret.
	return "", kind.Errorf("the join command %s failed: %w%s", text.Printable(c.Argv[0]), err, tokenLike.ReplaceAllString(stderr.String(), "[hidden]")).
		Hint("try it by hand as Scout's user: it must print an OIDC token for {audience} or $SCOUT_JOIN_AUDIENCE, and nothing else")
}

type boundedOutput struct {
	kept    []byte
	tooLong bool
}

// Write fails past the limit, which closes the command's pipe.
func (o *boundedOutput) Write(p []byte) (int, error) {
	if o.tooLong = len(o.kept)+len(p) > maxToken; o.tooLong {
		return 0, fs.ErrClosed
	}
	o.kept = append(o.kept, p...)
	return len(p), nil
}
