package listen

import (
	"encoding/binary"
	"net"
)

const (
	recordHeaderBytes = 5
	// recordSealBytes is what TLS 1.3 adds to a record's content: its type and a tag.
	recordSealBytes = 17
)

// Traffic is what a client has sent since it connected.
type Traffic struct {
	// Reads are of the socket. Records are the complete TLS records, and Bytes is their content.
	Reads, Records, Bytes int64
}

// Meter has judge called before and after each read of a connection that Guard accepted, and once now. Before a
// read, the server has handled all the traffic. An error fails the read. Call it between reads.
func Meter(conn net.Conn, judge func(sent Traffic, handled bool) error) error {
	m := conn.(*socket).meter
	m.judge = judge
	return judge(m.sent, false)
}

// meter counts beneath TLS, and so also sees what TLS handles by itself, such as key updates.
type meter struct {
	sent  Traffic
	judge func(Traffic, bool) error
	// These are of the current record: how much of it has arrived, and its header.
	arrived int
	header  [recordHeaderBytes]byte
}

// receiveMetered is receive for a socket that may have a meter.
func (s *socket) receiveMetered(p []byte) (int, error) {
	m := s.meter
	if m == nil {
		return s.receive(p)
	}
	if err := m.report(true); err != nil {
		return 0, err
	}
	n, err := s.receive(p)
	m.count(p[:n])
	if err := m.report(false); err != nil {
		return 0, err
	}
	return n, err
}

func (m *meter) report(handled bool) error {
	if m.judge == nil {
		return nil
	}
	return m.judge(m.sent, handled)
}

func (m *meter) count(data []byte) {
	m.sent.Reads++
	for len(data) > 0 {
		if m.arrived < recordHeaderBytes {
			n := copy(m.header[m.arrived:], data)
			if m.arrived, data = m.arrived+n, data[n:]; m.arrived < recordHeaderBytes {
				return
			}
		}
		length := int(binary.BigEndian.Uint16(m.header[3:]))
		n := min(len(data), recordHeaderBytes+length-m.arrived)
		if m.arrived, data = m.arrived+n, data[n:]; m.arrived == recordHeaderBytes+length {
			m.arrived = 0
			m.sent.Records++
			m.sent.Bytes += int64(max(0, length-recordSealBytes))
		}
	}
}
