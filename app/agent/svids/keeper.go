// Package svids keeps the identities of a host's workloads. It fetches them ahead of need, checks all that the Hub
// returns, and stores them, so that a service keeps its identity through an outage of the Hub, reboots included.
//
// Three loops share the state: one fetches, one saves, and one follows the clock. So neither a frozen Hub nor a slow
// disk delays the others. In a deployment without rules, none of them starts.
package svids

import (
	"context"
	"log/slog"
	"sync"
	"time"

	"cyphers.example/scout/domain/message"
	"cyphers.example/scout/domain/workload"
	"cyphers.example/scout/ports"
)

// The warnings, beside message.WorkloadRenewalOverdue, and the one notice.
const (
	UpdateFailed message.WarningCode = "workload_update_failed"
	NotStored    message.WarningCode = "workloads_not_stored"
	InMemory     message.WarningCode = "workloads_in_memory"
)

// pollInterval is how often the clocks are read, because timers stop while a host sleeps and do not notice a step.
const pollInterval = 5 * time.Second

// Hub is a connection to a Hub that has matched the pin.
type Hub interface {
	ports.WorkloadClient
	Close()
}

// Config is all that a Keeper touches. All of it is required.
type Config struct {
	Host ports.IdentitySource
	// Dial connects as the host. With catchUp, it first follows a new signer and restores lost assignments.
	Dial func(ctx context.Context, catchUp bool) (Hub, error)
	// UseDir calls work while nothing else changes the data directory.
	UseDir func(ctx context.Context, work func(ports.WorkloadDir) error) error
	Keys   ports.Keys
	// Now is the wall clock, which may step. Uptime never steps, and goes on while the host sleeps.
	Now    func() time.Time
	Uptime func() time.Duration
	// Warn sets a warning, or with nil clears it. Changed tells that Held has a new bundle or count. Neither may block.
	Warn    func(message.WarningCode, error)
	Changed func()
	Log     *slog.Logger
}

// Keeper implements ports.WorkloadSource. It is safe for concurrent use.
type Keeper struct {
	cfg                            Config
	wakeFetch, wakeSave, wakeClock signal
	vault                          vault // only Load and the loop that saves use it

	// mu guards the rest, and is never held across I/O.
	mu sync.Mutex
	// known is set once the host knows which identities it has.
	known bool
	// entries are in the order of their names.
	entries []*entry
	trust   trust
	// seen are the versions of the last manifest.
	seen workload.Versions
	// epoch rises when all is withdrawn, so that a reply that was on its way brings nothing back.
	epoch    int
	schedule schedule
	// edited is set until publish hands a change to the loop that saves, and unsaved until that loop takes it.
	edited, unsaved bool
	inMemory        error

	snapshot *workload.Snapshot
	changed  chan struct{}
	statuses []Status
	held     workload.Versions
}

var _ ports.WorkloadSource = (*Keeper)(nil)

// New returns a Keeper that is not ready. It does no I/O.
func New(cfg Config) *Keeper {
	return &Keeper{
		cfg: cfg, wakeFetch: make(signal, 1), wakeSave: make(signal, 1), wakeClock: make(signal, 1),
		schedule: schedule{next: never}, snapshot: &workload.Snapshot{}, changed: make(chan struct{}),
	}
}

// Run keeps the identities current until ctx ends. Call Load first.
func (k *Keeper) Run(ctx context.Context) {
	for !k.inUse() {
		if sleep(ctx, never, k.wakeFetch, nil); ctx.Err() != nil {
			return
		}
	}
	var loops sync.WaitGroup
	loops.Go(func() { k.keepFetching(ctx) })
	loops.Go(func() { k.followClock(ctx) })
	k.keepSaving(ctx)
	loops.Wait()
	k.saveLast(ctx)
}

func (k *Keeper) inUse() bool {
	k.mu.Lock()
	defer k.mu.Unlock()
	return k.seen.Rules != 0 || k.schedule.told || len(k.entries) > 0
}

// Workloads implements ports.WorkloadSource.
func (k *Keeper) Workloads() (current *workload.Snapshot, changed <-chan struct{}) {
	k.mu.Lock()
	defer k.mu.Unlock()
	return k.snapshot, k.changed
}

// Held returns what a heartbeat reports.
func (k *Keeper) Held() (versions workload.Versions, count int) {
	k.mu.Lock()
	defer k.mu.Unlock()
	return k.held, len(k.snapshot.SVIDs)
}

// Withdraw ends every identity, because the host is revoked. The bundle stays, so that it cannot be rolled back.
func (k *Keeper) Withdraw() {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.withdraw()
}

// Forget is Withdraw for a host that is reset or enrolled anew, perhaps with another deployment.
func (k *Keeper) Forget() {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.trust = trust{}
	k.vault.stale.Store(true)
	k.withdraw()
}

func (k *Keeper) withdraw() {
	if len(k.entries) > 0 {
		k.cfg.Log.Info("all workload identities withdrawn", "count", len(k.entries))
	}
	k.edited = k.edited || len(k.entries) > 0 || k.seen != workload.Versions{}
	k.epoch++
	k.known, k.entries, k.seen, k.schedule = true, nil, workload.Versions{}, schedule{next: never}
	k.cfg.Warn(UpdateFailed, nil)
	k.publish()
}
