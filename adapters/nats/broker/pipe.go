package broker

import (
	"bufio"
	"bytes"
	"net"
	"strconv"

	"github.com/nats-io/nats-server/v2/server"
)

// pipes makes the Hub's own connections to its server.
type pipes struct{ server *server.Server }

func (p pipes) InProcessConn() (net.Conn, error) {
	conn, err := p.server.InProcessConn()
	if err != nil {
		return nil, err
	}
	return &pipe{Conn: conn, in: bufio.NewReaderSize(conn, 32<<10)}, nil
}

// pipe replaces carriage returns in subjects. The server passes them on, but the client library takes them for
// separators and disconnects, so one Scout could keep the Hub from receiving any message.
type pipe struct {
	net.Conn
	in *bufio.Reader
	// What is left to pass on of the current line, and then of its payload.
	line    []byte
	payload int
}

func (p *pipe) Read(into []byte) (n int, err error) {
	if len(p.line) == 0 && p.payload > 0 {
		n, err = p.in.Read(into[:min(len(into), p.payload)])
		p.payload -= n
		return n, err
	}
	if len(p.line) == 0 {
		if p.line, err = p.in.ReadBytes('\n'); err != nil {
			return 0, err
		}
		if control, ok := bytes.CutSuffix(p.line, []byte("\r\n")); ok && bytes.HasPrefix(control, []byte("MSG ")) {
			size, _ := strconv.Atoi(string(control[bytes.LastIndexByte(control, ' ')+1:])) // the server has checked it
			p.payload = size + len("\r\n")
			copy(p.line, bytes.ReplaceAll(control, []byte("\r"), []byte("?")))
		}
	}
	n = copy(into, p.line)
	p.line = p.line[n:]
	return n, nil
}
