package operators

import (
	"bufio"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"

	"cyphers.example/scout/domain/audit"
	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/test/rig"
	"cyphers.example/scout/test/rig/programs"
)

// balanced starts a Hub behind HAProxy, which reaches it from 127.0.0.1. front is the same Hub at HAProxy's addresses.
func balanced(t *testing.T, send string) (hub, front *remoteHub) {
	rig.Need(t, "haproxy")
	h := programs.NewHub(t).Init()
	outside := *h
	outside.EnrollAddr, outside.NATSAddr, outside.PKIAddr, outside.AdminAddr = rig.FreeAddr(t), rig.FreeAddr(t), rig.FreeAddr(t), rig.FreeAddr(t)
	_, pkiPort, _ := net.SplitHostPort(h.PKIAddr)
	metrics := rig.FreeAddr(t)
	_, metricsPort, _ := net.SplitHostPort(metrics)
	h.Serve("--proxy-protocol", "enroll,nats,"+pkiPort, "--proxy-protocol", "admin", "--proxy-from", "127.0.0.0/31,2001:db8::1",
		"--public-nats-url", "tls://"+outside.NATSAddr, "--metrics-addr", metrics)

	// Each kind of health check is here: of the metrics port, by HTTP and TLS behind a header, and of TCP alone.
	stats := rig.FreeAddr(t)
	config := fmt.Sprintf(`global
  maxconn 200
defaults
  mode tcp
  timeout connect 1m
  timeout client 2m
  timeout server 2m
  timeout check 1m
  default-server %s check inter 500ms
listen enroll
  bind %s
  option httpchk GET /livez
  server hub %s port %s
listen nats
  bind %s
  server hub %s
listen pki
  bind %s
  option httpchk GET /ca.pem
  server hub %s
listen admin
  bind %s
  server hub %s check-ssl verify none
listen stats
  mode http
  bind %s
  stats uri /
`, send, outside.EnrollAddr, h.EnrollAddr, metricsPort, outside.NATSAddr, h.NATSAddr, outside.PKIAddr, h.PKIAddr, outside.AdminAddr, h.AdminAddr, stats)
	haproxy := programs.Command{Args: []string{"haproxy", "-db", "-f", fileHolding(t, []byte(config))}}.Start(t)
	rig.Eventually(t, "HAProxy's checks to pass", func() bool {
		if haproxy.Exited() {
			t.Fatalf("HAProxy ended:\n%s", haproxy.Log())
		}
		table := fetch(t.Context(), stats, "/;csv")
		return strings.Count(table, "L7OK") == 2 && strings.Contains(table, "L6OK") && strings.Contains(table, "L4OK")
	})
	hub = &remoteHub{Hub: h, t: t, caPEM: []byte(fetch(t.Context(), outside.PKIAddr, "/ca.pem"))}
	return hub, &remoteHub{Hub: &outside, t: t, caPEM: hub.caPEM}
}

// fetch returns nothing if the request fails.
func fetch(ctx context.Context, addr, path string) string {
	reply, err := (&http.Transport{DisableKeepAlives: true}).RoundTrip(rig.Must(http.NewRequestWithContext(ctx, http.MethodGet, "http://"+addr+path, nil)))
	if err != nil {
		return ""
	}
	defer reply.Body.Close()
	body, _ := io.ReadAll(reply.Body)
	return string(body)
}

func client(last byte) net.IP { return net.IPv4(127, 0, 0, last) }

func (h *remoteHub) awaitEvent(action string, from net.IP) {
	h.t.Helper()
	rig.Eventually(h.t, fmt.Sprintf("%s from %s in the audit log", action, from), func() bool {
		return slices.ContainsFunc(h.Events(), func(e audit.Event) bool {
			return strings.Contains(string(e.Action), action) && e.Addr.String() == from.String()
		})
	})
}

