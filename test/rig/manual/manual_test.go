package manual_test

import (
	"fmt"
	"strings"
	"testing"

	"cyphers.example/scout/test/rig/manual"
)

const path = "test/rig/manual/testdata/page.md"

func TestBlocksRunAsTypedAndStopAtTheFirstFailure(t *testing.T) {
	page := manual.Open(t, path)
	shell := manual.Shell{T: t, Env: []string{"WHERE=here"}, Replace: map[string]string{"AGENT": "web-1"}}
	if got := page.Run(shell, "Greeting").Stdout; got != "web-1 AGENTS here\n" {
		t.Errorf("printed %q", got)
	}
	if got := page.Step(shell, "Failing", 1); got.Exit != 1 || got.Stdout != "" {
		t.Errorf("exit %d, printed %q", got.Exit, got.Stdout)
	}
}

type spy struct {
	testing.TB
	cleanup func()
	errors  string
}

func (s *spy) Cleanup(f func())                  { s.cleanup = f }
func (s *spy) Errorf(format string, args ...any) { s.errors += fmt.Sprintf(format, args...) }

func TestABlockThatWasNeverRunFailsTheTest(t *testing.T) {
	owner := &spy{TB: t}
	manual.Open(owner, path).Run(manual.Shell{T: t}, "Greeting")
	owner.cleanup()
	if !strings.Contains(owner.errors, `page.md:16: the block under "Failing"`) || strings.Contains(owner.errors, "Greeting") {
		t.Errorf("reported %q", owner.errors)
	}
}
