// Run is `go test` for `make test`. It also names each skipped test with its reason,
// which `go test` keeps quiet about, and under CI it counts a skip as a failure.
package main

import (
	"bufio"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"
)

func main() {
	if err := run(os.Args[1:], os.Stdout, os.Getenv("CI") != ""); err != nil {
		fmt.Fprintln(os.Stderr, "FAIL:", err)
		os.Exit(1)
	}
}

func run(args []string, out io.Writer, ci bool) error {
	tests := exec.Command("go", append([]string{"test", "-json"}, args...)...)
	tests.Stderr = os.Stderr
	events, err := tests.StdoutPipe()
	if err != nil {
		return err
	}
	if err := tests.Start(); err != nil {
		return err
	}
	r := report{out: out, output: map[test][]string{}}
	err = errors.Join(r.follow(events), tests.Wait())

	fmt.Fprintf(out, "\n%d passed, %d failed, %d skipped\n", r.passed, len(r.failed), len(r.skipped))
	for _, line := range append(r.skipped, r.failed...) {
		fmt.Fprintln(out, line)
	}
	if err == nil && ci && len(r.skipped) > 0 {
		return errors.New("CI skips nothing")
	}
	return err
}

type test struct{ Package, Test string }

// event is a line of `go test -json`.
type event struct {
	test
	Action, Output string
}

type report struct {
	out             io.Writer
	output          map[test][]string // of the tests that are still running
	passed          int
	failed, skipped []string
}

func (r *report) follow(events io.Reader) error {
	lines := bufio.NewScanner(events)
	lines.Buffer(nil, 16<<20)
	for lines.Scan() {
		var e event
		if json.Unmarshal(lines.Bytes(), &e) != nil {
			e = event{Action: "output", Output: lines.Text() + "\n"}
		}
		if e.Test == "" {
			r.packageEvent(e)
		} else {
			r.testEvent(e)
		}
	}
	return lines.Err()
}

func (r *report) packageEvent(e event) {
	if e.Output != "PASS\n" && !strings.HasSuffix(e.Output, "[no test files]\n") {
		fmt.Fprint(r.out, e.Output)
	}
	if e.Action != "fail" {
		return
	}
	// A timeout or a crash ends the package with tests unfinished, and their output says why.
	for unfinished := range r.output {
		if unfinished.Package == e.Package {
			r.testEvent(event{test: unfinished, Action: "fail"})
		}
	}
}

func (r *report) testEvent(e event) {
	output := r.output[e.test]
	switch e.Action {
	case "output":
		if !strings.HasPrefix(e.Output, "=== ") && !strings.HasPrefix(strings.TrimSpace(e.Output), "--- SKIP") {
			output = append(output, e.Output)
		}
		r.output[e.test] = output
		return
	case "pass":
		r.passed++
	case "fail":
		fmt.Fprint(r.out, strings.Join(output, ""))
		r.failed = append(r.failed, fmt.Sprintf("failed:  %s %s", e.Package, e.Test))
	case "skip":
		reason := "no reason given"
		if len(output) > 0 {
			reason = strings.TrimSpace(output[len(output)-1])
		}
		r.skipped = append(r.skipped, fmt.Sprintf("skipped: %s %s (%s)", e.Package, e.Test, reason))
	default:
		return
	}
	delete(r.output, e.test)
}
