package issuance_test

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"slices"
	"testing"
	"time"

	"cyphers.example/scout/app/enrollment"
	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/identity"
	"cyphers.example/scout/domain/lineage"
	"cyphers.example/scout/domain/pki"
	"cyphers.example/scout/domain/workload"
	"cyphers.example/scout/test/rig"
	"cyphers.example/scout/test/rig/hubtest"
)

var (
	shop = workload.Rule{
		Name: "shop", Hosts: workload.Hosts{Labels: identity.Labels{"role": "web"}}, Callers: workload.Callers{User: "shop"},
		DNS: []workload.Template{"{name}.example.org"},
	}
	logs = workload.Rule{Name: "logs", Hosts: workload.Hosts{All: true}, Callers: workload.Callers{Any: true}}

	p256Request = requestFor(newKey(elliptic.P256()))
)

func newKey(curve elliptic.Curve) crypto.Signer {
	return rig.Must(ecdsa.GenerateKey(curve, rand.Reader))
}
func requestFor(key crypto.Signer) string { return string(rig.Must(pki.NewRequest("any", key))) }

// start returns a Hub whose clock moves only by its Skew.
func start(t *testing.T, rules ...workload.Rule) *hubtest.Hub {
	t.Helper()
	t.Parallel()
	h, began := hubtest.Start(t), time.Now()
	h.Clock = func() time.Time { return began }
	for _, rule := range rules {
		h.AddWorkload(rule)
	}
	return h
}

type host struct {
	hubtest.Credential
	t   *testing.T
	hub *hubtest.Hub
}

// enroll gives a host an assigned name and role, and uses its certificate once.
func enroll(t *testing.T, h *hubtest.Hub, name, role string) host {
	t.Helper()
	token := h.Token(enrollment.TokenRequest{Binding: lineage.Binding{Name: name, Labels: identity.Labels{"role": role}}})
	return redeem(t, h, enrollment.Peer{}, token)
}

func redeem(t *testing.T, h *hubtest.Hub, from enrollment.Peer, token lineage.Token) host {
	t.Helper()
	own := host{rig.Must(h.Ask(from, hubtest.Request(token, "reported", newKey(elliptic.P384())))), t, h}
	rig.Must(h.Enrollment.Admit(t.Context(), own.peer()))
	return own
}

func (h host) at(hub *hubtest.Hub) host { h.hub = hub; return h }
func (h host) peer() enrollment.Peer    { return enrollment.Peer{Certificate: h.Cert} }

func (h host) ask(name workload.Name, csr string) (*x509.Certificate, error) {
	reply, err := h.hub.Enrollment.WorkloadCertificate(h.t.Context(), h.peer(), workload.CertificateRequest{Name: name, CSR: csr})
	if err != nil {
		return nil, err
	}
	return rig.Must(pki.ParseCertificates([]byte(reply.Chain)))[0], nil
}

func (h host) get(name workload.Name) *x509.Certificate {
	h.t.Helper()
	cert, err := h.ask(name, p256Request)
	rig.OK(h.t, err)
	return cert
}

func (h host) token(name workload.Name, audience ...string) (workload.TokenReply, error) {
	return h.hub.Enrollment.WorkloadToken(h.t.Context(), h.peer(), workload.TokenRequest{Name: name, Audience: audience})
}

func (h host) manifest() workload.Manifest {
	return rig.Must(h.hub.Enrollment.WorkloadManifest(h.t.Context(), h.peer()))
}

// crl is the current CA's, as hosts get it.
func crl(t *testing.T, h *hubtest.Hub) *x509.RevocationList {
	t.Helper()
	list := rig.Must(x509.ParseRevocationList(rig.Must(h.Issuance.Trust(t.Context())).CRLs[0]))
	rig.OK(t, list.CheckSignatureFrom(h.WorkloadIssuers()[0].Chain.CA()))
	return list
}

func revoked(t *testing.T, h *hubtest.Hub, want ...*x509.Certificate) {
	t.Helper()
	var got, wanted []string
	for _, entry := range crl(t, h).RevokedCertificateEntries {
		got = append(got, entry.SerialNumber.String())
	}
	for _, cert := range want {
		wanted = append(wanted, cert.SerialNumber.String())
	}
	slices.Sort(got)
	if slices.Sort(wanted); !slices.Equal(got, wanted) {
		t.Fatalf("the CRL lists %v, want %v", got, wanted)
	}
}

func failure[T any](_ T, err error) error { return err }

func refused(t *testing.T, err error, code fault.Code) {
	t.Helper()
	if fault.CodeOf(err) != code {
		t.Fatalf("got %v, with the code %q; want %q", err, fault.CodeOf(err), code)
	}
}
