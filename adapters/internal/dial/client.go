// Package dial makes the clients' connections, over whichever address or proxy works. It tells their
// failures apart, since a closed port, a plain port and a wrong server each need a different fix.
package dial

import (
	"context"
	"crypto/tls"
	"net"
	"net/http"
	"net/http/httptrace"
	"net/url"
	"sync/atomic"
	"time"

	"cyphers.example/scout/domain/fault"
)

const (
	connectTimeout   = 10 * time.Second
	handshakeTimeout = 10 * time.Second
	requestTimeout   = 60 * time.Second
	idleTimeout      = 5 * time.Second
	maxHeaderBytes   = 64 << 10
)

// Client returns an HTTP/1.1 client that verifies servers as config says, also through
// HTTPS_PROXY, and follows no redirect. For plain HTTP, config may be nil.
// Set its Timeout to zero to read a streamed reply. Pass its errors to Classify.
func Client(config *tls.Config) *http.Client { return newClient(config, checkedProxy) }

// Direct is Client without a proxy.
func Direct(config *tls.Config) *http.Client {
	return newClient(config, func(*http.Request) (*url.URL, error) { return nil, nil })
}

func newClient(config *tls.Config, proxy func(*http.Request) (*url.URL, error)) *http.Client {
	dialer := &net.Dialer{Timeout: connectTimeout}
	direct := newTransport(config, dialer.DialContext)
	direct.ResponseHeaderTimeout = requestTimeout

	proxied := direct.Clone()
	proxied.Proxy = proxy
	proxied.OnProxyConnectResponse = checkTunnel
	// This dials only the hop to an https:// proxy, which config is not meant for.
	proxied.DialTLSContext = (&tls.Dialer{NetDialer: dialer}).DialContext

	return &http.Client{
		Transport:     transport{direct: direct, proxied: proxied},
		Timeout:       requestTimeout,
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}
}

func newTransport(config *tls.Config, dial func(context.Context, string, string) (net.Conn, error)) *http.Transport {
	t := &http.Transport{
		DialContext:            dial,
		TLSClientConfig:        config,
		TLSHandshakeTimeout:    handshakeTimeout,
		IdleConnTimeout:        idleTimeout,
		MaxResponseHeaderBytes: maxHeaderBytes,
		DisableCompression:     true,
		Protocols:              new(http.Protocols),
	}
	t.Protocols.SetHTTP1(true)
	return t
}

func checkTunnel(_ context.Context, proxy *url.URL, connect *http.Request, resp *http.Response) error {
	if resp.StatusCode == http.StatusOK {
		return nil
	}
	return fault.Unreachable.Errorf("the proxy at %s answered %d %s when asked for %s",
		proxy.Host, resp.StatusCode, http.StatusText(resp.StatusCode), connect.Host).Hint(proxyHint)
}

type transport struct{ direct, proxied *http.Transport }

type handshakeError struct{ error }

func (e handshakeError) Unwrap() error { return e.error }

func (t transport) RoundTrip(req *http.Request) (*http.Response, error) {
	route := t.direct
	if proxy, err := t.proxied.Proxy(req); proxy != nil || err != nil {
		route = t.proxied
	}
	return roundTrip(route, req)
}

// roundTrip marks the errors of a handshake, which look like those of a lost reply.
func roundTrip(route *http.Transport, req *http.Request) (*http.Response, error) {
	var failed atomic.Bool
	ctx := httptrace.WithClientTrace(req.Context(), &httptrace.ClientTrace{
		TLSHandshakeDone: func(_ tls.ConnectionState, err error) { failed.Store(err != nil) },
	})
	resp, err := route.RoundTrip(req.WithContext(ctx))
	if err != nil && failed.Load() {
		return nil, handshakeError{err}
	}
	return resp, err
}

func (t transport) CloseIdleConnections() {
	t.direct.CloseIdleConnections()
	t.proxied.CloseIdleConnections()
}
