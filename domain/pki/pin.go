package pki

import (
	"crypto/sha256"
	"crypto/x509"
	"encoding/hex"
	"slices"
	"strings"
	"time"

	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/identity"
)

const comparePins = "compare with `scout-hub fingerprint` on the Hub. Nothing was sent."

// maxServed limits the certificates that a server may send, since building a chain can try every pair.
const maxServed = 16

// VerifyHub is Scout's test of the certificates that a server sent: the pinned CA itself
// issued the leaf, which is a Hub's and valid now.
//
// Finding the pin among them proves nothing, since anyone can append a public CA to their
// own leaf. The pinned certificate is the only anchor of a path validation.
func VerifyHub(served []*x509.Certificate, pin Fingerprint, now time.Time) error {
	pinned, err := findPinned(served, pin)
	if err != nil {
		return err
	}
	leaf := served[0]
	if pinned == leaf {
		return wrongLevel("the server's own leaf certificate", served)
	}
	if err := verifyServer(leaf, pinned, nil, now); err != nil {
		if path := BuildChain(leaf, served); slices.Index(path, pinned) > 1 {
			return wrongLevel("the root, or another CA above the issuing CA", served)
		}
		// A leaf ends with its chain only in the CA's last days. Any other expired leaf points to a wrong clock.
		if end := BuildChain(pinned, served).NotAfter(); fault.CodeOf(err) == fault.NotCurrent && now.After(end) && leaf.NotAfter.Equal(end) {
			return fault.Trust.Errorf("the Hub's CA expired at %s, and it is now %s", stamp(end), stamp(now)).Code(fault.NotCurrent).
				Hint("on the Hub, replace it with `scout-hub ca prepare` and `ca switch`; this host then needs a new token")
		}
		return err
	}
	if !identity.IsHub(identity.URIOf(leaf)) {
		return fault.Trust.Errorf("its certificate is from the pinned CA, but is not a Hub's: it lacks the SPIFFE path /hub").
			Hint("check the Hub's address. Nothing was sent.")
	}
	return nil
}

// HubChain is VerifyHub, and returns the pinned CA with those served certificates that really issued it.
func HubChain(served []*x509.Certificate, pin Fingerprint, now time.Time) (Chain, error) {
	if err := VerifyHub(served, pin, now); err != nil {
		return nil, err
	}
	pinned, err := findPinned(served, pin)
	return BuildChain(pinned, served[1:]), err
}

// VerifyAdmin is the operators' test of a server: the pin is the leaf itself, or a CA that
// it validates to. The host name must match too, unless the pin is the leaf or directly issued a
// Hub's leaf: a company's root also stands above other servers and other deployments.
func VerifyAdmin(served []*x509.Certificate, pin Fingerprint, host string, now time.Time) error {
	pinned, err := findPinned(served, pin)
	if err != nil {
		return err
	}
	leaf := served[0]
	if err := verifyServer(leaf, pinned, served[1:], now); err != nil {
		return err
	}
	if pinned == leaf || VerifyHub(served, pin, now) == nil {
		return nil
	}
	if err := leaf.VerifyHostname(host); err != nil {
		return fault.Trust.Errorf("its certificate is from the pinned CA, but for another server: %w", err).
			Hint("use a name that the certificate holds, or pin the issuing CA that `scout-hub fingerprint` prints, or the certificate itself. Nothing was sent.")
	}
	return nil
}

func findPinned(served []*x509.Certificate, pin Fingerprint) (*x509.Certificate, error) {
	if len(served) > maxServed {
		return nil, fault.Trust.Errorf("it sent %d certificates, and the limit is %d", len(served), maxServed).
			Hint("check the Hub's address. Nothing was sent.")
	}
	for _, cert := range served {
		if CertificateFingerprint(cert) == pin {
			return cert, nil
		}
	}
	return nil, fault.Trust.Errorf("no CA in its chain matches the pin\n  pinned:     %s\n  its issuer: %s",
		pin, issuerOf(served)).Hint(comparePins)
}

func wrongLevel(what string, served []*x509.Certificate) error {
	return fault.Trust.Errorf("the pin is that of %s, and Scout pins the issuing CA\n  its issuer: %s",
		what, issuerOf(served)).Hint(comparePins)
}

func issuerOf(served []*x509.Certificate) string {
	if len(served) > 0 {
		if path := BuildChain(served[0], served); len(path) > 1 {
			return CertificateFingerprint(path[1]).String()
		}
	}
	return "not among the certificates sent"
}

func verifyServer(leaf, anchor *x509.Certificate, intermediates []*x509.Certificate, now time.Time) error {
	_, err := leaf.Verify(x509.VerifyOptions{
		Roots:         pool(anchor),
		Intermediates: pool(intermediates...),
		CurrentTime:   now,
		KeyUsages:     []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth},
	})
	if err == nil {
		return nil
	}
	// Report a clock problem only if the path does lead to the pin.
	path := BuildChain(leaf, append([]*x509.Certificate{anchor}, intermediates...))
	for _, cert := range path[:slices.Index(path, anchor)+1] {
		if err := CheckCurrent("its certificate", cert, now); err != nil {
			return err
		}
	}
	return fault.Trust.Errorf("its certificate does not validate to the pin as a server's: %w", err).Hint(comparePins)
}

// CheckCurrent fails, with both times, if a certificate is not valid by this clock.
func CheckCurrent(what string, cert *x509.Certificate, now time.Time) error {
	if ValidityOf(cert).Covers(now) {
		return nil
	}
	return fault.Trust.Errorf("%s is not valid by this host's clock\n  this clock: %s\n  valid:      %s to %s",
		what, stamp(now), stamp(cert.NotBefore), stamp(cert.NotAfter)).
		Code(fault.NotCurrent).Hint("check the clock here and on the Hub (`timedatectl`)")
}

func stamp(t time.Time) string { return t.UTC().Format(time.RFC3339) }

func pool(certs ...*x509.Certificate) *x509.CertPool {
	pool := x509.NewCertPool()
	for _, cert := range certs {
		pool.AddCert(cert)
	}
	return pool
}

const pinProtocol = "scout-ca-"

// PinProtocol is the extra ALPN value by which a client names its pin, so that a Hub with
// several CAs answers under the right one. SNI stays free for load balancers.
func PinProtocol(pin Fingerprint) string { return pinProtocol + pin.Hex() }

// NamedPin returns the pin among a client's ALPN values. It is zero if there is none.
func NamedPin(protocols []string) Fingerprint {
	for _, protocol := range protocols {
		if digits, ok := strings.CutPrefix(protocol, pinProtocol); ok {
			if sum, err := hex.DecodeString(digits); err == nil && len(sum) == sha256.Size {
				return Fingerprint{[sha256.Size]byte(sum)}
			}
		}
	}
	return Fingerprint{}
}
