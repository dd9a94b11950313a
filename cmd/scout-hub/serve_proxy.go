package main

import (
	"net"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"cyphers.example/scout/adapters/proxyprotocol"
	"cyphers.example/scout/domain/fault"
)

// portName is how --proxy-protocol names a port.
type portName string

const (
	enrollPort portName = "enroll"
	natsPort   portName = "nats"
	pkiPort    portName = "pki"
	adminPort  portName = "admin"
)

// proxying says on which ports which load balancers send the PROXY protocol.
type proxying struct {
	ports     []portName
	balancers []netip.Prefix
}

// proxying checks --proxy-protocol and --proxy-from.
func (o *serveOptions) proxying() (p proxying, err error) {
	switch {
	case len(o.proxyPorts) > 0 && len(o.proxyFrom) == 0:
		return p, fault.Usage.Errorf("--proxy-protocol is given without --proxy-from").
			Hint("name the load balancers that may state a client's address, as in --proxy-from 10.0.0.100/32")
	case len(o.proxyPorts) == 0 && len(o.proxyFrom) > 0:
		return p, fault.Usage.Errorf("--proxy-from is given without --proxy-protocol").
			Hint("name the ports on which the load balancers send the header, as in --proxy-protocol enroll,nats,pki")
	}
	addrs := map[portName]string{enrollPort: o.enrollAddr, natsPort: o.natsAddr, pkiPort: o.pkiAddr, adminPort: o.adminAddr}
	for _, text := range splitCommas(o.proxyPorts) {
		before := len(p.ports)
		number, _ := strconv.ParseUint(text, 10, 64) // zero for a name
		for name, addr := range addrs {
			if text == string(name) || number != 0 && strconv.FormatUint(number, 10) == portOf(addr) {
				p.ports = append(p.ports, name)
			}
		}
		if len(p.ports) == before {
			return p, fault.Usage.Errorf("--proxy-protocol: %.80q is not a port that can be proxied", text).
				Hint("use enroll, nats, pki or admin, or the number on which this Hub serves one of them")
		}
	}
	for _, text := range splitCommas(o.proxyFrom) {
		network, err := netip.ParsePrefix(text)
		if addr, bad := netip.ParseAddr(text); bad == nil {
			network, err = addr.Prefix(addr.BitLen())
		}
		// Peers are compared in their IPv4 form, so a mapped network would match none.
		if err != nil || network.Addr().Is4In6() {
			return p, fault.Usage.Errorf("--proxy-from: %.80q is not an IPv4 or IPv6 network", text).
				Hint("write it as 10.0.0.0/24, 2001:db8::/64 or a single address")
		}
		p.balancers = append(p.balancers, network)
	}
	return p, nil
}

// splitCommas also splits the items of a list in the config file.
func splitCommas(lists []string) (items []string) {
	for _, list := range lists {
		for item := range strings.SplitSeq(list, ",") {
			items = append(items, strings.TrimSpace(item))
		}
	}
	return items
}

func (p proxying) covers(port portName) bool { return slices.Contains(p.ports, port) }

// wrap returns the listener itself if the port is not proxied.
func (p proxying) wrap(port portName, listener net.Listener) net.Listener {
	if listener == nil || !p.covers(port) {
		return listener
	}
	return proxyprotocol.Listener(listener, p.balancers)
}
