package histories

import (
	"bytes"
	"context"
	"crypto/x509"
	"testing/synctest"
	"time"

	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/identity"
	"cyphers.example/scout/domain/pki"
	"cyphers.example/scout/ports"
	"cyphers.example/scout/test/rig/hubtest"
)

// simulatedHub is the real Hub on the world's clock and network.
type simulatedHub struct {
	*hubtest.Hub
	w      *world
	skew   time.Duration
	outage outage

	// These last as long as one process.
	links     []*link
	nextRound time.Time
}

func (w *world) newHub() *simulatedHub {
	h := &simulatedHub{Hub: hubtest.New(w.t), w: w}
	h.Clock = func() time.Time { return w.now().Add(h.skew) }
	return h
}

func (h *simulatedHub) start() {
	h.w.must(h.Restart())
	h.nextRound = h.w.now().Add(time.Minute)
}

// stop ends the process, and with it every connection and every request on its way.
func (h *simulatedHub) stop() {
	for _, link := range h.links {
		link.Cut()
	}
	h.links, h.w.inFlight = nil, nil
	h.w.must(h.Store.Close())
}

// keepUp does what the Hub's loops would have done by now. Left to run, they would make a
// simulated year cost half a million rounds.
func (h *simulatedHub) keepUp() {
	if h.w.now().Before(h.nextRound) {
		return
	}
	h.nextRound = h.w.now().Add(time.Minute)
	h.w.must(h.Refresh(h.w.ctx))
	if len(h.Warnings()) > 0 { // only Run takes a key back into use
		ctx, stop := context.WithCancel(h.w.ctx)
		go h.Run(ctx)
		synctest.Wait()
		stop()
		synctest.Wait()
	}
}

// handshake shows a client the Hub's certificates.
func (h *simulatedHub) handshake(client ports.Handshake) (served pki.Serial, err error) {
	own, err := h.Certificate(client.Pin)
	if err != nil {
		return served, err
	}
	chain, err := x509.ParseCertificates(bytes.Join(own.Certificate, nil))
	h.w.must(err)
	return pki.SerialOf(own.Leaf), client.Verify(chain, own.OCSPStaple)
}

func (h *simulatedHub) flagged(agent agentID) bool {
	return h.Agent(identity.AgentID(agent)).CloneSuspected
}

// FetchCRL implements ports.CRLSource. The PKI port is never reachable, and must not be needed.
func (*simulatedHub) FetchCRL(context.Context, string) ([]byte, error) { return nil, errLost }

// outage is what the database does not do, for the length of one request.
type outage int

const (
	none outage = iota
	readsFail
	writesFail
)

var errDatabase = fault.Unreachable.Errorf("the database is unavailable").Code(fault.Unavailable)

func (h *simulatedHub) setOutage(outage outage) {
	switch h.outage = outage; outage {
	case none:
		h.Store.Fail(nil, nil)
	case readsFail:
		h.Store.Fail(errDatabase, errDatabase)
	case writesFail:
		h.Store.Fail(nil, errDatabase)
	}
}
