//go:build linux || darwin

package listen

import (
	"net"
	"syscall"

	"golang.org/x/sys/unix"
)

// limitUnsent makes writes keep pace with the peer. The kernel would otherwise queue megabytes, and wake the
// writer only when a third of them have left, so that a slow peer would look like a stalled one.
func limitUnsent(conn net.Conn) {
	if socket, ok := conn.(syscall.Conn); ok {
		if raw, err := socket.SyscallConn(); err == nil {
			// Where it fails, the peer only needs a higher rate.
			_ = raw.Control(func(fd uintptr) {
				_ = unix.SetsockoptInt(int(fd), unix.IPPROTO_TCP, unix.TCP_NOTSENT_LOWAT, replyStep/2)
			})
		}
	}
}
