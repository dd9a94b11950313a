package listen

import (
	"net"
	"net/http"
)

// Proxied reports whether a connection that Guard accepted came through a load balancer. If so, its address says
// nothing of whether the client is on this machine.
func Proxied(conn net.Conn) bool {
	balanced, ok := conn.(*socket).Conn.(interface{ Proxied() bool })
	return ok && balanced.Proxied()
}

// ProxiedRequest is Proxied for a request to a Server.
func ProxiedRequest(r *http.Request) bool {
	c, ok := r.Context().Value(connKey{}).(*conn)
	return ok && Proxied(c.socket)
}
