package ports

import (
	"context"
	"crypto"
	"crypto/x509"

	"cyphers.example/scout/domain/attest"
	"cyphers.example/scout/domain/identity"
	"cyphers.example/scout/domain/lineage"
	"cyphers.example/scout/domain/message"
	"cyphers.example/scout/domain/pki"
	"cyphers.example/scout/domain/policy"
)

// HostState is the content of state.json.
type HostState struct {
	AgentID           identity.AgentID `json:"agent_id"`
	ReEnrollmentToken lineage.Token    `json:"re_enrollment_token"`
	URI               string           `json:"resource_spiffe_uri"`
	policy.Pins
	HubURL   string           `json:"hub_url"`
	Name     string           `json:"name"`
	Segment  identity.Segment `json:"segment"`
	Location string           `json:"location"`
	Labels   identity.Labels  `json:"labels"`
	// SignerKey is the policy signer's public key, as PEM.
	SignerKey   string              `json:"acceptance_policy_signer"`
	Policy      policy.Signed       `json:"acceptance_policy"`
	Successions []policy.Succession `json:"successions,omitempty"`
	Brokers     []string            `json:"brokers,omitempty"`
}

// HostIdentity is the four files that change as one. Cert is nil on a host that is not enrolled.
type HostIdentity struct {
	Key   KeyRef
	Cert  *x509.Certificate
	Chain pki.Chain
	State HostState
	// Unfinished says why a committed identity is not in its four files yet.
	Unfinished error
	// Addresses are the stored address lists, not yet verified. Commit does not write them.
	Addresses []policy.SignedAddresses
	// Receipt is the stored receipt of the assignments, not yet verified. Commit does not write it.
	Receipt policy.SignedReceipt
}

// IdentitySource gives the identity that a Scout is using, and tells of changes to it.
type IdentitySource interface {
	// Identity never waits. Changed is closed when the certificate or the state next changes.
	Identity() (current HostIdentity, changed <-chan struct{})
}

// DataDir keeps a host's identity, for one caller at a time. Its errors are of kind fault.LocalState.
type DataDir interface {
	// Load first finishes a commit that was cut off. With an error comes whatever could be read.
	Load() (HostIdentity, error)
	// Commit replaces the identity and clears all pending keys. After an error, only Load
	// can tell which identity counts.
	Commit(HostIdentity) error
	// SaveState replaces state.json alone.
	SaveState(HostState) error
	// Erase deletes the identity and all pending keys.
	Erase() error
	KeyLedger
}

// RestorableDir is a DataDir that remembers the identity in it, and so can undo what others do to its files.
type RestorableDir interface {
	// Verify fails unless the next start would find that identity. Held is false if the path does not lead to
	// the directory that this process has locked. Verify changes no file.
	Verify() (held bool, err error)
	// Restore writes the identity back, unless that would overwrite another or take another process's directory.
	Restore() error
}

// KeySlot names what a pending key is for, in a-z, 0-9 and -.
type KeySlot string

// PendingKey is a key that waits for its certificate.
type PendingKey struct {
	// Store is the store as it was asked for.
	Store KeyStore `json:"store"`
	Ref   KeyRef   `json:"key"`
}

// KeyLedger records a host's keys, so that a crash neither loses one nor leaves one in a token.
type KeyLedger interface {
	// Pending is zero if the slot is empty or damaged.
	Pending(KeySlot) (PendingKey, error)
	SavePending(KeySlot, PendingKey) error
	// NamedKeys are those of the identity, of an unfinished commit and of every slot.
	NamedKeys() ([]KeyRef, error)
	// Owner differs between a directory and any copy of it.
	Owner() (KeyOwner, error)
	// ClaimOwner is called before an enrollment. It changes an Owner made under another host name.
	ClaimOwner() error
	// UsedStores are the stores that may still hold keys to delete.
	UsedStores() ([]KeyStore, error)
	SaveUsedStores([]KeyStore) error
}

// ExportDir holds a copy of the identity for other programs.
type ExportDir interface {
	// Check finds bad settings, and Verify fails unless Install has nothing to do. Neither writes.
	Check() error
	Verify(HostIdentity) error
	// Write switches the files. Install also runs the reload command.
	Write(HostIdentity) error
	Install(context.Context, HostIdentity) error
}

// Handshake is Scout's part in a TLS handshake with the Hub, on either port.
type Handshake struct {
	// Pin is named to the Hub, so that it answers under that CA.
	Pin pki.Fingerprint
	// Verify checks what the server sent, before anything is sent to it. The server has yet to prove that it
	// holds the leaf's key, and on the enrollment port several handshakes may overlap.
	Verify func(served []*x509.Certificate, staple []byte) error
	// Answered, if set, gets the certificates of each server that replies on the enrollment port.
	Answered func(served []*x509.Certificate)
	// Cert and Key are nil on a host that is not enrolled.
	Cert *x509.Certificate
	Key  crypto.Signer
}

// HubDialer reaches the Hub's enrollment port.
type HubDialer interface {
	// Dial does no I/O. The client shares no connection, and makes each with this handshake.
	Dial(url string, handshake Handshake) EnrollClient
}

// ProxyChecker is a HubDialer that takes its proxies from settings.
type ProxyChecker interface {
	// CheckProxies names a setting that cannot be used, without its password.
	CheckProxies() error
}

// EnrollClient carries requests to the enrollment port.
type EnrollClient interface {
	Info(ctx context.Context) (message.HubInfo, error)
	Enroll(ctx context.Context, request message.EnrollRequest) (message.EnrollReply, error)
	Challenge(ctx context.Context, request message.AttestRequest) (attest.Challenge, error)
	Policy(ctx context.Context) (message.SignedPolicy, error)
	Close()
}

// BrokerDialer reaches the Hub's NATS port.
type BrokerDialer interface {
	Connect(ctx context.Context, url string, agent identity.AgentID, handshake Handshake) (BrokerLink, error)
}

// BrokerLink is one NATS connection. It never reconnects by itself. A request waits for as long as
// it or its reply is on its way, and gives up by itself if the Hub does not answer.
type BrokerLink interface {
	// Listen subscribes, which the Hub takes as "connected". The handlers must not block.
	Listen(onCommand func(message.Command), onPolicy func(policy.Signed)) error
	Heartbeat(ctx context.Context, heartbeat message.Heartbeat) (message.HeartbeatReply, error)
	Report(ctx context.Context, kind identity.ReportKind, body []byte) (message.ReportAck, error)
	Answer(id message.CommandID, result message.Result) error
	// Alive ends, with the cause, when the connection does.
	Alive() context.Context
	Close()
}

// CRLSource fetches a revocation list as DER, unverified.
type CRLSource interface {
	FetchCRL(ctx context.Context, url string) ([]byte, error)
}

// CRLFinder is a CRLSource that can ask several Hubs.
type CRLFinder interface {
	// FindCRL returns the first list that passes check, which may be called concurrently.
	FindCRL(ctx context.Context, url string, check func(der []byte) error) ([]byte, error)
}
