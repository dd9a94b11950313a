package histories

import (
	"context"
	"slices"
	"sync"
	"testing/synctest"
	"time"
)

// end lets the faults stop and the copies go away. The honest host gets a new token only if a
// limit of the promise applies. Then Scout runs by itself, and must connect, rotate and connect again.
func (w *world) end() {
	w.note("calm returns")
	w.flakiness = 0
	w.deliverLate(0.7)
	w.inFlight = nil
	w.stepHub(0)
	w.honest.skew = pick(w, 0, 0, -50*time.Minute, 50*time.Minute)
	time.Sleep(2 * time.Minute)
	w.hub.keepUp()

	// The manual says to repeat the switches that a restore has undone.
	if w.known.caPrepared && w.switchedTo[last(w.known.cas)] {
		w.switchCA()
	}
	if w.known.signerPrepared && w.switchedTo[last(w.known.signers)] {
		w.switchSigner()
	}
	if why := w.excuse(); why != "" {
		w.note("a new token, since %s", why)
		w.reach("excused: " + why)
		w.invite()
	} else {
		w.reach("unaided")
	}
	if w.honest.unredeemed != nil {
		if err := w.honest.enroll(); w.honest.unredeemed != nil {
			w.fail("stranded: cannot enroll: %v", err)
			return
		}
	}
	w.runAlone()
	w.checkFlags()
}

func (w *world) excuse() string {
	host, now := w.honest, w.hubMoment()
	switch {
	case host.unredeemed != nil:
		return w.known.excuseApplicant(token(host.unredeemed.Token), pinOf(host.unredeemed.CA), host.lostKeys, now)
	case host.keyLost:
		return "it lost its key"
	}
	return w.known.excuseHolder(host.certificate(), pinOf(host.Stored().State.Signer), now)
}

func (w *world) runAlone() {
	host := w.honest
	if host.Agent == nil {
		host.start(host.settings)
	}
	ctx, stop := context.WithCancel(w.ctx)
	var running sync.WaitGroup
	defer running.Wait()
	defer stop()
	running.Go(func() { w.hub.Run(ctx) })
	running.Go(func() { w.hub.Fleet.Run(ctx) })
	running.Go(func() {
		if err := host.Run(ctx, func() {}); err != nil {
			w.fail("stranded: Scout does not start: %v", err)
		}
	})

	if !w.await(w.settled) {
		w.fail("stranded: not connected under today's pins")
		return
	}
	w.mu.Lock()
	before := host.certificate()
	w.mu.Unlock()
	w.skip(before.NotAfter.Sub(w.now()) - 5*day)
	if !w.await(func() bool { return w.settled() && host.certificate().parent.descendsFrom(before) }) {
		w.fail("stranded: does not rotate")
	}
}

// settled reports whether the host is heard on a certificate that is valid and active, under the current CA and signer.
func (w *world) settled() bool {
	cert, pins := w.honest.certificate(), w.hub.Pins()
	return w.known.certificates[cert].standing == active && w.honest.Stored().State.Pins == pins &&
		w.now().After(cert.NotBefore) && w.now().Before(cert.NotAfter) &&
		slices.ContainsFunc(w.hub.links, func(l *link) bool { return l.cert == cert && l.heard && l.Open() })
}

// await allows for the longest backoff, and for one check interval in which Scout may not rotate again.
func (w *world) await(done func() bool) bool {
	for range 2 {
		for range 40 {
			synctest.Wait()
			w.mu.Lock() // the others are asleep, and must see this look as over when they wake
			w.approveHost()
			over := done() || w.t.Failed()
			w.mu.Unlock()
			if over {
				return true
			}
			time.Sleep(10 * time.Second)
		}
		w.skip(6 * time.Hour)
	}
	return false
}

// skip keeps the Hub's own certificates current, as its loop would have.
func (w *world) skip(pause time.Duration) {
	synctest.Wait()
	w.note("%s pass", pause)
	w.skipped.Add(int64(max(pause, 0)))
	w.must(w.hub.Refresh(w.ctx))
}
