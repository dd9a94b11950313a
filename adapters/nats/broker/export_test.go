package broker

// OwnReconnects is how often the Hub has lost its own connection.
func (b *Broker) OwnReconnects() uint64 { return b.own.Stats().Reconnects }

var RouteTLS = routeTLS
