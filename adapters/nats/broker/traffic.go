package broker

import (
	"errors"
	"reflect"
	"sync/atomic"

	"github.com/nats-io/nats-server/v2/server"

	"cyphers.example/scout/adapters/internal/listen"
	"cyphers.example/scout/app/fleet"
	"cyphers.example/scout/ports"
)

// Traffic is weighed by the CPU that it takes. The unit is a byte of NATS protocol, such as of a PING or a SUB.
const (
	messageCost = 192
	recordCost  = 32
	readCost    = 16
	// payloadPerUnit is how many bytes of payload, which are only copied, make a unit.
	payloadPerUnit = 128
	// loginBytes is room for a usual handshake and login, which are limited by their number.
	loginBytes = 4 << 10
)

var errFlood = errors.New("the client sends too much")

// trafficMeter charges a connection's traffic to its agent or user. Only the connection's reader uses it.
type trafficMeter struct {
	service *fleet.Service
	conn    ports.Connection
	payload payloadCounters
	// protocol is how many of the handled bytes were not payload. charged is the cost so far.
	protocol, charged int64
	published         bool
}

// judge takes bytes that the server has yet to parse for protocol, and gives the excess back once it has. So a
// client gains nothing by hanging up.
func (m *trafficMeter) judge(sent listen.Traffic, handled bool) error {
	messages, whole := atomic.LoadInt64(m.payload.messages), atomic.LoadInt64(m.payload.whole)
	if messages > 0 && !m.published {
		m.published = true
		m.service.NotePublished(m.conn)
	}
	protocol := max(m.protocol, sent.Bytes-loginBytes-whole-int64(*m.payload.current))
	if handled {
		m.protocol = protocol
	}
	cost := protocol + messages*messageCost + sent.Bytes/payloadPerUnit + sent.Records*recordCost + sent.Reads*readCost
	due := cost - m.charged
	if m.charged = cost; due != 0 && !m.service.ChargeTraffic(m.conn, due) {
		return errFlood
	}
	return nil
}

// payloadCounters point into the server's state of a client. nats-server has no hook above TLS, and its monitoring
// is too expensive for each read and leaves out the message that is arriving.
type payloadCounters struct {
	messages, whole *int64 // the messages that have arrived, and their bytes
	current         *int   // the declared size of the one that is arriving
}

// findPayloadCounters returns what finds a client's counters, or an error if nats-server has moved them.
func findPayloadCounters() (func(server.ClientAuthentication) payloadCounters, error) {
	client := reflect.TypeOf((*server.Server).GetClient).Out(0).Elem()
	messages, _ := client.FieldByName("inMsgs")
	whole, _ := client.FieldByName("inBytes")
	var current reflect.StructField
	publish, found := client.FieldByName("pa")
	if found {
		current, _ = publish.Type.FieldByName("size")
	}
	if messages.Type != whole.Type || whole.Type != reflect.TypeFor[int64]() || current.Type != reflect.TypeFor[int]() {
		return nil, errors.New("this version of nats-server has no fields for a client's payload")
	}
	return func(of server.ClientAuthentication) payloadCounters {
		state := reflect.ValueOf(of).Elem()
		return payloadCounters{
			messages: (*int64)(state.FieldByIndex(messages.Index).Addr().UnsafePointer()),
			whole:    (*int64)(state.FieldByIndex(whole.Index).Addr().UnsafePointer()),
			current:  (*int)(state.FieldByIndex(publish.Index).FieldByIndex(current.Index).Addr().UnsafePointer()),
		}
	}, nil
}
