package cluster

import (
	"context"
	"fmt"
	"path/filepath"
	"slices"
	"sync"
	"testing"
	"time"

	"cyphers.example/scout/adapters/statedir"
	"cyphers.example/scout/app/agent"
	"cyphers.example/scout/app/periodic"
	"cyphers.example/scout/test/rig"
	"cyphers.example/scout/test/rig/hosttest"
	"cyphers.example/scout/test/rig/swarm"
)

const (
	// At each tick one new host enrolls and one Scout rotates.
	tick = 400 * time.Millisecond
	// Each of them has this long, and is asked once, as by `scout enroll` and `scout rotate`.
	promised = time.Minute
)

// traffic is steady enrollment and rotation by Scout's own code.
type traffic struct {
	t     *testing.T
	fleet *swarm.Swarm
	dir   string

	mu        sync.Mutex
	phase     *phase
	ticks     int
	open      []int // the ticks that are not over
	enrolled  []agent.Status
	rotations int
}

// phase holds the slowest of the requests that began during one kind of sickness.
type phase struct {
	name                 string
	ticks                int
	enrollment, rotation time.Duration
}

// start runs the traffic until stop is called, which waits for the open requests. It leaves ticks out
// while atOnce are open, or a slow machine would never catch up.
func (l *traffic) start(atOnce int) (stop func()) {
	var work sync.WaitGroup
	ticking, cancel := context.WithCancel(l.t.Context())
	slots := make(chan struct{}, atOnce)
	work.Go(func() {
		periodic.Every(ticking, tick, func() {
			slots <- struct{}{}
			work.Go(func() {
				l.tick()
				<-slots
			})
		})
	})
	stop = func() {
		cancel()
		work.Wait()
	}
	l.t.Cleanup(stop)
	return stop
}

func (l *traffic) tick() {
	var n int
	var p *phase
	l.locked(func() {
		n, p = l.ticks, l.phase
		l.open = append(l.open, n)
		l.ticks++
		p.ticks++
	})
	defer l.locked(func() { l.open = slices.DeleteFunc(l.open, func(open int) bool { return open == n }) })

	var both sync.WaitGroup
	both.Go(func() {
		l.measure(p.name+": an enrollment", &p.enrollment, func(ctx context.Context) error { return l.enroll(ctx, n) })
	})
	both.Go(func() {
		l.measure(p.name+": a rotation", &p.rotation, func(ctx context.Context) error { return l.rotate(ctx, n) })
	})
	both.Wait()
}

func (l *traffic) measure(what string, slowest *time.Duration, do func(context.Context) error) {
	began := time.Now()
	ctx, cancel := context.WithTimeout(l.t.Context(), promised)
	defer cancel()
	if err := do(ctx); err != nil && l.t.Context().Err() == nil {
		l.t.Errorf("%s failed after %.1f s: %v", what, time.Since(began).Seconds(), err)
	}
	l.locked(func() { *slowest = max(*slowest, time.Since(began)) })
}

func (l *traffic) enroll(ctx context.Context, n int) error {
	settings := l.fleet.Settings
	settings.Profile.Hostname = fmt.Sprint("new-", n)
	settings.DataDir = filepath.Join(l.dir, settings.Profile.Hostname)
	dir := rig.Must(statedir.Open(settings.DataDir))
	defer dir.Close()
	config := hosttest.Config(settings)
	config.Dir = dir
	host := agent.New(config)
	_, err := host.Enroll(ctx)
	if err == nil {
		l.locked(func() { l.enrolled = append(l.enrolled, host.Status()) })
	}
	return err
}

func (l *traffic) rotate(ctx context.Context, n int) error {
	err := l.fleet.Scouts[n%len(l.fleet.Scouts)].Rotate(ctx, "")
	if err == nil {
		l.locked(func() { l.rotations++ })
	}
	return err
}

// await waits for n more ticks, and until those and all earlier ones are over.
func (l *traffic) await(n int) {
	l.t.Helper()
	l.locked(func() { n += l.ticks })
	rig.Eventually(l.t, "enrollment and rotation to go on", func() (over bool) {
		l.locked(func() { over = l.ticks >= n && (len(l.open) == 0 || l.open[0] >= n) })
		return over
	})
}

func (l *traffic) locked(do func()) {
	l.mu.Lock()
	defer l.mu.Unlock()
	do()
}
