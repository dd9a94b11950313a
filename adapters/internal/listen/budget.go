package listen

import (
	"errors"
	"time"

	"golang.org/x/time/rate"
)

const (
	// usualFlightBytes holds a browser's hello, or a Scout's certificate from a CA with a long name and an RSA key.
	usualFlightBytes = 2560
	maxHelloBytes    = 8 << 10
	// maxFlightBytes holds a client's certificates, after a second hello if TLS asks for one.
	maxFlightBytes = maxHelloBytes + maxCertificateBytes
	// reserveStep is how many bytes TLS may take from the reserve at a time.
	reserveStep = 512
)

var errTooLarge = errors.New("the client's handshake is too large")

// readBudget limits how much of a handshake TLS may read, since no callback runs before TLS parses it.
type readBudget struct {
	left, reserve int
	shared        *rate.Limiter // if not nil, the reserve also comes out of this
}

func newReadBudget(limit int, shared *rate.Limiter) *readBudget {
	return &readBudget{left: usualFlightBytes, reserve: limit - usualFlightBytes, shared: shared}
}

// receive reads within the socket's budget. Bytes from the reserve are charged at their parsed size.
func (s *socket) receive(p []byte) (int, error) {
	r := s.budget
	if r == nil {
		return s.Conn.Read(p)
	}
	if r.left == 0 {
		if r.reserve < reserveStep || r.shared != nil && !r.shared.AllowN(time.Now(), reserveStep) {
			return 0, errTooLarge
		}
		r.left, r.reserve = reserveStep, r.reserve-reserveStep
		s.port.pending.charge(s, parsedGrowth*reserveStep)
	}
	n, err := s.Conn.Read(p[:min(len(p), r.left)])
	r.left -= n
	return n, err
}
