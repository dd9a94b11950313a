// Package swarm runs many Scouts in the test's own process. Each is the real client code, wired
// as the scout program wires it, with a file key and a data directory of its own.
package swarm

import (
	"context"
	"log/slog"
	"path/filepath"
	"strconv"
	"sync"
	"syscall"
	"testing"

	"cyphers.example/scout/app/agent"
	"cyphers.example/scout/domain/message"
	"cyphers.example/scout/test/rig"
	"cyphers.example/scout/test/rig/hosttest"
	"cyphers.example/scout/test/rig/programs"
)

// atOnce is how many Scouts are on their way from nothing to connected at a time.
const atOnce = 16

// Swarm is a fleet. Its Scouts run until Stop, or the end of the test.
type Swarm struct {
	// Settings are given to the Scouts that are added next.
	Settings agent.Settings
	// Scouts are in the order in which they were added.
	Scouts []*agent.Agent

	t       testing.TB
	dir     string
	ctx     context.Context
	stop    context.CancelFunc
	running sync.WaitGroup
	warned  warnings
}

// New returns an empty swarm. The invitation needs a use for each Scout that is added.
func New(t testing.TB, invitation programs.Invitation) *Swarm {
	t.Helper()
	s := &Swarm{t: t, dir: t.TempDir(), Settings: hosttest.Settings(t, invitation), warned: warnings{counts: map[string]int{}, last: map[string]string{}}}
	s.ctx, s.stop = context.WithCancel(context.Background())
	t.Cleanup(s.Stop)
	return s
}

// Add starts n more Scouts as `scout run` would, and returns when each has enrolled and connected.
func (s *Swarm) Add(n int) *Swarm {
	s.t.Helper()
	var files syscall.Rlimit
	if err := syscall.Getrlimit(syscall.RLIMIT_NOFILE, &files); err != nil || files.Cur < uint64(len(s.Scouts)+n+256) {
		s.t.Fatalf("%d Scouts need a descriptor each, and `ulimit -Hn` allows %d", len(s.Scouts)+n, files.Cur)
	}
	type start struct {
		scout *agent.Agent
		ended chan error
	}
	var starting []start
	awaitOldest := func() {
		oldest := starting[0]
		starting = starting[1:]
		defer func() {
			if !oldest.scout.Status().Connected && s.t.Failed() {
				s.t.Logf("its warnings: %v", oldest.scout.Status().Warnings)
			}
		}()
		rig.Eventually(s.t, "a Scout to enroll and connect", func() bool {
			if len(oldest.ended) > 0 {
				s.t.Fatalf("a Scout ended: %v", <-oldest.ended)
			}
			return oldest.scout.Status().Connected
		})
	}
	for range n {
		if len(starting) == atOnce {
			awaitOldest()
		}
		next := start{s.newScout(), make(chan error, 1)}
		s.running.Go(func() { next.ended <- next.scout.Run(s.ctx, func() {}) })
		s.Scouts, starting = append(s.Scouts, next.scout), append(starting, next)
	}
	for len(starting) > 0 {
		awaitOldest()
	}
	return s
}

func (s *Swarm) newScout() *agent.Agent {
	settings := s.Settings
	settings.Profile.Hostname = "host-" + strconv.Itoa(len(s.Scouts))
	settings.DataDir = filepath.Join(s.dir, settings.Profile.Hostname)
	config := hosttest.Config(settings)
	config.Dir, config.Version, config.Log = dir(settings.DataDir), "swarm", slog.New(&s.warned)
	return agent.New(config)
}

// Count returns how many Scouts have a status like this.
func (s *Swarm) Count(like func(agent.Status) bool) (n int) {
	for _, scout := range s.Scouts {
		if like(scout.Status()) {
			n++
		}
	}
	return n
}

// Connected returns how many Scouts hold a connection to a broker.
func (s *Swarm) Connected() int {
	return s.Count(func(status agent.Status) bool { return status.Connected })
}

// Stop ends every Scout, and waits.
func (s *Swarm) Stop() {
	s.stop()
	s.running.Wait()
}

// Warned returns how often a Scout has raised a warning, since the start, and the last one's text.
func (s *Swarm) Warned(code message.WarningCode) (n int, last string) {
	s.warned.mu.Lock()
	defer s.warned.mu.Unlock()
	return s.warned.counts[string(code)], s.warned.last[string(code)]
}

// warnings is a log that only counts warnings, by their codes.
type warnings struct {
	mu     sync.Mutex
	counts map[string]int
	last   map[string]string
}

func (*warnings) Enabled(_ context.Context, level slog.Level) bool { return level >= slog.LevelWarn }
func (w *warnings) WithAttrs([]slog.Attr) slog.Handler             { return w }
func (w *warnings) WithGroup(string) slog.Handler                  { return w }

func (w *warnings) Handle(_ context.Context, record slog.Record) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	for attr := range record.Attrs {
		if attr.Key == "code" {
			w.counts[attr.Value.String()]++
			w.last[attr.Value.String()] = record.Message
		}
	}
	return nil
}
