package dial

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"io"
	"net"
	"net/http"
	"net/url"
	"strings"
	"syscall"

	"github.com/nats-io/nats.go"

	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/text"
)

const (
	proxyHint = "check HTTPS_PROXY, or list the Hub in NO_PROXY"
	reachHint = "check the address, that the Hub is running, and any firewall on the way"
	portHint  = "check the port: by default the Hub enrolls on 7443, serves NATS on 4222 and operators on 7444, and 8443 is plain HTTP"
)

// Classify gives a kind and a hint to the error of a Client's request, or of a NATS
// connection, to addr. An error that already has a kind, as one from VerifyConnection
// does, is kept as it is. It returns nil for nil.
func Classify(addr string, err error) error {
	if err == nil {
		return nil
	}
	if known, ok := errors.AsType[*fault.Error](err); ok {
		if is[connectError](err) && !is[connectError](known) {
			return fault.KindOf(known).Errorf("%w", connectError{known})
		}
		return known
	}
	if request, ok := errors.AsType[*url.Error](err); ok {
		err = request.Err
	}
	inHandshake := duringHandshake(err)
	cause := printable{err}
	switch {
	case operation(err) == "proxyconnect":
		return fault.Unreachable.Errorf("cannot reach %s through the proxy: %w", addr, cause).Hint(proxyHint)
	case untrusted(err):
		return fault.Trust.Errorf("the server at %s is not trusted: %w", addr, cause).
			Hint("check the CA that you gave, the host name in the URL, and this host's clock. Nothing was sent.")
	case plainText(err):
		return fault.Transport.Errorf("the server at %s is probably not speaking TLS: it answered in plain text", addr).Hint(portHint)
	case inHandshake && connectionLost(err):
		return fault.Transport.Errorf("the server at %s is probably not speaking TLS: %w", addr, hungUp{}).
			Hint(portHint + ". A firewall, or a load balancer with no Hub behind it, does the same")
	case operation(err) == "remote error" && strings.HasSuffix(err.Error(), "tls: internal error"):
		// Before the handshake, this alert is a Hub's only way to say that it is busy.
		return fault.Unreachable.Errorf("the server at %s cannot take a connection right now: %w", addr, cause).Code(fault.Busy).
			Hint("try again shortly; if it lasts, see the Hub's log")
	case connectionLost(err):
		return fault.Unreachable.Errorf("the connection to %s was lost before its reply: %w", addr, cause).Hint("try again; if it lasts, " + reachHint)
	case errors.Is(err, context.DeadlineExceeded):
		return fault.Unreachable.Errorf("cannot reach %s: %w", addr, timedOut{err}).Hint(reachHint)
	case unreachable(err):
		return fault.Unreachable.Errorf("cannot reach %s: %w", addr, cause).Hint(reachHint)
	case errors.Is(err, nats.ErrAuthorization), errors.Is(err, nats.ErrAuthExpired), errors.Is(err, nats.ErrAuthRevoked):
		return fault.Denied.Errorf("the broker at %s refused the connection: %w", addr, cause).Hint("the Hub's log says why")
	case inHandshake, operation(err) == "remote error":
		return fault.Protocol.Errorf("the TLS handshake with %s failed: %w", addr, cause).
			Hint("the Hub speaks only TLS 1.3: check the port, and that nothing on the way ends TLS itself")
	default:
		return fault.Protocol.Errorf("the server at %s does not speak the expected protocol: %w", addr, cause).Hint(portHint)
	}
}

// printable escapes what libraries quote from a peer, such as a certificate's names.
type printable struct{ error }

func (e printable) Error() string { return text.Printable(e.error.Error()) }
func (e printable) Unwrap() error { return e.error }

// timedOut says in plain words what a context's deadline means.
type timedOut struct{ error }

func (timedOut) Error() string   { return "no answer in time" }
func (e timedOut) Unwrap() error { return e.error }

// hungUp is also what a load balancer does when it has picked a Hub that is down.
type hungUp struct{}

func (hungUp) Error() string { return "it hung up during the handshake" }

func is[E error](err error) bool {
	_, ok := errors.AsType[E](err)
	return ok
}

func operation(err error) string {
	if op, ok := errors.AsType[*net.OpError](err); ok {
		return op.Op
	}
	return ""
}

func duringHandshake(err error) bool {
	// nats.go also counts a connection that closes just afterwards as a TLS error.
	return is[handshakeError](err) || errors.Is(err, nats.ErrTLS) && !strings.Contains(err.Error(), "after TLS handshake")
}

func untrusted(err error) bool {
	return is[*tls.CertificateVerificationError](err) || is[x509.UnknownAuthorityError](err) ||
		is[x509.CertificateInvalidError](err) || is[x509.HostnameError](err)
}

func plainText(err error) bool {
	return is[tls.RecordHeaderError](err) || errors.Is(err, http.ErrSchemeMismatch) || errors.Is(err, nats.ErrSecureConnWanted)
}

func connectionLost(err error) bool {
	return errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) ||
		errors.Is(err, syscall.ECONNRESET) || errors.Is(err, syscall.EPIPE) ||
		// net/http does not export this one.
		strings.HasSuffix(err.Error(), "server closed idle connection")
}

func unreachable(err error) bool {
	if network, ok := errors.AsType[net.Error](err); ok && network.Timeout() {
		return true
	}
	switch operation(err) {
	case "dial", "read", "write":
		return true
	}
	return is[*net.DNSError](err) || errors.Is(err, context.Canceled) || errors.Is(err, nats.ErrNoServers) ||
		errors.Is(err, nats.ErrTimeout) || errors.Is(err, nats.ErrConnectionClosed) || errors.Is(err, nats.ErrStaleConnection)
}
