package faults

import (
	"bufio"
	"context"
	"crypto/aes"
	"crypto/cipher"
	"crypto/hkdf"
	"crypto/sha256"
	"crypto/tls"
	"encoding/hex"
	"io"
	"net"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"golang.org/x/crypto/chacha20poly1305"

	"cyphers.example/scout/domain/message"
	"cyphers.example/scout/test/rig"
	"cyphers.example/scout/test/rig/programs"
)

const natsLogin = "CONNECT {\"verbose\":false}\r\nPING\r\n"

// unrulyHost speaks raw NATS with an enrolled host's key.
type unrulyHost struct {
	*programs.Scout
	addr, id string
	config   *tls.Config
}

// dial returns a connection on which TLS is due. It is closed when ctx ends.
func (h unrulyHost) dial(ctx context.Context) (conn net.Conn, hangUp func(), err error) {
	if conn, err = new(net.Dialer).DialContext(ctx, "tcp", h.addr); err != nil {
		return nil, func() {}, err
	}
	detach := context.AfterFunc(ctx, func() { _ = conn.Close() })
	_, err = bufio.NewReader(conn).ReadString('\n')
	return conn, func() { detach(); _ = conn.Close() }, err
}

// sending logs in, and then repeats protocol until the connection ends. Without any, it hangs up.
func sending(protocol string, perWrite int) func(context.Context, unrulyHost) {
	return func(ctx context.Context, h unrulyHost) {
		plain, hangUp, err := h.dial(ctx)
		defer hangUp()
		if err != nil {
			return
		}
		conn := tls.Client(plain, h.config)
		_, _ = io.WriteString(conn, natsLogin) // the read sees any failure too
		if _, err = bufio.NewReader(conn).ReadString('\n'); protocol == "" {
			return
		}
		go func() { _, _ = io.Copy(io.Discard, conn) }()
		for text := []byte(strings.Repeat(strings.ReplaceAll(protocol, "ID", h.id), perWrite)); err == nil; {
			_, err = conn.Write(text)
		}
	}
}

// updatingKeys logs in, and then asks for TLS key updates. Go's client cannot, so this seals the records itself,
// as RFC 8446 says in sections 5.2 and 7.
func updatingKeys(ctx context.Context, h unrulyHost) {
	plain, hangUp, err := h.dial(ctx)
	defer hangUp()
	if err != nil {
		return
	}
	var keyLog strings.Builder
	config := h.config.Clone()
	config.KeyLogWriter = &keyLog
	conn := tls.Client(plain, config)
	_, _ = io.WriteString(conn, natsLogin) // the read sees any failure too
	if _, err = bufio.NewReader(conn).ReadString('\n'); err != nil {
		return
	}
	go func() { _, _ = io.Copy(io.Discard, plain) }()
	_, logged, _ := strings.Cut(keyLog.String(), "CLIENT_TRAFFIC_SECRET_0")
	secret := rig.Must(hex.DecodeString(strings.Fields(logged)[1]))
	derive := func(label string, size byte) []byte {
		info := append([]byte{0, size, byte(len("tls13 " + label))}, "tls13 "+label+"\x00"...)
		return rig.Must(hkdf.Expand(sha256.New, secret, string(info), int(size)))
	}
	seal := func(records []byte, sequence byte, content string) []byte {
		sealer := rig.Must(cipher.NewGCM(rig.Must(aes.NewCipher(derive("key", 16)))))
		if conn.ConnectionState().CipherSuite == tls.TLS_CHACHA20_POLY1305_SHA256 {
			sealer = rig.Must(chacha20poly1305.New(derive("key", 32)))
		}
		header, nonce := []byte{23, 3, 3, 0, byte(len(content) + sealer.Overhead())}, derive("iv", 12)
		nonce[11] ^= sequence
		return sealer.Seal(append(records, header...), nonce, []byte(content), header)
	}
	// TLS itself ends a long run of key updates, so each key first carries some data, as the first did the login.
	const update, data = "\x18\x00\x00\x01\x01\x16", "PONG\r\n\x17"
	for err == nil {
		var records []byte
		for range 100 {
			records = seal(records, 1, update)
			secret = derive("traffic upd", 32)
			records = seal(records, 0, data)
		}
		_, err = plain.Write(records)
	}
}

