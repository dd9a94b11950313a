// Package fleet is the Hub's side of messaging: who may be connected, what hosts say of
// themselves, and what operators can ask of them.
package fleet

import (
	"context"
	"crypto/x509"
	"log/slog"
	"net/netip"
	"sync"
	"time"

	"github.com/spiffe/go-spiffe/v2/spiffeid"
	"golang.org/x/time/rate"

	"cyphers.example/scout/app/enrollment"
	"cyphers.example/scout/app/state"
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
	// recheckInterval paces the checks for what no change announces: retirement, expiry, a closed connection.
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

// Scouts judges certificates. Only a fault.Denied error is a verdict.
type Scouts interface {
	Admit(ctx context.Context, peer enrollment.Peer) (lineage.Agent, error)
}

// Users judges passwords.
type Users interface {
	Login(ctx context.Context, name, password string, from netip.Addr) (account.Login, error)
	Holds(login account.Login) bool
}

// Config is what a Service works with. All of it is required.
type Config struct {
	Store     Store
	Bus       ports.Bus
	Authority Authority
	Scouts    Scouts
	Users     Users
	Settings  func() settings.Settings
	Now       func() time.Time
}

// Service looks after the Scouts of one Hub, and reaches those of the others.
type Service struct {
	Config

	connections connections
	cutLog      *rate.Limiter
	hosts       hosts
	sightings   sightings
	comebacks   chan comeback
	reports     reports
	awaited     sync.Map // of awaiting to chan []byte
	census      cachedCensus
}

// New returns a service. Run it, have Recheck follow the watch after the users' refresh,
// and give each new policy to PushPolicy.
func New(config Config) *Service {
	return &Service{
		Config: config, cutLog: rate.NewLimiter(1, 100),
		comebacks: make(chan comeback, maxComebacks), reports: newReports(),
	}
}

// Run does the background work until ctx ends.
func (s *Service) Run(ctx context.Context) {
	var loops sync.WaitGroup
	defer loops.Wait()
	loops.Go(func() { s.judgeComebacks(ctx) })
	loops.Go(func() {
		s.paced(ctx, time.Second, func() { s.storeSightings(ctx) })
		s.storeSightings(context.WithoutCancel(ctx))
	})
	loops.Go(func() { state.Every(ctx, time.Minute, func() { s.hosts.forgetQuiet(s.memory()) }) })
	s.paced(ctx, recheckInterval, func() {
		if err := s.Recheck(ctx); err != nil {
			slog.Debug("cannot check the live connections yet", "error", err)
		}
	})
}

// paced is state.Every for work that grows with the fleet. A large one has it done less often, up
// to 5 s more apart, since a round of ten times the size costs far less than ten rounds.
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

// memory is how long a host's past behaviour counts.
func (s *Service) memory() time.Duration {
	return max(10*s.Settings().HeartbeatInterval.Duration(), time.Minute)
}
