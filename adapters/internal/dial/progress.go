package dial

import (
	"context"
	"net"
	"sync/atomic"
	"time"
)

const (
	// StallTimeout is how long a peer that owes an answer may send nothing.
	StallTimeout = 30 * time.Second
	// minRate, in bytes a second, is the slowest that counts as progress. With the limits on size, it bounds a drip.
	minRate = 500
)

// TransferTime is how long size bytes take on the slowest link that is supported.
func TransferTime(size int) time.Duration { return time.Duration(size) * time.Second / minRate }

// Meter counts the bytes that arrive. It sits beneath TLS, whose records take seconds on a slow link.
type Meter struct{ received atomic.Int64 }

// Watch returns a context that ends when the peer stalls, with the cause context.DeadlineExceeded.
// The peer has first to begin with. Each byte adds its TransferTime, up to stall from the present.
func (m *Meter) Watch(ctx context.Context, first, stall time.Duration) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancelCause(ctx)
	seen := m.received.Load()
	go func() {
		step := stall / 20
		for left := first; left > 0; {
			select {
			case <-ctx.Done():
				return
			case <-time.After(step):
			}
			total := m.received.Load()
			left = max(left-step, min(left-step+TransferTime(int(total-seen)), stall))
			seen = total
		}
		cancel(context.DeadlineExceeded)
	}()
	return ctx, func() { cancel(nil) }
}

type meteredConn struct {
	net.Conn
	meter *Meter
}

func (c meteredConn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	c.meter.received.Add(int64(n))
	return n, err
}
