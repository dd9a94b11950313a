// Package manual runs the sh blocks of a Markdown page as a reader types them.
package manual

import (
	"cmp"
	"flag"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"cyphers.example/scout/test/rig"
	"cyphers.example/scout/test/rig/programs"
)

// Page is a page of the manual. Parallel subtests may share one.
type Page struct {
	path   string
	blocks []*block
}

type block struct {
	heading, script string
	line            int
	ran             atomic.Bool
}

// Open reads a page, named from the top of the tree. The test fails at its end if a block was never run.
func Open(t testing.TB, path string) *Page {
	t.Helper()
	text, err := os.ReadFile(filepath.Join(programs.Root(t), path))
	if err != nil {
		t.Fatal(err)
	}
	page := &Page{path: path, blocks: parse(string(text))}
	t.Cleanup(func() {
		someSubtestsOnly := strings.Contains(flag.Lookup("test.run").Value.String(), "/")
		if t.Failed() || t.Skipped() || someSubtestsOnly {
			return
		}
		for _, b := range page.blocks {
			if !b.ran.Load() {
				t.Errorf("%s:%d: the block under %q was never run", path, b.line, b.heading)
			}
		}
	})
	return page
}

func parse(text string) (blocks []*block) {
	var heading, indent string
	var open *block
	for number, line := range strings.Split(text, "\n") {
		before, language, fence := strings.Cut(line, "```")
		fence = fence && strings.TrimSpace(before) == ""
		switch {
		case fence && open == nil:
			open, indent = &block{heading: heading, line: number + 1}, before
			if strings.TrimSpace(language) == "sh" {
				blocks = append(blocks, open)
			}
		case fence:
			open = nil
		case open != nil:
			open.script += strings.TrimPrefix(line, indent) + "\n"
		case strings.HasPrefix(line, "#"):
			heading = strings.TrimSpace(strings.TrimLeft(line, "#"))
		}
	}
	return blocks
}

// Shell is a reader's terminal. The built programs are on its PATH.
type Shell struct {
	T testing.TB
	// Env stands in for default paths and ports, as in SCOUT_DATA_DIR=….
	Env []string
	// Replace maps placeholders, such as AGENT or /srv/backups, to what the reader puts there.
	// They match as whole words, the longest first.
	Replace map[string]string
	// Dir is the working directory: a new one for each script unless set.
	Dir   string
	Stdin string
	// Terminal runs the script on a terminal, at which Stdin is typed. All that it shows is then in Stdout.
	Terminal bool
}

// Run runs the blocks under the headings, or with none given the whole page, as one script that must succeed.
func (p *Page) Run(shell Shell, headings ...string) programs.Result {
	shell.T.Helper()
	if len(headings) == 0 {
		return shell.start(p.blocks, "").Wait().OK()
	}
	var blocks []*block
	for _, heading := range headings {
		blocks = append(blocks, p.under(shell.T, heading)...)
	}
	return shell.start(blocks, "").Wait().OK()
}

// Step runs the nth block under a heading, counted from 1, and leaves the result to the caller.
func (p *Page) Step(shell Shell, heading string, n int) programs.Result {
	shell.T.Helper()
	return p.Start(shell, heading, n).Wait()
}

// Start starts the nth block under a heading. What it leaves in the background runs until the test ends.
func (p *Page) Start(shell Shell, heading string, n int) *programs.Process {
	shell.T.Helper()
	blocks := p.under(shell.T, heading)
	if n < 1 || n > len(blocks) {
		shell.T.Fatalf("%s has no block %d under %q", p.path, n, heading)
	}
	return shell.start(blocks[n-1:n], "wait\n")
}

// Exempt marks the blocks under a heading as ones that the test need not run.
func (p *Page) Exempt(t testing.TB, heading string) {
	t.Helper()
	for _, b := range p.under(t, heading) {
		b.ran.Store(true)
	}
}

func (p *Page) under(t testing.TB, heading string) []*block {
	t.Helper()
	blocks := slices.DeleteFunc(slices.Clone(p.blocks), func(b *block) bool { return b.heading != heading })
	if len(blocks) == 0 {
		t.Fatalf("%s has no sh block under %q", p.path, heading)
	}
	return blocks
}

func (s Shell) start(blocks []*block, last string) *programs.Process {
	s.T.Helper()
	var script string
	for _, b := range blocks {
		b.ran.Store(true)
		script += b.script
	}
	if s.Dir == "" {
		s.Dir = s.T.TempDir()
	}
	command := programs.Command{Args: []string{"sh", "-ec", fillIn(script, s.Replace) + last}, Env: s.Env, Dir: s.Dir, Stdin: s.Stdin}
	if s.Terminal {
		rig.Need(s.T, "script")
		command.Env = slices.Concat(s.Env, []string{"SHELL=/bin/sh"})
		command.Args = []string{"script", "--quiet", "--return", "--command", "set -e\n" + command.Args[2], "/dev/null"}
	}
	return command.Start(s.T)
}

var wordStart, wordEnd = regexp.MustCompile(`^\w`), regexp.MustCompile(`\w$`)

func fillIn(script string, values map[string]string) string {
	if len(values) == 0 {
		return script
	}
	var patterns []string
	for _, name := range slices.SortedFunc(maps.Keys(values), func(a, b string) int { return cmp.Compare(len(b), len(a)) }) {
		pattern := regexp.QuoteMeta(name)
		if wordStart.MatchString(name) {
			pattern = `\b` + pattern
		}
		if wordEnd.MatchString(name) {
			pattern += `\b`
		}
		patterns = append(patterns, pattern)
	}
	return regexp.MustCompile(strings.Join(patterns, "|")).ReplaceAllStringFunc(script, func(name string) string { return values[name] })
}
