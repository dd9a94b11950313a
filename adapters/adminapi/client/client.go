// Package client calls the admin API. It sends a password or a session only to a server that matches a pin
// or a given CA, and never trusts the system's roots.
package client

import (
	"crypto/tls"
	"crypto/x509"
	"net/http"
	"net/url"
	"strings"
	"time"

	"cyphers.example/scout/adapters/internal/dial"
	"cyphers.example/scout/domain/account"
	"cyphers.example/scout/domain/endpoint"
	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/pki"
)

// Config says which Hub to call, how to verify it, and as whom.
type Config struct {
	URL string
	// Either Pin or CAs is set. Under CAs the host name is checked.
	Pin pki.Fingerprint
	CAs []*x509.Certificate

	// Either a user or a session is set, or neither for a route that needs no login.
	User, Password string
	Session        account.SessionToken
	// Direct ignores HTTPS_PROXY.
	Direct bool
}

// Client calls one Hub.
type Client struct {
	http           *http.Client
	base           url.URL
	user, password string
	session        account.SessionToken
}

// New checks the config. It makes no connection.
func New(config Config) (*Client, error) {
	base, err := ParseURL(config.URL)
	if err != nil {
		return nil, err
	}
	if config.Pin.IsZero() == (len(config.CAs) == 0) {
		return nil, fault.Usage.Errorf("the Hub is known by either a pin or a CA file").Hint("give one of --ca-fingerprint and --ca-file")
	}
	connect := dial.Client
	if config.Direct {
		connect = dial.Direct
	}
	c := &Client{http: connect(config.trust(base.Hostname())), base: *base, user: config.User, password: config.Password, session: config.Session}
	c.http.Timeout = 0 // a stream has no time limit, but the wait for its status has
	return c, nil
}

// URL is the Hub's address.
func (c *Client) URL() string { return c.base.String() }

// Close ends the connections that are kept for further calls.
func (c *Client) Close() { c.http.CloseIdleConnections() }

func (c Config) trust(host string) *tls.Config {
	config := &tls.Config{MinVersion: tls.VersionTLS13, RootCAs: x509.NewCertPool()}
	named := c.Pin
	if named.IsZero() {
		named = pki.CertificateFingerprint(c.CAs[0])
		for _, ca := range c.CAs {
			config.RootCAs.AddCert(ca)
		}
	} else {
		config.InsecureSkipVerify = true // the pin takes the place of the usual check
		config.VerifyConnection = func(state tls.ConnectionState) error {
			if err := pki.VerifyAdmin(state.PeerCertificates, c.Pin, host, time.Now()); err != nil {
				return fault.Trust.Errorf("the server at %s is not trusted as your Hub: %w", host, err)
			}
			return nil
		}
	}
	config.NextProtos = []string{pki.PinProtocol(named), "http/1.1"}
	return config
}

// ParseURL reads the admin API's address. The scheme and the port may be left out.
func ParseURL(text string) (*url.URL, error) {
	if !strings.Contains(text, "://") {
		text = endpoint.Admin.Scheme + "://" + strings.TrimSpace(text)
	}
	text, err := endpoint.Admin.Parse(text)
	if err != nil {
		return nil, fault.Usage.Errorf("--admin-url: %w", err)
	}
	return url.Parse(text)
}
