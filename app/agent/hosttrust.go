package agent

import (
	"cmp"
	"context"
	"reflect"
	"sync"
	"time"

	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/hosttrust"
	"cyphers.example/scout/domain/message"
	"cyphers.example/scout/domain/policy"
	"cyphers.example/scout/ports"
)

// The warnings about the exported bundle.pem and crl.pem. Neither keeps the identity from being exported.
const (
	exportBundleFailed message.WarningCode = "export_bundle_failed"
	exportBundleStale  message.WarningCode = "export_bundle_stale"
)

// inlineFetchTimeout bounds a fetch that an enrollment or a rotation waits for.
const inlineFetchTimeout = 10 * time.Second

// trustKeeper keeps the issuing CAs' bundle and CRLs for the export. Without Config.TrustExport it does nothing.
type trustKeeper struct {
	*keeper
	wake signal
	// exporting is the one use of Config.TrustExport.
	exporting flight

	guard sync.Mutex // guards the rest, and is held across no I/O
	held  hosttrust.Trust
	// toSave and toExport are set while the data directory and the export are behind held.
	toSave, toExport bool
	// toFetch is set while the Hub has another version, and pushed is the last offer from NATS until it is taken.
	toFetch bool
	pushed  *hosttrust.Offer
	// behind is why the last offer or fetch did not bring the Hub's version.
	behind error
}

func newTrustKeeper(k *keeper) *trustKeeper {
	return &trustKeeper{keeper: k, wake: make(signal, 1), exporting: make(flight, 1)}
}

func (t *trustKeeper) change(apply func()) {
	t.guard.Lock()
	defer t.guard.Unlock()
	apply()
}

// load reads the stored offer. The caller is writing.
func (t *trustKeeper) load() {
	if store, ok := t.cfg.Dir.(ports.HostTrustStore); ok && t.cfg.TrustExport != nil {
		stored, _ := store.LoadHostTrust().Verify() // a damaged one is fetched again
		t.change(func() { t.held, t.toSave = stored, false })
	}
}

// heldBy accepts a replaced signer's bundle too, which serves until its successor's arrives. Foreign is set if the
// held one is of another deployment. The caller holds guard.
func (t *trustKeeper) heldBy(id *verifiedIdentity) (held hosttrust.Trust, foreign bool) {
	state := id.State
	if t.held.IsZero() || t.held.Signer == state.Signer || (policy.Pins{Signer: t.held.Signer}).LeadTo(state.Pins, state.Successions) {
		return t.held, false
	}
	return hosttrust.Trust{}, true
}

// versions are for a heartbeat. They are nil on a host that exports nothing, or has no signer to verify with.
func (t *trustKeeper) versions(id *verifiedIdentity) *hosttrust.Versions {
	if t.cfg.TrustExport == nil || id.State.Signer.IsZero() {
		return nil
	}
	t.guard.Lock()
	defer t.guard.Unlock()
	held, _ := t.heldBy(id)
	return new(held.Versions())
}

// listen subscribes before the first heartbeat, which is what makes the Hub send.
func (t *trustKeeper) listen(link ports.BrokerLink) {
	offers, ok := link.(ports.HostTrustLink)
	if !ok || t.cfg.TrustExport == nil {
		return
	}
	_ = offers.ListenForHostTrust(func(offer hosttrust.Offer) { // it fails only with the connection
		t.change(func() { t.pushed = &offer })
		trySend(t.wake, struct{}{})
	})
}

// sync follows each use of the enrollment port at which the Hub has named its version. A running Scout fetches in the
// background, so that a long list on a slow link delays no rotation, unless its servers have no bundle to start with.
func (t *trustKeeper) sync(ctx context.Context, conn *hubConn) {
	id := t.current.get()
	if id == nil {
		return
	}
	held := t.versions(id)
	if held == nil {
		return
	}
	if conn.hostTrust != 0 && conn.hostTrust != held.Offer {
		t.change(func() { t.toFetch = true })
		if held.Bundle == 0 || !t.health.running() {
			ctx, cancel := context.WithTimeout(ctx, inlineFetchTimeout)
			defer cancel()
			_ = t.fetchOn(ctx, conn) // a warning
		}
	}
	t.writeFiles()
	trySend(t.wake, struct{}{})
}

