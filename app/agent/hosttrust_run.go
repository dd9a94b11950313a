package agent

import (
	"context"
	"sync"
	"time"

	"cyphers.example/scout/domain/hosttrust"
)

// trustRepairInterval is how often the exported files are compared with what is held.
const trustRepairInterval = time.Minute

// retry paces the tries at one job, by Uptime.
type retry struct {
	failures int
	next     time.Duration
}

// after sets the time of the next try, which is a pause away if this one has succeeded.
func (r *retry) after(err error, uptime, pause time.Duration) {
	if err == nil {
		*r = retry{next: uptime + pause}
		return
	}
	r.next = uptime + backoff(r.failures, maxRetryPause, err)
	r.failures++
}

// run keeps the export current until ctx ends. A slow download holds up no export, and a slow reload command no download.
func (t *trustKeeper) run(ctx context.Context) {
	if t.cfg.TrustExport == nil {
		return
	}
	var loops sync.WaitGroup
	defer loops.Wait()
	taken := make(signal, 1)
	loops.Go(func() { t.keepExported(ctx, taken) })
	var fetches retry
	var refused *hosttrust.Offer
	for ctx.Err() == nil {
		_, changed := t.current.watch()
		var pushed *hosttrust.Offer
		t.change(func() { pushed, t.pushed = t.pushed, nil })
		switch {
		case pushed != nil && pushed.Bundle == "":
			t.change(func() { t.toFetch = t.toFetch || pushed.Version != t.held.Versions().Offer })
			fetches.next = 0 // the Hub has picked this moment
		case pushed != nil:
			refused = t.takePushed(pushed, refused != nil)
		case refused != nil: // the host may have learned of its signer since
			refused = t.takePushed(refused, false)
		}
		pause := pollInterval
		if t.wantsFetch() && t.cfg.Uptime() >= fetches.next {
			err := t.fetch(ctx)
			if fetches.after(err, t.cfg.Uptime(), 0); err == nil {
				refused = nil
			}
		}
		if t.wantsFetch() {
			pause = min(pause, fetches.next-t.cfg.Uptime())
		}
		t.warnIfStale()
		trySend(taken, struct{}{})
		select {
		case <-t.wake:
		case <-changed:
		case <-time.After(pause):
		case <-ctx.Done():
		}
	}
}

func (t *trustKeeper) wantsFetch() (wants bool) {
	t.change(func() { wants = t.toFetch })
	return wants
}

// takePushed returns an offer that it refuses. The first refusal is no cause to warn, since a fetch may have overtaken
// the offer, or its signer be new. The Hub sends its own again after a heartbeat.
func (t *trustKeeper) takePushed(offer *hosttrust.Offer, warn bool) (refused *hosttrust.Offer) {
	err := t.take(*offer)
	if err == nil {
		_ = t.fetched(nil)
		return nil
	}
	if warn {
		t.change(func() { t.behind = err })
	}
	return offer
}

func (t *trustKeeper) keepExported(ctx context.Context, taken <-chan struct{}) {
	var exports retry
	for ctx.Err() == nil {
		var news bool
		t.change(func() { news, t.toExport = t.toExport, false })
		if news || t.cfg.Uptime() >= exports.next {
			err := t.install(ctx)
			t.health.record(exportBundleFailed, err)
			exports.after(err, t.cfg.Uptime(), trustRepairInterval)
		}
		sleep(ctx, min(exports.next-t.cfg.Uptime(), pollInterval), taken)
	}
}

// install switches the files at once, and then waits for any reload command that runs for the identity.
func (t *trustKeeper) install(ctx context.Context) error {
	if err := t.exporting.begin(ctx); err != nil {
		return err
	}
	defer t.exporting.end()
	held, write := t.toWrite()
	if !write {
		return nil
	}
	_ = t.cfg.TrustExport.WriteTrust(held) // InstallTrust meets the same error
	if err := t.cleaning.begin(ctx); err != nil {
		return err
	}
	defer t.cleaning.end()
	return t.cfg.TrustExport.InstallTrust(ctx, held)
}
