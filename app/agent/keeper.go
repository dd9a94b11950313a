package agent

import (
	"context"
	"crypto/x509"
	"reflect"
	"sync"

	"cyphers.example/scout/app/agent/svids"
	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/identity"
	"cyphers.example/scout/domain/message"
)

// keeper owns the host's identity. Others read and watch current, which never waits.
type keeper struct {
	cfg      *Config
	health   *health
	schedule *schedule
	keys     keyring
	receipt  receiptHolder
	trust    *trustKeeper
	monitor  *keyMonitor
	current  watched[*verifiedIdentity] // nil until the host is enrolled
	// workloads is told what the Hub says of the host.
	workloads *svids.Keeper

	// writing is the one operation that may use the data directory, such as a rotation.
	writing   flight
	committed bool // that operation has stored a new identity
	// profile is what the next certificate is asked for with. Only the operation that is writing uses it.
	profile identity.Profile
	// cleaning is the one run of cleanUp. It begins before writing, never within it.
	cleaning flight
	cleaned  *x509.Certificate // the last for which cleanUp succeeded

	// mu orders the changes to current, and guards the rest. It is held across disk I/O only.
	mu      sync.Mutex
	unsure  bool // a commit failed, so the directory may hold a later identity than current
	unsaved bool // state.json is behind current
}

func newKeeper(cfg *Config, health *health, schedule *schedule) *keeper {
	k := &keeper{cfg: cfg, profile: cfg.Profile, health: health, schedule: schedule, keys: keyring{cfg}, writing: make(flight, 1), cleaning: make(flight, 1)}
	k.trust = newTrustKeeper(k)
	k.monitor = newKeyMonitor(func(err error) { k.retryOnFailure(KeyStoreFailed, err) })
	return k
}

// retryOnFailure records the outcome of work that a check repeats.
func (k *keeper) retryOnFailure(code message.WarningCode, err error) {
	if k.health.record(code, err); err != nil {
		k.schedule.requestCheck()
	}
}

// write runs work as the one user of the data directory. If work commits an identity, write then
// cleans up, with the directory free for the next operation.
func (k *keeper) write(ctx context.Context, work func() error) error {
	if err := k.writing.begin(ctx); err != nil {
		return err
	}
	k.committed = false
	err := work()
	committed := k.committed

	k.mu.Lock()
	if k.unsaved {
		_ = k.reconcile(k.current.get()) // a warning, and a check tries again
	}
	k.saveAddresses()
	k.saveReceipt()
	k.trust.save()
	k.writing.end() // under mu, so that no update is left unsaved
	k.mu.Unlock()

	if committed && k.cleanUp(ctx) != nil {
		k.schedule.requestCheck()
	}
	return err
}

// update changes the state of the current identity, and does not wait for a write in progress,
// which saves the change as it ends. The change applies even if it cannot be saved: a full disk
// must not keep a stricter policy out, or let the present one expire.
func (k *keeper) update(change func(*verifiedIdentity)) {
	k.mu.Lock()
	defer k.mu.Unlock()
	before := k.current.get()
	if before == nil {
		return
	}
	next := *before
	if change(&next); reflect.DeepEqual(next.State, before.State) {
		return
	}
	k.unsaved = true
	if k.writing.tryBegin() {
		defer k.writing.end()
		_ = k.reconcile(&next) // a warning, and a check tries again
	}
	if k.current.get() == before { // else reconcile has found a later identity
		k.current.set(&next)
	}
}

// reconcile saves id's state, unless the directory turns out to hold a later identity, which it
// then uses. The caller is writing, and holds mu.
func (k *keeper) reconcile(id *verifiedIdentity) (err error) {
	defer func() { k.retryOnFailure(StorageFailed, err) }()
	if k.unsure {
		stored, err := k.cfg.Dir.Load()
		if err != nil {
			return err
		}
		if !id.Cert.Equal(stored.Cert) {
			later, err := verifyIdentity(k.cfg, stored, k.monitor)
			if err != nil {
				return err
			}
			if later.uri != id.uri && k.health.running() && k.cfg.Join == "" { // a host that joins again changes its identity
				return fault.LocalState.Errorf("%s holds another identity than the one in use", k.cfg.DataDir).Hint("restart Scout to use that one")
			}
			k.use(later)
		}
		if k.unsure = stored.Unfinished != nil; k.unsure {
			return stored.Unfinished
		}
	}
	if k.unsaved {
		err = k.cfg.Dir.SaveState(id.State)
		k.unsaved = err != nil
	}
	return err
}

// use makes an identity that is in the directory the current one. The caller holds mu.
func (k *keeper) use(id *verifiedIdentity) {
	k.unsure, k.unsaved = id.Unfinished != nil, false
	k.retryOnFailure(StorageFailed, id.Unfinished)
	k.health.record(RotationFailed, nil)
	k.health.record(ReturnPending, nil)
	k.health.record(HubUnavailable, nil)
	k.health.record(Revoked, nil)
	before := k.current.get()
	k.current.set(id)
	if before != nil && !before.Cert.Equal(id.Cert) {
		before.key.replaced.Store(true)
	}
	k.schedule.hubDialed(nil, false)
}

// settled returns the current identity, or nil while the directory may hold a later one.
func (k *keeper) settled() *verifiedIdentity {
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.unsure {
		return nil
	}
	return k.current.get()
}
