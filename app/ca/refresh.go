package ca

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"time"

	"cyphers.example/scout/app/cluster"
	"cyphers.example/scout/app/periodic"
	"cyphers.example/scout/domain/message"
	"cyphers.example/scout/ports"
)

const (
	// Run refreshes at each refreshInterval, and at any poll that finds something due or failing.
	refreshInterval = time.Minute
	pollInterval    = 5 * time.Second
	// resignInterval is the age at which a CRL or an OCSP response is signed again.
	resignInterval = time.Hour
	storeTimeout   = 5 * time.Second
	// signTimeout covers the database and one signature by a slow device.
	signTimeout = 20 * time.Second
)

// clockWentBack reports whether the clock was set back since a time, by more than a small correction.
func clockWentBack(then, now time.Time) bool { return then.Sub(now) > time.Minute }

// elapsed reports whether an interval has passed since a time, or the clock went back so that nobody can tell.
func elapsed(then, now time.Time, interval time.Duration) bool {
	return now.Sub(then) >= interval || clockWentBack(then, now)
}

// Run keeps everything current until ctx ends, and then calls Leave.
func (a *Authority) Run(ctx context.Context) {
	last, failed := a.now().Round(0), false
	periodic.Every(ctx, pollInterval, func() {
		now, v := a.now().Round(0), a.view()
		if !failed && !elapsed(last, now, refreshInterval) && !v.needsRefresh(now) {
			return
		}
		a.checkKeys(ctx, v.keys)
		err := a.Refresh(ctx)
		if err != nil && !failed && ctx.Err() == nil {
			slog.Warn("signing from the local copy until the database is back", "error", err)
		}
		last, failed = now, err != nil
	})
	a.Leave(ctx)
}

// Leave takes this Hub off the list of live ones, so that no switch waits for it.
func (a *Authority) Leave(ctx context.Context) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), storeTimeout)
	defer cancel()
	if err := a.config.Store.Leave(ctx, a.config.Node.ID); err != nil {
		slog.Warn("cannot tell the other Hubs that this one stops", "error", err)
	}
}

func (v *view) needsRefresh(now time.Time) bool {
	return slices.ContainsFunc(v.keys, func(k *localKey) bool { return !k.works() || k.fileGone.Load() }) ||
		slices.ContainsFunc(v.issuers, func(ca *issuer) bool { return ca.leafDue(now) || ca.stapleDue(now) || ca.crl.postponed.Load() })
}

// Refresh loads what other Hubs have changed, and renews whatever is due. It returns only the
// database's errors. A failing key shows in Warnings and only Run tries it again, so that
// a device that hangs does not delay every Refresh.
func (a *Authority) Refresh(ctx context.Context) error {
	errs := []error{a.load(ctx)}
	a.renewing.Lock()
	defer a.renewing.Unlock()
	defer a.logWarnings()
	a.deleteReplaced(ctx)
	v := a.view()
	a.checkKeys(ctx, slices.DeleteFunc(slices.Clone(v.keys), func(k *localKey) bool { return k.isOpen() || k.lastError() != nil }))
	for _, ca := range v.issuers {
		errs = append(errs, a.renewLeaf(ctx, ca))
	}
	a.signAddresses(v)
	if !slices.ContainsFunc(errs, isStoreError) {
		if v.signer.works() && a.policyDue(a.policy.Get()) {
			errs = append(errs, a.renewPolicy(ctx, a.policyDue))
		}
		errs = append(errs, a.renewBundle(ctx))
		for _, ca := range v.issuers {
			errs = append(errs, a.refreshCRL(ctx, ca))
		}
		errs = append(errs, a.announce(ctx))
	}
	err := errors.Join(slices.DeleteFunc(errs, func(err error) bool { return !isStoreError(err) })...)
	if err != nil {
		a.Cluster.Interrupted()
	}
	return err
}

// firstRefresh outlasts a stalled Hub, which can hold up writes for twice storeTimeout.
func (a *Authority) firstRefresh(ctx context.Context) (err error) {
	for range 3 {
		if err = a.Refresh(ctx); !errors.Is(err, ports.ErrUnavailable) {
			break
		}
	}
	return err
}

// node describes this Hub to the others.
func (a *Authority) node() ports.Node {
	v := a.view()
	node := ports.Node{ID: a.config.Node.ID, Name: a.config.Node.Name, SeenAt: a.config.SystemNow().Round(0), FeatureLevel: cluster.Level}
	for _, k := range v.keys {
		if k.works() {
			node.Keys = append(node.Keys, k.id)
		}
	}
	for _, ca := range v.issuers {
		if own := ca.leaf.Load(); own != nil {
			node.Serials = append(node.Serials, own.serial())
		}
	}
	node.Warnings = a.allWarnings()
	return node
}

func (a *Authority) allWarnings() []message.Warning {
	if a.config.OtherWarnings == nil {
		return a.Warnings()
	}
	return append(a.Warnings(), a.config.OtherWarnings()...)
}

// announce writes this Hub's row, and reads the other Hubs' rows so that a dead Hub is noticed before anyone asks.
func (a *Authority) announce(ctx context.Context) error {
	node, last := a.node(), a.announced
	if slices.Equal(node.Keys, last.Keys) && slices.Equal(node.Serials, last.Serials) && len(node.Warnings) == len(last.Warnings) && !elapsed(last.SeenAt, node.SeenAt, refreshInterval/2) {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, storeTimeout)
	defer cancel()
	if err := a.config.Store.Announce(ctx, node); err != nil {
		return err
	}
	a.announced = node
	_, err := a.Cluster.Live(ctx)
	return err
}
