// Package pinned is Scout's side of a TLS handshake with the Hub, the same on both ports.
package pinned

import (
	"crypto"
	"crypto/tls"
	"io"
	"sync/atomic"

	"cyphers.example/scout/adapters/internal/dial"
	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/pki"
	"cyphers.example/scout/ports"
)

// Client makes handshakes with one pin and one identity.
type Client struct {
	addr      string
	handshake ports.Handshake
	// signErr keeps a key store's error, which package tls flattens into text.
	signErr atomic.Pointer[fault.Error]
}

// New returns a client for the server at addr.
func New(addr string, handshake ports.Handshake) *Client {
	return &Client{addr: addr, handshake: handshake}
}

// Config has no session cache: a resumed session would present an old certificate and staple.
func (c *Client) Config() *tls.Config {
	return &tls.Config{
		MinVersion: tls.VersionTLS13,
		NextProtos: []string{pki.PinProtocol(c.handshake.Pin), "http/1.1"},
		// The pin stands in for the system's trust store and the host name.
		InsecureSkipVerify: true,
		VerifyConnection: func(state tls.ConnectionState) error {
			if err := c.handshake.Verify(state.PeerCertificates, state.OCSPResponse); err != nil {
				return fault.Trust.Errorf("the server at %s is not trusted as your Hub: %w", c.addr, err)
			}
			return nil
		},
		// Send the leaf whichever CAs the server lists, since its issuer may be a former CA.
		GetClientCertificate: func(*tls.CertificateRequestInfo) (*tls.Certificate, error) {
			cert := c.handshake.Cert
			if cert == nil {
				return &tls.Certificate{}, nil
			}
			return &tls.Certificate{Certificate: [][]byte{cert.Raw}, Leaf: cert, PrivateKey: signer{c.handshake.Key, c}}, nil
		},
	}
}

// Explain gives a kind and a hint to the error of a connection. It returns nil for nil.
func (c *Client) Explain(err error) error {
	if cause := c.signErr.Swap(nil); cause != nil && err != nil {
		return cause
	}
	return dial.Classify(c.addr, err)
}

type signer struct {
	crypto.Signer
	client *Client
}

func (s signer) Sign(random io.Reader, digest []byte, opts crypto.SignerOpts) ([]byte, error) {
	signature, err := s.Signer.Sign(random, digest, opts)
	if err != nil {
		s.client.signErr.Store(fault.KeyStore.Errorf("this host's key cannot sign: %w", err))
	}
	return signature, err
}
