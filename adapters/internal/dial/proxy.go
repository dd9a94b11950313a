package dial

import (
	"bufio"
	"cmp"
	"context"
	"crypto/tls"
	"encoding/base64"
	"errors"
	"io"
	"net"
	"net/http"
	"net/url"
	"os"
	"strings"

	"golang.org/x/net/proxy"

	"cyphers.example/scout/domain/fault"
)

var defaultPorts = map[string]string{"http": "80", "https": "443", "socks5": "1080", "socks5h": "1080"}

// CheckProxies returns an error if HTTPS_PROXY or HTTP_PROXY cannot be used.
func CheckProxies() error {
	_, secureErr := checkProxy("https")
	_, plainErr := checkProxy("http")
	return cmp.Or(secureErr, plainErr)
}

// checkProxy looks at the setting for a scheme, since net/http ignores a malformed one or misreads it.
// The error quotes nothing of it, because any part of a malformed URL may be the password.
func checkProxy(scheme string) (wellFormed bool, _ error) {
	name := strings.ToUpper(scheme) + "_PROXY"
	if os.Getenv(name) == "" {
		name = strings.ToLower(name)
	}
	setting := os.Getenv(name)
	if setting == "" {
		return true, nil
	}
	if !strings.Contains(setting, "://") {
		setting = "http://" + setting
	}
	unusable := func(why string) error {
		return fault.Usage.Errorf("%s cannot be used: %s", name, why).
			Hint("write %s as http://user:password@host:port, with special characters in the login percent-encoded", name)
	}
	parsed, err := url.Parse(setting)
	switch {
	case err != nil || parsed.Hostname() == "" || strings.Contains(parsed.Path+parsed.RawQuery+parsed.Fragment, "@"):
		return false, unusable("it is not a URL")
	case defaultPorts[parsed.Scheme] == "": // like net/http, take it for an HTTP proxy
		return true, unusable("its scheme is not http, https, socks5 or socks5h")
	}
	return true, nil
}

// checkedProxy is http.ProxyFromEnvironment, but fails where that would take a login for the proxy's address.
func checkedProxy(request *http.Request) (*url.URL, error) {
	via, err := http.ProxyFromEnvironment(request)
	if wellFormed, why := checkProxy(request.URL.Scheme); !wellFormed && via != nil {
		return nil, why
	}
	return via, err
}

// proxyFor returns the proxy that the environment sets for a scheme, or nil if NO_PROXY lists addr
// or it is on loopback. The error says what is wrong with the setting.
func proxyFor(scheme, addr string) (*url.URL, error) {
	wellFormed, err := checkProxy(scheme)
	if !wellFormed {
		return nil, err
	}
	via, refused := http.ProxyFromEnvironment(&http.Request{URL: &url.URL{Scheme: scheme, Host: addr}})
	return via, cmp.Or(err, refused)
}

func (r Route) throughProxy(ctx context.Context) (net.Conn, error) {
	conn, err := r.dialProxy(ctx)
	if err != nil && !is[*fault.Error](err) {
		if errors.Is(ctx.Err(), context.DeadlineExceeded) {
			err = timedOut{ctx.Err()}
		}
		err = fault.Unreachable.Errorf("cannot reach %s through the proxy at %s: %w", r.addr, r.proxy.Host, printable{err}).Hint(proxyHint)
	}
	return conn, err
}

func isSOCKS(proxy *url.URL) bool { return proxy.Scheme == "socks5" || proxy.Scheme == "socks5h" }

func (r Route) dialProxy(ctx context.Context) (net.Conn, error) {
	at := net.JoinHostPort(r.proxy.Hostname(), cmp.Or(r.proxy.Port(), defaultPorts[r.proxy.Scheme]))
	var dialer proxy.ContextDialer = new(net.Dialer)
	switch {
	case isSOCKS(r.proxy):
		socks, err := proxy.FromURL(r.proxy, proxy.Direct)
		if err != nil {
			return nil, err
		}
		return socks.(proxy.ContextDialer).DialContext(ctx, "tcp", r.addr)
	case r.proxy.Scheme == "https": // the system's roots judge a proxy's certificate
		dialer = new(tls.Dialer)
	}
	conn, err := dialer.DialContext(ctx, "tcp", at)
	if err != nil || r.forward {
		return conn, err
	}
	keep := context.AfterFunc(ctx, func() { _ = conn.Close() })
	tunnel, err := r.openTunnel(ctx, conn)
	if !keep() || err != nil {
		_ = conn.Close()
		return nil, cmp.Or(ctx.Err(), err)
	}
	return tunnel, nil
}

// openTunnel sends CONNECT, which net/http does only for requests of its own.
func (r Route) openTunnel(ctx context.Context, conn net.Conn) (net.Conn, error) {
	request := &http.Request{Method: http.MethodConnect, URL: &url.URL{Opaque: r.addr}, Host: r.addr, Header: http.Header{}}
	if user := r.proxy.User; user != nil {
		password, _ := user.Password()
		request.Header.Set("Proxy-Authorization", "Basic "+base64.StdEncoding.EncodeToString([]byte(user.Username()+":"+password)))
	}
	if err := request.Write(conn); err != nil {
		return nil, err
	}
	reader := bufio.NewReader(io.LimitReader(conn, maxHeaderBytes))
	response, err := http.ReadResponse(reader, request) //nolint:bodyclose // the body is the tunnel
	if err != nil {
		return nil, err
	}
	early, _ := reader.Peek(reader.Buffered()) // a broker speaks first
	return Unread(conn, early), checkTunnel(ctx, r.proxy, request, response)
}

// Unread returns a connection that gives early before what arrives next.
func Unread(conn net.Conn, early []byte) net.Conn { return &unreadConn{conn, string(early)} }

type unreadConn struct {
	net.Conn
	early string
}

func (c *unreadConn) Read(p []byte) (int, error) {
	if c.early == "" {
		return c.Conn.Read(p)
	}
	n := copy(p, c.early)
	c.early = c.early[n:]
	return n, nil
}
