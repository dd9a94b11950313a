// Package issuance gives hosts the certificates and tokens of their workloads, keeps the workloads' CRLs, and tells
// hosts when there is something new. It does next to nothing in a deployment that has never had a rule.
package issuance

import (
	"context"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/spiffe/go-spiffe/v2/spiffeid"

	"cyphers.example/scout/app/periodic"
	"cyphers.example/scout/app/workloads"
	"cyphers.example/scout/domain/identity"
	"cyphers.example/scout/domain/lineage"
	"cyphers.example/scout/domain/message"
	"cyphers.example/scout/domain/pki"
	"cyphers.example/scout/domain/workload"
	"cyphers.example/scout/ports"
)

const pollInterval = 250 * time.Millisecond

// Store is what issuing needs of the database.
type Store interface {
	ports.Documents
	ports.AgentRecords
	ports.WorkloadCertificates
	DocumentVersion(ctx context.Context, name ports.DocumentName) (int64, error)
	CountWarned(ctx context.Context, code message.WarningCode) (int, error)
}

// Authority is what issuing needs of the signing keys.
type Authority interface {
	WorkloadIssuer() (pki.Issuer, error)
	WorkloadIssuers() []pki.Issuer
	WorkloadBundle() (workload.SignedBundle, error)
	BundleVersion() int64
	SignWorkloadToken(ctx context.Context, id spiffeid.ID, audience []string) (workload.Token, error)
}

// Config holds a Service's dependencies. All are required.
type Config struct {
	Store       Store
	Authority   Authority
	Rules       *workloads.Rules
	Assignments *workloads.Assignments
	Bus         ports.WorkloadBus
	// Connected lists the agents that are connected to this Hub.
	Connected func() []identity.AgentID
	// Backlog is how many clients the enrollment port works for or keeps waiting.
	Backlog func() int
	// Earliest is Now, or an earlier time while the clock is in doubt. CRLs are numbered by it.
	Now, Earliest func() time.Time
}

// Service implements enrollment.Workloads and fleet.Workloads.
type Service struct {
	Config

	limits  limits
	crls    *crls
	notices *notices

	certificates, tokens, overdue atomic.Int64
	// awaitingOwnTurn counts the requests behind another of the same agent. They are no load, and one agent can make many.
	awaitingOwnTurn atomic.Int64
}

// New returns a service. The caller must call Run.
func New(config Config) *Service {
	s := &Service{Config: config, crls: newCRLs(), notices: newNotices()}
	s.Rules.OnEdit(s.revokeWithdrawn)
	s.Assignments.OnChange(s.notices.noteAssigned)
	return s
}

// Run does the background work until ctx ends. The loops are separate, so that a slow signature delays no notice.
func (s *Service) Run(ctx context.Context) {
	var loops sync.WaitGroup
	defer loops.Wait()
	every := func(interval time.Duration, what string, work func(context.Context) error) {
		loops.Go(func() {
			failing := false
			periodic.Every(ctx, interval, func() {
				if !s.inUse() {
					return
				}
				err := work(ctx)
				if err != nil && !failing && ctx.Err() == nil {
					slog.Warn("cannot "+what+" yet", "error", err)
				}
				failing = err != nil
			})
		})
	}
	every(pollInterval, "renew the workloads' CRLs", s.RenewCRLs)
	every(pollInterval, "tell hosts of changes to their workloads", s.Notify)
	every(10*time.Second, "count the hosts whose workloads are overdue", s.countOverdue)
	every(time.Minute, "delete expired workload certificates", func(ctx context.Context) error {
		s.limits.forgetIdle()
		return s.Store.DeleteWorkloadCertificates(ctx, s.Now())
	})
}

func (s *Service) inUse() bool {
	return s.Rules.Current().Version > 0 || s.Authority.BundleVersion() > 0
}

func (s *Service) versions(rules workload.Rules, assignments int64) workload.Versions {
	if rules.Version == 0 {
		return workload.Versions{}
	}
	return workload.Versions{Rules: rules.Version, Assignments: assignments, Bundle: s.Authority.BundleVersion(), CRL: s.crls.latest.Load().Number}
}

func (s *Service) identities(rules workload.Rules, agent lineage.Agent) []workload.Identity {
	return rules.For(workloads.FactsOf(agent), s.Rules.Deployment())
}

func (s *Service) countOverdue(ctx context.Context) error {
	count, err := s.Store.CountWarned(ctx, message.WorkloadRenewalOverdue)
	if err == nil {
		s.overdue.Store(int64(count))
	}
	return err
}

// Certificates is how many certificates were issued since the start.
func (s *Service) Certificates() int64 { return s.certificates.Load() }

// Tokens is how many tokens were issued since the start.
func (s *Service) Tokens() int64 { return s.tokens.Load() }

// Overdue is how many agents of the deployment warn that a renewal is overdue.
func (s *Service) Overdue() int64 { return s.overdue.Load() }
