package fleet

import (
	"math/bits"
	"runtime"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"cyphers.example/scout/domain/hosttrust"
	"cyphers.example/scout/domain/identity"
	"cyphers.example/scout/domain/message"
	"cyphers.example/scout/ports"
)

const (
	offerInterval = 250 * time.Millisecond
	// maxPushedOffer holds about 1,300 revocations. Of a larger offer hosts get only the version, and fetch the rest.
	maxPushedOffer = 64 << 10

	// Offers are paced by their bytes. A message counts as pushCost more, and a fetch with its handshake as fetchCost.
	pushCost, fetchCost = 4 << 10, 256 << 10
	costPerCore         = 100 * fetchCost // each second
	offerBurst          = 256 * fetchCost

	// slowestRepeat is the most heartbeats between two offers to a host that does not take them.
	slowestRepeat = 16
)

// HostTrust gives the issuing CAs' bundle and CRLs. It answers from memory.
type HostTrust interface {
	// Want says that a host exports them, so they must be kept current.
	Want()
	Cached() (hosttrust.Offer, error)
}

// exporter is a host that is connected to this Hub, and exports the bundle.
type exporter struct {
	process message.ProcessID
	// has is the version that it last named or was sent.
	has int64
	// mismatches counts its heartbeats in a row that named another version than the Hub's.
	mismatches uint
}

type exporters struct {
	mu      sync.Mutex
	hosts   map[identity.AgentID]exporter
	version int64
	pace    *rate.Limiter
}

func newExporters() *exporters {
	return &exporters{hosts: map[identity.AgentID]exporter{}, pace: rate.NewLimiter(rate.Limit(costPerCore*runtime.GOMAXPROCS(0)), offerBurst)}
}

// noteExporter repeats an offer after the 1st, 2nd, 4th and 8th heartbeat that lacks it, since a host may refuse it.
func (s *Service) noteExporter(agent identity.AgentID, beat message.Heartbeat) {
	if s.HostTrust == nil {
		return
	}
	here := beat.HostTrust != nil && s.isConnectedHere(agent)
	e := s.exporters
	e.mu.Lock()
	defer e.mu.Unlock()
	if !here {
		delete(e.hosts, agent)
		return
	}
	s.HostTrust.Want()
	host := e.hosts[agent]
	if host.process != beat.Process || beat.HostTrust.Offer == e.version {
		host = exporter{process: beat.Process, has: beat.HostTrust.Offer}
	}
	if beat.HostTrust.Offer != e.version {
		if host.mismatches++; bits.OnesCount(host.mismatches) == 1 || host.mismatches%slowestRepeat == 0 {
			host.has = beat.HostTrust.Offer
		}
	}
	e.hosts[agent] = host
}

func (s *Service) isConnectedHere(agent identity.AgentID) bool {
	return len(s.connections.of(client{agent: agent})) > 0
}

// OfferHostTrust sends the bundle and the CRLs to as many of the exporting hosts that lack them as the pace allows.
// Run calls it.
func (s *Service) OfferHostTrust() {
	bus, ok := s.Bus.(ports.HostTrustBus)
	if !ok || s.HostTrust == nil {
		return
	}
	offer, err := s.HostTrust.Cached()
	if err != nil { // there is none yet
		return
	}
	cost := pushCost + offer.Size()
	if offer.Size() > maxPushedOffer {
		offer, cost = hosttrust.Offer{Version: offer.Version}, min(fetchCost+offer.Size(), offerBurst)
	}
	for _, agent := range s.dueForOffer(offer.Version, cost) {
		_ = bus.OfferHostTrust(agent, offer) // the next heartbeat shows if it was lost
	}
}

func (s *Service) dueForOffer(version int64, cost int) (due []identity.AgentID) {
	e, now := s.exporters, s.Monotonic()
	e.mu.Lock()
	defer e.mu.Unlock()
	e.version = version
	for agent, host := range e.hosts {
		switch {
		case host.has == version:
		case !s.isConnectedHere(agent):
			delete(e.hosts, agent)
		case !e.pace.AllowN(now, cost):
			return due
		default:
			host.has = version
			e.hosts[agent], due = host, append(due, agent)
		}
	}
	return due
}
