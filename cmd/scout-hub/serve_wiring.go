package main

import (
	"cmp"
	"context"
	"net"
	"os"
	"strings"

	"github.com/spf13/cobra"

	adminapi "cyphers.example/scout/adapters/adminapi/server"
	"cyphers.example/scout/adapters/hubdir"
	"cyphers.example/scout/adapters/nats/broker"
	"cyphers.example/scout/adapters/oidc"
	"cyphers.example/scout/app/auditlog"
	"cyphers.example/scout/app/auth"
	"cyphers.example/scout/app/ca"
	"cyphers.example/scout/app/enrollment"
	"cyphers.example/scout/app/fleet"
	"cyphers.example/scout/app/health"
	"cyphers.example/scout/app/issuance"
	"cyphers.example/scout/app/setup"
	"cyphers.example/scout/app/state"
	"cyphers.example/scout/app/upkeep"
	"cyphers.example/scout/domain/account"
	"cyphers.example/scout/domain/endpoint"
	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/identity"
	"cyphers.example/scout/domain/settings"
	"cyphers.example/scout/ports"
)

// hub is one process's services and ports.
type hub struct {
	adminapi.Services
	options  *serveOptions
	proxying proxying
	storage  *storage

	listeners         listeners
	broker            *broker.Broker
	adminCertificates adminapi.Certificates
	adminNames        []string // the DNS names in --admin-cert
	health            *health.Monitor
	issuance          *issuance.Service
	oidc              oidc.Verifier
	watch             *state.Watch
	refusals          *auditlog.Refusals
}

// assemble opens the ports and wires the services. No client is answered before serve.
func (h *hub) assemble(cmd *cobra.Command) error {
	ctx := cmd.Context()
	cluster, nodeSecret, err := h.secrets(cmd)
	if err != nil {
		return err
	}
	if err := h.listen(); err != nil {
		return err
	}
	if err := h.openAuthority(ctx); err != nil {
		return err
	}
	h.broker, err = broker.Listen(broker.Config{
		Addr: h.options.natsAddr, Certificate: h.Authority.Certificate, Cluster: cluster,
		Wrap: func(listener net.Listener) net.Listener { return h.proxying.wrap(natsPort, listener) },
	})
	if err != nil {
		return err
	}
	if err := h.openServices(ctx, nodeSecret); err != nil {
		return err
	}
	if err := h.openAdmin(nodeSecret); err != nil {
		return err
	}
	if err := h.openRules(ctx); err != nil {
		return err
	}
	if err := h.openJoining(ctx); err != nil {
		return err
	}
	h.openIssuance()
	h.Authority.OnPolicy(h.Fleet.PushPolicy)
	h.watch = state.NewWatch(h.storage.store)
	if cluster.Addr != "" {
		failing := func() bool { return h.watch.Unreachable() || h.health.DatabaseFailing() }
		h.Fleet.Cluster = fleet.Cluster{Mesh: h.broker, Revoked: h.storage.store, Logins: h.Auth, StoreFailing: failing}
	}
	// These are separate, so that waiting for an HSM cannot delay disconnecting a revoked agent.
	h.watch.Follow(h.Auth.Refresh, h.Upkeep.Refresh, h.Fleet.Recheck)
	h.watch.Follow(h.Authority.Refresh, h.Fleet.Recheck) // for a CA that was retired
	h.watch.Follow(h.Authority.HostTrust.Load)
	h.watch.Follow(h.Rules.Refresh, h.Assignments.Refresh)
	return nil
}

// secrets returns the cluster, if any, and the secret from which @node's password is derived.
func (h *hub) secrets(cmd *cobra.Command) (cluster broker.Cluster, nodeSecret string, err error) {
	cluster = broker.Cluster{Addr: h.options.clusterAddr, Peers: h.options.clusterPeers}
	if cluster.Addr == "" {
		nodeSecret, err = h.storage.dir.NodeSecret()
		return cluster, nodeSecret, err
	}
	if !strings.HasPrefix(h.storage.database, "postgres") {
		return cluster, "", fault.Usage.Errorf("the Hubs of a cluster share a PostgreSQL database, and this one uses SQLite").
			Hint("move to it with `scout-hub backup` and `restore --database postgres://…`")
	}
	cluster.Secret, err = h.options.clusterSecret.Read(cmd)
	return cluster, cluster.Secret, err
}

