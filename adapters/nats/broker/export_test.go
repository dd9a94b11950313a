package broker

import "net"

// ClusterAddr is where other Hubs connect.
func (b *Broker) ClusterAddr() *net.TCPAddr { return b.server.ClusterAddr() }

// OwnReconnects is how often the Hub has lost its own connection.
func (b *Broker) OwnReconnects() uint64 { return b.own.Stats().Reconnects }

var RouteTLS = routeTLS

// StandsBy reports whether the server has taken the Hub out of the well Hubs' queue group.
func (b *Broker) StandsBy() bool {
	b.member.mu.Lock()
	defer b.member.mu.Unlock()
	return b.member.group == standby && b.own.Flush() == nil
}
