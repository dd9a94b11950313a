package ca

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"sync"
	"time"

	"cyphers.example/scout/app/periodic"
	"cyphers.example/scout/ports"
)

const (
	// A Hub does its rounds each minute, and at any glance that finds something amiss.
	roundInterval  = time.Minute
	glanceInterval = 5 * time.Second
	statusInterval = time.Hour
	storeTimeout   = 5 * time.Second
)

// fromTheFuture reports whether the clock has been put back since a time, by more than a small correction.
func fromTheFuture(then, now time.Time) bool { return then.Sub(now) > time.Minute }

// aged reports whether something done at a time is due again, by a clock that may jump either way.
func aged(then, now time.Time, interval time.Duration) bool {
	return now.Sub(then) >= interval || fromTheFuture(then, now)
}

// Run keeps everything current until ctx ends, and then leaves.
func (a *Authority) Run(ctx context.Context) {
	lastRound, failed := a.config.Now().Round(0), false
	periodic.Every(ctx, glanceInterval, func() {
		now, v := a.config.Now().Round(0), a.view.Load()
		if !failed && !aged(lastRound, now, roundInterval) && !v.amiss(now) {
			return
		}
		a.checkKeys(ctx, v.keys)
		err := a.Refresh(ctx)
		if err != nil && !failed && ctx.Err() == nil {
			slog.Warn("signing from the local copy until the database is back", "error", err)
		}
		lastRound, failed = now, err != nil
	})
	a.Leave(ctx)
}

// Leave takes this Hub off the list of live ones, so that no switch waits for it.
func (a *Authority) Leave(ctx context.Context) {
	leaving, cancel := context.WithTimeout(context.WithoutCancel(ctx), storeTimeout)
	defer cancel()
	if err := a.config.Store.Leave(leaving, a.config.Node.ID); err != nil {
		slog.Warn("cannot tell the other Hubs that this one stops", "error", err)
	}
}

func (v *view) amiss(now time.Time) bool {
	return slices.ContainsFunc(v.keys, func(k *key) bool { return !k.works() }) ||
		slices.ContainsFunc(v.cas, func(ca *issuing) bool { return ca.leafDue(now) || ca.stapleDue(now) || ca.crlPutOff.Load() })
}

func (a *Authority) checkKeys(ctx context.Context, keys []*key) {
	var checks sync.WaitGroup
	for _, k := range keys {
		checks.Go(func() { k.check(ctx, a.config.Keys, a.config.Ring) })
	}
	checks.Wait()
}

// Refresh takes up what other Hubs have changed, and renews whatever is due. It returns only the
// database's errors. A key in trouble shows in Warnings, and is left alone until Run finds that
// it works again, so that a device that hangs holds up one Refresh and not each.
func (a *Authority) Refresh(ctx context.Context) error {
	errs := []error{a.load(ctx)}
	a.renewing.Lock()
	defer a.renewing.Unlock()
	defer a.logWarnings()
	v := a.view.Load()
	a.checkKeys(ctx, slices.DeleteFunc(slices.Clone(v.keys), func(k *key) bool { return k.held() || k.fault() != nil }))
	for _, ca := range v.cas {
		errs = append(errs, a.renewLeaf(ctx, ca))
	}
	if err := errors.Join(errs...); err != nil {
		return err
	}
	if v.signer.works() && a.policyDue(a.policy.Get()) {
		errs = append(errs, a.renewPolicy(ctx, a.policyDue))
	}
	for _, ca := range v.cas {
		errs = append(errs, a.renewCRLUnlessResting(ctx, ca))
	}
	errs = append(errs, a.announce(ctx))
	return errors.Join(slices.DeleteFunc(errs, func(err error) bool { return errors.Is(err, errCannotSign) })...)
}

func (a *Authority) load(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, storeTimeout)
	defer cancel()
	defer a.publish()
	return errors.Join(a.record.Refresh(ctx), a.policy.Refresh(ctx))
}

// settle follows an operator's change, so that this Hub shows it by the time of the reply. The
// change stands even if this fails, and the next Refresh takes it up.
func (a *Authority) settle(ctx context.Context, changeErr error) error {
	if changeErr == nil {
		_ = a.Refresh(ctx)
	}
	return changeErr
}

// node is what this Hub has to say of itself.
func (a *Authority) node() ports.Node {
	v := a.view.Load()
	node := ports.Node{ID: a.config.Node.ID, Name: a.config.Node.Name, SeenAt: a.config.Now().Round(0)}
	for _, k := range v.keys {
		if k.works() {
			node.Keys = append(node.Keys, k.id)
		}
	}
	for _, ca := range v.cas {
		if own := ca.leaf.Load(); own != nil {
			node.Serials = append(node.Serials, own.serial())
		}
	}
	return node
}

func (a *Authority) announce(ctx context.Context) error {
	node, last := a.node(), a.announced
	if slices.Equal(node.Keys, last.Keys) && slices.Equal(node.Serials, last.Serials) && !aged(last.SeenAt, node.SeenAt, roundInterval/2) {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, storeTimeout)
	defer cancel()
	err := a.config.Store.Announce(ctx, node)
	if err == nil {
		a.announced = node
	}
	return err
}
