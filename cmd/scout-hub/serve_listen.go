package main

import (
	"cmp"
	"context"
	"crypto"
	"crypto/tls"
	"errors"
	"log/slog"
	"net"
	"sync"
	"time"

	"cyphers.example/scout/domain/endpoint"
	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/pki"
)

// listeners are the HTTP ports. metrics is nil if it is off. local serves the admin API to commands on this host,
// and is nil unless admin is proxied.
type listeners struct{ enroll, pki, admin, local, metrics net.Listener }

func (h *hub) listen() (err error) {
	open := func(flag, addr string) net.Listener {
		if err != nil {
			return nil
		}
		// Every connection has deadlines of its own, so TCP keep-alives would only cost system calls.
		listener, problem := (&net.ListenConfig{KeepAlive: -1}).Listen(context.Background(), "tcp", addr)
		if problem != nil {
			kind := fault.LocalState // a retry may find the port free
			if _, malformed := errors.AsType[*net.AddrError](problem); malformed {
				kind = fault.Usage
			}
			err = kind.Errorf("--%s: %w", flag, problem).
				Hint("give a free HOST:PORT or :PORT of this machine; is another Hub running?")
		}
		return listener
	}
	o := h.options
	h.listeners = listeners{
		enroll: h.proxying.wrap(enrollPort, open("enroll-addr", o.enrollAddr)),
		pki:    h.proxying.wrap(pkiPort, open("pki-addr", o.pkiAddr)),
		admin:  h.proxying.wrap(adminPort, open("admin-addr", o.adminAddr)),
	}
	if h.proxying.covers(adminPort) { // a local command may have a balancer's address, and sends no header
		h.listeners.local = open("proxy-protocol", "127.0.0.1:0")
	}
	if o.metricsAddr != "" {
		h.listeners.metrics = open("metrics-addr", o.metricsAddr)
	}
	return err
}

func (h *hub) closeListeners() {
	for _, listener := range []net.Listener{h.listeners.enroll, h.listeners.pki, h.listeners.admin, h.listeners.local, h.listeners.metrics} {
		if listener != nil {
			_ = listener.Close() // its server may have closed it already
		}
	}
	if h.broker != nil {
		h.broker.Close()
	}
}

func portOf(addr string) string {
	_, port, _ := net.SplitHostPort(addr) // listening refuses an address without one
	return port
}

// localURL is where a command on this host reaches the admin API.
func localURL(addr net.Addr) string {
	host := addr.(*net.TCPAddr).AddrPort().Addr().Unmap()
	if host.IsUnspecified() {
		return endpoint.Admin.URL("127.0.0.1", portOf(addr.String()))
	}
	return endpoint.Admin.URL(host.String(), portOf(addr.String()))
}

// suppliedCertificate is an operator's certificate for the admin API. Something else renews
// it, so its files are read again, at most once a minute.
type suppliedCertificate struct {
	certFile, keyFile string

	mu     sync.Mutex
	loaded *tls.Certificate
	readAt time.Time
}

func (s *suppliedCertificate) current(pki.Fingerprint) (*tls.Certificate, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if time.Since(s.readAt) > time.Minute {
		if err := s.load(); err != nil {
			slog.Warn("the admin API keeps its earlier certificate", "error", err)
		}
	}
	return s.loaded, nil
}

func (s *suppliedCertificate) load() error {
	s.readAt = time.Now()
	certs, certErr := readCertificates("--admin-cert", s.certFile)
	key, keyErr := readPEM("--admin-key", s.keyFile, func(content []byte) (crypto.Signer, error) {
		content, err := pki.ReadKeyFile(s.keyFile, content)
		if err != nil {
			return nil, err
		}
		return pki.ParsePrivateKey(content)
	})
	if err := cmp.Or(certErr, keyErr); err != nil {
		return err
	}
	chain, err := pki.BestChain(key.Public(), certs, s.readAt)
	if err != nil {
		return fault.Usage.Errorf("--admin-key: %w", err)
	}
	s.loaded = &tls.Certificate{PrivateKey: key, Leaf: chain[0]}
	for _, cert := range chain {
		s.loaded.Certificate = append(s.loaded.Certificate, cert.Raw)
	}
	return nil
}
