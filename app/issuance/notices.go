package issuance

import (
	"context"
	"maps"
	"reflect"
	"runtime"
	"slices"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"cyphers.example/scout/app/workloads"
	"cyphers.example/scout/domain/identity"
	"cyphers.example/scout/domain/lineage"
	"cyphers.example/scout/domain/pki"
	"cyphers.example/scout/domain/workload"
)

// A request costs a Hub up to about 4 ms, so notices may cause work for 40% of each core, and heartbeats for 20%.
const (
	noticedPerCore, healedPerCore = 100, 50
	burst                         = 4 * workload.MaxIdentities
)

// While the enrollment port has a backlog, the pace is a fraction. It is not zero, or a flood could stop withdrawals.
const backlogPerCore, slowdown = 16, 32

// allow reports whether the pace lets a host be sent to make some requests.
func (s *Service) allow(pace *rate.Limiter, requests int) bool {
	if s.Backlog()-int(s.awaitingOwnTurn.Load()) >= backlogPerCore*runtime.GOMAXPROCS(0) {
		requests *= slowdown
	}
	// One token is enough and the rest is owed, or hosts that need few would always go before one that needs many.
	allowed := pace.Allow()
	if allowed {
		owe(pace, requests-1)
	}
	return allowed
}

// owe takes tokens that a limiter may not have yet. It gives no more than its burst at once.
func owe(limiter *rate.Limiter, tokens int) {
	for ; tokens > 0; tokens -= limiter.Burst() {
		limiter.ReserveN(time.Now(), min(tokens, limiter.Burst()))
	}
}

// host is what a Hub remembers of a host that is connected to it.
type host struct {
	assignments int64
	facts       workload.Facts
	identities  int
	// owed is how many requests its next notice will cause, or 0 if it needs none.
	owed int
	// urgent is set if its identities have changed, which goes before a new bundle or CRL.
	urgent bool
	// stale is set until a new assignment is read.
	stale bool
}

// notices decides which hosts to tell, and when. Each Hub tells those that are connected to it.
type notices struct {
	noticed, healed *rate.Limiter

	// Only Notify uses these.
	rules workload.Rules
	trust workload.Versions
	cas   []pki.Fingerprint

	// Only Notify writes hosts, and it reads them without the lock.
	mu    sync.Mutex
	hosts map[identity.AgentID]host
	// heard has the version of each host's assignments from its last heartbeat, until Notify takes it.
	heard map[identity.AgentID]int64
	// assigned has the agents whose records must be read again.
	assigned map[identity.AgentID]bool
}

func newNotices() *notices {
	cores := rate.Limit(runtime.GOMAXPROCS(0))
	return &notices{
		noticed: rate.NewLimiter(noticedPerCore*cores, burst), healed: rate.NewLimiter(healedPerCore*cores, burst),
		hosts: map[identity.AgentID]host{}, heard: map[identity.AgentID]int64{}, assigned: map[identity.AgentID]bool{},
	}
}

func (n *notices) set(id identity.AgentID, h host) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.hosts[id] = h
}

// Notify finds the connected hosts that a change touches, and tells as many as the pace allows. Calls must not overlap.
func (s *Service) Notify(ctx context.Context) error {
	n := s.notices
	// The order matters: a host that has just connected must be known before anything is compared.
	heard := n.takeHeard()
	if err := s.noteHosts(ctx); err != nil {
		return err
	}
	for id, assignments := range heard {
		if h, known := n.hosts[id]; known && assignments < h.assignments {
			h.owed = max(h.owed, 1)
			n.set(id, h)
		}
	}
	s.noteRules()
	s.noteTrust()
	return s.send()
}

