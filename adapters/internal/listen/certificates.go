package listen

import (
	"crypto/tls"
	"fmt"
)

// TLS parses whatever certificates a stranger sends, and keeps them until the connection ends.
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

// CheckCertificateSize is for tls.Config.VerifyConnection, which runs before a peer can stall.
// It refuses certificates that would take too much memory. Server and Handshake apply it.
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

// weighingCertificates returns a config that also charges the socket for its client's parsed certificates,
// and then moves it to its next ration.
func (s *socket) weighingCertificates(config *tls.Config, next *ration) *tls.Config {
	verify := config.VerifyConnection
	config = config.Clone()
	config.VerifyConnection = func(state tls.ConnectionState) error {
		if err := CheckCertificateSize(state); err != nil {
			return err
		}
		s.ration = next
		size, _ := measureCertificates(state)
		s.port.lobby.charge(s, parsedGrowth*max(0, size-usualCertificateBytes))
		if verify == nil {
			return nil
		}
		return verify(state)
	}
	return config
}
