package server

import (
	"context"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"strings"
	"sync"
	"testing"
	"time"

	"cyphers.example/scout/adapters/adminapi/client"
	"cyphers.example/scout/adapters/hubdir"
	"cyphers.example/scout/adapters/keystore"
	"cyphers.example/scout/adapters/sqlstore"
	"cyphers.example/scout/app/auditlog"
	"cyphers.example/scout/app/auth"
	"cyphers.example/scout/app/ca"
	"cyphers.example/scout/app/enrollment"
	"cyphers.example/scout/app/fleet"
	"cyphers.example/scout/app/upkeep"
	"cyphers.example/scout/domain/account"
	"cyphers.example/scout/domain/audit"
	"cyphers.example/scout/domain/identity"
	"cyphers.example/scout/domain/message"
	"cyphers.example/scout/domain/pki"
	"cyphers.example/scout/ports"
	"cyphers.example/scout/test/rig"
	"cyphers.example/scout/test/rig/forge"
)

const (
	remoteAddr = "192.0.2.7:50000"
	// Each role has a user of its name, whose password is "password" under a hash that is quick to check.
	password  = "password"
	cheapHash = "$argon2id$v=19$m=256,t=2,p=2$c29tZXNhbHQ$bQk8UB/VmZZF4Oo79iDXuL5/0ttZwg2f/5U52iv1cDc"
)

var roles = []account.Role{account.Admin, account.Enroller, account.Viewer}

// testHub is the real services on a real store.
type testHub struct {
	Services
	t         *testing.T
	store     *sqlstore.Store
	authority *ca.Authority
	refusals  *auditlog.Refusals
}

func newTestHub(t *testing.T) *testHub {
	ctx, dir, keys := t.Context(), rig.Must(hubdir.Open(t.TempDir())), keystore.New()
	store, ring := rig.Must(sqlstore.Open(ctx, dir.Database())), rig.Must(dir.Ring())
	t.Cleanup(func() { _ = store.Close() })
	h := &testHub{t: t, store: store, refusals: auditlog.NewRefusals(store)}

	founding := rig.Must(ca.Generate(ctx, keys, ring, ca.Plan{Hosts: []string{"127.0.0.1"}, CAStore: "file", SignerStore: "file"}, time.Now()))
	rig.Must(ca.Bootstrap(ctx, store, founding, time.Now()))
	h.authority = rig.Must(ca.Open(ctx, ca.Config{
		Store: store, Keys: keys, Ring: ring, Node: ports.Node{ID: "test"}, Now: time.Now,
		PKIURL: func(host string) string { return "http://" + host },
	}))
	h.Upkeep = rig.Must(upkeep.Open(ctx, upkeep.Config{Store: store, Now: time.Now}))
	h.Auth = rig.Must(auth.Open(ctx, auth.Config{Store: store, Refusals: h.refusals, Now: time.Now, Builtin: true}))
	h.Enrollment = &enrollment.Service{Store: store, Authority: h.authority, Settings: h.Upkeep.Settings, Refusals: h.refusals, Now: time.Now}
	h.Fleet = fleet.New(fleet.Config{Store: store, Authority: h.authority, Settings: h.Upkeep.Settings, Now: time.Now})
	for _, role := range roles {
		rig.Must(h.Auth.AddUser(ctx, audit.Origin{Actor: audit.Hub}, auth.NewUser{Name: string(role), Role: string(role), Hash: cheapHash}))
	}
	return h
}

// listen runs serve on a port of its own until the test ends.
func (h *testHub) listen(serve func(context.Context, net.Listener) error) string {
	listener := rig.Must(net.Listen("tcp", "127.0.0.1:0"))
	var serving sync.WaitGroup
	serving.Go(func() {
		if err := serve(h.t.Context(), listener); err != nil {
			h.t.Error(err)
		}
	})
	h.t.Cleanup(serving.Wait)
	return listener.Addr().String()
}

func (h *testHub) serve() string {
	return h.listen(func(ctx context.Context, l net.Listener) error {
		return Serve(ctx, l, h.Services, h.authority.Certificate)
	})
}

func (h *testHub) client(addr, user, password string) *client.Client {
	c := rig.Must(client.New(client.Config{URL: addr, Pin: h.authority.Pins().CA, User: user, Password: password}))
	h.t.Cleanup(c.Close)
	return c
}

// answer has the handler answer a request from afar. Each edit may change the request first.
func (h *testHub) answer(method, target, user, password, body string, edits ...func(*http.Request)) *httptest.ResponseRecorder {
	req := httptest.NewRequestWithContext(h.t.Context(), method, target, strings.NewReader(body))
	req.RemoteAddr = remoteAddr
	req.Header.Set("Content-Type", "application/json")
	if user != "" {
		req.SetBasicAuth(user, password)
	}
	for _, edit := range edits {
		edit(req)
	}
	reply := httptest.NewRecorder()
	h.routes().ServeHTTP(reply, req)
	return reply
}

func (h *testHub) enroll(name string) identity.AgentID {
	ctx := h.t.Context()
	invitation := rig.Must(h.Enrollment.CreateToken(ctx, audit.Origin{Actor: audit.Hub}, enrollment.TokenRequest{}))
	request := message.EnrollRequest{CSR: string(rig.Must(pki.NewRequest(name, forge.Key(h.t)))), Token: invitation.Token}
	return rig.Must(h.Enrollment.Enroll(ctx, enrollment.Peer{Addr: netip.IPv6Loopback()}, request)).AgentID
}
