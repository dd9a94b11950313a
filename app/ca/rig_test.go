package ca_test

import (
	"crypto/x509"
	"log/slog"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"cyphers.example/scout/app/ca"
	"cyphers.example/scout/app/enrollment"
	"cyphers.example/scout/app/setup"
	"cyphers.example/scout/domain/account"
	"cyphers.example/scout/domain/audit"
	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/identity"
	"cyphers.example/scout/domain/message"
	"cyphers.example/scout/domain/pki"
	"cyphers.example/scout/test/rig"
	"cyphers.example/scout/test/rig/faulty"
	"cyphers.example/scout/test/rig/forge"
	"cyphers.example/scout/test/rig/hubtest"
)

var (
	node   = audit.Origin{Actor: audit.Actor(account.Node)}
	remote = audit.Origin{Actor: "alice"}
	plan   = ca.Plan{Hosts: []string{"hub.example.org"}}
)

func TestMain(m *testing.M) {
	slog.SetDefault(slog.New(slog.DiscardHandler))
	os.Exit(m.Run())
}

func ok(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// fails looks for each text in the error and its hint.
func fails(t *testing.T, err error, kind fault.Kind, texts ...string) {
	t.Helper()
	if fault.KindOf(err) != kind || slices.ContainsFunc(texts, func(text string) bool {
		return !strings.Contains(err.Error()+fault.HintOf(err), text)
	}) {
		t.Fatalf("got %v (kind %d, hint %q), want kind %d and %q", err, fault.KindOf(err), fault.HintOf(err), kind, texts)
	}
}

// authority is a Hub as these tests see it: its keys are on a device that they can break.
type authority struct {
	*hubtest.Hub
	t      *testing.T
	device *faulty.Device
}

func onDevice(t *testing.T, hub *hubtest.Hub) *authority {
	device := &faulty.Device{Keys: hub.Keys}
	hub.Keys = device
	return &authority{hub, t, device}
}

// newSite has no deployment yet.
func newSite(t *testing.T) *authority {
	t.Parallel()
	return onDevice(t, hubtest.New(t))
}

func newHub(t *testing.T) *authority {
	t.Parallel()
	return newSerialHub(t)
}

// newSerialHub is for a test on fake time, which cannot be parallel.
func newSerialHub(t *testing.T) *authority {
	h := onDevice(t, hubtest.New(t))
	h.Bootstrap(setup.Choice{Plan: plan})
	return h
}

func (h *authority) found(founding ca.NewDeployment) {
	rig.Must(ca.Bootstrap(h.t.Context(), h.Store, founding, h.Now()))
	ok(h.t, h.Restart())
}

// open restarts the Hub under a name.
func (h *authority) open(name string) error {
	h.Name = name
	return h.Restart()
}

// second starts another Hub of the deployment.
func (h *authority) second() *authority {
	other := onDevice(h.t, h.Peer("second"))
	ok(h.t, other.Restart())
	return other
}

// jump steps the clock, and lets the Hub do one round.
func (h *authority) jump(by time.Duration) {
	h.Skew.Add(int64(by))
	ok(h.t, h.Refresh(h.t.Context()))
}

func (h *authority) run() {
	done := make(chan struct{})
	go func() { h.Run(h.t.Context()); close(done) }()
	h.t.Cleanup(func() { <-done })
}

func (h *authority) warns(code message.WarningCode) bool {
	return slices.ContainsFunc(h.Warnings(), func(w message.Warning) bool { return w.Code == code })
}

// served is the leaf that a client naming a pin gets, and what its staple says.
func (h *authority) served(pin pki.Fingerprint) (*x509.Certificate, pki.Verdict) {
	cert := rig.Must(h.Certificate(pin))
	return cert.Leaf, pki.StapleVerdict(cert.OCSPStaple, cert.Leaf, rig.Must(x509.ParseCertificate(cert.Certificate[1])), h.Now())
}

func (h *authority) listed(cert *x509.Certificate) pki.Verdict {
	issuer := h.Chain().CA()
	return rig.Must(pki.ParseCRL(rig.Must(h.CRL(h.t.Context(), h.Pins().CA)), issuer)).Verdict(cert, issuer, h.Now())
}

func (h *authority) tryEnroll(name string) (hubtest.Credential, error) {
	return h.Ask(enrollment.Peer{}, hubtest.Request(h.Token(enrollment.TokenRequest{}), name, forge.Key(h.t)))
}

func (h *authority) enroll(name string) *x509.Certificate { return rig.Must(h.tryEnroll(name)).Cert }

func (h *authority) revoke(cert *x509.Certificate) {
	_, id, _ := identity.AgentOf(identity.URIOf(cert))
	h.RevokeAgent(id)
}
