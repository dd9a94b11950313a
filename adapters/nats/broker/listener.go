package broker

import (
	"errors"
	"net"
	"reflect"

	"github.com/nats-io/nats-server/v2/server"
)

// setListener makes a server that has not started accept from listener. nats-server has no option for this, but
// uses the listener that it finds in a private field. A proxy would double each connection's cost.
func setListener(listener net.Listener, to *server.Server) error {
	field := reflect.ValueOf(to).Elem().FieldByName("listener")
	if !field.IsValid() || field.Type() != reflect.TypeFor[net.Listener]() {
		return errors.New("this version of nats-server has no field for its listener")
	}
	*(*net.Listener)(field.Addr().UnsafePointer()) = listener
	return nil
}