// noteTrust owes a new bundle or CRL to the hosts that have workloads.
func (s *Service) noteTrust() {
	n, crls := s.notices, s.crls.latest.Load()
	trust := workload.Versions{Bundle: s.Authority.BundleVersion(), CRL: crls.Number}
	if trust == n.trust {
		return
	}
	var cas []pki.Fingerprint
	for _, issuer := range s.Authority.WorkloadIssuers() {
		cas = append(cas, issuer.Chain.Pin())
	}
	retired := slices.ContainsFunc(n.cas, func(ca pki.Fingerprint) bool { return !slices.Contains(cas, ca) })
	forCRLs := crls.requests()
	for id, h := range n.hosts {
		if h.identities == 0 {
			continue
		}
		requests := forCRLs
		if retired { // the host replaces each certificate from that CA at once
			requests += h.identities
		}
		h.owed = max(h.owed, requests)
		n.set(id, h)
	}
	n.trust, n.cas = trust, cas
}

// send waits for the first bundle and CRL, without which a host could use no certificate.
func (s *Service) send() error {
	n := s.notices
	if n.trust.Bundle == 0 || n.trust.CRL == 0 {
		return nil
	}
	for _, urgent := range []bool{true, false} {
		for id, h := range n.hosts {
			if h.owed == 0 || h.urgent != urgent {
				continue
			}
			if !s.allow(n.noticed, h.owed) {
				return nil
			}
			if err := s.Bus.Notify(id, s.versions(n.rules, h.assignments)); err != nil {
				return err
			}
			h.owed, h.urgent = 0, false
			n.set(id, h)
		}
	}
	return nil
}

// noteRules tries only the rules that differ on each host, since there may be 10,000 of both.
func (s *Service) noteRules() {
	n, rules, deployment := s.notices, s.Rules.Current(), s.Rules.Deployment()
	if rules.Version == n.rules.Version {
		return
	}
	gone, added := workload.Rules{Rules: without(n.rules, rules)}, workload.Rules{Rules: without(rules, n.rules)}
	for id, h := range n.hosts {
		if lost, gained := len(gone.For(h.facts, deployment)), len(added.For(h.facts, deployment)); lost+gained > 0 {
			h.identities, h.owed, h.urgent = len(rules.For(h.facts, deployment)), max(h.owed, 1+gained), true
			n.set(id, h)
		}
	}
	n.rules = rules
}

func without(all, others workload.Rules) []workload.Rule {
	byName := make(map[workload.Name]workload.Rule, len(others.Rules))
	for _, rule := range others.Rules {
		byName[rule.Name] = rule
	}
	return slices.DeleteFunc(slices.Clone(all.Rules), func(rule workload.Rule) bool { return reflect.DeepEqual(rule, byName[rule.Name]) })
}

func (n *notices) noteAssigned(_ context.Context, agents []lineage.Agent) error {
	n.mu.Lock()
	defer n.mu.Unlock()
	for _, agent := range agents {
		n.assigned[agent.ID] = true
	}
	return nil
}

// noteHosts reads the agents that have connected or were reassigned.
func (s *Service) noteHosts(ctx context.Context) error {
	n, connected := s.notices, s.Connected()
	still := make(map[identity.AgentID]bool, len(connected))
	for _, id := range connected {
		still[id] = true
	}
	n.mu.Lock()
	maps.DeleteFunc(n.hosts, func(id identity.AgentID, _ host) bool { return !still[id] })
	for id := range n.assigned {
		if h, known := n.hosts[id]; known {
			h.stale = true
			n.hosts[id] = h
		}
	}
	clear(n.assigned)
	n.mu.Unlock()
	for _, id := range connected {
		h, known := n.hosts[id]
		if known && !h.stale {
			continue
		}
		record, err := s.Store.Family(ctx, id, pki.Serial{})
		if err != nil {
			return err
		}
		after := s.identities(n.rules, record.Agent)
		if known && !reflect.DeepEqual(n.rules.For(h.facts, s.Rules.Deployment()), after) {
			h.owed, h.urgent = 1+len(after), true
		} else if known && h.assignments != record.Agent.AssignmentsVersion() {
			h.owed = max(h.owed, 1) // it keeps a receipt of them
		}
		h.stale, h.assignments, h.facts, h.identities = false, record.Agent.AssignmentsVersion(), workloads.FactsOf(record.Agent), len(after)
		n.set(id, h)
	}
	return nil
}