func (t *trustKeeper) fetch(ctx context.Context) error {
	conn, err := dialHubAs(ctx, t.cfg, t.current.get())
	if err != nil {
		return t.fetched(err)
	}
	defer conn.Close()
	if conn.state.Signer != conn.as.State.Signer {
		_ = t.catchUp(ctx, conn, false) // a refused policy has its own warning
	}
	return t.fetchOn(ctx, conn)
}

func (t *trustKeeper) fetchOn(ctx context.Context, conn *hubConn) error {
	client, ok := conn.EnrollClient.(ports.HostTrustClient)
	if !ok || conn.hostTrust == 0 { // an older Hub
		return t.fetched(nil)
	}
	offer, err := client.HostTrust(ctx)
	if err == nil {
		err = t.take(offer)
	}
	return t.fetched(err)
}

// fetched records how a try for the Hub's version has ended.
func (t *trustKeeper) fetched(err error) error {
	t.change(func() { t.toFetch, t.behind = err != nil, err })
	t.warnIfStale()
	return err
}

func (t *trustKeeper) warnIfStale() {
	var err error
	t.change(func() {
		held, _ := t.heldBy(t.current.get())
		err = cmp.Or(t.behind, held.CheckCurrent(t.cfg.Now()))
	})
	if err != nil {
		err = fault.KindOf(err).Errorf("the exported bundle.pem and crl.pem are not current: %w", err)
	}
	t.health.record(exportBundleStale, err)
}

// take keeps what is good of an offer, and stores it unless a write in progress does so as it ends.
func (t *trustKeeper) take(offer hosttrust.Offer) (err error) {
	id, newBundle := t.current.get(), false
	t.change(func() {
		held, _ := t.heldBy(id)
		var next hosttrust.Trust
		next, err = held.Update(offer, id.State.Signer, id.uri.TrustDomain(), t.cfg.Now())
		if reflect.DeepEqual(next.Offer(), held.Offer()) {
			return
		}
		newBundle = next.Versions().Bundle != held.Versions().Bundle
		t.held, t.toSave, t.toExport = next, true, true
	})
	t.saveNow()
	if newBundle { // `ca switch` waits for the heartbeat that tells of it
		t.writeFiles()
		t.announce()
	}
	return err
}

// announce wakes those who watch the identity, and so sends a heartbeat.
func (t *trustKeeper) announce() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.current.set(t.current.get())
}

func (t *trustKeeper) saveNow() {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.writing.tryBegin() {
		defer t.writing.end()
		t.save()
	}
}

// save ends each write, so the next check repeats a save that fails. The caller is writing, and holds mu.
func (t *trustKeeper) save() {
	store, ok := t.cfg.Dir.(ports.HostTrustStore)
	var held hosttrust.Trust
	t.change(func() {
		if ok && t.toSave && t.current.get() != nil && !t.unsure {
			held, t.toSave = t.held, false
		}
	})
	if held.IsZero() {
		return
	}
	if err := store.SaveHostTrust(held.Offer()); err != nil {
		t.cfg.Log.Debug("cannot store the bundle and CRLs yet", "error", err)
		t.change(func() { t.toSave = true })
	}
}

// toWrite is false if the export is to stay as it is: with nothing held, what an earlier process wrote still serves.
func (t *trustKeeper) toWrite() (held hosttrust.Trust, write bool) {
	t.guard.Lock()
	defer t.guard.Unlock()
	held, foreign := t.heldBy(t.current.get())
	return held, foreign || !held.IsZero()
}

// writeFiles leaves the reload command to run. It does nothing while run is exporting.
func (t *trustKeeper) writeFiles() {
	if t.cfg.TrustExport == nil || !t.exporting.tryBegin() {
		return
	}
	defer t.exporting.end()
	if held, write := t.toWrite(); write {
		if err := t.cfg.TrustExport.WriteTrust(held); err != nil {
			t.health.record(exportBundleFailed, err)
		}
	}
}
