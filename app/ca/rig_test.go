package ca_test

import (
	"context"
	"crypto"
	"crypto/x509"
	"errors"
	"io"
	"log/slog"
	"os"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"cyphers.example/scout/adapters/hubdir"
	"cyphers.example/scout/adapters/keystore"
	"cyphers.example/scout/adapters/sqlstore"
	"cyphers.example/scout/app/ca"
	"cyphers.example/scout/app/enrollment"
	"cyphers.example/scout/app/state"
	"cyphers.example/scout/app/upkeep"
	"cyphers.example/scout/domain/account"
	"cyphers.example/scout/domain/audit"
	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/identity"
	"cyphers.example/scout/domain/lineage"
	"cyphers.example/scout/domain/message"
	"cyphers.example/scout/domain/pki"
	"cyphers.example/scout/ports"
	"cyphers.example/scout/test/rig"
	"cyphers.example/scout/test/rig/forge"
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

// device is the real key stores, with their signatures counted and a switch that breaks them.
type device struct {
	ports.Keys
	signatures atomic.Int64
	broken     atomic.Bool
}

type deviceKey struct {
	ports.Key
	*device
}

func (d *device) Open(ctx context.Context, ref ports.KeyRef) (ports.Key, error) {
	key, err := d.Keys.Open(ctx, ref)
	return deviceKey{key, d}, err
}

func (k deviceKey) Sign(random io.Reader, digest []byte, opts crypto.SignerOpts) ([]byte, error) {
	if k.signatures.Add(1); k.broken.Load() {
		return nil, errors.New("the device is unplugged")
	}
	return k.Key.Sign(random, digest, opts)
}

// hub is a real authority on SQLite, with a clock that a test can move.
type hub struct {
	*ca.Authority
	t       *testing.T
	store   *sqlstore.Store
	ring    ports.KeyRing
	device  *device
	skew    *atomic.Int64
	rootKey []byte
}

func newSite(t *testing.T) *hub {
	t.Parallel()
	dir := rig.Must(hubdir.Open(t.TempDir()))
	h := &hub{t: t, store: rig.Must(sqlstore.Open(t.Context(), dir.Database())), ring: rig.Must(dir.Ring()), device: &device{Keys: keystore.New()}, skew: new(atomic.Int64)}
	t.Cleanup(func() { _ = h.store.Close() })
	return h
}

func newHub(t *testing.T) *hub {
	h := newSite(t)
	return h.found(rig.Must(ca.Generate(t.Context(), h.device, h.ring, plan, h.now())))
}

func (h *hub) found(founding ca.Founding) *hub {
	rig.Must(ca.Found(h.t.Context(), h.store, founding, h.now()))
	h.rootKey = founding.RootKey
	ok(h.t, h.open("first"))
	return h
}

func (h *hub) open(name string) (err error) {
	h.Authority, err = ca.Open(h.t.Context(), ca.Config{
		Store: h.store, Keys: h.device, Ring: h.ring, Node: ports.Node{ID: ports.NodeID(name), Name: name}, Now: h.now,
		PKIURL: func(host string) string { return "http://" + host },
	})
	return err
}

// second is another Hub on the same database, with copies of today's keys.
func (h *hub) second() *hub {
	other := *h
	other.ring, other.device = rig.Must(rig.Must(hubdir.Open(h.t.TempDir())).Ring()), &device{Keys: keystore.New()}
	h.copyKeys(&other)
	ok(h.t, other.open("second"))
	return &other
}

func (h *hub) copyKeys(to *hub) {
	for _, key := range rig.Must(h.ring.Held()) {
		ok(h.t, to.ring.Save(key, rig.Must(h.ring.Load(key))))
	}
}

func (h *hub) now() time.Time { return time.Now().Add(time.Duration(h.skew.Load())) }

// jump steps the clock, and lets the Hub do one round.
func (h *hub) jump(by time.Duration) {
	h.skew.Add(int64(by))
	ok(h.t, h.Refresh(h.t.Context()))
}

func (h *hub) run() {
	done := make(chan struct{})
	go func() { h.Run(h.t.Context()); close(done) }()
	h.t.Cleanup(func() { <-done })
}

func (h *hub) backUp() {
	ok(h.t, ca.NoteBackup(h.t.Context(), h.store, rig.Must(h.ring.Held()), node.Did("backup.store", h.now(), "")))
}

func (h *hub) chain() pki.Chain { return h.Issuer(pki.Fingerprint{}).Chain }

func (h *hub) warns(code message.WarningCode) bool {
	return slices.ContainsFunc(h.Warnings(), func(w message.Warning) bool { return w.Code == code })
}

// served is the leaf that a client naming a pin gets, and what its staple says.
func (h *hub) served(pin pki.Fingerprint) (*x509.Certificate, pki.Verdict) {
	cert := rig.Must(h.Certificate(pin))
	return cert.Leaf, pki.JudgeStaple(cert.OCSPStaple, cert.Leaf, rig.Must(x509.ParseCertificate(cert.Certificate[1])), h.now())
}

func (h *hub) listed(cert *x509.Certificate) pki.Verdict {
	issuer := h.chain().CA()
	return rig.Must(pki.ParseCRL(rig.Must(h.CRL(h.t.Context(), h.Pins().CA)), issuer)).Judge(cert, issuer, h.now())
}

func (h *hub) enrollment() *enrollment.Service {
	settings := rig.Must(upkeep.Open(h.t.Context(), upkeep.Config{Store: h.store, Now: h.now})).Settings
	return &enrollment.Service{Store: h.store, Authority: h.Authority, Settings: settings, Refusals: state.NewRefusals(h.store), Now: h.now}
}

func (h *hub) tryEnroll(name string) (message.EnrollReply, error) {
	service := h.enrollment()
	token := rig.Must(service.Invite(h.t.Context(), node, enrollment.TokenOrder{})).Token
	return service.Enroll(h.t.Context(), enrollment.Peer{}, message.EnrollRequest{CSR: string(rig.Must(pki.NewRequest(name, forge.Key(h.t)))), Token: token})
}

func (h *hub) enroll(name string) *x509.Certificate {
	return rig.Must(pki.ParseCertificates([]byte(rig.Must(h.tryEnroll(name)).Certificate)))[0]
}

func (h *hub) revoke(cert *x509.Certificate) {
	_, id, _ := identity.AgentOf(identity.URIOf(cert))
	ok(h.t, state.Decide(h.t.Context(), h.store, id, pki.Serial{}, func(family *lineage.Family) error {
		family.Revoke(node, h.now())
		return nil
	}))
}
