package listen

import (
	"errors"
	"io"
	"time"

	"golang.org/x/time/rate"
)

const (
	// maxHelloBytes is four times a browser's hello. Parsed, one can take ten times its size.
	maxHelloBytes = 8 << 10
	// portion is how much more a ration gets at a time.
	portion = 512
)

var errTooMuch = errors.New("the client's handshake is too large")

// ration limits what TLS may read of a handshake, since no callback runs before it parses that.
type ration struct {
	left  int
	spare *rate.Limiter // of bytes, shared by a port; nil if there is no more to be had
}

func (r *ration) read(from io.Reader, p []byte) (int, error) {
	if r == nil {
		return from.Read(p)
	}
	if r.left == 0 {
		if r.spare == nil || !r.spare.AllowN(time.Now(), portion) {
			return 0, errTooMuch
		}
		r.left = portion
	}
	n, err := from.Read(p[:min(len(p), r.left)])
	r.left -= n
	return n, err
}
