// Package enrollment is the Hub's side of identity: it makes tokens, exchanges them for certificates, and admits
// the certificates that hosts present.
package enrollment

import (
	"crypto/x509"
	"net/netip"
	"sync/atomic"
	"time"

	"github.com/spiffe/go-spiffe/v2/spiffeid"

	"cyphers.example/scout/app/auditlog"
	"cyphers.example/scout/app/cluster"
	"cyphers.example/scout/app/gate"
	"cyphers.example/scout/app/joining"
	"cyphers.example/scout/domain/audit"
	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/identity"
	"cyphers.example/scout/domain/message"
	"cyphers.example/scout/domain/pki"
	"cyphers.example/scout/domain/policy"
	"cyphers.example/scout/domain/settings"
	"cyphers.example/scout/ports"
)

// Authority is what enrollment needs of the CAs and the signer. It answers from memory.
type Authority interface {
	TrustDomain() spiffeid.TrustDomain
	// Secret is the deployment's secret, made at bootstrap and kept in the database.
	Secret() []byte
	// Issuer is the named CA if it is held and not retired, and otherwise the current one.
	Issuer(named pki.Fingerprint) pki.Issuer
	// Accepted are the CAs that are not retired.
	Accepted() []*x509.Certificate
	// Pins are those of the current CA and signer.
	Pins() policy.Pins
	Policy() message.SignedPolicy
	Successions() []policy.Succession
}

// Store is what enrollment needs of the database.
type Store interface {
	ports.AgentRecords
	ports.Tokens
}

// Service serves the enrollment port. All its exported fields but TPMRoots are required.
type Service struct {
	Store     Store
	Authority Authority
	Settings  func() settings.Settings
	Refusals  *auditlog.Refusals
	Now       func() time.Time
	// URL and Brokers are the addresses to hand out.
	URL      string
	Brokers  []string
	TPMRoots *x509.CertPool
	// Hubs, if set, keeps a token from using what another Hub of the cluster lacks.
	Hubs *cluster.Hubs
	// Addresses, if set, gives this Hub's address list.
	Addresses func() policy.SignedAddresses
	// Workloads, if set, answers the requests for workloads.
	Workloads Workloads
	// Receipts, if set, lets assignments survive a restore.
	Receipts Receipts
	// HostTrust, if set, gives what hosts export as bundle.pem and crl.pem.
	HostTrust HostTrust
	// Joining, if set, lets hosts join with no token.
	Joining *joining.Service
	// Backlog, if set, is where the port counts the clients that it works for or keeps waiting.
	Backlog *gate.Group

	retired                    retirements
	admitted                   admissions
	enrolled, rotations, joins atomic.Int64
}

// Peer is the other end of a connection.
type Peer struct {
	Addr netip.Addr
	// Certificate is nil if it presented none.
	Certificate *x509.Certificate
	// Pin is the CA that it named, if any.
	Pin pki.Fingerprint
}

func (p Peer) origin() audit.Origin { return audit.Origin{Actor: audit.Host, Addr: p.Addr} }

// Enrollments is how many enrollments and recoveries were answered since the start.
func (s *Service) Enrollments() int64 { return s.enrolled.Load() }

// Rotations is how many rotations were answered since the start.
func (s *Service) Rotations() int64 { return s.rotations.Load() }

// auditRefusal returns err, and audits it if it is a refusal.
func (s *Service) auditRefusal(err error, peer Peer, agent identity.AgentID) error {
	switch code := fault.CodeOf(err); {
	case fault.KindOf(err) != fault.Denied && code != fault.TooManyCertificates:
	case code == fault.AttestationRequired: // a step of every attested enrollment
	case code == fault.CertificateUnknown: // anyone can put any agent's id in such a certificate
		s.Refusals.Count(peer.origin().Did("agent.refuse", s.Now(), "%s", code))
	default:
		s.Refusals.Count(peer.origin().Did("agent.refuse", s.Now(), "%s", code).About(agent))
	}
	return err
}
