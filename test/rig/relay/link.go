package relay

import (
	"context"
	"errors"
	"io"
	"math"
	"net"
	"sync"
	"time"
)

// link is one relayed connection. The relay's lock guards it.
type link struct {
	cut         context.CancelFunc
	number      int // counted from 1
	bytesLeft   int
	clientSpoke bool
	silent      bool
}

func (r *Relay) serve(ctx context.Context, client net.Conn) {
	defer client.Close()
	ctx, cut := context.WithCancel(ctx)
	defer cut()
	l := &link{cut: cut, bytesLeft: math.MaxInt}
	target, allowed := r.register(l)
	if !allowed {
		_ = client.(*net.TCPConn).SetLinger(0) // makes the close a reset
		return
	}
	defer r.locked(func() { delete(r.links, l) })
	server, err := new(net.Dialer).DialContext(ctx, "tcp", target)
	if err != nil {
		_ = client.(*net.TCPConn).SetLinger(0)
		return
	}
	context.AfterFunc(ctx, func() { _, _ = client.Close(), server.Close() })
	var both sync.WaitGroup
	both.Go(func() { r.forward(ctx, l, client, server, true) })
	both.Go(func() { r.forward(ctx, l, server, client, false) })
	both.Wait()
}

func (r *Relay) register(l *link) (target string, allowed bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.accepted++
	l.number = r.accepted
	if r.faults.blocked {
		return "", false
	}
	if r.faults.cuts != nil {
		l.bytesLeft = r.faults.cuts.IntN(r.faults.cutWithin)
	}
	r.links[l] = struct{}{}
	return r.target, true
}

func (r *Relay) forward(ctx context.Context, l *link, from, to net.Conn, fromClient bool) {
	buffer := make([]byte, 32<<10)
	for {
		size, err := from.Read(buffer[:r.burst(len(buffer))])
		if errors.Is(err, io.EOF) {
			_ = to.(*net.TCPConn).CloseWrite() // the other direction may still carry a reply
			return
		}
		if err != nil {
			l.cut()
			return
		}
		pass, delay, last := r.applyFaults(l, size, fromClient)
		select {
		case <-time.After(delay):
		case <-ctx.Done():
		}
		if _, err := to.Write(buffer[:pass]); err != nil || last {
			l.cut()
			return
		}
	}
}

// applyFaults says how many of size bytes pass, after what delay, and whether the link ends with them.
func (r *Relay) applyFaults(l *link, size int, fromClient bool) (pass int, delay time.Duration, last bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if l.silent = l.silent || r.faults.silent; l.silent {
		return 0, 0, false
	}
	isReply := l.clientSpoke && !fromClient
	l.clientSpoke = fromClient
	if isReply && r.faults.dropIn > 0 && l.number > r.faults.dropAfter {
		if r.faults.dropIn--; r.faults.dropIn == 0 {
			l.bytesLeft, r.faults.blocked = 0, r.faults.blockOnDrop
		}
	}
	pass = min(size, l.bytesLeft)
	l.bytesLeft -= pass
	if pass < size {
		r.struck++
		l.silent = true // nothing more passes while the cut is on its way
	}
	if !fromClient {
		r.sent += pass
	}
	if delay = r.faults.delay; r.faults.rate > 0 {
		delay += time.Duration(pass) * time.Second / time.Duration(r.faults.rate)
	}
	return pass, delay, pass < size
}

// burst keeps a throttled link steady, with a tenth of a second's bytes at a time.
func (r *Relay) burst(most int) int {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.faults.rate > 0 {
		return min(most, r.faults.rate/10+1)
	}
	return most
}
