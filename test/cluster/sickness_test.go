package cluster

import (
	"net/url"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"cyphers.example/scout/domain/span"
	"cyphers.example/scout/test/rig"
	"cyphers.example/scout/test/rig/relay"
	"cyphers.example/scout/test/rig/softhsm"
)

// target is a Hub with its own way to the database and its own HSM, so that it can be sick alone.
type target struct {
	*member
	name    string // also that of its database sessions
	network *relay.Relay
	token   *softhsm.Token
}

type sickness struct {
	name string
	// warning is what the Hub shows while it is not ready. It is empty if the Hub does not answer, or stays ready.
	warning string
	// restarts is set if the Hub loses its connections, and stopped if it does nothing until it is cured.
	restarts, stopped bool
	begin             func(c *campaign, h *target) (cure func())
}

var (
	twoHoursAhead = clockAhead("clock 2 h ahead", 2*time.Hour)
	daysAhead     = clockAhead("clock 400 days ahead", 400*span.Day)

	frozen = sickness{name: "frozen", stopped: true, begin: func(_ *campaign, h *target) func() {
		rig.Check(syscall.Kill(h.PID(), syscall.SIGSTOP))
		return func() { rig.Check(syscall.Kill(h.PID(), syscall.SIGCONT)) }
	}}
	databaseLost = sickness{name: "database lost", warning: "database_unavailable", begin: func(_ *campaign, h *target) func() {
		h.network.Block()
		return h.network.Heal
	}}
	databaseFrozen = sickness{name: "database frozen", warning: "database_unavailable", begin: func(_ *campaign, h *target) func() {
		h.network.Silence()
		return h.network.Heal
	}}
	cutOffWriting = sickness{name: "cut off while writing", warning: "database_unavailable", begin: func(c *campaign, h *target) func() {
		c.cutOffWithTheLock(h, func() {})
		return h.network.Heal
	}}
	cutOffStarting = sickness{name: "cut off while starting", restarts: true, stopped: true, begin: func(c *campaign, h *target) func() {
		c.cutOffWithTheLock(h, func() {
			h.Stop()
			h.Start()
		})
		return func() {
			h.network.Heal()
			h.Stop()
			h.Serve()
		}
	}}
	// The cure leaves the connections to the standby open, so the Hub must leave them by itself.
	onStandby = sickness{name: "on a read-only standby", warning: "database_read_only", begin: func(c *campaign, h *target) func() {
		h.reroute(c.standby().Addr)
		return func() { h.network.SetTarget(c.postgres.Addr) }
	}}
	pooled = sickness{name: "behind PgBouncer in transaction mode", warning: "database_pooler", begin: func(c *campaign, h *target) func() {
		h.reroute(rig.Must(url.Parse(c.pooler())).Host)
		return func() { h.reroute(c.postgres.Addr) }
	}}
	keyUnavailable = sickness{name: "CA key unavailable", warning: "key_failing", begin: func(_ *campaign, h *target) func() {
		h.token.Remove()
		return h.token.Return
	}}
	// With a file size limit of 0, every write to a file fails as on a full disk, the log's too.
	diskFull = sickness{name: "disk full", begin: func(_ *campaign, h *target) func() {
		var usual unix.Rlimit
		rig.Check(unix.Prlimit(h.PID(), unix.RLIMIT_FSIZE, nil, &usual))
		rig.Check(unix.Prlimit(h.PID(), unix.RLIMIT_FSIZE, &unix.Rlimit{Max: usual.Max}, nil))
		return func() { rig.Check(unix.Prlimit(h.PID(), unix.RLIMIT_FSIZE, &usual, nil)) }
	}}
)

func clockAhead(name string, offset time.Duration) sickness {
	return sickness{name: name, warning: "clock_wrong", restarts: true, begin: func(_ *campaign, h *target) func() {
		h.Stop().OK()
		h.SetClock(offset).Serve()
		return func() { h.SetClock(0) }
	}}
}

func (h *target) reroute(database string) {
	h.network.SetTarget(database)
	h.network.Cut()
}

// cutOffWithTheLock silences a Hub's way to the database while it holds the lock that every write needs.
func (c *campaign) cutOffWithTheLock(h *target, prepare func()) {
	const delay = 50 * time.Millisecond
	observer := c.session("SELECT")
	holds := func() (held bool) {
		rig.Check(observer.QueryRow(c.t.Context(), `SELECT EXISTS (SELECT 1 FROM pg_locks JOIN pg_stat_activity USING (pid)
			WHERE locktype = 'advisory' AND granted AND application_name = $1)`, h.name).Scan(&held))
		return held
	}
	rig.Eventually(c.t, "a Hub to be cut off with the lock", func() bool {
		h.network.Heal()
		h.network.Delay(delay)
		prepare()
		rig.Eventually(c.t, "a Hub to take the lock", holds)
		h.network.Silence()
		time.Sleep(4 * delay) // a commit may have been on its way
		if holds() {
			return true
		}
		h.network.Cut()
		return false
	})
}
