package enrollment_test

import (
	"bytes"
	"crypto/ecdsa"
	"net/netip"
	"testing"
	"time"

	"cyphers.example/scout/app/enrollment"
	"cyphers.example/scout/app/setup"
	"cyphers.example/scout/domain/audit"
	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/identity"
	"cyphers.example/scout/domain/lineage"
	"cyphers.example/scout/domain/message"
	"cyphers.example/scout/test/rig"
	"cyphers.example/scout/test/rig/forge"
	"cyphers.example/scout/test/rig/hubtest"
)

var operator = audit.Origin{Actor: "operator"}

// service is a Hub's enrollment service, under a clock that only the test moves.
type service struct {
	*enrollment.Service
	t   *testing.T
	hub *hubtest.Hub
	now time.Time
}

func newHub(t *testing.T) *service {
	h := &service{t: t, hub: hubtest.New(t), now: time.Now()}
	h.hub.Clock = func() time.Time { return h.now }
	h.Service = h.hub.Bootstrap(setup.Choice{}).Enrollment
	return h
}

func (h *service) restart() {
	rig.OK(h.t, h.hub.Restart())
	h.Service = h.hub.Enrollment
}

// backup returns a function that takes the database back to this moment.
func (h *service) backup() (restore func()) {
	var backup bytes.Buffer
	rig.OK(h.t, h.hub.Store.Export(h.t.Context(), &backup))
	return func() {
		h.hub.Store = hubtest.New(h.t).Store
		rig.OK(h.t, h.hub.Store.Import(h.t.Context(), bytes.NewReader(backup.Bytes())))
		h.restart()
	}
}

type credential hubtest.Credential

func (c credential) peer() enrollment.Peer {
	return enrollment.Peer{Addr: netip.MustParseAddr("192.0.2.1"), Certificate: c.Cert}
}

func request(token lineage.Token, key *ecdsa.PrivateKey) message.EnrollRequest {
	return hubtest.Request(token, "host", key)
}

func (h *service) ask(with credential, request message.EnrollRequest) (credential, error) {
	granted, err := h.hub.Ask(with.peer(), request)
	return credential(granted), err
}

func (h *service) redeem(token lineage.Token, key *ecdsa.PrivateKey) (credential, error) {
	return h.ask(credential{}, request(token, key))
}

// enroll gives a new host its first certificate, unused.
func (h *service) enroll() credential {
	return rig.Must(h.redeem(h.hub.Token(enrollment.TokenRequest{}), forge.Key(h.t)))
}

// next asks for a candidate, and leaves it unused.
func (h *service) next(c credential) (credential, error) {
	return h.ask(c, request(c.ReEnrollmentToken, forge.Key(h.t)))
}

func (h *service) rotate(c credential) credential {
	h.t.Helper()
	next := rig.Must(h.next(c))
	h.expect(h.use(next), "")
	return next
}

func (h *service) recovery(id identity.AgentID) lineage.Token {
	return rig.Must(h.CreateRecoveryToken(h.t.Context(), operator, id, enrollment.TokenRequest{})).Token
}

func (h *service) use(c credential) error {
	_, err := h.Describe(h.t.Context(), c.peer())
	return err
}

// expect wants a refusal with a code and a hint or, for the empty code, no error.
func (h *service) expect(err error, code fault.Code) {
	h.t.Helper()
	if fault.CodeOf(err) != code || (err == nil) != (code == "") || err != nil && fault.HintOf(err) == "" {
		h.t.Fatalf("got %v (code %q, hint %q), want the code %q", err, fault.CodeOf(err), fault.HintOf(err), code)
	}
}

func errorOf[T any](_ T, err error) error { return err }
