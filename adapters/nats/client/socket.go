package client

import (
	"net"
	"sync/atomic"
	"time"

	"cyphers.example/scout/adapters/internal/dial"
)

const (
	// silenceTimeout ends a connection on which not even the answer to a ping begins to arrive.
	silenceTimeout = pingInterval + dial.StallTimeout
	// The broker's pings wait behind a large message, and it ends a connection that leaves them unanswered.
	// It sends none to a client that has spoken in the last 30 s, so Scout speaks while such a message arrives.
	speakInterval = 10 * time.Second
	largeMessage  = 4 << 10
)

// keptAlive is a socket that lasts while bytes arrive on it, and closes when they stop.
type keptAlive struct {
	net.Conn
	ping atomic.Pointer[func()] // nil until the login is over
	// spoke is when Scout last wrote, and unanswered counts the bytes that have arrived since.
	spoke      atomic.Pointer[time.Time]
	unanswered atomic.Int64
	// backlog is how long, from spoke, all that has been written would take to leave on the slowest link.
	backlog atomic.Int64
}

func (k *keptAlive) start(ping func()) {
	k.ping.Store(&ping)
	_ = k.SetReadDeadline(time.Now().Add(silenceTimeout))
}

func (k *keptAlive) Read(p []byte) (int, error) {
	n, err := k.Conn.Read(p)
	switch ping := k.ping.Load(); {
	case ping == nil:
	case err != nil:
		_ = k.SetWriteDeadline(time.Now()) // the library cannot close while a write is blocked
	default:
		_ = k.SetReadDeadline(time.Now().Add(silenceTimeout))
		if k.unanswered.Add(int64(n)) > largeMessage && time.Since(*k.spoke.Load()) > speakInterval {
			k.unanswered.Store(0)
			go (*ping)()
		}
	}
	return n, err
}

// sendTime is how much longer what has been written may be on its way, since its progress cannot be seen.
func (k *keptAlive) sendTime() time.Duration {
	spoke := k.spoke.Load()
	if spoke == nil {
		return 0
	}
	return max(time.Duration(k.backlog.Load())-time.Since(*spoke), 0)
}

func (k *keptAlive) Write(p []byte) (int, error) {
	k.backlog.Store(int64(min(k.sendTime()+dial.TransferTime(len(p)), longestTransfer)))
	k.spoke.Store(new(time.Now()))
	k.unanswered.Store(0)
	return k.Conn.Write(p)
}
