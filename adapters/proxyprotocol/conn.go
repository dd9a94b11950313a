package proxyprotocol

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"net"
	"sync"
	"sync/atomic"
	"syscall"

	"github.com/pires/go-proxyproto"
)

// bufferSize holds the longest header of version 1, which the parser wants in one read.
const bufferSize = 128

var errNotABalancer = errors.New("a PROXY protocol header came from an address that may not send one")

// conn does not use the library's connection, whose RemoteAddr waits for the header.
type conn struct {
	net.Conn
	listener *listener
	proxied  bool
	remote   atomic.Pointer[net.TCPAddr]

	opening sync.Once
	failure error
	ahead   []byte // what was read beyond the header
}

// Proxied reports whether the peer is a balancer, whatever its header says.
func (c *conn) Proxied() bool { return c.proxied }

func (c *conn) RemoteAddr() net.Addr { return c.remote.Load() }

// SyscallConn lets the server set socket options.
func (c *conn) SyscallConn() (syscall.RawConn, error) {
	if socket, ok := c.Conn.(syscall.Conn); ok {
		return socket.SyscallConn()
	}
	return nil, errors.ErrUnsupported
}

func (c *conn) Read(p []byte) (int, error) {
	c.opening.Do(func() {
		if err := c.open(); err != nil {
			// net/http closes without a reply only after an error of this form.
			c.failure = &net.OpError{Op: "read", Net: "tcp", Addr: c.RemoteAddr(), Err: err}
		}
	})
	if c.failure != nil {
		return 0, c.failure
	}
	if len(c.ahead) == 0 {
		return c.Conn.Read(p)
	}
	n := copy(p, c.ahead)
	c.ahead = c.ahead[n:]
	return n, nil
}

func (c *conn) open() error {
	reader := bufio.NewReaderSize(c.Conn, bufferSize)
	first, err := reader.Peek(1)
	if err != nil {
		return err // a health check that sends nothing is not worth a log line
	}
	if c.proxied {
		if err := c.readHeader(reader); err != nil {
			c.listener.logRefusal(c.RemoteAddr(), err, "have the balancer send the header on this port, or take its address out of --proxy-from")
			return err
		}
	} else if startsHeader(first[0], reader) {
		c.listener.logRefusal(c.RemoteAddr(), errNotABalancer, "if this is your balancer, add its address to --proxy-from")
		return errNotABalancer
	}
	c.ahead, err = reader.Peek(reader.Buffered())
	return err
}

// readHeader keeps the balancer's own address if the header names no TCP client, as in a health check.
func (c *conn) readHeader(reader *bufio.Reader) error {
	header, err := proxyproto.Read(reader)
	if err != nil {
		return fmt.Errorf("a balancer sent no valid PROXY protocol header: %w", err)
	}
	if client, _, overTCP := header.TCPAddrs(); overTCP && header.Command.IsProxy() {
		c.remote.Store(client)
	}
	return nil
}

// startsHeader looks only at the signature, so that nothing of a stranger's header is parsed.
func startsHeader(first byte, reader *bufio.Reader) bool {
	for _, signature := range [][]byte{proxyproto.SIGV1, proxyproto.SIGV2} {
		if first == signature[0] {
			start, _ := reader.Peek(len(signature)) // the next read fails too
			return bytes.Equal(start, signature)
		}
	}
	return false
}
