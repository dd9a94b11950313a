// Package fleet is the Hub's side of messaging: who may be connected, what hosts report, and the commands that
// operators send them.
package fleet

import (
	"context"
	"crypto/x509"
	"log/slog"
	"net/netip"
	"sync"
	"time"

	"github.com/spiffe/go-spiffe/v2/spiffeid"
	"golang.org/x/sync/semaphore"
	"golang.org/x/time/rate"

	"cyphers.example/scout/app/enrollment"
	"cyphers.example/scout/app/periodic"
	"cyphers.example/scout/domain/account"
	"cyphers.example/scout/domain/lineage"
	"cyphers.example/scout/domain/message"
	"cyphers.example/scout/domain/policy"
	"cyphers.example/scout/domain/settings"
	"cyphers.example/scout/ports"
)

const (
	// storeTimeout limits each use of the database that no operator is waiting for.
	storeTimeout = 10 * time.Second
	// batchSize is how many agents share one transaction.
	batchSize = 500
	// recheckInterval paces the checks for retirement, expiry and closed connections, which nothing announces.
	recheckInterval = 3 * time.Second
)

// Store is what the fleet needs of the database.
type Store interface {
	ports.AgentRecords
	ports.Registry
	ports.HostMessages
	ports.Audit
	ports.Revocations
}

// Authority is what the fleet needs of the CAs and the signer. It answers from memory.
type Authority interface {
	TrustDomain() spiffeid.TrustDomain
	// Accepted are the CAs that are not retired.
	Accepted() []*x509.Certificate
	Policy() message.SignedPolicy
	PolicyVersion() int64
}

// Scouts runs the admission test. Only a fault.Denied error is a refusal.
type Scouts interface {
	Admit(ctx context.Context, peer enrollment.Peer) (lineage.Agent, error)
}

// Users checks passwords.
type Users interface {
	Login(ctx context.Context, name, password string, from netip.Addr) (account.Login, error)
	Holds(login account.Login) bool
}

// Config holds a Service's dependencies. Those up to Now are required.
type Config struct {
	Store     Store
	Bus       ports.Bus
	Authority Authority
	Scouts    Scouts
	Users     Users
	Settings  func() settings.Settings
	Now       func() time.Time
	Cluster   Cluster
	// Addresses, if set, gives this Hub's address list.
	Addresses func() policy.SignedAddresses
	// Monotonic times the limits on floods, which a step of Now must not affect. The default is time.Now.
	Monotonic func() time.Time
	// Workloads, if set, learns of heartbeats and adds to their replies.
	Workloads Workloads
	// HostTrust, if set, is sent to the hosts that export it.
	HostTrust HostTrust
}

// Service manages the Scouts of one Hub, and can reach those of the other Hubs.
type Service struct {
	Config

	connections   connections
	closeLog      *rate.Limiter
	senders       senders
	allowances    allowances
	floods        sync.Map // of client to why it was held off, until that is stored
	heartbeats    heartbeats
	exporters     *exporters
	reappearances chan reappearance
	pending       sync.Map // of pendingCommand to chan []byte
	counts        cachedCounts

	reportBacklog, reportWriters *semaphore.Weighted
}

// New returns a service. The caller must call Run, call Recheck after the watch has refreshed the users, and pass
// each new policy to PushPolicy.
func New(config Config) *Service {
	if config.Monotonic == nil {
		config.Monotonic = time.Now
	}
	return &Service{
		Config: config, closeLog: rate.NewLimiter(1, 100), reappearances: make(chan reappearance, maxReappearances),
		reportBacklog: semaphore.NewWeighted(maxBacklog), reportWriters: semaphore.NewWeighted(maxWriters), exporters: newExporters(),
	}
}

// Run does the background work until ctx ends, and waits for it and for the reports in progress. Call it once.
func (s *Service) Run(ctx context.Context) {
	defer s.awaitReports()
	var loops sync.WaitGroup
	defer loops.Wait()
	loops.Go(func() { s.flagClones(ctx) })
	if s.HostTrust != nil {
		loops.Go(func() { periodic.Every(ctx, offerInterval, s.OfferHostTrust) })
	}
	if s.inCluster() {
		loops.Go(func() { s.standBy(ctx) })
		loops.Go(func() { s.paced(ctx, askInterval, s.askOthers) })
	}
	loops.Go(func() {
		s.paced(ctx, time.Second, func() { s.storeHeartbeats(ctx) })
		s.storeHeartbeats(context.WithoutCancel(ctx))
	})
	loops.Go(func() { periodic.Every(ctx, time.Second, func() { s.recordFloods(ctx) }) })
	loops.Go(func() {
		periodic.Every(ctx, time.Minute, func() {
			s.senders.forgetIdle(s.retention())
			s.allowances.forgetIdle(s.Monotonic())
		})
	})
	s.paced(ctx, recheckInterval, func() {
		if err := s.Recheck(ctx); err != nil {
			slog.Debug("cannot check the live connections yet", "error", err)
		}
	})
}

// paced is state.Every for work that grows with the fleet. It waits up to 5 s longer in a large fleet, since one
// round of ten times the size costs far less than ten rounds.
func (s *Service) paced(ctx context.Context, interval time.Duration, work func()) {
	for ctx.Err() == nil {
		work()
		select {
		case <-ctx.Done():
		case <-time.After(interval + min(time.Duration(s.connections.count())*time.Millisecond, 5*time.Second)):
		}
	}
}

// PushPolicy sends a policy to every Scout. One that misses it catches up by its next heartbeat.
func (s *Service) PushPolicy(signed policy.Signed) {
	if err := s.Bus.Push(signed); err != nil {
		slog.Warn("cannot push the policy; Scouts will get it with their next heartbeat", "error", err)
	}
}

// retention is how long the service remembers a host's messages.
func (s *Service) retention() time.Duration {
	return max(10*s.Settings().HeartbeatInterval.Duration(), time.Minute)
}
