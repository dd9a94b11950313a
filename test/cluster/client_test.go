package cluster

import (
	"context"
	"crypto"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"testing"
	"time"

	"github.com/nats-io/nats.go"

	enrollclient "cyphers.example/scout/adapters/enrollapi/client"
	natsclient "cyphers.example/scout/adapters/nats/client"
	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/identity"
	"cyphers.example/scout/domain/lineage"
	"cyphers.example/scout/domain/message"
	"cyphers.example/scout/domain/pki"
	"cyphers.example/scout/ports"
	"cyphers.example/scout/test/rig"
)

// client makes single calls with Scout's clients, so that a test picks the Hub for each. It trusts any.
type client struct {
	ports.Handshake
	id    identity.AgentID
	token lineage.Token
}

func stranger() client {
	return client{Handshake: ports.Handshake{Verify: func([]*x509.Certificate, []byte) error { return nil }}}
}

// certRequest is a request for a certificate, which can be repeated.
type certRequest struct {
	message.EnrollRequest
	from client
	key  crypto.Signer
}

func (h client) apply(token lineage.Token, key crypto.Signer) certRequest {
	return certRequest{message.EnrollRequest{CSR: string(rig.Must(pki.NewRequest("host", key))), Token: token}, h, key}
}

func newKey() crypto.Signer { return rig.Must(ecdsa.GenerateKey(elliptic.P384(), rand.Reader)) }

func apply(token string) certRequest { return stranger().apply(lineage.Token(token), newKey()) }

func (h client) dial(addr string) ports.EnrollClient {
	return enrollclient.Dialer{}.Dial("https://"+addr, h.Handshake)
}

func (a certRequest) send(ctx context.Context, addr string) (client, error) {
	line := a.from.dial(addr)
	defer line.Close()
	reply, err := line.Enroll(ctx, a.EnrollRequest)
	if err != nil {
		return client{}, err
	}
	h := stranger()
	h.id, h.token, h.Key, h.Cert = reply.AgentID, reply.ReEnrollmentToken, a.key, rig.Must(pki.ParseCertificates([]byte(reply.Certificate)))[0]
	return h, nil
}

func (a certRequest) granted(t *testing.T, addr string) client {
	t.Helper()
	h, err := a.send(t.Context(), addr)
	if err != nil {
		t.Fatalf("%s: %v", addr, err)
	}
	return h
}

func (h client) policy(ctx context.Context, addr string) (message.SignedPolicy, error) {
	line := h.dial(addr)
	defer line.Close()
	return line.Policy(ctx)
}

func (h client) link(t *testing.T, to *member) ports.BrokerLink {
	t.Helper()
	link, err := natsclient.Dialer{}.Connect(t.Context(), "tls://"+to.NATSAddr, h.id, h.Handshake)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(link.Close)
	return link
}

func trustAny(certs ...tls.Certificate) *tls.Config {
	return &tls.Config{InsecureSkipVerify: true, Certificates: certs}
}

// served is a port's certificate and staple.
func served(addr string) (*x509.Certificate, []byte) {
	conn := rig.Must(tls.Dial("tcp", addr, trustAny()))
	defer conn.Close()
	return conn.ConnectionState().PeerCertificates[0], conn.OCSPResponse()
}

func logInAsVera(t *testing.T, addr string) (*nats.Conn, error) {
	conn, err := nats.Connect("tls://"+addr, nats.Secure(trustAny()), nats.UserInfo("vera", password), nats.NoReconnect(), nats.Timeout(rig.Timeout))
	if err == nil {
		t.Cleanup(conn.Close)
	}
	return conn, err
}

// insist repeats a request until there is a verdict, or ctx ends.
func (a certRequest) insist(ctx context.Context, addr string) (client, error) {
	for {
		h, err := a.send(ctx, addr)
		if err == nil || fault.KindOf(err) == fault.Denied {
			return h, err
		}
		select {
		case <-ctx.Done():
			return h, err
		case <-time.After(100 * time.Millisecond):
		}
	}
}
