package faults

import (
	"errors"
	"io"
	"net"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"cyphers.example/scout/test/rig"
)

// What a dripping client sends, a byte at a time. Neither ever ends.
var (
	endlessHello   = "\x16\x03\x01\x3f\xff\x01\x00\x3f\xfb\x03\x03" + strings.Repeat("a", 1000)
	endlessHeaders = "GET /ca.pem HTTP/1.1\r\nHost: " + strings.Repeat("a", 1000)
)

// crowd keeps connections open that are idle or dripping. Each that is closed comes back.
type crowd struct {
	stop            chan struct{}
	members         sync.WaitGroup
	arrived, ousted atomic.Int64
}

func (c *crowd) join(addr, drip string) {
	c.members.Go(func() {
		for first := true; ; first = false {
			if conn, err := net.DialTimeout("tcp", addr, rig.Timeout); err == nil {
				if first {
					c.arrived.Add(1)
				}
				if c.linger(conn, drip) && first {
					c.ousted.Add(1)
				}
			}
			select {
			case <-c.stop:
				return
			case <-time.After(time.Second):
			}
		}
	})
}

// linger reports whether the server ended the connection.
func (c *crowd) linger(conn net.Conn, drip string) bool {
	defer conn.Close()
	for {
		select {
		case <-c.stop:
			return false
		default:
		}
		if drip != "" {
			_, _ = conn.Write([]byte{drip[0]}) // the read sees any failure too
			drip = drip[1:]
		}
		_ = conn.SetReadDeadline(time.Now().Add(2 * time.Second))
		if _, err := io.Copy(io.Discard, conn); !errors.Is(err, os.ErrDeadlineExceeded) {
			return true
		}
	}
}

func TestAGoodScoutEnrollsAmidIdleAndDrippingConnectionsOnEveryPort(t *testing.T) {
	t.Parallel()
	hub := startCapped(t)
	ports := map[string]string{
		hub.EnrollAddr: endlessHello, hub.NATSAddr: endlessHello, hub.AdminAddr: endlessHello,
		hub.PKIAddr: endlessHeaders, hub.metricsAddr: endlessHeaders,
	}
	each := size(100, 2000)
	c := &crowd{stop: make(chan struct{})}
	defer c.members.Wait()
	defer close(c.stop)
	start := time.Now()
	for addr, drip := range ports {
		for range each / 2 {
			c.join(addr, "")
			c.join(addr, drip)
		}
	}
	all := int64(each * len(ports))
	rig.Eventually(t, "the crowd to arrive", func() bool { return c.arrived.Load() == all })

	began := time.Now()
	scout := hub.Connect()
	scout.Do("rotate").OK()
	t.Logf("amid %d connections, a Scout enrolled, connected and rotated in %s", all, time.Since(began).Round(time.Millisecond))

	rig.Eventually(t, "the Hub to close every one of them", func() bool { return c.ousted.Load() == all })
	t.Logf("all were closed %s after the first arrived", time.Since(start).Round(time.Second))
	hub.Connect()
}
