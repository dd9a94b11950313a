package dial

import (
	"context"
	"math/rand/v2"
	"net"
	"net/netip"
	"net/url"
)

// Route is one way to a server: one of its addresses, or a proxy.
type Route struct {
	// addr is the server's host:port. Without a proxy, the host is an IP address.
	addr  string
	proxy *url.URL
	// forward means that the proxy takes plain HTTP requests, so no tunnel is needed.
	forward bool
}

// connectError marks a failure to reach anything, which another connection would not cure.
type connectError struct{ error }

func (e connectError) Unwrap() error { return e.error }

func (r Route) connect(ctx context.Context, meter *Meter) (conn net.Conn, err error) {
	ctx, cancel := context.WithTimeout(ctx, connectTimeout)
	defer cancel()
	if r.proxy == nil {
		conn, err = new(net.Dialer).DialContext(ctx, "tcp", r.addr)
	} else {
		conn, err = r.throughProxy(ctx)
	}
	if err != nil {
		return nil, connectError{err}
	}
	return meteredConn{conn, meter}, nil
}

// resolve returns a route for each address record, in a random order that spreads a fleet over them.
// IPv4 and IPv6 take turns, in case one does not work here.
func resolve(ctx context.Context, addr string) (routes []Route, err error) {
	host, port, err := net.SplitHostPort(addr)
	if err != nil {
		return nil, &net.OpError{Op: "dial", Net: "tcp", Err: err}
	}
	if _, err := netip.ParseAddr(host); err == nil {
		return []Route{{addr: addr}}, nil
	}
	ctx, cancel := context.WithTimeout(ctx, connectTimeout)
	defer cancel()
	ips, err := net.DefaultResolver.LookupNetIP(ctx, "ip", host)
	if err != nil {
		return nil, err
	}
	var preferred, others []Route
	for _, i := range rand.Perm(len(ips)) {
		ip := ips[i].Unmap()
		if route := (Route{addr: net.JoinHostPort(ip.String(), port)}); ip.Is4() == ips[0].Unmap().Is4() {
			preferred = append(preferred, route)
		} else {
			others = append(others, route)
		}
	}
	for i := range max(len(preferred), len(others)) {
		for _, family := range [][]Route{preferred, others} {
			if i < len(family) {
				routes = append(routes, family[i])
			}
		}
	}
	return routes, nil
}