// connect sends text to a port from a source address.
func connect(t *testing.T, from net.IP, addr, text string) net.Conn {
	conn := rig.Must(dialer(from).Dial("tcp", addr))
	t.Cleanup(func() { conn.Close() })
	rig.OK(t, conn.SetDeadline(time.Now().Add(rig.Timeout)))
	rig.Must(io.WriteString(conn, text))
	return conn
}

func TestBehindHAProxyEachClientHasItsOwnAddress(t *testing.T) {
	t.Parallel()
	for _, send := range []string{"send-proxy", "send-proxy-v2"} {
		t.Run(send, func(t *testing.T) {
			t.Parallel()
			hub, front := balanced(t, send)
			hub.addUser("alice", "viewer") // a local command, from the balancer's own address

			invitation, scout := hub.Invite(), programs.NewScout(t)
			invitation.HubURL = "https://" + via(t, client(5), front.EnrollAddr)
			scout.Enroll(invitation).OK()
			hub.awaitEvent("enroll", client(5))
			hub.Do("agent", "command", scout.Run().Status().AgentID, "ping", "--timeout", rig.Timeout.String()).OK()

			if status, body := front.whoAmI(client(6), "scout", "scout", nil); !strings.Contains(body, "only from loopback") {
				t.Errorf("the built-in login through the balancer: %d %s", status, body)
			}
			hub.awaitEvent("login.refuse", client(6))
			if _, err := front.subscriber(client(7), "scout", "scout"); !errors.Is(err, nats.ErrAuthorization) {
				t.Errorf("the built-in login to NATS through the balancer: %v", err)
			}
			hub.awaitEvent("login.refuse", client(7))

			rig.Eventually(t, "a guesser to be held off", func() bool {
				status, _ := front.whoAmI(client(6), "alice", "a guess", nil)
				return status == http.StatusTooManyRequests
			})
			if status, body := front.whoAmI(client(8), "alice", password, nil); status != http.StatusOK {
				t.Errorf("another client shares the guesser's limit: %d %s", status, body)
			}
			if _, err := front.subscriber(client(8), "alice", password); err != nil {
				t.Errorf("another client of NATS: %v", err)
			}
			if log := hub.Log(); strings.Contains(log, "refused a connection") {
				t.Errorf("a health check was refused:\n%s", log)
			}
		})
	}
}

const (
	headerV1    = "PROXY TCP4 192.0.2.1 192.0.2.2 1 2\r\n"
	signatureV2 = "\r\n\r\n\x00\r\nQUIT\n"
	headerV2    = signatureV2 + "\x21\x11\x00\x0c\xc0\x00\x02\x01\xc0\x00\x02\x02\x00\x01\x00\x02"
)

