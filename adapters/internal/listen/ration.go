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
	// portion is how much more than is usual TLS may read at a time.
	portion = 512
)

var errTooMuch = errors.New("the client's handshake is too large")

// ration limits what TLS may read of a handshake, since no callback runs before it parses that.
type ration struct {
	left, reserve int
	shared        *rate.Limiter // if not nil, the reserve also comes out of this
}

func newRation(limit int, shared *rate.Limiter) *ration {
	return &ration{left: usualFlightBytes, reserve: limit - usualFlightBytes, shared: shared}
}

// receive reads within the socket's ration. What comes from the reserve is charged as if it were parsed.
func (s *socket) receive(p []byte) (int, error) {
	r := s.ration
	if r == nil {
		return s.Conn.Read(p)
	}
	if r.left == 0 {
		if r.reserve < portion || r.shared != nil && !r.shared.AllowN(time.Now(), portion) {
			return 0, errTooMuch
		}
		r.left, r.reserve = portion, r.reserve-portion
		s.port.lobby.charge(s, parsedGrowth*portion)
	}
	n, err := s.Conn.Read(p[:min(len(p), r.left)])
	r.left -= n
	return n, err
}
