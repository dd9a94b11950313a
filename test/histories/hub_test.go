package histories

import (
	"bytes"
	"context"
	"crypto/x509"
	"testing/synctest"
	"time"

	"cyphers.example/scout/adapters/hubdir"
	"cyphers.example/scout/adapters/keystore"
	"cyphers.example/scout/adapters/sqlstore"
	"cyphers.example/scout/app/ca"
	"cyphers.example/scout/app/enrollment"
	"cyphers.example/scout/app/fleet"
	"cyphers.example/scout/app/setup"
	"cyphers.example/scout/app/state"
	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/identity"
	"cyphers.example/scout/domain/lineage"
	"cyphers.example/scout/domain/message"
	"cyphers.example/scout/domain/pki"
	"cyphers.example/scout/domain/policy"
	"cyphers.example/scout/domain/settings"
	"cyphers.example/scout/ports"
)

// hub is the real use cases on SQLite, joined as `scout-hub serve` joins them.
type hub struct {
	w    *world
	skew time.Duration
	root pki.Issuer

	dir   *hubdir.Dir
	ring  *hubdir.Ring
	store *sqlstore.Store

	// These last as long as one process.
	authority  *ca.Authority
	enrollment *enrollment.Service
	fleet      *fleet.Service
	links      []*link
	nextRound  time.Time

	outage outage
}

func (h *hub) now() time.Time { return h.w.now().Add(h.skew) }

// newSite takes an empty data directory.
func (h *hub) newSite() setup.Site {
	var err error
	h.dir, err = hubdir.Open(h.w.t.TempDir())
	h.w.must(err)
	h.ring, err = h.dir.Ring()
	h.w.must(err)
	h.openStore()
	return setup.Site{Home: h.dir, Ring: h.ring, Keys: keystore.New(), Store: h.store, Now: h.now}
}

func (h *hub) openStore() {
	var err error
	h.store, err = sqlstore.Open(h.w.ctx, h.dir.Database())
	h.w.must(err)
}

func (h *hub) start() {
	var err error
	h.authority, err = ca.Open(h.w.ctx, ca.Config{
		Store: h.store, Keys: keystore.New(), Ring: h.ring, Node: ports.Node{ID: "hub"}, Now: h.now,
		PKIURL: func(string) string { return "http://hub.test" },
	})
	h.w.must(err)
	h.enrollment = &enrollment.Service{
		Store: failing{h.store, &h.outage}, Authority: h.authority, Settings: settings.Defaults, Refusals: state.NewRefusals(h.store),
		Now: h.now, URL: "https://hub.test:7443", Brokers: []string{"tls://hub.test:4222"},
	}
	h.fleet = fleet.New(fleet.Config{
		Store: h.store, Bus: h, Authority: h.authority, Scouts: h.enrollment, Settings: settings.Defaults, Now: h.now,
	})
	h.nextRound = h.w.now().Add(time.Minute)
}

// stop ends the process, and with it every connection and every request on its way.
func (h *hub) stop() {
	for _, link := range h.links {
		link.Cut()
	}
	h.links, h.w.inFlight = nil, nil
	h.w.must(h.store.Close())
}

// keepUp does what the Hub's loops would have done by now. Left to run, they would make a
// simulated year cost half a million rounds.
func (h *hub) keepUp() {
	if h.w.now().Before(h.nextRound) {
		return
	}
	h.nextRound = h.w.now().Add(time.Minute)
	h.w.must(h.authority.Refresh(h.w.ctx))
	if len(h.authority.Warnings()) > 0 { // only Run takes a key back into use
		ctx, stop := context.WithCancel(h.w.ctx)
		go h.authority.Run(ctx)
		synctest.Wait()
		stop()
		synctest.Wait()
	}
}

// handshake shows a client the Hub's certificates.
func (h *hub) handshake(client ports.Handshake) (served pki.Serial, err error) {
	own, err := h.authority.Certificate(client.Pin)
	if err != nil {
		return served, err
	}
	chain, err := x509.ParseCertificates(bytes.Join(own.Certificate, nil))
	h.w.must(err)
	return pki.SerialOf(own.Leaf), client.Verify(chain, own.OCSPStaple)
}

func (h *hub) flagged(agent agentID) bool {
	family, err := h.store.Family(h.w.ctx, identity.AgentID(agent), pki.Serial{})
	h.w.must(err)
	return family.Agent.CloneSuspected
}

// Connected implements ports.Bus. Saying no lets pruning take any host.
func (*hub) Connected(identity.AgentID) bool { return false }

// Send implements ports.Bus, which may lose anything.
func (*hub) Send(identity.AgentID, message.Command) error { return nil }

// Push implements ports.Bus, which may lose anything.
func (*hub) Push(policy.Signed) error { return nil }

// FetchCRL implements ports.CRLSource. The PKI port is never reachable, and must not be needed.
func (*hub) FetchCRL(context.Context, string) ([]byte, error) { return nil, errLost }

// outage is what the database does not do, for the length of one request.
type outage int

const (
	none outage = iota
	readsFail
	writesFail
)

var errDatabase = fault.Unreachable.Errorf("the database is away").Code(fault.Unavailable)

type failing struct {
	*sqlstore.Store
	outage *outage
}

func (f failing) Family(ctx context.Context, id identity.AgentID, presented pki.Serial) (lineage.Family, error) {
	if *f.outage == readsFail {
		return lineage.Family{}, errDatabase
	}
	return f.Store.Family(ctx, id, presented)
}

func (f failing) Commit(ctx context.Context, change lineage.Change) error {
	if *f.outage != none {
		return errDatabase
	}
	return f.Store.Commit(ctx, change)
}