func TestTheHeaderIsRequiredFromBalancersAndRefusedFromOthers(t *testing.T) {
	t.Parallel()
	hub, _ := balanced(t, "send-proxy-v2")
	balancer, other := loopback(), client(2)
	// These wait throughout, and hold up nobody.
	var stalled []net.Conn
	for _, addr := range []string{hub.EnrollAddr, hub.NATSAddr, hub.PKIAddr, hub.AdminAddr} {
		stalled = append(stalled, connect(t, balancer, addr, ""), connect(t, balancer, addr, headerV2[:20]), connect(t, other, addr, "PRO"))
	}

	served := func(from net.IP, addr, header string) bool {
		conn := connect(t, from, addr, header)
		switch addr {
		case hub.PKIAddr:
			_, _ = io.WriteString(conn, "GET /ca.pem HTTP/1.0\r\n\r\n") // the reply tells
			reply, _ := io.ReadAll(conn)
			return strings.Contains(string(reply), "CERTIFICATE")
		case hub.NATSAddr:
			_, _ = bufio.NewReader(conn).ReadString('\n') // the server speaks first
		}
		trust := hub.trust()
		trust.ServerName = "127.0.0.1"
		return tls.Client(conn, trust).HandshakeContext(t.Context()) == nil
	}
	for _, addr := range []string{hub.EnrollAddr, hub.NATSAddr, hub.PKIAddr, hub.AdminAddr} {
		for _, header := range []string{"", headerV1, headerV2} {
			if got := served(balancer, addr, header); got != (header != "") {
				t.Errorf("%s, from a balancer with %q: served is %v", addr, header, got)
			}
			if got := served(other, addr, header); got != (header == "") {
				t.Errorf("%s, from another address with %q: served is %v", addr, header, got)
			}
		}
		if served(balancer, addr, "PROXY TCP4 nonsense\r\n") || served(balancer, addr, headerV1+headerV1) {
			t.Errorf("%s served a malformed header, or a client's own after the balancer's", addr)
		}
	}
	for balancers, hint := range map[string]string{"192.0.2.0/24": "add its address to --proxy-from", "127.0.0.1": "have the balancer send the header"} {
		h := programs.StartHub(t, "--proxy-protocol", "pki", "--proxy-from", balancers) // a port logs one refusal a minute
		connect(t, loopback(), h.PKIAddr, "PROXY nonsense\r\n")
		rig.Eventually(t, "the log to say: "+hint, func() bool { return strings.Contains(h.Log(), hint) })
	}

	for _, header := range []string{"PROXY UNKNOWN\r\n", signatureV2 + "\x20\x00\x00\x00", "PROXY TCP6 ::1 ::1 1 2\r\n", "PROXY TCP4 127.0.0.1 127.0.0.1 1 2\r\n"} {
		behind := func(addr string) string {
			return listen(t, func(near net.Conn) {
				if far, err := dialer(balancer).Dial("tcp", addr); err == nil {
					go func() { _, _ = io.Copy(far, io.MultiReader(strings.NewReader(header), near)); far.Close() }()
					_, _ = io.Copy(near, far)
				}
			})
		}
		front := &remoteHub{Hub: &programs.Hub{AdminAddr: behind(hub.AdminAddr), NATSAddr: behind(hub.NATSAddr)}, t: t, caPEM: hub.caPEM}
		if status, body := front.whoAmI(loopback(), "scout", "scout", nil); !strings.Contains(body, "only from loopback") {
			t.Errorf("the built-in login behind %q: %d %s", header, status, body)
		}
		if _, err := front.subscriber(loopback(), "scout", "scout"); !errors.Is(err, nats.ErrAuthorization) {
			t.Errorf("the built-in login to NATS behind %q: %v", header, err)
		}
	}
	if status, body := hub.whoAmI(other, "scout", "scout", nil); status != http.StatusOK {
		t.Errorf("the built-in login from loopback itself: %d %s", status, body)
	}

	for _, conn := range stalled {
		rig.OK(t, conn.SetDeadline(time.Now().Add(rig.Timeout)))
		if _, err := io.ReadAll(conn); errors.Is(err, os.ErrDeadlineExceeded) {
			t.Fatalf("%s kept a stalled connection", conn.RemoteAddr())
		}
	}
}

func TestTheProxyFlagsAreCheckedBeforeAnythingIsMade(t *testing.T) {
	t.Parallel()
	for flags, want := range map[string]string{
		"--proxy-protocol nats":                                  "without --proxy-from",
		"--proxy-from 10.0.0.0/8":                                "without --proxy-protocol",
		"--proxy-protocol metrics --proxy-from 10.0.0.0/8":       "use enroll, nats, pki or admin",
		"--proxy-protocol 1 --proxy-from 10.0.0.0/8":             `"1" is not a port`,
		"--proxy-protocol nats --proxy-from 10.0.0.0/33":         "not an IPv4 or IPv6 network",
		"--proxy-protocol nats --proxy-from lb.example.org":      "not an IPv4 or IPv6 network",
		"--proxy-protocol nats --proxy-from ::ffff:10.0.0.0/104": "not an IPv4 or IPv6 network",
	} {
		hub := programs.NewHub(t)
		hub.Start(strings.Fields(flags)...).Wait().Fails(fault.Usage, want)
		if _, err := os.Stat(hub.Dir); err == nil {
			t.Errorf("%s: the data directory was made", flags)
		}
	}
}