func (h cappedHub) cpuSeconds(t *testing.T) float64 {
	const ticksPerSecond = 100
	stat := strings.Fields(string(must(os.ReadFile("/proc/" + strconv.Itoa(h.PID()) + "/stat"))(t)))
	return float64(must(strconv.Atoi(stat[13]))(t)+must(strconv.Atoi(stat[14]))(t)) / ticksPerSecond
}

func TestAHostThatFloodsNATSIsFlaggedAndCostsLittle(t *testing.T) {
	hub := startCapped(t)
	good := hub.Connect()
	floods := []struct {
		name    string
		senders int
		send    func(context.Context, unrulyHost)
	}{
		{"heartbeats", 1, sending("PUB scout.ID.heartbeat 2\r\n{}\r\n", 100)},
		{"key updates", 1, updatingKeys},
		{"PINGs", 1, sending("PING\r\n", 1000)},
		{"single PINGs", 1, sending("PING\r\n", 1)},
		{"PONGs", 1, sending("PONG\r\n", 1000)},
		{"subscriptions", 1, sending("SUB scout.ID.command 1\r\nUNSUB 1\r\n", 100)},
		{"denied publishes", 1, sending("PUB denied 0\r\n\r\n", 100)},
		{"large reports", 1, sending("PUB scout.ID.report.k 262144\r\n"+strings.Repeat("1", message.MaxSize)+"\r\n", 1)},
		{"reconnections", 1, sending("", 0)},
		{"parallel reconnections", 16, sending("", 0)},
	}
	for _, flood := range floods[:size(2, len(floods))] {
		scout := hub.Enroll()
		host := unrulyHost{scout, hub.NATSAddr, scout.Status().AgentID, hub.tls.Clone()}
		host.config.Certificates = []tls.Certificate{must(tls.LoadX509KeyPair(scout.File("agent.crt"), scout.File("agent.key")))(t)}
		ctx, stop := context.WithTimeout(t.Context(), time.Duration(size(int(rig.Timeout), int(15*time.Second))))
		var senders sync.WaitGroup
		began, before := time.Now(), hub.cpuSeconds(t)
		for range flood.senders {
			senders.Go(func() {
				for ctx.Err() == nil {
					flood.send(ctx, host)
				}
			})
		}
		if *full {
			senders.Wait()
			cores := (hub.cpuSeconds(t) - before) / time.Since(began).Seconds()
			if t.Logf("%s: %.3f cores", flood.name, cores); cores > 0.2 {
				t.Errorf("%s cost too much", flood.name)
			}
		}
		rig.Eventually(t, "the flag for "+flood.name, func() bool { return slices.Contains(hub.Agent(host.id).Flags, "flooding") })
		scout.Do("rotate").OK()
		stop()
		senders.Wait()
	}
	if agent := hub.Agent(good.Status().AgentID); !agent.Connected || len(agent.Flags) > 0 {
		t.Errorf("the good host: %+v", agent)
	}
}

func TestAnHonestHostInALoopIsNotHeldOff(t *testing.T) {
	t.Parallel()
	hub := programs.StartHub(t, "--heartbeat-interval", "1s")
	scout := hub.Enroll()
	loop := func(times int, input string, args ...string) {
		began, command := time.Now(), scout.Command(args...)
		command.Stdin = input
		for range times {
			command.Run(t).OK()
		}
		t.Logf("%s with %d bytes: %.0f a second", args[0], len(input), float64(times)/time.Since(began).Seconds())
	}
	largest := `"` + strings.Repeat("x", message.MaxSize-2) + `"`
	loop(size(3, 600), "", "doctor")
	loop(size(3, 600), "1", "report", "small")
	loop(size(3, 50), largest, "report", "large")
	scout.Run().AwaitConnected(true)
	loop(size(3, 1000), "1", "report", "small")
	loop(size(3, 50), largest, "report", "large")
	loop(size(3, 200), "", "rotate")
	if agent := hub.Agent(scout.AwaitConnected(true).AgentID); len(agent.Flags) > 0 {
		t.Errorf("flagged: %v", agent.Flags)
	}
}
