// Package relay puts a bad network in front of a TCP address. It passes bytes as they
// are, so TLS goes through it unopened.
package relay

import (
	"context"
	"math/rand/v2"
	"net"
	"sync"
	"testing"
	"time"

	"cyphers.example/scout/test/rig"
)

// Relay listens on loopback until the test ends. Its methods may be called at any time.
type Relay struct {
	// Addr is what clients dial.
	Addr string

	mu       sync.Mutex
	target   string
	links    map[*link]struct{}
	faults   faults
	accepted int
	struck   int
	sent     int
}

type faults struct {
	blocked, silent bool
	delay           time.Duration
	cuts            *rand.Rand
	cutWithin       int
	dropIn          int // replies to go until the one to drop
	dropAfter       int // connections whose replies do not count
	blockOnDrop     bool
	rate            int // bytes a second, or 0 for no limit
}

// New starts a relay to target, which need not listen yet.
func New(t testing.TB, target string) *Relay {
	t.Helper()
	r := &Relay{Addr: rig.FreeAddr(t), target: target, links: map[*link]struct{}{}}
	listener, err := net.Listen("tcp", r.Addr)
	if err != nil {
		t.Fatal(err)
	}
	ctx, stop := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			running.Go(func() { r.serve(ctx, client) })
		}
	})
	t.Cleanup(func() {
		_ = listener.Close()
		stop()
		running.Wait()
	})
	return r
}

// SetTarget sends new connections to another address.
func (r *Relay) SetTarget(target string) { r.locked(func() { r.target = target }) }

// Block cuts the open connections, and resets each new one.
func (r *Relay) Block() {
	r.locked(func() { r.faults.blocked = true })
	r.Cut()
}

// Silence keeps connections open and passes nothing, like a firewall that drops packets.
// A connection that has lost bytes this way stays silent.
func (r *Relay) Silence() { r.locked(func() { r.faults.silent = true }) }

// Delay holds each burst of bytes back, in both directions.
func (r *Relay) Delay(delay time.Duration) { r.locked(func() { r.faults.delay = delay }) }

// CutAtRandom cuts each new connection at a byte chosen from its first within, counting both directions.
func (r *Relay) CutAtRandom(seed uint64, within int) {
	r.locked(func() { r.faults.cuts, r.faults.cutWithin = rand.New(rand.NewPCG(seed, 0)), within })
}

// DropReply cuts a connection in place of the nth reply from now, counted from 1 over all new
// connections: an earlier one may still carry its server's last bytes. A reply is what the server sends
// after the client has sent something, so the server has acted by then. Its half of a TLS handshake is one too.
func (r *Relay) DropReply(n int) {
	r.locked(func() { r.faults.dropIn, r.faults.dropAfter = n, r.accepted })
}

// DropReplyAndBlock is DropReply, after which new connections are reset, so that the client cannot ask again.
func (r *Relay) DropReplyAndBlock(n int) {
	r.DropReply(n)
	r.locked(func() { r.faults.blockOnDrop = true })
}

// Throttle limits each direction of each connection to this many bits a second.
func (r *Relay) Throttle(bitsPerSecond int) { r.locked(func() { r.faults.rate = bitsPerSecond / 8 }) }

// Sent counts the bytes that have passed to clients.
func (r *Relay) Sent() (n int) {
	r.locked(func() { n = r.sent })
	return n
}

// Heal ends every fault.
func (r *Relay) Heal() { r.locked(func() { r.faults = faults{} }) }

// Cut cuts the open connections.
func (r *Relay) Cut() {
	r.locked(func() {
		for l := range r.links {
			l.cut()
		}
	})
}

// Accepted counts the connections so far, blocked ones too.
func (r *Relay) Accepted() (n int) {
	r.locked(func() { n = r.accepted })
	return n
}

// Struck counts the connections that DropReply and CutAtRandom have cut.
func (r *Relay) Struck() (n int) {
	r.locked(func() { n = r.struck })
	return n
}

func (r *Relay) locked(do func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	do()
}
