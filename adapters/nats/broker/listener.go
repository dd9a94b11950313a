package broker

import (
	"context"
	"errors"
	"net"
	"reflect"

	"github.com/nats-io/nats-server/v2/server"

	"cyphers.example/scout/adapters/internal/listen"
)

// listenGuarded opens the clients' port. Pings find dead peers, so it sends no TCP keepalives.
func listenGuarded(addr string) (net.Listener, error) {
	listener, err := (&net.ListenConfig{KeepAlive: -1}).Listen(context.Background(), "tcp", addr)
	if err != nil {
		return nil, err
	}
	return listen.Guard(listener), nil
}

// handOver has a server that is yet to start accept from listener. nats-server uses the one that it
// finds in a private field, and has no option for it. A proxy would double each connection's cost.
func handOver(listener net.Listener, to *server.Server) error {
	field := reflect.ValueOf(to).Elem().FieldByName("listener")
	if !field.IsValid() || field.Type() != reflect.TypeFor[net.Listener]() {
		return errors.New("this version of nats-server has no field for its listener")
	}
	*(*net.Listener)(field.Addr().UnsafePointer()) = listener
	return nil
}