func (h *hub) openAuthority(ctx context.Context) error {
	id, err := h.storage.dir.NodeID()
	if err != nil {
		return err
	}
	// The clock is checked before anything is signed.
	h.health = &health.Monitor{Database: h.storage.store, Clock: &health.Clock{Self: id, System: systemNow}}
	if strings.Contains(h.storage.database, "://") {
		h.health.Clock.Store = h.storage.store
	}
	h.health.Check(ctx)
	name, _ := os.Hostname() // only for people to tell Hubs apart
	h.Authority, err = ca.Open(ctx, ca.Config{
		Store: h.storage.store, Keys: h.storage.keys, Ring: h.storage.ring, Node: ports.Node{ID: id, Name: name}, Hosts: h.storage.hosts,
		Now: h.now, SystemNow: systemNow, Earliest: h.health.Clock.Earliest, ClockInDoubt: h.health.Clock.InDoubt(),
		Settings:      func() settings.Settings { return h.Upkeep.Settings() },
		Connected:     func(agent identity.AgentID) bool { return h.broker.Connected(agent) },
		OtherWarnings: h.health.Warnings,
		EnrollURL:     func(host string) string { return h.options.hubURL(host, h.listeners.enroll.Addr().String()) },
		PKIURL: func(host string) string {
			return cmp.Or(h.options.publicPKIURL, endpoint.PKI.URL(host, portOf(h.listeners.pki.Addr().String())))
		},
	})
	return err
}

func (h *hub) openServices(ctx context.Context, nodeSecret string) error {
	store, host := h.storage.store, h.Authority.Hosts()[0]
	roots, err := h.options.readTPMRoots()
	if err != nil {
		return err
	}
	h.Backups = setup.Backups{Store: store, Ring: h.storage.ring, Now: h.now}
	h.refusals = auditlog.NewRefusals(store)
	h.Auth, err = auth.Open(ctx, auth.Config{
		Store: store, Refusals: h.refusals, NodeSecret: []byte(nodeSecret), Builtin: h.options.builtinUser, Now: h.now,
		Settings: func() settings.Settings { return h.Upkeep.Settings() }, Hubs: h.Authority.Cluster, Providers: &h.oidc,
	})
	if err != nil {
		return err
	}
	if h.Upkeep, err = upkeep.Open(ctx, h.upkeepConfig()); err != nil {
		return err
	}
	h.Enrollment = &enrollment.Service{
		Store: store, Authority: h.Authority, Settings: h.Upkeep.Settings, Refusals: h.refusals, TPMRoots: roots, Hubs: h.Authority.Cluster, Now: h.now,
		URL:     h.options.hubURL(host, h.listeners.enroll.Addr().String()),
		Brokers: h.options.publicNATSURLs, Addresses: h.Authority.Addresses, HostTrust: h.Authority.HostTrust,
	}
	if len(h.Enrollment.Brokers) == 0 {
		h.Enrollment.Brokers = []string{endpoint.NATS.URL(host, portOf(h.broker.Addr().String()))}
	}
	h.Fleet = fleet.New(fleet.Config{
		Addresses: h.Authority.Addresses, HostTrust: h.Authority.HostTrust,
		Store: store, Bus: h.broker, Authority: h.Authority, Scouts: h.Enrollment, Users: h.Auth, Settings: h.Upkeep.Settings, Now: h.now,
	})
	h.Index, h.AuditLog = fleet.NewIndex(h.Fleet, store), auditlog.Log{Store: store}
	return nil
}

func (h *hub) upkeepConfig() upkeep.Config {
	config := upkeep.Config{
		Store: h.storage.store, Given: h.options.given, GivenMaxCertificates: h.options.givenMaxCertificates, Hubs: h.Authority.Cluster, Now: h.now,
		GivenJWT: h.options.givenJWT, GivenSessionTTL: h.options.givenSessionTTL,
	}
	if strings.HasPrefix(h.storage.database, "postgres") { // SQLite's clock is the Hub's own
		config.DatabaseClock = h.storage.store
	}
	return config
}

// openAdmin picks the admin API's certificates, and tells commands on this host how to reach it.
func (h *hub) openAdmin(nodeSecret string) error {
	public := adminapi.Certificates(h.Authority.Certificate)
	if h.options.adminCert == "" && h.options.adminKey != "" {
		return fault.Usage.Errorf("--admin-key is given without --admin-cert").Hint("give the certificate too, or neither to serve the Hub's own")
	}
	if h.options.adminCert != "" {
		supplied := &suppliedCertificate{certFile: h.options.adminCert, keyFile: cmp.Or(h.options.adminKey, h.options.adminCert)}
		if err := supplied.load(); err != nil {
			return err
		}
		public, h.adminNames = supplied.current, supplied.loaded.Leaf.DNSNames
	}
	certificates, pin, err := public.WithLocal()
	if err != nil {
		return err
	}
	h.adminCertificates = certificates
	return h.storage.dir.WriteAccess(hubdir.Access{
		URL: localURL(cmp.Or(h.listeners.local, h.listeners.admin).Addr()), Pin: pin, Password: account.NodePassword([]byte(nodeSecret)),
	})
}
