package listen

import (
	"crypto/tls"
	"fmt"
)

// TLS parses whatever certificates an unauthenticated client sends, and keeps them until the connection ends.
const (
	maxCertificateBytes = 16 << 10
	// The smallest certificate takes about 2 KB to hold.
	maxCertificates = 10
	// A URI takes two bytes to send and about 150 to hold.
	maxCertificateURIs = 16
	// The other parts of a handshake grow by up to about this factor.
	parsedGrowth = 16
	// usualCertificateBytes is room for a Scout's certificate, which is part of any connection's cost.
	usualCertificateBytes = 1 << 10
)

// CheckCertificateSize refuses certificates that would take too much memory. It is for
// tls.Config.VerifyConnection, which runs before a peer can stall. Server and Handshake apply it.
func CheckCertificateSize(state tls.ConnectionState) error {
	count := len(state.PeerCertificates)
	if size, uris := measureCertificates(state); count > maxCertificates || size > maxCertificateBytes || uris > maxCertificateURIs {
		return fmt.Errorf("the peer sent %d certificates with %d bytes and %d URIs, and the limits are %d, %d and %d",
			count, size, uris, maxCertificates, maxCertificateBytes, maxCertificateURIs)
	}
	return nil
}

func measureCertificates(state tls.ConnectionState) (size, uris int) {
	for _, cert := range state.PeerCertificates {
		size, uris = size+len(cert.Raw), uris+len(cert.URIs)
	}
	for _, timestamp := range state.SignedCertificateTimestamps {
		size += 2 + len(timestamp) // with its length, as sent
	}
	return size, uris
}

// chargeCertificates returns a config that charges the socket for the client's parsed certificates, and then gives
// it the next read budget.
func (s *socket) chargeCertificates(config *tls.Config, next *readBudget) *tls.Config {
	verify := config.VerifyConnection
	config = config.Clone()
	config.VerifyConnection = func(state tls.ConnectionState) error {
		if err := CheckCertificateSize(state); err != nil {
			return err
		}
		s.budget = next
		size, _ := measureCertificates(state)
		s.port.pending.charge(s, parsedGrowth*max(0, size-usualCertificateBytes))
		if verify == nil {
			return nil
		}
		return verify(state)
	}
	return config
}
