package enrollment_test

import (
	"bytes"
	"crypto/ecdsa"
	"crypto/x509"
	"net/netip"
	"path/filepath"
	"testing"
	"time"

	"cyphers.example/scout/adapters/hubdir"
	"cyphers.example/scout/adapters/keystore"
	"cyphers.example/scout/adapters/sqlstore"
	"cyphers.example/scout/app/ca"
	"cyphers.example/scout/app/enrollment"
	"cyphers.example/scout/app/state"
	"cyphers.example/scout/domain/audit"
	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/identity"
	"cyphers.example/scout/domain/lineage"
	"cyphers.example/scout/domain/message"
	"cyphers.example/scout/domain/pki"
	"cyphers.example/scout/domain/settings"
	"cyphers.example/scout/ports"
	"cyphers.example/scout/test/rig"
	"cyphers.example/scout/test/rig/forge"
)

var operator = audit.Origin{Actor: "operator"}

// hub is the real service on SQLite, with a clock that the test moves.
type hub struct {
	*enrollment.Service
	t        *testing.T
	store    *sqlstore.Store
	now      time.Time
	settings settings.Settings
}

func newHub(t *testing.T) *hub {
	h := &hub{t: t, now: time.Now(), settings: settings.Defaults()}
	h.store = h.openStore()
	ring := rig.Must(rig.Must(hubdir.Open(t.TempDir())).Ring())
	founding := rig.Must(ca.Generate(t.Context(), keystore.New(), ring, ca.Plan{Hosts: []string{"localhost"}}, h.now))
	rig.Must(ca.Found(t.Context(), h.store, founding, h.now))
	h.serve(rig.Must(ca.Open(t.Context(), ca.Config{
		Store: h.store, Keys: keystore.New(), Ring: ring, Node: ports.Node{ID: "node"}, Now: time.Now,
		PKIURL: func(string) string { return "http://localhost" },
	})))
	return h
}

func (h *hub) openStore() *sqlstore.Store {
	store := rig.Must(sqlstore.Open(h.t.Context(), filepath.Join(h.t.TempDir(), "hub.db")))
	h.t.Cleanup(func() { _ = store.Close() })
	return store
}

// serve starts the service afresh, as a restart does.
func (h *hub) serve(authority enrollment.Authority) {
	h.Service = &enrollment.Service{
		Store: h.store, Authority: authority, Refusals: state.NewRefusals(h.store),
		Settings: func() settings.Settings { return h.settings }, Now: func() time.Time { return h.now },
	}
}

// backup returns a function that restores the Hub to this moment.
func (h *hub) backup() (restore func()) {
	var backup bytes.Buffer
	if err := h.store.Export(h.t.Context(), &backup); err != nil {
		h.t.Fatal(err)
	}
	return func() {
		h.store = h.openStore()
		if err := h.store.Import(h.t.Context(), bytes.NewReader(backup.Bytes())); err != nil {
			h.t.Fatal(err)
		}
		h.serve(h.Authority)
	}
}

// credential is what a host holds after an answer.
type credential struct {
	message.EnrollReply
	cert *x509.Certificate
}

func (c credential) peer() enrollment.Peer {
	return enrollment.Peer{Addr: netip.MustParseAddr("192.0.2.1"), Certificate: c.cert}
}

func (h *hub) invite(order enrollment.TokenOrder) lineage.Token {
	return rig.Must(h.Invite(h.t.Context(), operator, order)).Token
}

func request(token lineage.Token, key *ecdsa.PrivateKey) message.EnrollRequest {
	return message.EnrollRequest{CSR: string(rig.Must(pki.NewRequest("host", key))), Token: token}
}

func (h *hub) ask(with credential, request message.EnrollRequest) (credential, error) {
	reply, err := h.Enroll(h.t.Context(), with.peer(), request)
	if err != nil {
		return credential{}, err
	}
	return credential{reply, rig.Must(pki.ParseCertificates([]byte(reply.Certificate)))[0]}, nil
}

func (h *hub) redeem(token lineage.Token, key *ecdsa.PrivateKey) (credential, error) {
	return h.ask(credential{}, request(token, key))
}

// enroll gives a new host its first certificate, unused.
func (h *hub) enroll() credential {
	return rig.Must(h.redeem(h.invite(enrollment.TokenOrder{}), forge.Key(h.t)))
}

// next asks for a candidate, and leaves it unused.
func (h *hub) next(c credential) (credential, error) {
	return h.ask(c, request(c.ReEnrollmentToken, forge.Key(h.t)))
}

func (h *hub) rotate(c credential) credential {
	h.t.Helper()
	next := rig.Must(h.next(c))
	h.expect(h.use(next), "")
	return next
}

func (h *hub) recovery(id identity.AgentID) lineage.Token {
	return rig.Must(h.InviteBack(h.t.Context(), operator, id, enrollment.TokenOrder{})).Token
}

func (h *hub) use(c credential) error {
	_, err := h.Describe(h.t.Context(), c.peer())
	return err
}

func (h *hub) agent(id identity.AgentID) lineage.Agent {
	return rig.Must(h.store.Family(h.t.Context(), id, pki.Serial{})).Agent
}

func (h *hub) revoke(id identity.AgentID) {
	h.expect(state.Decide(h.t.Context(), h.store, id, pki.Serial{}, func(family *lineage.Family) error {
		family.Revoke(operator, h.now)
		return nil
	}), "")
}

// expect wants a refusal with a code and a hint or, for the empty code, no error.
func (h *hub) expect(err error, code fault.Code) {
	h.t.Helper()
	if fault.CodeOf(err) != code || (err == nil) != (code == "") || err != nil && fault.HintOf(err) == "" {
		h.t.Fatalf("got %v (code %q, hint %q), want the code %q", err, fault.CodeOf(err), fault.HintOf(err), code)
	}
}

func errorOf[T any](_ T, err error) error { return err }
