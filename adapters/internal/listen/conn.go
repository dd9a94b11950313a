package listen

import (
	"cmp"
	"crypto/tls"
	"errors"
	"io"
	"log/slog"
	"slices"
	"sync"
	"time"
)

// handshakeRecord is the first byte of every TLS connection, and of no HTTP request.
const handshakeRecord = 0x16

var errPlainPort = errors.New("TLS on a plain port")

// conn gives net/http plain text, with or without TLS beneath. Given a *tls.Conn, net/http would close the
// connection on any ALPN value that it does not know.
type conn struct {
	*socket
	tls   *tls.Conn            // nil on a plain port
	state *tls.ConnectionState // nil unless the handshake is done

	opening sync.Once
	failure error

	sinceRenewal int // bytes written since the write deadline was renewed
	limiting     sync.Once
}

func (c *conn) Read(p []byte) (int, error) {
	c.opening.Do(func() { c.failure = c.open() })
	if c.failure != nil {
		return 0, c.failure
	}
	return c.stream().Read(p)
}

// Write writes in parts, so that a client that reads a large reply is neither evicted as idle nor timed out.
func (c *conn) Write(p []byte) (written int, err error) {
	for part := range slices.Chunk(p, replyStep) {
		c.awaitPeer()
		n, err := c.stream().Write(part)
		if written += n; err != nil {
			return written, err
		}
		c.sent(n)
	}
	return written, nil
}

func (c *conn) Close() error {
	if c.tls != nil {
		return c.tls.Close()
	}
	return c.socket.Close()
}

func (c *conn) stream() io.ReadWriter {
	if c.state != nil {
		return c.tls
	}
	return c.socket
}

// open reads the first byte, and runs the TLS handshake if the client started one.
func (c *conn) open() error {
	first, err := c.peek()
	if err != nil || first != handshakeRecord {
		return err
	}
	if c.tls == nil {
		return errPlainPort // net/http answers it with a plain 400
	}
	_ = c.SetWriteDeadline(time.Now().Add(c.port.limits.header)) // net/http has set the one for reading
	defer c.endTurn()                                            // also if a callback panics
	c.budget = newReadBudget(maxHelloBytes, nil)
	err = c.tls.Handshake()
	c.computing.Store(false)
	if err != nil {
		slog.Debug("TLS handshake failed", "from", c.RemoteAddr().String(), "error", err)
		return io.EOF // the one error after which net/http writes nothing
	}
	c.state = new(c.tls.ConnectionState())
	return c.SetDeadline(time.Now().Add(c.port.limits.header))
}

// gated returns a config whose handshakes wait for a turn once the ClientHello has arrived. A handshake that gets
// no turn ends in an internal_error alert.
func gated(config *tls.Config) *tls.Config {
	choose := config.GetConfigForClient
	config = withoutHTTP2(config).Clone()
	config.GetConfigForClient = func(hello *tls.ClientHelloInfo) (*tls.Config, error) {
		s := hello.Conn.(*socket)
		if !s.takeTurn(s.port.handshakes) {
			return nil, errBusy
		}
		s.computing.Store(true)
		s.budget = newReadBudget(maxFlightBytes, nil)
		if choose == nil {
			return s.chargeCertificates(config, nil), nil
		}
		chosen, err := choose(hello)
		if err != nil {
			return nil, err
		}
		return s.chargeCertificates(cmp.Or(withoutHTTP2(chosen), config), nil), nil
	}
	return config
}

func withoutHTTP2(config *tls.Config) *tls.Config {
	if config == nil || !slices.Contains(config.NextProtos, "h2") {
		return config
	}
	config = config.Clone()
	config.NextProtos = slices.DeleteFunc(slices.Clone(config.NextProtos), func(name string) bool { return name == "h2" })
	return config
}
