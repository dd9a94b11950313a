// Package ca runs the Hub's CAs and its policy signer. It renews everything that they sign, and
// answers from memory, so that no handshake waits for a database or a device.
package ca

import (
	"context"
	"sync"
	"time"

	"cyphers.example/scout/app/cluster"
	"cyphers.example/scout/domain/identity"
	"cyphers.example/scout/domain/message"
	"cyphers.example/scout/domain/settings"
	"cyphers.example/scout/ports"
)

// Store is what the authority needs of the database.
type Store interface {
	ports.Documents
	ports.Revocations
	ports.Nodes
	ports.Registry
}

// Config is what an Authority runs on. Hosts, EnrollURL and all after Now are optional.
type Config struct {
	Store Store
	Keys  ports.Keys
	Ring  ports.KeyRing
	// Node gives this Hub's ID and Name.
	Node ports.Node
	// Hosts, if any, replace the deployment's for this process.
	Hosts []string
	// PKIURL gives the PKI port's public address, without a trailing slash.
	PKIURL func(firstHost string) string
	// EnrollURL gives the enrollment port's public address. Without it, the Hub signs no address list.
	EnrollURL func(firstHost string) string
	Now       func() time.Time
	// SystemNow is the machine's clock, where Now may correct it. The Hubs compare theirs with each other.
	SystemNow func() time.Time
	// Earliest is the earliest that the time may be. Policy versions and CRL numbers follow it, because one
	// from the future would be above those that follow a restore.
	Earliest func() time.Time
	// ClockInDoubt says that Now may be wrong, so Open keeps the stored policy.
	ClockInDoubt bool
	// OtherWarnings are the Hub's other warnings, which Status shows too.
	OtherWarnings func() []message.Warning
	// Settings gives those of JWT-SVIDs. Open does not call it.
	Settings func() settings.Settings
	// Connected reports whether an agent is connected to any Hub. Without it, all count as connected.
	Connected func(identity.AgentID) bool
}

// Authority joins the services that sign on one Hub, runs their renewals and reports on them.
type Authority struct {
	*Source
	*SigningKeys
	*Revocation
	*PolicyPublisher
	*HubCertificate
	// Cluster knows the live Hubs. Give its Require to a service that has a feature to guard.
	Cluster *cluster.Hubs
	// HostTrust has its own Run.
	HostTrust *HostTrust

	config    Config
	renewing  sync.Mutex
	announced ports.Node
	logged    []message.Warning
}

// Open loads a deployment, signs its policy again and makes this Hub's certificates. It
// refuses if a key in use is missing, and wraps ports.ErrNotFound if there is no deployment.
func Open(ctx context.Context, config Config) (*Authority, error) {
	source, err := openSource(ctx, config)
	if err != nil {
		return nil, err
	}
	if config.SystemNow == nil {
		config.SystemNow = config.Now
	}
	if config.Settings == nil {
		config.Settings = settings.Defaults
	}
	a := &Authority{Source: source, config: config}
	a.Cluster = &cluster.Hubs{Store: config.Store, Self: a.node, Now: config.SystemNow}
	a.SigningKeys = &SigningKeys{source: source, docs: config.Store, keys: config.Keys, ring: config.Ring, agents: config.Store, hubs: a.Cluster, refresh: a.Refresh}
	a.connected = config.Connected
	a.PolicyPublisher = &PolicyPublisher{source: source, agents: config.Store}
	a.HubCertificate = &HubCertificate{source: source, store: config.Store, refresh: a.Refresh}
	if a.Revocation, err = openRevocation(ctx, source, config.Store); err != nil {
		return nil, err
	}
	if a.HostTrust, err = a.openHostTrust(ctx); err != nil {
		return nil, err
	}
	a.hostTrust = a.HostTrust
	if err := a.openPrepared(ctx); err != nil {
		return nil, err
	}
	if err := a.checkRequiredKeys(ctx); err != nil {
		return nil, err
	}
	if config.ClockInDoubt {
		a.signedAt = a.now().Round(0) // the other Hubs get a minute to start, and to settle it
	} else if err := a.renewPolicy(ctx, func(policyRecord) bool { return true }); err != nil {
		return nil, err
	}
	if err := a.firstRefresh(ctx); err != nil {
		return nil, err
	}
	current := source.view().current
	if own := current.leaf.Load(); own != nil {
		if err := current.Chain.CheckNames(own.cert.Leaf); err != nil {
			return nil, err
		}
	}
	return a, nil
}
