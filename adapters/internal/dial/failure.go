package dial

import (
	"time"

	"cyphers.example/scout/domain/fault"
)

// usualRetryAfter is what a Hub sends with any 503. One that is overloaded picks a time of its own.
const usualRetryAfter = 5 * time.Second

// isFinal reports whether every Hub would give the same result.
func isFinal(err error) bool {
	switch fault.KindOf(err) {
	case fault.Usage, fault.KeyStore:
		return true
	case fault.Denied: // expiry depends on one Hub's clock, and a broker does not say why it refuses
		code := fault.CodeOf(err)
		return code != "" && code != fault.TokenExpired && code != fault.CertificateExpired
	default:
		return false
	}
}

// maybeOneHub reports whether the failure is that of a sick Hub, so that a new connection to the
// same address is worth making: a load balancer may give it to another Hub.
func maybeOneHub(err error) bool {
	code := fault.CodeOf(err)
	switch fault.KindOf(err) {
	case fault.Unreachable:
		wait := fault.RetryAfterOf(err)
		return !is[connectError](err) && code != fault.Busy && code != fault.Throttled && (wait == 0 || wait == usualRetryAfter)
	case fault.Transport:
		return is[hungUp](err)
	default:
		return code == fault.NotCurrent || fault.KindOf(err) == fault.Internal
	}
}

// usefulness ranks failures by how far the attempt got, and so by how much they tell an operator.
func usefulness(err error) int {
	kind, code := fault.KindOf(err), fault.CodeOf(err)
	switch {
	case err == nil:
		return 0
	case kind == fault.Denied:
		return 7
	case kind == fault.Internal, code == fault.Unavailable, code == fault.Throttled:
		return 6
	case kind == fault.Trust:
		return 5
	case code == fault.Busy:
		return 4
	case kind != fault.Unreachable && !is[hungUp](err):
		return 3
	case !is[connectError](err):
		return 2
	default:
		return 1
	}
}
