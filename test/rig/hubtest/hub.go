// Package hubtest runs a Hub in the test's own process: the real use cases, on SQLite and a real
// data directory. It opens no port and starts no loop, so it also works in a synctest bubble.
package hubtest

import (
	"net/http"
	"os"
	"sync/atomic"
	"testing"
	"time"

	"cyphers.example/scout/adapters/hubdir"
	"cyphers.example/scout/adapters/keystore"
	"cyphers.example/scout/adapters/sqlstore"
	"cyphers.example/scout/app/auditlog"
	"cyphers.example/scout/app/auth"
	"cyphers.example/scout/app/ca"
	"cyphers.example/scout/app/enrollment"
	"cyphers.example/scout/app/fleet"
	"cyphers.example/scout/app/issuance"
	"cyphers.example/scout/app/joining"
	"cyphers.example/scout/app/setup"
	"cyphers.example/scout/app/workloads"
	"cyphers.example/scout/domain/identity"
	"cyphers.example/scout/domain/message"
	"cyphers.example/scout/domain/policy"
	"cyphers.example/scout/domain/settings"
	"cyphers.example/scout/ports"
	"cyphers.example/scout/test/rig"
)

// HostName is the name under which a Hub is bootstrapped, unless the test gives another.
const HostName = "hub.test"

// Hub is a Hub's directory and database, and its services once it has started.
type Hub struct {
	// Name, Keys and NodeSecret take effect at the next start.
	Name       string
	Keys       ports.Keys
	NodeSecret string
	// EnrollURL, if set, has the next start sign an address list.
	EnrollURL func(host string) string
	// Issuers, if set, carries the next start's requests to OIDC issuers.
	Issuers http.RoundTripper
	// Settings, Clock and Skew apply at once. The Hub's time is Clock plus Skew.
	Settings settings.Settings
	Clock    func() time.Time
	Skew     *atomic.Int64

	Dir   *hubdir.Dir
	Ring  *hubdir.Ring
	Store *Store
	// RootKey is the PEM key of a generated root.
	RootKey []byte

	// Each start makes these anew.
	*ca.Authority
	Enrollment *enrollment.Service
	Fleet      *fleet.Service
	Users      *auth.Service
	// WorkloadRules is not named Rules, which are the policy's.
	WorkloadRules *workloads.Rules
	Assignments   *workloads.Assignments
	Issuance      *issuance.Service
	Joining       *joining.Service

	t testing.TB
}

// New returns a Hub with an empty directory and database.
func New(t testing.TB) *Hub {
	t.Helper()
	h := &Hub{t: t, Name: "first", Keys: keystore.New(), Settings: settings.Defaults(), Clock: time.Now, Skew: new(atomic.Int64)}
	h.Wipe()
	return h
}

// Start returns a started Hub of a new deployment.
func Start(t testing.TB) *Hub {
	t.Helper()
	return New(t).Bootstrap(setup.Choice{})
}

// Now is the time by the Hub's clock.
func (h *Hub) Now() time.Time { return h.Clock().Add(time.Duration(h.Skew.Load())) }

// Wipe gives the Hub an empty directory and database.
func (h *Hub) Wipe() {
	h.t.Helper()
	h.newDir()
	h.OpenStore()
}

func (h *Hub) newDir() {
	h.Dir = rig.Must(hubdir.Open(h.t.TempDir()))
	rig.Must(h.Dir.Prepare())
	h.Ring = rig.Must(h.Dir.Ring())
}

// OpenStore opens the directory's database until the test ends, or closes it earlier.
func (h *Hub) OpenStore() {
	h.t.Helper()
	store, err := sqlstore.Open(h.t.Context(), h.Dir.Database())
	rig.OK(h.t, err)
	h.t.Cleanup(func() { _ = store.Close() })
	h.Store = &Store{Store: store}
}

// Site is what a bootstrap or a restore works on.
func (h *Hub) Site() setup.Site {
	return setup.Site{Home: h.Dir, Ring: h.Ring, Keys: h.Keys, Store: h.Store, Now: h.Now}
}

// Bootstrap makes a deployment as `scout-hub init` does, and starts the Hub.
func (h *Hub) Bootstrap(choice setup.Choice) *Hub {
	h.t.Helper()
	if len(choice.Hosts) == 0 {
		choice.Hosts = []string{HostName}
	}
	outcome, err := h.Site().Bootstrap(h.t.Context(), choice)
	rig.OK(h.t, err)
	if outcome.RootKey != "" {
		h.RootKey = rig.Must(os.ReadFile(outcome.RootKey))
	}
	rig.OK(h.t, h.Restart())
	return h
}

// Restart joins new services as `scout-hub serve` does. What they send to hosts is lost, until
// the test sets Fleet.Bus.
func (h *Hub) Restart() (err error) {
	ctx, refusals := h.t.Context(), auditlog.NewRefusals(h.Store)
	current := func() settings.Settings { return h.Settings }
	h.Authority, err = ca.Open(ctx, ca.Config{
		Store: h.Store, Keys: h.Keys, Ring: h.Ring, Node: ports.Node{ID: ports.NodeID(h.Name), Name: h.Name}, Now: h.Now,
		PKIURL: func(host string) string { return "http://" + host }, EnrollURL: h.EnrollURL, Settings: current,
		Connected: func(agent identity.AgentID) bool { return h.Fleet.Bus.Connected(agent) },
	})
	if err != nil {
		return err
	}
	if h.Users, err = auth.Open(ctx, auth.Config{Store: h.Store, Refusals: refusals, Now: h.Now, NodeSecret: []byte(h.NodeSecret)}); err != nil {
		return err
	}
	h.Enrollment = &enrollment.Service{
		Store: h.Store, Authority: h.Authority, Settings: current, Refusals: refusals, Hubs: h.Cluster, Now: h.Now,
		URL: "https://" + HostName + ":7443", Brokers: []string{"tls://" + HostName + ":4222"}, HostTrust: h.HostTrust,
	}
	h.Fleet = fleet.New(fleet.Config{
		Store: h.Store, Bus: noBus{}, Authority: h.Authority, Scouts: h.Enrollment, Users: h.Users, Settings: current, Now: h.Now,
	})
	if err := h.openJoining(); err != nil {
		return err
	}
	return h.openRules()
}

// Peer returns another Hub on the same database and clock, with copies of the keys. It is not started.
func (h *Hub) Peer(name string) *Hub {
	h.t.Helper()
	peer := &Hub{
		t: h.t, Name: name, Keys: keystore.New(), NodeSecret: h.NodeSecret, Settings: h.Settings,
		Clock: h.Clock, Skew: h.Skew, Store: h.Store, RootKey: h.RootKey,
	}
	peer.newDir()
	h.CopyKeys(peer)
	return peer
}

// CopyKeys gives another Hub this one's key files.
func (h *Hub) CopyKeys(to *Hub) {
	h.t.Helper()
	for _, key := range rig.Must(h.Ring.Held()) {
		rig.OK(h.t, to.Ring.Save(key, rig.Must(h.Ring.Load(key))))
	}
}

// noBus is a ports.Bus to which no host is connected.
type noBus struct{}

func (noBus) Connected(identity.AgentID) bool              { return false }
func (noBus) Send(identity.AgentID, message.Command) error { return nil }
func (noBus) Push(policy.Signed) error                     { return nil }
